package httpproxy

import (
	"cmp"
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
	if err == nil {
		err = f.Protect(func() error { return c.relay(f, protocol, in) })
	}
	c.watch(nil)
	if f.Close(err); err != nil {
		_ = c.raw.SetLinger(0)
	}
}

func (c *conn) relay(judged *enforce.Flow, protocol policy.Protocol, in io.Reader) error {
	if len(judged.Decision().Asks) > 0 {
		c.watch(func() { judged.End(errLeft) })
	}
	f, err := judged.Admit(nil, nil)
	if err != nil {
		return err
	}
	if protocol == policy.HTTP && !f.Decision().Passthrough {
		return refusal.New(api.ReasonNoRule, "no rule passes this host through any more")
	}
	// From here on, a half-closed connection is not one that has been left.
	c.watch(nil)
	far, err := f.Dial(f.Context(), "tcp")
	if err != nil {
		return err
	}
	f.OnEnd(func() { _ = c.raw.SetDeadline(past) })

	return splice(f, ends{in, c.raw}, ends{far, far})
}

// splice copies both ways until both have ended.
func splice(f enforce.Admitted, guest, server ends) (err error) {
	out := f.Go(func() error { return pump(server.to, guest.from, f.Send) })
	back := f.Go(func() error { return pump(guest.to, server.from, f.Received) })
	other := out
	select {
	case err = <-out:
		other = back
	case err = <-back:
	}
	for quiet, moved := time.NewTicker(halfOpenTimeout), f.Moved(); err == nil; moved = f.Moved() {
		select {
		case err = <-other:
			quiet.Stop()
			return err
		case <-quiet.C:
			if f.Moved() == moved {
				err = errLeft
			}
		}
	}
	f.End(err)
	return cmp.Or(err, <-other)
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
