package apiserver

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A drain waits this long for a new connection's first request, and for an
	// idle one's next. To close either would race with the client.
	firstRequestWait = 2 * time.Second
	nextRequestWait  = 200 * time.Millisecond
)

// activity knows which connections have a call that will end by itself.
type activity struct {
	draining atomic.Bool

	mu    sync.Mutex
	conns map[net.Conn]connState
	// changed is when a connection last came, went or changed its state.
	changed time.Time
}

type connState struct {
	state http.ConnState
	since time.Time
}

func newActivity() *activity { return &activity{conns: map[net.Conn]connState{}} }

func (a *activity) track(conn net.Conn, state http.ConnState) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.changed = time.Now(); state == http.StateClosed || state == http.StateHijacked {
		delete(a.conns, conn)
	} else {
		a.conns[conn] = connState{state, a.changed}
	}
}

// FlushError sends what has been written. That makes the reply a stream, which
// may never end, so that a drain does not wait for it.
func (c *call) FlushError() error {
	c.becomeStream()
	return http.NewResponseController(c.ResponseWriter).Flush()
}

func (c *call) becomeStream() {
	if conn, ok := c.r.Context().Value(connKey{}).(net.Conn); ok {
		c.server.activity.track(conn, http.StateHijacked)
	}
}

// waitWhile returns when busy is true of no connection.
func (a *activity) waitWhile(ctx context.Context, busy func(connState) bool) error {
	for {
		found := false
		a.mu.Lock()
		for _, c := range a.conns {
			found = found || busy(c)
		}
		a.mu.Unlock()
		if !found {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// closing has each reply of a drain end its connection.
func (a *activity) closing(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if a.draining.Load() && r.Header.Get("Upgrade") == "" {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

// awaitQuiet drains until no connection is left, or none has been used for a while.
// A client whose call has just ended is about to make its next, on any of its connections.
func (a *activity) awaitQuiet(ctx context.Context) error {
	a.draining.Store(true)
	return a.waitWhile(ctx, func(c connState) bool {
		return c.state == http.StateActive || time.Since(a.changed) < firstRequestWait
	})
}

// WaitForCalls returns when the calls that are now under way have ended, streams
// aside. The server goes on as before.
func (s *Server) WaitForCalls(ctx context.Context) error {
	now := time.Now()
	return s.activity.waitWhile(ctx, func(c connState) bool { return c.state == http.StateActive && c.since.Before(now) })
}

// Drain answers the calls on the connections that are open, and asks their
// clients to reconnect. The caller has stopped accepting, and then calls Close,
// which ends the streams.
func (s *Server) Drain(ctx context.Context) error {
	s.activity.draining.Store(true)
	if s.front != nil {
		if err := s.front.drain(ctx); err != nil {
			return err
		}
	}
	return s.activity.waitWhile(ctx, func(c connState) bool {
		waited := time.Since(c.since)
		return c.state == http.StateActive || waited < nextRequestWait || c.state == http.StateNew && waited < firstRequestWait
	})
}
