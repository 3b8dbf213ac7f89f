package apiserver

import (
	"net/http"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/disk"
)

func init() {
	add(route{method: "GET", path: "/v1/workspaces", name: "Workspaces", scope: byOwner, summary: "List the workspaces, oldest first", roles: viewers},
		func(c *call, _ none) ([]api.Workspace, error) { return c.node.Workspaces(c.who.Owner) })
	add(route{method: "GET", path: "/v1/workspaces/{id}", name: "Workspace", scope: ownWorkspace, summary: "Describe a workspace, by its own id or by a sandbox that had it", roles: viewers},
		func(c *call, _ none) (api.Workspace, error) { return c.node.Workspace(c.id()) })
	routes = append(routes, route{
		method: "POST", path: "/v1/workspaces/{id}/open", name: "OpenWorkspace", scope: ownWorkspace,
		summary: "Name a sandbox that can run commands in a workspace; the reply stays open. " +
			"If none has the workspace, one with no network is started, and is removed when its client ends this request",
		in: bodyType[struct{}](), out: bodyType[api.Workspace](), status: http.StatusOK, serve: serveOpenWorkspace,
	})
	add(route{method: "POST", path: "/v1/workspaces/{id}/complete", name: "CompleteWorkspace", scope: ownWorkspace, summary: "Keep a workspace, whose first copy has arrived whole"},
		func(c *call, _ none) (api.Workspace, error) { return c.node.CompleteWorkspace(c.ctx, c.actor, c.id()) })
	add(route{method: "DELETE", path: "/v1/workspaces/{id}", name: "RemoveWorkspace", scope: ownWorkspace, summary: "Delete a workspace that no sandbox has, with the work in it"},
		removeDisk(disk.Workspace))
	add(route{method: "DELETE", path: "/v1/workspaces/{id}/labels/{name}", name: "UnlabelWorkspace", summary: "Take a label off a workspace that no sandbox has"},
		unlabelDisk(disk.Workspace))
	add(route{method: "GET", path: "/v1/volumes", name: "Volumes", scope: byOwner, summary: "List the volumes, oldest first", roles: viewers},
		func(c *call, _ none) ([]api.Volume, error) { return c.node.Volumes(c.who.Owner) })
	add(route{method: "DELETE", path: "/v1/volumes/{id}", name: "RemoveVolume", scope: ownVolume, summary: "Delete a volume that no sandbox has, by name or by id"},
		removeDisk(disk.Volume))
	add(route{method: "DELETE", path: "/v1/volumes/{id}/labels/{name}", name: "UnlabelVolume", summary: "Take a label off a volume that no sandbox has"},
		unlabelDisk(disk.Volume))
}

func removeDisk(kind disk.Kind) func(*call, none) (none, error) {
	return func(c *call, _ none) (none, error) { return none{}, c.node.RemoveDisk(c.ctx, c.actor, kind, c.id()) }
}

func unlabelDisk(kind disk.Kind) func(*call, none) (none, error) {
	return func(c *call, _ none) (none, error) {
		return none{}, c.node.UnlabelDisk(c.ctx, c.actor, kind, c.id(), c.r.PathValue("name"))
	}
}

func serveOpenWorkspace(c *call) error {
	// Only once the body has been read does the server notice that a client has left.
	if err := c.decode(&struct{}{}, api.MaxControlBody); err != nil {
		return err
	}
	w, release, err := c.node.OpenWorkspace(c.ctx, c.who, c.id())
	if err != nil {
		return err
	}
	defer release()
	c.reply(http.StatusOK, "application/json", w)
	_ = http.NewResponseController(c).Flush() // if the client has left, c.ctx ends
	<-c.ctx.Done()
	return nil
}
