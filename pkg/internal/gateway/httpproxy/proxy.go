// Package httpproxy serves every TCP connection that a guest opens. It terminates
// TLS, and takes each request down one straight path (see exchange.go).
//
// It is given a listener, and must not know of VMs, eBPF or the command line.
package httpproxy

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/origin"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// HeadTimeout bounds a handshake, and the arrival of a request's headers.
	HeadTimeout = 30 * time.Second
	// IdleTimeout is how long a connection may wait for its next request.
	IdleTimeout = 10 * time.Minute
	// MaxLargeHeads is how many heads past http1.LargeHead one sandbox may be sending at once.
	MaxLargeHeads = 128
	// sweepEvery is how often Weir looks for clients that have left.
	sweepEvery = 250 * time.Millisecond
)

// Handler serves a connection in a protocol other than HTTP, and logs it. The
// event has its kind, the connection's id, its addresses and its host. Ctx ends when the
// guest has left.
type Handler = func(ctx context.Context, conn net.Conn, sb *enforce.Sandbox, ev api.Event)

// Config is what a Server needs.
type Config struct {
	Sandboxes *enforce.Registry
	// Leaf returns a certificate for one name, which the sandbox's guest trusts.
	Leaf     func(sb *enforce.Sandbox, name string) (*tls.Certificate, error)
	Handlers map[policy.Protocol]Handler
	Log      hclog.Logger
}

// Server is the proxy.
type Server struct {
	Config
	*drainState
	tls     *tls.Config
	serving sync.WaitGroup

	mu     sync.Mutex
	conns  map[*conn]struct{}
	shares map[*enforce.Sandbox]*share
}

// share is what one sandbox's connections have in common.
type share struct {
	pool *origin.Pool
	// largeHeads has a token for each large head that is still arriving.
	largeHeads chan struct{}
}

// New returns a proxy that is ready to Serve.
func New(cfg Config) *Server {
	return &Server{Config: cfg, drainState: newDrainState(), tls: guestTLS(), conns: map[*conn]struct{}{}, shares: map[*enforce.Sandbox]*share{}}
}

// Serve accepts connections on which RemoteAddr is a guest, and LocalAddr the
// address that it dialled. It returns once ctx has ended and every flow is logged.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	sweeping := make(chan struct{})
	defer func() {
		cancel()
		for _, c := range s.connections() {
			_ = c.Close()
		}
		s.serving.Wait()
		<-sweeping
		s.sweepPools(true)
	}()
	go func() {
		defer close(sweeping)
		s.sweep(ctx)
	}()

	s.listener <- listener
	s.Sandboxes.WatchBacklog(func() int { return backlog(listener) })
	for {
		raw, err := listener.Accept()
		switch {
		case err == nil:
			s.accept(ctx, raw)
		case ctx.Err() != nil:
			return nil
		case timedOut(err) && s.draining.Load():
			close(s.stopped)
			<-ctx.Done()
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			// Most likely out of descriptors, which a closing connection mends.
			s.Log.Error("cannot accept a guest's connection", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// backlog returns how many connections wait to be accepted.
func backlog(listener net.Listener) int {
	if l, ok := listener.(syscall.Conn); ok {
		return int(tcpInfo(l).Unacked)
	}
	return 0
}

func (s *Server) accept(ctx context.Context, raw net.Conn) {
	tcp, ok := raw.(*net.TCPConn)
	var sb *enforce.Sandbox
	if ok {
		sb = s.Sandboxes.At(endpoint(raw.RemoteAddr()).Addr())
	}
	if sb == nil {
		_ = raw.Close()
		return
	}
	c := newConn(ctx, s, sb, tcp)
	pause, err := sb.Connect(c)
	if err != nil {
		if refused := refusal.As(err); refused != nil {
			sb.RefuseNow(c.event, refused)
		}
		_ = tcp.SetLinger(0)
		_ = c.Close()
		return
	}
	s.mu.Lock()
	s.conns[c] = struct{}{}
	if s.shares[sb] == nil {
		s.shares[sb] = &share{pool: origin.NewPool(sb.Upstream), largeHeads: make(chan struct{}, MaxLargeHeads)}
	}
	c.share = s.shares[sb]
	s.mu.Unlock()

	s.run(c, func() {
		time.Sleep(pause)
		sb.AwaitConnectionsTurn()
		c.serve()
	})
}

// run serves a connection on a new goroutine, until it ends or is parked.
func (s *Server) run(c *conn, serve func()) {
	c.sandbox.Go(&s.serving, serve, func(fault error) {
		if next := c.parked; next != nil && fault == nil {
			c.parked = nil
			s.run(c, next)
			return
		}
		defer func() {
			_ = c.Close()
			c.sandbox.Disconnect(c)
			s.mu.Lock()
			delete(s.conns, c)
			s.mu.Unlock()
		}()
		c.dropAfter(fault)
	})
}

func (s *Server) connections() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

// sweep notices clients that have left while Weir waits on something else. To
// watch each with a read of its own would cost a goroutine for every request.
func (s *Server) sweep(ctx context.Context) {
	tick := time.NewTicker(sweepEvery)
	defer tick.Stop()
	for round := 0; ; round++ {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		for _, c := range s.connections() {
			c.look()
		}
		if round%4 == 0 {
			s.sweepPools(false)
		}
	}
}

func (s *Server) sweepPools(all bool) {
	s.mu.Lock()
	shares := maps.Clone(s.shares)
	s.mu.Unlock()
	for sb, share := range shares {
		if !all && s.Sandboxes.Get(sb.ID) == sb {
			share.pool.Sweep()
			continue
		}
		share.pool.Close()
		s.mu.Lock()
		delete(s.shares, sb)
		s.mu.Unlock()
	}
}
