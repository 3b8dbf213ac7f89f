// Package initclient is the host's side of the protocol with weir-init. It takes the
// guest for hostile: every message is bounded and checked, every wait ends with
// its context, and no text from a guest can act on a terminal. It knows nothing
// of drivers beyond how to dial.
package initclient

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/printable"
)

const (
	// ReplyTimeout is how long a guest may take to begin an operation.
	ReplyTimeout = 2 * time.Minute
	// maxErrorText bounds what is repeated of a guest's error, in characters.
	maxErrorText = 500
)

// Client talks to one guest. It holds no state, and is safe for concurrent use.
type Client struct {
	dial func(context.Context) (net.Conn, error)
}

// New returns a client for the guest that dial reaches.
func New(dial func(context.Context) (net.Conn, error)) *Client { return &Client{dial: dial} }

// Ping returns once the guest has answered.
func (c *Client) Ping(ctx context.Context) error {
	return c.call(ctx, api.GuestRequest{Op: api.GuestPing})
}

// Configure readies a new guest. It fills in the time and the entropy.
func (c *Client) Configure(ctx context.Context, config api.GuestConfig) error {
	return c.call(ctx, api.GuestRequest{Op: api.GuestConfigure, Config: &config})
}

// Refresh changes a guest's identity, sets its clock and reseeds its random pool.
func (c *Client) Refresh(ctx context.Context, id api.GuestIdentity) error {
	return c.call(ctx, api.GuestRequest{Op: api.GuestRefresh, Identity: &id})
}

func (c *Client) call(ctx context.Context, req api.GuestRequest) error {
	conn, _, err := c.open(ctx, req)
	if err != nil {
		return err
	}
	return conn.Close()
}

// open begins an operation, and returns its connection once the guest agrees.
func (c *Client) open(ctx context.Context, req api.GuestRequest) (_ net.Conn, reply api.GuestReply, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, ReplyTimeout, fmt.Errorf("it gave no answer in %v", ReplyTimeout))
	defer cancel()
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, reply, fmt.Errorf("cannot reach the guest: %w", err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })

	// The time is taken only now, since a dial may have waited for a boot.
	req.Version = api.GuestProtocol
	if req.Config != nil {
		freshen(&req.Config.Identity)
	}
	if req.Identity != nil {
		freshen(req.Identity)
	}
	if err = api.WriteMessage(conn, api.FrameRequest, req); err == nil {
		err = readReply(conn, &reply)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = conn.Close()
		if req.Command != nil {
			req.Op = api.GuestExec // as a user knows it
		}
		return nil, reply, fmt.Errorf("%s in the guest: %w", req.Op, err)
	}
	return conn, reply, nil
}

func freshen(id *api.GuestIdentity) {
	id.Time, id.Entropy = time.Now(), make([]byte, 64)
	_, _ = rand.Read(id.Entropy)
}

// ReadReply reads a guest's reply, and returns the error that it holds.
func ReadReply(r io.Reader) error { return readReply(r, new(api.GuestReply)) }

func readReply(r io.Reader, reply *api.GuestReply) error {
	err := api.ReadMessage(r, api.FrameReply, reply)
	switch {
	case errors.Is(err, io.EOF):
		return errors.New("weir-init ended the connection without an answer")
	case err != nil:
		return errors.New(Printable(err.Error(), maxErrorText))
	case reply.Version != api.GuestProtocol:
		return fmt.Errorf("weir-init speaks protocol %d and weir %d: install both from one release", reply.Version, api.GuestProtocol)
	case reply.Error != "":
		return &Refusal{text: Printable(reply.Error, maxErrorText)}
	}
	return nil
}

// Printable makes a guest's text safe for a terminal or a line of a log, and
// cuts it after limit characters.
func Printable(text string, limit int) string { return printable.Text(text, limit) }
