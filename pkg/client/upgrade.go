package client

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// StartUpgrade has the daemon begin its move to the binary that is now installed.
func (c *Client) StartUpgrade(ctx context.Context, spec api.UpgradeSpec) (api.Upgrade, error) {
	return call[api.Upgrade](ctx, c, http.MethodPost, route("upgrades"), spec)
}

// Upgrade describes one of the daemon's recent upgrades.
func (c *Client) Upgrade(ctx context.Context, id string) (api.Upgrade, error) {
	return call[api.Upgrade](ctx, c, http.MethodGet, route("upgrades", id), nil)
}

// WaitUpgrade returns an upgrade once it is done or has failed. An error means
// that the daemon could not say which.
func (c *Client) WaitUpgrade(ctx context.Context, id string) (api.Upgrade, error) {
	// A connection may break as the daemon is replaced, but the next one is queued.
	const retries = 5
	for broken := 0; ; {
		u, err := c.Upgrade(ctx, id)
		if refused, ok := errors.AsType[*api.Error](err); ok && refused.Status < http.StatusInternalServerError {
			return u, err
		}
		if err != nil {
			broken++
		}
		if broken > retries || err == nil && u.State != api.UpgradeRunning {
			return u, err
		}
		select {
		case <-ctx.Done():
			return u, ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}
