package initclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// finishTimeout is how long a guest may take to forget a command that has ended.
const finishTimeout = 2 * time.Second

var (
	// ErrLost means that the guest went away before a command had ended.
	ErrLost = errors.New("the sandbox went away while the command was running")
	// ErrCannotAttach is the answer of a weir-init whose commands end with their connections.
	ErrCannotAttach = errors.New("the sandbox's weir-init is from before commands could be reattached")
)

// Stream is one connection to a command in a guest. It passes frames on one for
// one, since the client and weir-init count them.
type Stream struct {
	conn net.Conn
	// Reattachable says that the command outlives this connection. Received is
	// then how many of its client's frames the guest says that it has.
	Reattachable bool
	Received     uint64
	// Command is the command's id. It is zero for one that is not listed, and so cannot be detached.
	Command int
	// PID is its process in the guest, if Run started it.
	PID int
}

// Exec starts a command that gets SIGHUP when the stream is closed.
func (c *Client) Exec(ctx context.Context, cmd api.GuestCommand) (*Stream, error) {
	conn, reply, err := c.open(ctx, api.GuestRequest{Op: api.GuestExec, Command: &cmd})
	if err != nil {
		return nil, err
	}
	return &Stream{conn: conn, Command: reply.Command}, nil
}

// Attach connects to a command. If there has been none with that key, it starts cmd, unless that is nil.
func (c *Client) Attach(ctx context.Context, at api.GuestAttachment, cmd *api.GuestCommand) (*Stream, error) {
	conn, reply, err := c.open(ctx, api.GuestRequest{Op: api.GuestAttach, Attachment: &at, Command: cmd})
	if predatesAttach(reply) {
		return nil, ErrCannotAttach
	} else if err != nil {
		return nil, err
	}
	return &Stream{conn: conn, Reattachable: true, Received: reply.After, Command: reply.Command}, nil
}

func predatesAttach(reply api.GuestReply) bool {
	return reply.Version == api.GuestProtocol && reply.Error != "" && !reply.Attaches
}

// HangUp sends SIGHUP to a command that was started with Attach, and drops its
// output. It has a connection of its own, since a VMM that cannot deliver a
// guest's output resets the connection, with whatever was last sent on it.
func (c *Client) HangUp(ctx context.Context, at api.GuestAttachment) error {
	_, err := c.ask(ctx, api.GuestRequest{Op: api.GuestHangUp, Attachment: &at})
	return err
}

// Commands returns the keys of the running commands that were started with Attach.
func (c *Client) Commands(ctx context.Context) ([]string, error) {
	reply, err := c.ask(ctx, api.GuestRequest{Op: api.GuestCommands})
	return reply.Commands, err
}

// ask makes a request about attached commands, of which an older weir-init has none.
func (c *Client) ask(ctx context.Context, req api.GuestRequest) (api.GuestReply, error) {
	conn, reply, err := c.open(ctx, req)
	if predatesAttach(reply) {
		return api.GuestReply{}, nil
	} else if err != nil {
		return api.GuestReply{}, err
	}
	return reply, conn.Close()
}

// Send passes on a frame of the client's. It must not be called concurrently.
func (s *Stream) Send(kind api.FrameKind, payload []byte) error {
	return api.WriteFrame(s.conn, kind, payload)
}

// Relay passes the command's frames to out until its exit. It closes the stream if ctx ends.
func (s *Stream) Relay(ctx context.Context, out func(api.FrameKind, []byte) error) (exit api.GuestExit, err error) {
	stop := context.AfterFunc(ctx, s.Close)
	if exit, err = s.relay(out); !stop() && err != nil {
		err = context.Cause(ctx)
	}
	return exit, err
}

func (s *Stream) relay(out func(api.FrameKind, []byte) error) (api.GuestExit, error) {
	for {
		kind, payload, err := api.ReadFrame(s.conn, api.MaxFrame)
		switch {
		case err != nil:
			return api.GuestExit{}, fmt.Errorf("%w (%v)", ErrLost, err)
		case kind == api.FrameStdout, kind == api.FrameStderr, kind == api.FrameStdinAck, kind == api.FrameCut, kind == api.FrameReceived && s.Reattachable:
			if err := out(kind, payload); err != nil {
				return api.GuestExit{}, fmt.Errorf("pass on the command's output: %w", err)
			}
		case kind == api.FrameExit:
			var exit api.GuestExit
			if json.Unmarshal(payload, &exit) != nil || !plausibleExit(exit) {
				return api.GuestExit{}, errors.New("the guest sent a malformed exit status")
			}
			return exit, nil
		default:
			return api.GuestExit{}, fmt.Errorf("the guest sent a message of kind %d, which has no place in a command's output", kind)
		}
	}
}

func plausibleExit(exit api.GuestExit) bool {
	return exit.Code >= 0 && exit.Code <= 255 && exit.Signal >= 0 && exit.Signal <= 64
}

// Finish tells the guest that the exit has reached the client, so that it forgets the command.
func (s *Stream) Finish() {
	_ = s.conn.SetDeadline(time.Now().Add(finishTimeout))
	if api.WriteMessage(s.conn, api.FrameReceived, uint64(math.MaxUint64)) == nil {
		// The guest closes first, or a VMM might lose that frame.
		_, _ = io.CopyN(io.Discard, s.conn, api.MaxFrame)
	}
}

// Close ends the connection, and interrupts Send and Relay.
func (s *Stream) Close() { _ = s.conn.Close() }
