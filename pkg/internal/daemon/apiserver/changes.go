package apiserver

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
)

const patchMedia = "text/x-diff"

func init() {
	query := map[string]string{"stat": "If true, list the files instead, with the number of lines added and removed"}
	routes = append(routes, route{
		method: "GET", path: "/v1/workspaces/{id}/diff", name: "Diff", scope: ownWorkspace, summary: "Show the work in a workspace that has not been applied, as a patch for git apply",
		query: query, outMedia: patchMedia, status: http.StatusOK, serve: serveDiff((*node.Node).Diff),
	}, route{
		method: "GET", path: "/v1/sandboxes/{id}/diff", name: "SandboxDiff", scope: ownSandbox, summary: "Show the work in a sandbox's workspace that has not been applied, as a patch for git apply",
		query: query, outMedia: patchMedia, status: http.StatusOK, serve: serveDiff((*node.Node).SandboxDiff),
	})
	add(route{method: "GET", path: "/v1/workspaces/{id}/changes", name: "WorkspaceChanges", scope: ownWorkspace, summary: "Count the work in a workspace that has not been applied"},
		func(c *call, _ none) (api.WorkspaceChanges, error) {
			return c.node.WorkspaceChanges(c.ctx, c.who, c.id())
		})
}

func serveDiff(diff func(n *node.Node, ctx context.Context, who node.Caller, id string, stat bool, out io.Writer) error) func(*call) error {
	return func(c *call) error {
		stat, err := strconv.ParseBool(cmp.Or(c.r.URL.Query().Get("stat"), "false"))
		if err != nil {
			return failure(http.StatusBadRequest, "stat must be true or false")
		}
		c.Header().Set("Content-Type", patchMedia)
		if err = diff(c.node, c.ctx, c.who, c.id(), stat, unbuffered{c}); err == nil && !c.begun {
			c.WriteHeader(http.StatusOK)
		}
		return err
	}
}
