package httpproxy

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DrainIdle is how long a draining server keeps an idle connection. To close
	// one races with the client's next request, so a client that uses it within
	// this time is told in the reply instead.
	DrainIdle  = 5 * time.Second
	drainEvery = 50 * time.Millisecond
)

// drainState is the Server's part in a drain.
type drainState struct {
	draining atomic.Bool
	// listener yields Serve's listener, once.
	listener chan net.Listener
	// stopped is closed once the last connection that Serve accepted is listed.
	stopped chan struct{}
}

func newDrainState() *drainState {
	return &drainState{listener: make(chan net.Listener, 1), stopped: make(chan struct{})}
}

// Drain stops accepting, and asks clients to take their next requests to a new
// connection. What is under way goes on, and Drain returns when no connection is
// left. The listening socket is not touched, since another process shares it.
func (s *Server) Drain(ctx context.Context) error {
	s.draining.Store(true)
	tick := time.NewTicker(drainEvery)
	defer tick.Stop()
	for stopped := s.stopped; ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case l := <-s.listener:
			if err := l.(interface{ SetDeadline(time.Time) error }).SetDeadline(past); err != nil {
				return err
			}
		case <-stopped:
			stopped = nil
		case <-tick.C:
		}
		open := s.connections()
		if stopped == nil && len(open) == 0 {
			return nil
		}
		for _, c := range open {
			c.drain.step()
		}
	}
}

// drainHook is what a drain does to a connection in its present state.
type drainHook struct {
	mu sync.Mutex
	// do is called again and again, with the time since its first call.
	do    func(waited time.Duration)
	first time.Time
}

func (h *drainHook) set(do func(waited time.Duration)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.do, h.first = do, time.Time{}
}

func (h *drainHook) step() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.do == nil {
		return
	}
	if h.first.IsZero() {
		h.first = time.Now()
	}
	h.do(time.Since(h.first))
}

// idle marks a connection that waits for a request, until drain.set(nil).
func (c *conn) idle() {
	c.drain.set(func(waited time.Duration) {
		if waited >= DrainIdle {
			_ = c.raw.SetReadDeadline(past)
		}
	})
}

// drainHTTP2 has a drain send GOAWAY, between two requests if it can: some
// clients give up their open streams when it comes.
func (c *conn) drainHTTP2(server *http.Server) {
	var streams atomic.Int32
	goAway := sync.OnceFunc(func() { go func() { _ = server.Shutdown(c.ctx) }() })
	handler := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		defer streams.Add(-1)
		if streams.Add(1) > 1 && c.server.draining.Load() {
			goAway() // this connection may never be idle
		}
		handler.ServeHTTP(w, req)
	})
	c.drain.set(func(waited time.Duration) {
		used := c.served.Load()
		if used {
			server.SetKeepAlivesEnabled(false) // GOAWAY follows the last open stream
		}
		if streams.Load() == 0 && (used || waited >= DrainIdle) {
			goAway()
		}
	})
}

// unclosed keeps http.Server.Shutdown from closing the connection that is its listener.
type unclosed struct{ net.Listener }

func (unclosed) Close() error { return nil }
