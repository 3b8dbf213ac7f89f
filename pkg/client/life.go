package client

import (
	"context"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// Extend moves a sandbox's end.
func (c *Client) Extend(ctx context.Context, id string, e api.Extension) (api.Sandbox, error) {
	return call[api.Sandbox](ctx, c, http.MethodPost, route("sandboxes", id, "extend"), e)
}

// Pause stops a sandbox's CPUs.
func (c *Client) Pause(ctx context.Context, id string) (api.Sandbox, error) {
	return call[api.Sandbox](ctx, c, http.MethodPost, route("sandboxes", id, "pause"), nil)
}

// Sleep saves a sandbox to disk and frees its memory, until its next command.
func (c *Client) Sleep(ctx context.Context, id string) (api.Sandbox, error) {
	return call[api.Sandbox](ctx, c, http.MethodPost, route("sandboxes", id, "sleep"), nil)
}

// Resume lets a sandbox run that is paused or asleep.
func (c *Client) Resume(ctx context.Context, id string) (api.Sandbox, error) {
	return call[api.Sandbox](ctx, c, http.MethodPost, route("sandboxes", id, "resume"), nil)
}

// Fork starts a copy of a sandbox beside it. The spec may hold a policy,
// variables, tags, a TTL and an idle timeout.
func (c *Client) Fork(ctx context.Context, id string, spec api.SandboxSpec) (api.Sandbox, error) {
	return call[api.Sandbox](ctx, c, http.MethodPost, route("sandboxes", id, "fork"), spec)
}

// Snapshot saves a sandbox, which carries on. The name may be empty.
func (c *Client) Snapshot(ctx context.Context, id, name string) (api.Snapshot, error) {
	return call[api.Snapshot](ctx, c, http.MethodPost, route("sandboxes", id, "snapshots"), api.Named{Name: name})
}

// Snapshots lists the snapshots, oldest first.
func (c *Client) Snapshots(ctx context.Context) ([]api.Snapshot, error) {
	return call[[]api.Snapshot](ctx, c, http.MethodGet, route("snapshots"), nil)
}

// RemoveSnapshot deletes a snapshot, by id or by name.
func (c *Client) RemoveSnapshot(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, route("snapshots", id), nil)
}
