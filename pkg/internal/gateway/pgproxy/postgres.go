// Package pgproxy stands between a guest and a PostgreSQL server. Each side
// logs in separately, and each statement is judged before it is sent. It must
// not know how a connection came to it.
package pgproxy

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

const (
	// LoginTimeout bounds the login on each side.
	LoginTimeout = 30 * time.Second
	// lastWords is how long a guest has to take the error that ends its connection.
	lastWords = 2 * time.Second

	readOnlySetting = "default_transaction_read_only"
)

// Server serves guests' connections. It is safe for concurrent use.
type Server struct {
	dialer *dial.Dialer
	leaf   func(*enforce.Sandbox, string) (*tls.Certificate, error)
	// sessions finds a *session by its cancelKey.
	sessions sync.Map
}

// cancelKey is one of Weir's own making, and works only in its sandbox.
type cancelKey struct {
	sandbox *enforce.Sandbox
	key     string
}

// New returns a server that presents leaf's certificates to guests.
func New(dialer *dial.Dialer, leaf func(*enforce.Sandbox, string) (*tls.Certificate, error)) *Server {
	return &Server{dialer: dialer, leaf: leaf}
}

// Serve serves one connection, which ev describes, and logs it.
func (srv *Server) Serve(ctx context.Context, conn net.Conn, sb *enforce.Sandbox, ev api.Event) {
	ev.Kind = api.KindSQL
	_ = conn.SetDeadline(time.Now().Add(LoginTimeout))
	leaf := func(serverName string) (*tls.Certificate, error) {
		name, err := match.NormalHost(cmp.Or(serverName, ev.DstHost))
		if _, nameless := netip.ParseAddr(ev.DstHost); err != nil || name != ev.DstHost && nameless != nil {
			return nil, refusal.New(api.ReasonHostMismatch, "the TLS handshake names another host than the connection is for")
		}
		return srv.leaf(sb, name)
	}
	var g *guest
	var o *opening
	err := sb.Handshake(ctx, conn, func(conn net.Conn) (err error) {
		g = &guest{peer: newPeer(conn), conn: conn}
		o, err = g.greet(leaf)
		return err
	})
	if err != nil {
		refused := cmp.Or(refusal.As(err), refusal.New(api.ReasonProtocol, "the client did not say what it wanted"))
		ev.ID = flowid.New()
		refused.Describe(&ev)
		sb.Log(&ev)
		_ = g.send(errorResponse("FATAL", refused, ev.ID))
		return
	}
	if o.cancel != nil {
		if s, ok := srv.sessions.Load(cancelKey{sb, string(o.cancel)}); ok {
			s.(*session).cancel()
		}
		return
	}

	ev.Database = o.database
	s := &session{sandbox: sb, guest: g, event: ev, query: policy.Query{Protocol: policy.Postgres, Host: ev.DstHost, Port: ev.DstPort, Database: o.database}}
	if s.flow, err = sb.Open(ctx, &s.query, ev); err == nil {
		err = srv.open(s, o)
	}
	if err == nil {
		key := &pgproto3.BackendKeyData{ProcessID: s.server.PID, SecretKey: make([]byte, 4)}
		_, _ = rand.Read(key.SecretKey)
		found := cancelKey{sb, string(append(binary.BigEndian.AppendUint32(nil, key.ProcessID), key.SecretKey...))}
		srv.sessions.Store(found, s)
		err = s.relay(key)
		srv.sessions.Delete(found)
	}
	if refused := s.flow.Close(err); refused != nil && !s.torn {
		e := errorResponse("FATAL", refused, s.flow.ID())
		e.Code = cmp.Or(s.loginState, e.Code)
		_ = conn.SetWriteDeadline(time.Now().Add(lastWords))
		_ = g.send(e)
	}
}

// open logs the guest in to Weir, and Weir in to the server.
func (srv *Server) open(s *session, o *opening) error {
	f, host := s.flow, s.query.Host
	via := f.View().Rules.Upstream(host)
	l := &login{opening: o, tls: dial.TLSConfig(host, via), allowPlaintext: s.guest.leaf == nil}
	l.dial = func(ctx context.Context) (net.Conn, error) {
		return srv.dialer.Dial(ctx, "tcp", host, s.query.Port, via)
	}

	holding, err := s.authenticate(o.user)
	told := []byte(o.user + "\n" + o.database)
	for name, value := range o.settings {
		told = append(told, "\n"+name+"="+value...)
	}
	if err == nil {
		err = s.scan(f, told)
	}
	if _ = s.guest.conn.SetDeadline(time.Time{}); err == nil {
		err = f.Commit()
	}
	if err != nil {
		return err
	}
	if s.readOnly = f.Decision().ReadOnly; s.readOnly {
		o.settings[readOnlySetting] = "on"
	}
	if err := f.Send(len(told)); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(f.Context(), LoginTimeout)
	defer cancel()
	if holding != nil {
		c := holding.Credential.(*broker.Postgres)
		l.allowPlaintext, l.requireBinding = c.AllowPlaintext, c.RequireBinding
		if l.password, err = holding.Secret(ctx, "password"); err != nil {
			return err
		}
	}
	s.server, err = l.connect(ctx)
	if err != nil && holding == nil && strings.Contains(err.Error(), "require_auth") {
		if l.password, err = s.ownPassword(); err == nil {
			s.server, err = l.connect(ctx)
		}
	}
	if err != nil {
		refused, state := loginFailure(err)
		s.loginState = state
		return &refusal.Error{Reason: refused.Reason, Detail: string(s.scrub([]byte(refused.Detail))), Detector: refused.Detector, Fingerprint: refused.Fingerprint}
	}
	return nil
}

// authenticate returns the credential for a role, once the guest has shown its
// placeholder. It returns nil if Weir has none for the host.
func (s *session) authenticate(user string) (*broker.Holding, error) {
	holdings := s.flow.View().Wallet.Holdings("postgres", s.query.Host)
	if len(holdings) == 0 {
		return nil, nil
	}
	i := slices.IndexFunc(holdings, func(h *broker.Holding) bool { return h.Credential.(*broker.Postgres).User == user })
	if i < 0 {
		return nil, refusal.New(api.ReasonForeignCredential, "this host is reached with the credential %q, which is for another role", holdings[0].Name())
	}
	h := holdings[i]
	s.event.Credentials = []string{h.Name()}
	if err := s.flow.Use(h.Name()); err != nil {
		return nil, err
	}
	return h, s.guest.prove(h.Placeholder("password"))
}

func (s *session) ownPassword() (string, error) {
	_ = s.guest.conn.SetDeadline(time.Now().Add(LoginTimeout))
	password, err := s.guest.askPassword()
	_ = s.guest.conn.SetDeadline(time.Time{})
	switch {
	case err != nil:
		return "", err
	case s.flow.View().Wallet.Own([]byte(password)):
		return "", refusal.New(api.ReasonCredentialScope, "that password is a placeholder, and no credential of this sandbox is for this host")
	}
	return password, s.scan(s.flow, []byte(password))
}

// relay carries the session until one side leaves, or Weir ends it.
func (s *session) relay(key *pgproto3.BackendKeyData) error {
	f := s.flow
	defer func() { _ = s.server.Conn.Close() }()
	stop := func() {
		_ = s.server.Conn.SetDeadline(time.Unix(1, 0))
		_ = s.guest.conn.SetReadDeadline(time.Unix(1, 0))
		_ = s.guest.conn.SetWriteDeadline(time.Now().Add(lastWords))
	}
	f.OnEnd(stop)
	defer context.AfterFunc(f.Context(), stop)()

	welcome := []pgproto3.Message{&pgproto3.AuthenticationOk{}}
	for _, name := range slices.Sorted(maps.Keys(s.server.ParameterStatuses)) {
		value := s.server.ParameterStatuses[name]
		if err := s.noteSetting(name, value); err != nil {
			return err
		}
		welcome = append(welcome, &pgproto3.ParameterStatus{Name: name, Value: string(s.scrub([]byte(value)))})
	}
	if err := s.guest.send(append(welcome, key, &pgproto3.ReadyForQuery{TxStatus: s.server.TxStatus})...); err != nil {
		return err
	}

	var answering sync.WaitGroup
	answering.Go(func() { f.End(s.answers()) })
	if err := s.requests(); !errors.Is(err, errGoodbye) {
		f.End(err)
	}
	answering.Wait()

	err := f.Err()
	unanswered := s.ledger.abandon()
	if len(unanswered) > 0 && refusal.As(err) != nil {
		s.cancelQuery() // the server would not notice until it had something to say
	}
	for _, c := range append(unanswered, &call{flows: s.unbound()}) {
		c.finish(err)
	}
	if errors.Is(err, errGoodbye) {
		return nil
	}
	return err
}
