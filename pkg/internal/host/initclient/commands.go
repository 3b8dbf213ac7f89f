package initclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// maxListed bounds a list of commands, and maxListJSON their text. weir-init sends less.
const (
	maxListed   = 8 * api.MaxCommands
	maxListJSON = 32 << 20
)

// ErrTooOld is the answer of a weir-init that lacks an operation.
var ErrTooOld = hint.With(errors.New("the sandbox's weir-init is from an earlier release, which cannot do this"),
	"a sandbox keeps the weir-init that it started with: start a new one")

// Refusal is a guest's answer that it will not carry out an order.
type Refusal struct {
	text string
	// Missing says that it has no such command.
	Missing bool
}

func (r *Refusal) Error() string { return r.text }

// order begins an operation that takes an api.GuestOrder.
func (c *Client) order(ctx context.Context, req api.GuestRequest) (net.Conn, api.GuestReply, error) {
	conn, reply, err := c.open(ctx, req)
	switch {
	case err == nil || reply.Version != api.GuestProtocol || reply.Error == "":
	case strings.HasPrefix(reply.Error, "unknown or incomplete operation"):
		err = ErrTooOld
	default:
		err = &Refusal{Printable(reply.Error, maxErrorText), reply.Missing}
	}
	return conn, reply, err
}

// stream passes an operation's frames to each, up to its FrameReply or with its FrameExit.
func (c *Client) stream(ctx context.Context, req api.GuestRequest, begun func(), each func(api.FrameKind, []byte) error) error {
	conn, _, err := c.order(ctx, req)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for begun(); ; {
		kind, payload, err := api.ReadFrame(conn, api.MaxFrame)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return fmt.Errorf("the guest's answer broke off: %w", err)
		case kind == api.FrameReply:
			return nil
		}
		if err := each(kind, payload); err != nil || kind == api.FrameExit {
			return err
		}
	}
}

func (c *Client) commands(ctx context.Context, req api.GuestRequest) ([]api.Command, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, ReplyTimeout, fmt.Errorf("the guest gave no whole answer in %v", ReplyTimeout))
	defer cancel()
	list, size := []api.Command{}, 0
	err := c.stream(ctx, req, func() {}, func(kind api.FrameKind, payload []byte) error {
		var cmd api.Command
		if size += len(payload); kind != api.FrameCommand || len(list) == maxListed || size > maxListJSON || json.Unmarshal(payload, &cmd) != nil ||
			len(cmd.Args) == 0 || cmd.Exit != nil && !plausibleExit(*cmd.Exit) {
			return errors.New("the guest sent a list of commands that weir-init would not have sent")
		}
		list = append(list, cmd)
		return nil
	})
	return list, err
}

// Start runs a detached command.
func (c *Client) Start(ctx context.Context, spec api.CommandSpec) (api.Command, error) {
	list, err := c.commands(ctx, api.GuestRequest{Op: api.GuestStart, Command: &spec.GuestCommand, Order: api.GuestOrder{KeepInput: spec.Input}})
	if err != nil {
		return api.Command{}, err
	}
	if len(list) != 1 {
		return api.Command{}, errors.New("the guest did not say which command it has started")
	}
	return list[0], nil
}

// List returns the commands that run, and the latest that have ended.
func (c *Client) List(ctx context.Context) ([]api.Command, error) {
	return c.commands(ctx, api.GuestRequest{Op: api.GuestList})
}

// Output calls begun once the command is found, and then each with its output.
func (c *Client) Output(ctx context.Context, command int, q api.LogQuery, begun func(), each func(api.Output) error) error {
	offset, order := q.After, api.GuestOrder{Command: command, After: q.After, Follow: q.Follow}
	return c.stream(ctx, api.GuestRequest{Op: api.GuestOutput, Order: order}, begun, func(kind api.FrameKind, payload []byte) error {
		var out api.Output
		switch {
		case kind == api.FrameStdout:
			out.Stdout = payload
		case kind == api.FrameStderr:
			out.Stderr = payload
		case kind == api.FrameCut && json.Unmarshal(payload, &out.Cut) == nil:
		case kind == api.FrameExit && json.Unmarshal(payload, &out.Exit) == nil && out.Exit != nil && plausibleExit(*out.Exit):
		default:
			return errors.New("the guest sent output that weir-init would not have sent")
		}
		offset += uint64(len(out.Stdout)+len(out.Stderr)) + out.Cut
		out.Offset = offset
		return each(out)
	})
}

// Control applies an order's signal, size or input.
func (c *Client) Control(ctx context.Context, order api.GuestOrder) error {
	conn, _, err := c.order(ctx, api.GuestRequest{Op: api.GuestControl, Order: order})
	if err != nil {
		return err
	}
	return conn.Close()
}

// Join connects to a command that is there already. With at, the stream can be taken up again by Attach.
func (c *Client) Join(ctx context.Context, at *api.GuestAttachment, command int, size *api.GuestWindow) (*Stream, error) {
	conn, reply, err := c.order(ctx, api.GuestRequest{Op: api.GuestJoin, Attachment: at, Order: api.GuestOrder{Command: command, Size: size}})
	if err != nil {
		return nil, err
	}
	return &Stream{conn: conn, Reattachable: at != nil, Received: reply.After, Command: reply.Command}, nil
}
