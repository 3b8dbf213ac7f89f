// Package mysqlproxy stands between a guest and a server of MySQL or MariaDB. Each side logs in
// separately, and each statement is judged before it is sent. It must not know how a connection came to it.
package mysqlproxy

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	loginTimeout = 30 * time.Second
	// lastWords is how long a guest has to take the error that ends its connection.
	lastWords = 2 * time.Second
	// greetingSize is the library's buffers for a guest's login, and sessionSize those of both legs.
	greetingSize, sessionSize = 128 << 10, 256 << 10
)

var errGoodbye = errors.New("the connection was closed")

// Server serves guests' connections. It is safe for concurrent use.
type Server struct {
	Leaf enforce.Leaves
	// threads finds the server's number of a connection by its threadKey.
	threads sync.Map
}

// threadKey is a connection as its guest knows it, whose number was given before the server's was known.
type threadKey struct {
	sandbox *enforce.Sandbox
	host    string
	port    uint16
	number  uint64
}

// Serve serves one connection, which ev describes, and logs it.
func (srv *Server) Serve(ctx context.Context, conn net.Conn, sb *enforce.Sandbox, ev api.Event) {
	lease := sb.Account().Lease()
	defer lease.Close()
	_ = conn.SetDeadline(time.Now().Add(loginTimeout))
	g := &greeting{holdings: sb.View().Wallet.Holdings("mysql", ev.DstHost), refuse: func(why *refusal.Error) string { return sb.Refuse(ev, why) }}
	err := lease.TakeFirst(greetingSize)
	if err == nil {
		err = sb.Handshake(ctx, conn, &lease, func(conn net.Conn) error { return g.greet(conn, srv.Leaf.TLS(sb, ev.DstHost)) })
	}
	if err != nil {
		if !g.refused {
			sb.Refuse(ev, cmp.Or(refusal.As(err), refusal.New(api.ReasonProtocol, "the client did not log in as MySQL's protocol has it")))
		}
		return
	}
	lease.Give(greetingSize - 2*bufferLen)
	_ = conn.SetDeadline(time.Time{})
	ev.Database, ev.Credentials = g.database, []string{g.holding.Name()}
	s := &session{
		threads: &srv.threads, sandbox: sb, event: ev, greeting: g, guest: newPeer(g.stream), prepared: map[uint32]*prepared{}, unsettled: true,
		query: policy.Query{Protocol: policy.MySQL, Host: ev.DstHost, Port: ev.DstPort, Database: g.database},
	}
	s.guest.sequence = g.sequence
	opening := s.query
	f, err := sb.Open(ctx, &opening, ev)
	if err == nil {
		err = f.Protect(func() error { return s.run(f) })
	}
	if errors.Is(err, errGoodbye) {
		err = nil
	}
	if refused := f.Close(err); refused != nil && !s.torn {
		_ = conn.SetWriteDeadline(time.Now().Add(lastWords))
		_ = s.guest.send(errorPacket(refused, f.ID()))
	}
}

func (s *session) run(f *enforce.Flow) (err error) {
	if err := f.Memory().Take(sessionSize); err != nil {
		return err
	}
	s.flow, err = f.Admit(s.event.Credentials, func() error { return f.ScanText([]byte(s.query.Database)) })
	if err != nil {
		return err
	}
	s.readOnly = f.Decision().ReadOnly
	if err := s.flow.Send(len(s.query.Database)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(f.Context(), loginTimeout)
	defer cancel()
	thread, err := s.logIn(ctx)
	if err != nil {
		s.flow.Refund()
		return err
	}
	key := s.threadKey(uint64(s.greeting.number))
	s.threads.Store(key, thread)
	defer s.threads.Delete(key)
	f.OnEnd(func() {
		_ = s.greeting.stream.SetReadDeadline(time.Unix(1, 0))
		_ = s.greeting.stream.SetWriteDeadline(time.Now().Add(lastWords))
	})
	for err == nil {
		err = s.command()
	}
	if s.running && refusal.As(f.Err()) != nil {
		s.kill(thread) // the server would not notice until it had something to say
	}
	return err
}

func (s *session) threadKey(number uint64) threadKey {
	return threadKey{s.sandbox, s.query.Host, s.query.Port, number}
}
