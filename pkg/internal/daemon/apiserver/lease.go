package apiserver

import (
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

func init() {
	routes = append(routes, route{
		method: "POST", path: "/v1/leases", name: "Lease", scope: byOwner,
		summary: "Start a sandbox that is removed when its client ends this request; the reply stays open until then. " +
			"With hold, the sandbox outlives the daemon, and a request with the same key takes the lease up again",
		in: bodyType[api.LeaseRequest](), out: bodyType[api.Sandbox](), status: http.StatusCreated, serve: serveLease,
	})
	act(route{method: "POST", path: "/v1/sandboxes/{id}/keep", name: "Keep", scope: ownSandbox, summary: "Free a sandbox from its lease, so that it outlives its client"},
		func(c *call) error { return c.node.Keep(c.ctx, c.actor, c.id()) })
}

// serveLease ends its reply cleanly only when the sandbox is gone.
func serveLease(c *call) error {
	var req api.LeaseRequest
	if err := c.decode(&req, api.MaxControlBody); err != nil {
		return err
	}
	return c.node.Lease(c.ctx, c.who, req, func(sb api.Sandbox) {
		c.reply(http.StatusCreated, "application/json", sb)
		_ = http.NewResponseController(c).Flush() // if the client has left, c.ctx ends
	})
}
