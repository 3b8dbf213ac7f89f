package apiserver

import (
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

func init() {
	add(route{method: "POST", path: "/v1/sandboxes/{id}/extend", name: "Extend", scope: ownSandbox, summary: "Move a sandbox's end"},
		func(c *call, e api.Extension) (api.Sandbox, error) { return c.node.Extend(c.ctx, c.who, c.id(), e) })
	add(route{method: "POST", path: "/v1/sandboxes/{id}/pause", name: "Pause", scope: ownSandbox, summary: "Stop a sandbox's CPUs"},
		func(c *call, _ none) (api.Sandbox, error) { return c.node.Pause(c.ctx, c.actor, c.id()) })
	add(route{method: "POST", path: "/v1/sandboxes/{id}/sleep", name: "Sleep", scope: ownSandbox, summary: "Save a sandbox to disk and free its memory"},
		func(c *call, _ none) (api.Sandbox, error) { return c.node.Sleep(c.ctx, c.actor, c.id()) })
	add(route{method: "POST", path: "/v1/sandboxes/{id}/resume", name: "Resume", scope: ownSandbox, summary: "Let a sandbox run that is paused or asleep"},
		func(c *call, _ none) (api.Sandbox, error) { return c.node.Resume(c.ctx, c.actor, c.id()) })
	add(route{method: "POST", path: "/v1/sandboxes/{id}/fork", name: "Fork", scope: ownSandbox, summary: "Start a copy of a sandbox", status: http.StatusCreated},
		func(c *call, spec api.SandboxSpec) (api.Sandbox, error) {
			return c.node.Fork(c.ctx, c.who, c.id(), spec)
		})
	add(route{method: "POST", path: "/v1/sandboxes/{id}/snapshots", name: "Snapshot", scope: ownSandbox, summary: "Save a sandbox, which carries on", status: http.StatusCreated},
		func(c *call, in api.Named) (api.Snapshot, error) {
			return c.node.Snapshot(c.ctx, c.who, c.id(), in.Name)
		})
	add(route{method: "GET", path: "/v1/snapshots", name: "Snapshots", scope: byOwner, summary: "List the snapshots, oldest first", roles: viewers},
		func(c *call, _ none) ([]api.Snapshot, error) { return c.node.Snapshots(c.who.Owner), nil })
	add(route{method: "DELETE", path: "/v1/snapshots/{id}", name: "RemoveSnapshot", scope: ownSnapshot, summary: "Delete a snapshot, by id or by name"},
		func(c *call, _ none) (none, error) { return none{}, c.node.RemoveSnapshot(c.actor, c.id()) })
}
