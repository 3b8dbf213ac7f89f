package quota

// Go's scheduler looks at the network only every 10 ms while all its processors
// are busy. So a semaphore keeps a sandbox's expensive work to half of them, and
// other sandboxes find one that is idle. Whoever holds a slot waits for nothing.

import (
	"context"
	"io"
	"net"
	"runtime"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

var slotsPerSandbox = max(1, runtime.GOMAXPROCS(0)/2)

// Yield returns once the sockets and goroutines that are ready have had their turn, after a pause. Go has
// one queue of each for all sandboxes. With only a few of a sandbox's flows
// going on in each pass through them, a burst of thousands cannot fill them.
func (q *Quota) Yield(pause func()) {
	q.starting <- struct{}{}
	pause()
	awaitPoller()
	<-q.starting
}

// Slot is one goroutine's hold on its sandbox's CPU semaphore.
type Slot struct {
	quota   *Quota
	ctx     context.Context
	holding bool
	since   time.Time
}

// Slot returns a slot that is not yet held. Waiting for it ends with ctx.
func (q *Quota) Slot(ctx context.Context) Slot { return Slot{quota: q, ctx: ctx} }

// Acquire waits for the slot and for the CPU quota, unless it is held or its context ends.
func (s *Slot) Acquire() error {
	if s.holding {
		return nil
	}
	select {
	case s.quota.slots <- struct{}{}:
	default:
		select {
		case s.quota.slots <- struct{}{}:
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		}
	}
	s.since = time.Now()
	if wait := s.quota.cpu.wait(s.since); wait > 0 {
		select {
		case s.since = <-time.After(wait):
		case <-s.ctx.Done():
			<-s.quota.slots
			return context.Cause(s.ctx)
		}
	}
	s.holding = true
	return nil
}

// Release gives the slot up, if it is held, and charges the time to the CPU quota.
func (s *Slot) Release() {
	if !s.holding {
		return
	}
	s.holding = false
	now := time.Now()
	s.quota.spend(now, now.Sub(s.since))
	<-s.quota.slots
}

// Compute does expensive work while it holds a slot, unless ctx ends first.
func (q *Quota) Compute(ctx context.Context, work func() error) error {
	slot := q.Slot(ctx)
	if err := slot.Acquire(); err != nil {
		return err
	}
	defer slot.Release()
	return work()
}

// Handshake gives handshake a connection that holds a slot from each read until the
// next read or write. Once handshake has returned, it is an ordinary one. An
// unusually large handshake counts against the lease.
func (q *Quota) Handshake(ctx context.Context, conn net.Conn, lease *memory.Lease, handshake func(net.Conn) error) error {
	c := &handshakeConn{Conn: conn, slot: q.Slot(ctx), lease: lease}
	defer func() {
		c.slot.Release()
		c.over = true
	}()
	return handshake(c)
}

type handshakeConn struct {
	net.Conn
	slot     Slot
	over     bool
	lease    *memory.Lease
	received int
}

// usualHandshake is more than a real client sends in one.
const usualHandshake = 4 << 10

func (c *handshakeConn) Read(p []byte) (int, error) {
	c.slot.Release()
	n, err := c.Conn.Read(p)
	if err != nil || c.over {
		return n, err
	}
	// The buffers of TLS never shrink, and hold a handshake's messages several times.
	if c.received += n; c.received > usualHandshake {
		if err := c.lease.Take(4 * n); err != nil {
			return 0, err
		}
	}
	return n, c.slot.Acquire()
}

func (c *handshakeConn) Write(p []byte) (int, error) {
	c.slot.Release()
	return c.Conn.Write(p)
}

// Filter returns what filter makes of source. A slot is held from each read of
// source until the result is returned, and none while source is awaited.
func (q *Quota) Filter(ctx context.Context, source io.Reader, filter func(io.Reader) io.ReadCloser) io.ReadCloser {
	input := &filterInput{Slot: q.Slot(ctx), source: source}
	return filterOutput{filter(input), input}
}

type filterInput struct {
	Slot
	source io.Reader
}

func (in *filterInput) Read(p []byte) (int, error) {
	in.Release()
	n, err := in.source.Read(p)
	if ended := in.Acquire(); ended != nil {
		return 0, ended
	}
	return n, err
}

type filterOutput struct {
	io.ReadCloser
	input *filterInput
}

func (out filterOutput) Read(p []byte) (int, error) {
	defer out.input.Release()
	return out.ReadCloser.Read(p)
}
