package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// Workspaces lists the workspaces, oldest first.
func (c *Client) Workspaces(ctx context.Context) ([]api.Workspace, error) {
	return call[[]api.Workspace](ctx, c, http.MethodGet, route("workspaces"), nil)
}

// Workspace describes a workspace. Here and below, id is the workspace's own,
// the id or name of a sandbox that has or had it, or a unique prefix of either id.
func (c *Client) Workspace(ctx context.Context, id string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodGet, route("workspaces", id), nil)
}

// OpenWorkspace returns a workspace whose Sandbox can run commands in it until
// release is called or ctx ends. If no sandbox has the workspace, that is a
// small one with no network, which the daemon starts for the purpose.
func (c *Client) OpenWorkspace(ctx context.Context, id string) (w api.Workspace, release func(), err error) {
	resp, err := c.sendJSON(ctx, http.MethodPost, route("workspaces", id, "open"), http.Header{}, struct{}{})
	if err != nil {
		return w, nil, err
	}
	if err := json.NewDecoder(resp.Body).Decode(&w); err != nil {
		resp.Body.Close()
		return w, nil, fmt.Errorf("cannot read the reply from %s: %w", c.address, err)
	}
	return w, func() { resp.Body.Close() }, nil
}

// CompleteWorkspace says that a workspace's first copy has arrived whole. When
// it returns, the copy is on disk, and the workspace outlives its sandbox.
func (c *Client) CompleteWorkspace(ctx context.Context, id string) (api.Workspace, error) {
	return call[api.Workspace](ctx, c, http.MethodPost, route("workspaces", id, "complete"), nil)
}

// RemoveWorkspace deletes a workspace that no sandbox has, with all the work in it.
func (c *Client) RemoveWorkspace(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, route("workspaces", id), nil)
}

// UnlabelWorkspace takes a label off a workspace that no sandbox has.
func (c *Client) UnlabelWorkspace(ctx context.Context, id, label string) error {
	return c.do(ctx, http.MethodDelete, route("workspaces", id, "labels", label), nil)
}

// Volumes lists the volumes, oldest first.
func (c *Client) Volumes(ctx context.Context) ([]api.Volume, error) {
	return call[[]api.Volume](ctx, c, http.MethodGet, route("volumes"), nil)
}

// RemoveVolume deletes a volume that no sandbox has, by name or by id.
func (c *Client) RemoveVolume(ctx context.Context, name string) error {
	return c.do(ctx, http.MethodDelete, route("volumes", name), nil)
}

// UnlabelVolume takes a label off a volume that no sandbox has.
func (c *Client) UnlabelVolume(ctx context.Context, name, label string) error {
	return c.do(ctx, http.MethodDelete, route("volumes", name, "labels", label), nil)
}
