package dnsproxy

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"
)

// drainState is the Resolver's part in a drain.
type drainState struct {
	draining atomic.Bool
	// sockets yields Serve's sockets, once it reads them.
	sockets chan sockets
}

type sockets struct {
	udp *net.UDPConn
	tcp net.Listener
}

// Drain stops taking queries, and returns when those under way are answered.
// The sockets are not touched, since another process shares them.
func (r *Resolver) Drain(ctx context.Context) error {
	r.draining.Store(true)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case s := <-r.sockets:
		past := time.Unix(1, 0)
		if err := errors.Join(s.udp.SetReadDeadline(past), s.tcp.(interface{ SetDeadline(time.Time) error }).SetDeadline(past)); err != nil {
			return err
		}
	}
	answered := make(chan struct{})
	go func() {
		r.running.Wait()
		close(answered)
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-answered:
		return nil
	}
}

// unlessDraining calls stop, but lets a drain's queries finish.
func (r *Resolver) unlessDraining(stop func()) {
	if !r.draining.Load() {
		stop()
	}
}
