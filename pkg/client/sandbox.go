package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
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

// Lease is Create for a sandbox that must not outlive its maker. The daemon
// removes it when ctx ends, or when this process or the daemon does.
func (c *Client) Lease(ctx context.Context, spec api.SandboxSpec) (id string, err error) {
	resp, err := c.sendJSON(ctx, http.MethodPost, route("leases"), http.Header{}, spec)
	if err != nil {
		return "", err
	}
	var box api.Sandbox
	if err := json.NewDecoder(resp.Body).Decode(&box); err != nil {
		resp.Body.Close()
		return "", fmt.Errorf("cannot read the reply from %s: %w", c.address, err)
	}
	go func() {
		_, _ = io.Copy(io.Discard, resp.Body) // ends with the lease
		resp.Body.Close()
	}()
	return box.ID, nil
}

// OpenAPI returns the daemon's description of its API.
func (c *Client) OpenAPI(ctx context.Context) (json.RawMessage, error) {
	return call[json.RawMessage](ctx, c, http.MethodGet, route("openapi.json"), nil)
}
