package client

import (
	"context"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// Developers lists what single members of the socket's group are granted.
func (c *Client) Developers(ctx context.Context) ([]api.Developer, error) {
	return call[[]api.Developer](ctx, c, http.MethodGet, route("developers"), nil)
}

// SetDeveloper replaces what a user is granted. The user is a name or a uid.
func (c *Client) SetDeveloper(ctx context.Context, user string, a api.Allowance) (api.Developer, error) {
	return call[api.Developer](ctx, c, http.MethodPut, route("developers", user), a)
}

// AddToDeveloper adds to what a user is granted, and changes the limits that a sets.
func (c *Client) AddToDeveloper(ctx context.Context, user string, a api.Allowance) (api.Developer, error) {
	return call[api.Developer](ctx, c, http.MethodPost, route("developers", user), a)
}

// RemoveDeveloper leaves a user with what the whole group is granted.
func (c *Client) RemoveDeveloper(ctx context.Context, user string) error {
	return c.do(ctx, http.MethodDelete, route("developers", user), nil)
}
