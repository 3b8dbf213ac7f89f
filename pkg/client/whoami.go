package client

import (
	"context"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// WhoAmI says who the daemon takes this client for.
func (c *Client) WhoAmI(ctx context.Context) (api.Caller, error) {
	return call[api.Caller](ctx, c, http.MethodGet, route("whoami"), nil)
}
