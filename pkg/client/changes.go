package client

import (
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/weirproject/weir/pkg/api"
)

// Diff returns the work in a workspace that has not been applied: as a patch for `git apply`
// or, with stat, as a line for each file. The text is a guest's. The caller closes it.
func (c *Client) Diff(ctx context.Context, id string, stat bool) (io.ReadCloser, error) {
	return c.diff(ctx, route("workspaces", id, "diff"), stat)
}

// SandboxDiff is Diff for the workspace of a sandbox.
func (c *Client) SandboxDiff(ctx context.Context, id string, stat bool) (io.ReadCloser, error) {
	return c.diff(ctx, route("sandboxes", id, "diff"), stat)
}

func (c *Client) diff(ctx context.Context, path string, stat bool) (io.ReadCloser, error) {
	resp, err := c.send(ctx, http.MethodGet, path+"?stat="+strconv.FormatBool(stat), nil, nil)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// WorkspaceChanges counts the work in a workspace that has not been applied.
func (c *Client) WorkspaceChanges(ctx context.Context, id string) (api.WorkspaceChanges, error) {
	return call[api.WorkspaceChanges](ctx, c, http.MethodGet, route("workspaces", id, "changes"), nil)
}
