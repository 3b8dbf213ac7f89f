package enforce

// Go's scheduler looks at the network only every 10 ms while all its processors
// are busy. So a sandbox's dear work takes turns on half of them, and its
// neighbours find one that is idle. Whoever holds a turn waits for nothing.

import (
	"context"
	"io"
	"net"
	"net/http"
	"runtime"
	"time"

	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

var turnsAtOnce = max(1, runtime.GOMAXPROCS(0)/2)

// turn is one goroutine's place among its sandbox's turns.
type turn struct {
	sandbox *Sandbox
	ctx     context.Context
	holding bool
	since   time.Time
}

func (f *Flow) turn() turn { return turn{sandbox: f.sandbox, ctx: f.ctx} }

// Take waits for a turn, unless it has one or its context ends.
func (t *turn) Take() error {
	if t.holding {
		return nil
	}
	select {
	case t.sandbox.turns <- struct{}{}:
	default:
		select {
		case t.sandbox.turns <- struct{}{}:
		case <-t.ctx.Done():
			return context.Cause(t.ctx)
		}
	}
	t.since = time.Now()
	if wait := t.sandbox.ration.wait(t.since); wait > 0 {
		select {
		case t.since = <-time.After(wait):
		case <-t.ctx.Done():
			<-t.sandbox.turns
			return context.Cause(t.ctx)
		}
	}
	t.holding = true
	return nil
}

// Yield ends the turn, if there is one.
func (t *turn) Yield() {
	if !t.holding {
		return
	}
	t.holding = false
	now := time.Now()
	t.sandbox.spend(now, now.Sub(t.since))
	<-t.sandbox.turns
}

// InTurn does work when it is the sandbox's turn, unless ctx ends first.
func (sb *Sandbox) InTurn(ctx context.Context, work func() error) error {
	turn := turn{sandbox: sb, ctx: ctx}
	if err := turn.Take(); err != nil {
		return err
	}
	defer turn.Yield()
	return work()
}

// Handshake gives shake a connection that holds a turn from each read until the
// next read or write. Once shake has returned, it is an ordinary one.
func (sb *Sandbox) Handshake(ctx context.Context, conn net.Conn, shake func(net.Conn) error) error {
	c := &shaking{Conn: conn, turn: turn{sandbox: sb, ctx: ctx}}
	defer func() {
		c.turn.Yield()
		c.over = true
	}()
	return shake(c)
}

type shaking struct {
	net.Conn
	turn turn
	over bool
}

func (c *shaking) Read(p []byte) (int, error) {
	c.turn.Yield()
	n, err := c.Conn.Read(p)
	if err == nil && !c.over {
		err = c.turn.Take()
	}
	return n, err
}

func (c *shaking) Write(p []byte) (int, error) {
	c.turn.Yield()
	return c.Conn.Write(p)
}

// room is what a request's body draws on.
type room struct {
	turn
	kept int64
}

func (r *room) Reserve(n int) error {
	err := r.sandbox.Reserve(int64(n))
	if err == nil {
		r.kept += int64(n)
	}
	return err
}

// DropBody says that the request's body is no longer in memory.
func (f *Flow) DropBody() {
	f.sandbox.Release(f.room.kept)
	f.room.kept = 0
}

// study runs work that takes turns if it looks into the request's body.
func (f *Flow) study(work func()) {
	if r := f.query.HTTP; r != nil {
		r.Body.Study(work)
	} else {
		work()
	}
}

// Scan runs a scan in turn, unless the flow is not scanned.
func (f *Flow) Scan(scan func(*scan.Scanner) error) error {
	if !f.Scans() {
		return nil
	}
	return f.sandbox.InTurn(f.ctx, func() error { return scan(f.sandbox.Scanner()) })
}

// Guard is the scanner's, but takes turns, and holds none while it waits for the sender.
func (f *Flow) Guard(body io.Reader, h http.Header, w scan.Watch) io.ReadCloser {
	if !f.Scans() {
		return io.NopCloser(body)
	}
	source := &turnTaker{turn: f.turn(), body: body}
	return guard{f.sandbox.Scanner().Guard(source, h, w), source}
}

// turnTaker takes a turn after each read, for the scan of what was read.
type turnTaker struct {
	turn
	body io.Reader
}

func (t *turnTaker) Read(p []byte) (int, error) {
	t.Yield()
	n, err := t.body.Read(p)
	if ended := t.Take(); ended != nil {
		return 0, ended
	}
	return n, err
}

type guard struct {
	io.ReadCloser
	source *turnTaker
}

func (g guard) Read(p []byte) (int, error) {
	defer g.source.Yield()
	return g.ReadCloser.Read(p)
}
