package httpproxy

import (
	"cmp"
	"context"
	"io"
	"net"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// halfOpenTimeout is how long a tunnel that one side has closed may stay silent.
const halfOpenTimeout = 10 * time.Minute

// tunnel relays a connection unread: under a tcp rule or, with protocol HTTP,
// as TLS that is passed through. The guest's bytes come from in.
func (c *conn) tunnel(protocol policy.Protocol, in io.Reader) {
	q, ev := &policy.Query{Protocol: protocol, Host: c.host(), Port: c.event.DstPort}, c.event
	ev.DstHost, ev.Uninspected = q.Host, true
	f, err := c.sandbox.Open(c.ctx, q, ev)
	if err == nil && len(f.Decision().Asks) > 0 {
		c.watch(func() { f.End(errLeft) })
	}
	if err == nil {
		err = f.Commit()
	}
	if err == nil && protocol == policy.HTTP && !f.Decision().Passthrough {
		err = refusal.New(api.ReasonNoRule, "no rule passes this host through any more")
	}
	// From here on, a half-closed connection is not one that has been left.
	c.watch(nil)
	if err == nil {
		err = c.relay(f, q, in)
	}
	if f.Close(err); err != nil {
		_ = c.raw.SetLinger(0)
	}
}

func (c *conn) relay(f *enforce.Flow, q *policy.Query, in io.Reader) error {
	far, err := c.server.Dialer.Dial(f.Context(), "tcp", q.Host, q.Port, f.View().Rules.Upstream(q.Host))
	if err != nil {
		f.Refund()
		return err
	}
	defer func() { _ = far.Close() }()
	stop := func() {
		_ = c.raw.SetDeadline(past)
		_ = far.SetDeadline(past)
	}
	f.OnEnd(stop)
	defer context.AfterFunc(f.Context(), stop)()

	ended := make(chan error, 2)
	go func() { ended <- pump(far, in, f.Send) }()
	go func() { ended <- pump(c.raw, far, f.Received) }()
	err = <-ended
	for quiet, moved := time.NewTicker(halfOpenTimeout), f.Moved(); err == nil; moved = f.Moved() {
		select {
		case err = <-ended:
			quiet.Stop()
			return err
		case <-quiet.C:
			if f.Moved() == moved {
				err = errLeft
			}
		}
	}
	f.End(err)
	return cmp.Or(err, <-ended)
}

// past is a deadline that has been missed.
var past = time.Unix(1, 0)

// pump copies one direction, and passes its end on.
func pump(to net.Conn, from io.Reader, count func(int) error) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		n, err := from.Read(buf[:])
		if n > 0 {
			if err := count(n); err != nil {
				return err
			}
			if _, err := to.Write(buf[:n]); err != nil {
				return unaddressed(err)
			}
		}
		if half, ok := to.(interface{ CloseWrite() error }); ok && err == io.EOF {
			_ = half.CloseWrite()
			return nil
		} else if err != nil {
			return unaddressed(err)
		}
	}
}
