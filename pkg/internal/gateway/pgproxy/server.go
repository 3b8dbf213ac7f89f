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
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

const (
	// LoginTimeout bounds the login on each side.
	LoginTimeout = 30 * time.Second
	// lastWords is how long a guest has to take the error that ends its connection.
	lastWords = 2 * time.Second

	// greetingSize is the buffers on the guest's side, and sessionSize those for a row that is streamed.
	greetingSize, sessionSize = 2 * bufferLen, 96 << 10

	readOnlySetting = "default_transaction_read_only"
)

// Server serves guests' connections. It is safe for concurrent use.
type Server struct {
	leaf enforce.Leaves
	// sessions finds a *session by its cancelKey.
	sessions sync.Map
}

// cancelKey is one of Weir's own making, and works only in its sandbox.
type cancelKey struct {
	sandbox *enforce.Sandbox
	key     string
}

// New returns a server that presents leaf's certificates to guests.
func New(leaf enforce.Leaves) *Server {
	return &Server{leaf: leaf}
}

// Serve serves one connection, which ev describes, and logs it.
func (srv *Server) Serve(ctx context.Context, conn net.Conn, sb *enforce.Sandbox, ev api.Event) {
	_ = conn.SetDeadline(time.Now().Add(LoginTimeout))
	leaf := func(serverName string) (*tls.Certificate, error) { return srv.leaf.For(sb, ev.DstHost, serverName) }
	lease := sb.Account().Lease()
	defer lease.Close()
	if err := lease.TakeFirst(greetingSize); err != nil {
		sb.Refuse(ev, refusal.As(err))
		return
	}
	var g *guest
	var o *opening
	err := sb.Handshake(ctx, conn, &lease, func(conn net.Conn) (err error) {
		g = &guest{peer: newPeer(conn), conn: conn}
		o, err = g.greet(leaf)
		return err
	})
	if err != nil {
		refused := cmp.Or(refusal.As(err), refusal.New(api.ReasonProtocol, "the client did not say what it wanted"))
		_ = g.send(errorResponse("FATAL", refused, sb.Refuse(ev, refused)))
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
	f, err := sb.Open(ctx, &s.query, ev)
	if err == nil {
		err = f.Protect(func() error { return srv.run(s, f, o) })
	}
	if refused := f.Close(err); refused != nil && !s.torn {
		e := errorResponse("FATAL", refused, f.ID())
		e.Code = cmp.Or(s.loginState, e.Code)
		_ = conn.SetWriteDeadline(time.Now().Add(lastWords))
		_ = g.send(e)
	}
}

// run logs the guest in to Weir, and Weir in to the server, and carries the session.
func (srv *Server) run(s *session, f *enforce.Flow, o *opening) error {
	if err := f.Memory().Take(sessionSize); err != nil {
		return err
	}
	s.unsynced, s.ledger.pending, s.ledger.remembered = f.Memory().Part(), f.Memory().Part(), f.Memory().Part()
	holding, err := s.credentialFor(f, o.user)
	if err != nil {
		return err
	}
	told := []byte(o.user + "\n" + o.database)
	for name, value := range o.settings {
		told = append(told, "\n"+name+"="+value...)
	}
	s.flow, err = f.Admit(s.event.Credentials, func() error {
		if holding != nil {
			if err := s.guest.prove(holding.Placeholder("password")); err != nil {
				return err
			}
		}
		_ = s.guest.conn.SetDeadline(time.Time{})
		return f.ScanText(told)
	})
	if err != nil {
		return err
	}
	if s.readOnly = f.Decision().ReadOnly; s.readOnly {
		o.settings[readOnlySetting] = "on"
	}
	if err := s.flow.Send(len(told)); err != nil {
		return err
	}
	if err := s.logIn(o, holding); err != nil {
		s.flow.Refund()
		return err
	}

	key := &pgproto3.BackendKeyData{ProcessID: s.server.PID, SecretKey: make([]byte, 4)}
	_, _ = rand.Read(key.SecretKey)
	found := cancelKey{s.sandbox, string(append(binary.BigEndian.AppendUint32(nil, key.ProcessID), key.SecretKey...))}
	srv.sessions.Store(found, s)
	defer srv.sessions.Delete(found)
	return s.relay(key)
}

// logIn opens the server's leg. Holding may be nil.
func (s *session) logIn(o *opening, holding *broker.Holding) (err error) {
	l := &login{opening: o, flow: s.flow, allowPlaintext: s.guest.leaf == nil}
	ctx, cancel := context.WithTimeout(s.flow.Context(), LoginTimeout)
	defer cancel()
	if holding != nil {
		c := holding.Credential.(*broker.Postgres)
		l.allowPlaintext, l.requireBinding = c.AllowPlaintext, c.RequireBinding
		if l.password, err = holding.Secret(ctx, "password"); err != nil {
			return err
		}
	}
	s.server, err = l.connect(ctx)
	// A pooler takes no such setting at login, and a SET would reach its other clients.
	if err != nil && s.readOnly && strings.Contains(err.Error(), "unsupported startup parameter") {
		delete(o.settings, readOnlySetting)
		if s.server, err = l.connect(ctx); err == nil && s.server.ParameterStatuses[readOnlySetting] != "on" {
			_ = s.server.Conn.Close()
			return refusal.New(api.ReasonUpstream, "behind a pooler, read_only needs ALTER ROLE … SET %s = on", readOnlySetting)
		}
	}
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

// credentialFor returns the credential for a role, or nil if Weir has none for the host.
func (s *session) credentialFor(f *enforce.Flow, user string) (*broker.Holding, error) {
	holdings := f.View().Wallet.Holdings("postgres", s.query.Host)
	if len(holdings) == 0 {
		return nil, nil
	}
	i := slices.IndexFunc(holdings, func(h *broker.Holding) bool { return h.Credential.(*broker.Postgres).User == user })
	if i < 0 {
		return nil, refusal.New(api.ReasonForeignCredential, "this host is reached with the credential %q, which is for another role", holdings[0].Name())
	}
	s.event.Credentials = []string{holdings[i].Name()}
	return holdings[i], nil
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
	return password, s.flow.ScanText([]byte(password))
}

// relay carries the session until one side leaves, or Weir ends it.
func (s *session) relay(key *pgproto3.BackendKeyData) error {
	f := s.flow
	defer func() { _ = s.server.Conn.Close() }()
	f.OnEnd(func() {
		_ = s.guest.conn.SetReadDeadline(time.Unix(1, 0))
		_ = s.guest.conn.SetWriteDeadline(time.Now().Add(lastWords))
	})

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

	answering := f.EndAfter(s.answers)
	if err := f.Protect(s.requests); !errors.Is(err, errGoodbye) {
		f.End(err)
	}
	<-answering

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
