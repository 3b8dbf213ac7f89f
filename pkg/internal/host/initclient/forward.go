package initclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// Tunnel is a connection to one of a guest's ports, as the frames of an api.ForwardRequest.
type Tunnel struct {
	conn net.Conn
	// In and Out count the bytes into the guest and out of it.
	In, Out atomic.Int64
}

// Forward connects to a port of the guest itself. The caller calls Close.
func (c *Client) Forward(ctx context.Context, port uint16) (*Tunnel, error) {
	conn, _, err := c.order(ctx, api.GuestRequest{Op: api.GuestForward, Order: api.GuestOrder{Port: port}})
	if err != nil {
		return nil, err
	}
	return &Tunnel{conn: conn}, nil
}

// Close ends the connection.
func (t *Tunnel) Close() { _ = t.conn.Close() }

// Relay carries frames both ways. It returns nil when both halves have ended or the
// client has left, and a Refusal if the guest's server broke the connection.
func (t *Tunnel) Relay(ctx context.Context, from io.Reader, to io.Writer) error {
	defer context.AfterFunc(ctx, t.Close)()
	var left atomic.Bool
	go func() {
		whole := t.send(from)
		left.Store(true)
		if whole {
			// The guest has a moment to take the last bytes, which a VMM might otherwise drop.
			_ = t.conn.SetReadDeadline(time.Now().Add(finishTimeout))
		} else {
			t.Close()
		}
	}()
	for {
		kind, payload, err := api.ReadFrame(t.conn, api.MaxFrame)
		var reply api.GuestReply
		switch {
		case ctx.Err() != nil && !left.Load():
			return context.Cause(ctx)
		case err != nil && left.Load(), err == nil && kind == api.FrameExit:
			return nil
		case err != nil:
			return fmt.Errorf("the guest's answer broke off: %w", err)
		case kind == api.FrameStdout:
			t.Out.Add(int64(len(payload)))
			_ = api.WriteFrame(to, kind, payload) // send sees that the client has left
		case kind == api.FrameReply && json.Unmarshal(payload, &reply) == nil:
			return &Refusal{text: "the connection broke in the sandbox: " + Printable(reply.Error, maxErrorText)}
		default:
			return errors.New("the guest sent a message that has no place in a connection")
		}
	}
}

// send returns when the client has left or broken the protocol, and says whether it had ended its half.
func (t *Tunnel) send(from io.Reader) (whole bool) {
	for {
		kind, payload, err := api.ReadFrame(from, api.MaxFrame)
		if err != nil || kind != api.FrameStdin || whole {
			return whole
		}
		t.In.Add(int64(len(payload)))
		_ = api.WriteFrame(t.conn, kind, payload) // Relay sees that the guest has gone
		whole = len(payload) == 0
	}
}
