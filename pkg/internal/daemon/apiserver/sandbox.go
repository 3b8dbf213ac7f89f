package apiserver

import (
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

func init() {
	add(route{method: "GET", path: "/v1/node", name: "Node", scope: byOwner, summary: "Describe the daemon", roles: viewers},
		func(c *call, _ none) (api.Node, error) { return c.node.DescribeFor(c.who), nil })
	add(route{
		method: "POST", path: "/v1/sandboxes", name: "Create", scope: byOwner, summary: "Start a sandbox", status: http.StatusCreated,
		headers: map[string]string{api.HeaderIdempotencyKey: "Makes the request safe to repeat: while the sandbox exists, the same caller gets it again for the same key."},
	}, func(c *call, spec api.SandboxSpec) (api.Sandbox, error) {
		if keys := c.r.Header.Values(api.HeaderIdempotencyKey); keys != nil {
			return c.node.CreateOnce(c.ctx, c.who, keys[0], spec)
		}
		return c.node.Create(c.ctx, c.who, spec)
	})
	add(route{method: "GET", path: "/v1/sandboxes", name: "Sandboxes", scope: byOwner, summary: "List the sandboxes, oldest first", roles: viewers},
		func(c *call, _ none) ([]api.Sandbox, error) { return c.node.SandboxesOf(c.who.Owner), nil })
	add(route{method: "GET", path: "/v1/sandboxes/{id}", name: "Sandbox", scope: ownSandbox, summary: "Describe a sandbox", roles: viewers},
		func(c *call, _ none) (api.Sandbox, error) { return c.node.Sandbox(c.id()) })
	add(route{method: "DELETE", path: "/v1/sandboxes/{id}", name: "Remove", scope: ownSandbox, summary: "End a sandbox"},
		func(c *call, _ none) (none, error) { return none{}, c.node.Remove(c.actor, c.id()) })
}
