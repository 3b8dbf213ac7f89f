package client

import (
	"context"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// Narrow keeps a sandbox to some of the hosts that it may reach now, and ends its flows to the others.
func (c *Client) Narrow(ctx context.Context, id string, to api.Narrowing) error {
	to.Hosts = append([]string{}, to.Hosts...) // null would be refused
	return c.do(ctx, http.MethodPost, route("sandboxes", id, "narrow"), to)
}
