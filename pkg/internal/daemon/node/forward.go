package node

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// Forward connects to a port of a guest, and then calls open for the client's side, which
// carries the frames of an api.ForwardRequest. It returns when the connection has ended.
func (n *Node) Forward(ctx context.Context, actor, id string, port uint16, open func() (io.Reader, io.Writer, error)) error {
	if port == 0 {
		return errorf(ErrInvalid, "a port is from 1 to 65535")
	}
	return n.withGuest(ctx, actor, id, func(sb *sandbox, guest *initclient.Client) (err error) {
		// One record says that it is open, and the last how it went.
		ev, began := controlEvent(sb, actor, "forward", fmt.Sprint("port ", port)), time.Now()
		ev.ID, ev.DstPort = flowid.New(), port
		defer func() {
			if ev.DurationMS = float64(time.Since(began).Microseconds()) / 1000; err != nil {
				ev.Verdict, ev.Detail = api.VerdictError, ev.Detail+": "+err.Error()
			}
			n.gateways.Note(ev)
		}()
		defer sb.forwards.Add(-1)
		if sb.forwards.Add(1) > api.MaxForwards {
			return errorf(ErrConflict, "sandbox %s has %d forwarded connections already, which is the limit", sb.id, api.MaxForwards)
		}
		tunnel, err := guest.Forward(ctx, port)
		if err != nil {
			return err
		}
		defer tunnel.Close()
		opened := *ev
		opened.Open = true
		n.gateways.Note(&opened)
		from, to, err := open()
		if err == nil {
			err = tunnel.Relay(ctx, from, to)
		}
		ev.BytesIn, ev.BytesOut = tunnel.In.Load(), tunnel.Out.Load()
		return err
	})
}
