package client

import (
	"context"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// Node describes the daemon.
func (c *Client) Node(ctx context.Context) (api.Node, error) {
	return call[api.Node](ctx, c, http.MethodGet, route("node"), nil)
}

// Create starts a sandbox, and returns once it can run commands.
func (c *Client) Create(ctx context.Context, spec api.SandboxSpec) (api.Sandbox, error) {
	return call[api.Sandbox](ctx, c, http.MethodPost, route("sandboxes"), spec)
}

// Sandboxes lists the sandboxes, oldest first.
func (c *Client) Sandboxes(ctx context.Context) ([]api.Sandbox, error) {
	return call[[]api.Sandbox](ctx, c, http.MethodGet, route("sandboxes"), nil)
}

// Sandbox describes one sandbox.
func (c *Client) Sandbox(ctx context.Context, id string) (api.Sandbox, error) {
	return call[api.Sandbox](ctx, c, http.MethodGet, route("sandboxes", id), nil)
}

// Remove ends a sandbox, and returns once nothing is left of it.
func (c *Client) Remove(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, route("sandboxes", id), nil)
}
