package initclient

import (
	"context"

	"github.com/weirproject/weir/pkg/api"
)

// Flush returns when all that a guest has written to its disks has reached the host's.
func (c *Client) Flush(ctx context.Context) error {
	return c.call(ctx, api.GuestRequest{Op: api.GuestFlush})
}

// Freeze is Flush after which a microVM's writes to them wait for Thaw.
func (c *Client) Freeze(ctx context.Context) error {
	return c.call(ctx, api.GuestRequest{Op: api.GuestFreeze})
}

// Thaw undoes Freeze, if there was one.
func (c *Client) Thaw(ctx context.Context) error {
	return c.call(ctx, api.GuestRequest{Op: api.GuestThaw})
}
