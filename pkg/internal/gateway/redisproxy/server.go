// Package redisproxy stands between a guest and a server of Redis or Valkey. It swaps the
// password, and judges each command before it is sent. It must not know how a connection came to it.
package redisproxy

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

const (
	handshakeTimeout = 30 * time.Second
	// lastWords is how long a guest has to take the error that ends its connection.
	lastWords = 2 * time.Second
	// bufferLen also bounds a line: a typed command, or a server's status.
	bufferLen   = 16 << 10
	sessionSize = 5*bufferLen + 128<<10
)

var errGoodbye = errors.New("the connection was closed")

// Server serves guests' connections.
type Server struct{ Leaf enforce.Leaves }

// Serve serves one connection, which ev describes, and logs it.
func (srv Server) Serve(ctx context.Context, conn net.Conn, sb *enforce.Sandbox, ev api.Event) {
	lease := sb.Account().Lease()
	defer lease.Close()
	s := &session{
		sandbox: sb, event: ev, query: policy.Query{Protocol: policy.Redis, Host: ev.DstHost, Port: ev.DstPort},
		marker: "WEIR-REFUSED-" + rand.Text(), lasting: map[string][]enforce.Admitted{},
	}
	err := lease.TakeFirst(bufferLen)
	if err == nil {
		err = sb.Handshake(ctx, conn, &lease, func(conn net.Conn) error { return s.greet(conn, srv.Leaf.TLS(sb, ev.DstHost)) })
	}
	if refused := refusal.As(err); refused != nil {
		sb.Refuse(ev, refused)
	}
	if err != nil {
		return
	}
	f, err := sb.Open(ctx, &s.query, ev)
	if err == nil {
		err = f.Protect(func() error { return s.run(f) })
	}
	if refused := f.Close(err); refused != nil && !s.torn {
		_ = conn.SetDeadline(time.Now().Add(lastWords))
		_, _ = s.guest.Write(errorLine(refused, f.ID()))
	}
}

// greet waits for the guest's first bytes, and secures the connection if they ask for that.
func (s *session) greet(conn net.Conn, config *tls.Config) error {
	const tlsHandshake = 0x16
	s.guest, s.in = conn, bufio.NewReaderSize(conn, bufferLen)
	if first, err := s.in.Peek(1); err != nil || first[0] != tlsHandshake {
		return err
	}
	secured := tls.Server(peeked{conn, s.in}, config)
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout))
	if err := secured.Handshake(); err != nil {
		return cmp.Or(refusal.As(err), refusal.New(api.ReasonProtocol, "the client's TLS handshake failed"))
	}
	s.guest, s.in, s.secure = secured, bufio.NewReaderSize(secured, bufferLen), true
	return conn.SetDeadline(time.Time{})
}

type peeked struct {
	net.Conn
	r *bufio.Reader
}

func (p peeked) Read(b []byte) (int, error) { return p.r.Read(b) }

func (s *session) run(f *enforce.Flow) (err error) {
	if err := f.Memory().Take(sessionSize); err != nil {
		return err
	}
	// The port is one of TLS or not, whoever logs in.
	s.holdings = f.View().Wallet.Holdings("redis", s.query.Host)
	for i, h := range s.holdings {
		s.event.Credentials = append(s.event.Credentials, h.Name())
		s.secure = i > 0 && s.secure || !h.Credential.(*broker.Login).AllowPlaintext
	}
	if s.flow, err = f.Admit(s.event.Credentials, nil); err != nil {
		return err
	}
	server, err := s.dial()
	if err != nil {
		s.flow.Refund()
		return err
	}
	s.out = bufio.NewWriterSize(server, bufferLen)
	s.in = bufio.NewReaderSize(flushing{s.in, s.out.Flush}, bufferLen)
	f.OnEnd(func() {
		_ = s.guest.SetReadDeadline(time.Unix(1, 0))
		_ = s.guest.SetWriteDeadline(time.Now().Add(lastWords))
	})
	answering := f.EndAfter(func() error { return s.answers(server) })
	if err := f.Protect(s.requests); errors.Is(err, errGoodbye) {
		// The answers to what it has sent may still be read.
		halfClose(server)
	} else {
		f.End(err)
	}
	<-answering
	if err = f.Err(); refusal.As(err) == nil {
		err = nil
	}
	s.release(func(string) bool { return true }, err)
	return err
}

func (s *session) dial() (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.flow.Context(), handshakeTimeout)
	defer cancel()
	conn, err := s.flow.Dial(ctx, "tcp")
	if err != nil || !s.secure {
		return conn, err
	}
	secured := tls.Client(conn, s.flow.TLSConfig())
	if err := secured.HandshakeContext(ctx); err != nil {
		return nil, refusal.New(api.ReasonUpstream, "TLS with the server failed (%v); for one without TLS, its credential says allow_plaintext", err)
	}
	return secured, nil
}

func halfClose(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		_ = conn.Close()
	}
}
