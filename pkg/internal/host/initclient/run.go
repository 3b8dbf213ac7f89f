package initclient

import (
	"context"

	"github.com/weirproject/weir/pkg/api"
)

// Run starts a command that outlives the stream. Only with follow can that be relayed. The caller closes it.
func (c *Client) Run(ctx context.Context, cmd api.GuestCommand, o api.GuestRunOptions, follow bool) (*Stream, error) {
	conn, reply, err := c.order(ctx, api.GuestRequest{Op: api.GuestRun, Command: &cmd, Order: api.GuestOrder{Run: &o, Follow: follow}})
	if err != nil {
		return nil, err
	}
	return &Stream{conn: conn, Command: reply.Command, PID: reply.PID}, nil
}
