package client

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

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

// CreateOnce is Create that is safe to repeat: while the sandbox exists, the same
// caller gets it again for the same key. The key with another spec is an error.
func (c *Client) CreateOnce(ctx context.Context, key string, spec api.SandboxSpec) (api.Sandbox, error) {
	resp, err := c.sendJSON(ctx, http.MethodPost, route("sandboxes"), http.Header{api.HeaderIdempotencyKey: {key}}, spec)
	if err != nil {
		return api.Sandbox{}, err
	}
	return decode[api.Sandbox](c, resp)
}

// Sandboxes lists the sandboxes, oldest first.
func (c *Client) Sandboxes(ctx context.Context) ([]api.Sandbox, error) {
	return call[[]api.Sandbox](ctx, c, http.MethodGet, route("sandboxes"), nil)
}

// Sandbox describes one sandbox.
func (c *Client) Sandbox(ctx context.Context, id string) (sb api.Sandbox, err error) {
	err = persist(ctx, c.patienceFor(id), true, nil, func() error {
		sb, err = call[api.Sandbox](ctx, c, http.MethodGet, route("sandboxes", id), nil)
		return err
	})
	return sb, err
}

// Remove ends a sandbox, and returns once nothing is left of it.
func (c *Client) Remove(ctx context.Context, id string) error {
	return persist(ctx, min(c.patienceFor(id), removePatience), true, nil, func() error {
		return c.do(ctx, http.MethodDelete, route("sandboxes", id), nil)
	})
}

// removePatience is short, since the next daemon removes a leased sandbox anyway.
const removePatience = 2 * time.Second

// OpenAPI returns the daemon's description of its API.
func (c *Client) OpenAPI(ctx context.Context) (json.RawMessage, error) {
	return call[json.RawMessage](ctx, c, http.MethodGet, route("openapi.json"), nil)
}
