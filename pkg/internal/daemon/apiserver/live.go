package apiserver

import (
	"net/http"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
)

var approvers = []api.Role{api.RoleApprover}

// act adds a route that has no body either way.
func act(r route, do func(*call) error) {
	add(r, func(c *call, _ none) (none, error) { return none{}, do(c) })
}

// onSandbox serves a call with the live policy of the sandbox in its path.
func onSandbox(do func(*call, *enforce.Sandbox) error) func(*call) error {
	return func(c *call) error {
		t, err := c.node.Enforced(c.id())
		if err != nil {
			return err
		}
		return do(c, t)
	}
}

// credential is the {name} in the route's path.
func (c *call) credential() string { return c.r.PathValue("name") }

func init() {
	act(route{method: "POST", path: "/v1/sandboxes/{id}/credentials/{name}/revoke", name: "Revoke", summary: "Refuse a sandbox's use of a credential"},
		onSandbox(func(c *call, t *enforce.Sandbox) error { return t.Revoke(c.actor, c.credential()) }))
	act(route{method: "POST", path: "/v1/sandboxes/{id}/credentials/{name}/restore", name: "Restore", summary: "Undo a revocation"},
		onSandbox(func(c *call, t *enforce.Sandbox) error { return t.Restore(c.actor, c.credential()) }))
	act(route{method: "POST", path: "/v1/credentials/{name}/revoke", name: "RevokeAll", summary: "Revoke a credential in every sandbox"},
		func(c *call) error { return c.node.Registry().RevokeAll(c.actor, c.credential()) })
	act(route{method: "POST", path: "/v1/credentials/{name}/restore", name: "RestoreAll", summary: "Restore a credential in every sandbox"},
		func(c *call) error { return c.node.Registry().RestoreAll(c.actor, c.credential()) })

	add(route{method: "POST", path: "/v1/sandboxes/{id}/grants", name: "AddGrant", summary: "Allow requests that a sandbox's policy has no rule for", status: http.StatusCreated},
		func(c *call, spec api.GrantSpec) (api.Grant, error) {
			t, err := c.node.Enforced(c.id())
			if err != nil {
				return api.Grant{}, err
			}
			return t.AddGrant(c.actor, spec)
		})
	add(route{method: "GET", path: "/v1/grants", name: "Grants", summary: "List the grants of every sandbox", roles: viewers},
		func(c *call, _ none) ([]api.Grant, error) { return c.node.Registry().Grants(), nil })
	act(route{method: "DELETE", path: "/v1/grants/{id}", name: "RemoveGrant", summary: "End a grant"},
		func(c *call) error { return c.node.Registry().RemoveGrant(c.actor, c.id()) })

	add(route{method: "PUT", path: "/v1/sandboxes/{id}/policy", name: "SetPolicy", summary: "Put a sandbox under another policy"},
		func(c *call, in api.Named) (none, error) {
			return none{}, c.node.SetPolicy(c.ctx, c.actor, c.id(), in.Name)
		})
	add(route{method: "POST", path: "/v1/sandboxes/{id}/labels", name: "AddLabel", summary: "Label a sandbox, for good"},
		func(c *call, in api.Named) (none, error) {
			t, err := c.node.Enforced(c.id())
			if err != nil {
				return none{}, err
			}
			return none{}, t.AddLabel(c.actor, in.Name)
		})
	act(route{method: "POST", path: "/v1/sandboxes/{id}/cutoff", name: "CutOff", summary: "Refuse all traffic of a sandbox"},
		onSandbox(func(c *call, t *enforce.Sandbox) error { return t.CutOff(c.actor) }))
	act(route{method: "POST", path: "/v1/sandboxes/{id}/reconnect", name: "Reconnect", summary: "Undo a cut-off"},
		onSandbox(func(c *call, t *enforce.Sandbox) error { return t.Reconnect(c.actor) }))
	add(route{method: "POST", path: "/v1/rules/reload", name: "Reload", summary: "Read the rules again; after an error nothing has changed"},
		func(c *call, _ none) (api.Node, error) { return c.node.Reload(c.ctx, c.actor) })

	add(route{method: "GET", path: "/v1/approvals", name: "Approvals", summary: "List the held requests, oldest first", roles: anyRole},
		func(c *call, _ none) ([]api.Approval, error) { return c.node.Registry().Approvals(), nil })
	add(route{method: "GET", path: "/v1/approvals/{id}", name: "Approval", summary: "Describe a held request", roles: anyRole},
		func(c *call, _ none) (api.Approval, error) { return c.node.Registry().Approval(c.id()) })
	act(route{method: "POST", path: "/v1/approvals/{id}/approve", name: "Approve", summary: "Let one held request go", roles: approvers},
		func(c *call) error { return c.node.Registry().Answer(c.actor, c.id(), true) })
	act(route{method: "POST", path: "/v1/approvals/{id}/deny", name: "Deny", summary: "Refuse one held request", roles: approvers},
		func(c *call) error { return c.node.Registry().Answer(c.actor, c.id(), false) })
}
