package apiserver

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

var approvers = []api.Role{api.RoleApprover}

// act adds a route that has no body either way.
func act(r route, do func(*call) error) {
	add(r, func(c *call, _ none) (none, error) { return none{}, do(c) })
}

// enforce has the gateways make a change to the sandbox with that id, or with none to the node.
func (c *call) enforce(action, sandbox, name string) error {
	_, err := c.node.Enforce(c.ctx, link.Order{Actor: c.actor, Action: action, Sandbox: sandbox, Name: name})
	return err
}

// credential is the {name} in the route's path.
func (c *call) credential() string { return c.r.PathValue("name") }

func listGrants(c *call, _ none) ([]api.Grant, error) {
	list := []api.Grant{}
	for _, sb := range c.node.SandboxesOf(c.who.Owner) {
		list = append(list, sb.Grants...)
	}
	slices.SortStableFunc(list, func(a, b api.Grant) int { return cmp.Compare(a.Sandbox, b.Sandbox) })
	return list, nil
}

func removeGrant(c *call) error {
	id, err := c.node.GrantID(c.who.Owner, c.id())
	if err != nil {
		return err
	}
	return c.enforce(link.ActionRemoveGrant, "", id)
}

func showApproval(c *call, _ none) (api.Approval, error) {
	id, err := c.node.ApprovalID(c.ctx, c.who.Owner, c.id())
	if err != nil {
		return api.Approval{}, err
	}
	a, err := c.node.Gateways().Approval(c.ctx, id)
	c.node.NameSandbox(&a)
	return a, err
}

func (c *call) answer(approve bool) error {
	id, err := c.node.ApprovalID(c.ctx, c.who.Owner, c.id())
	if err != nil {
		return err
	}
	return c.node.Gateways().Answer(c.actor, id, approve)
}

func init() {
	act(route{method: "POST", path: "/v1/sandboxes/{id}/credentials/{name}/revoke", name: "Revoke", scope: ownSandbox, summary: "Refuse a sandbox's use of a credential"},
		func(c *call) error { return c.enforce(link.ActionRevoke, c.id(), c.credential()) })
	act(route{method: "POST", path: "/v1/sandboxes/{id}/credentials/{name}/restore", name: "Restore", summary: "Undo a revocation"},
		func(c *call) error { return c.enforce(link.ActionRestore, c.id(), c.credential()) })
	act(route{method: "POST", path: "/v1/credentials/{name}/revoke", name: "RevokeAll", summary: "Revoke a credential in every sandbox"},
		func(c *call) error { return c.enforce(link.ActionRevoke, "", c.credential()) })
	act(route{method: "POST", path: "/v1/credentials/{name}/restore", name: "RestoreAll", summary: "Restore a credential in every sandbox"},
		func(c *call) error { return c.enforce(link.ActionRestore, "", c.credential()) })

	add(route{method: "POST", path: "/v1/sandboxes/{id}/grants", name: "AddGrant", summary: "Allow requests that a sandbox's policy has no rule for", status: http.StatusCreated},
		func(c *call, spec api.GrantSpec) (api.Grant, error) {
			out, err := c.node.Enforce(c.ctx, link.Order{Actor: c.actor, Action: link.ActionAddGrant, Sandbox: c.id(), Grant: spec})
			return out.Grant, err
		})
	add(route{method: "GET", path: "/v1/grants", name: "Grants", scope: byOwner, summary: "List the grants of every sandbox", roles: viewers},
		listGrants)
	act(route{method: "DELETE", path: "/v1/grants/{id}", name: "RemoveGrant", scope: ownGrant, summary: "End a grant"},
		removeGrant)

	add(route{method: "PUT", path: "/v1/sandboxes/{id}/policy", name: "SetPolicy", summary: "Put a sandbox under another policy"},
		func(c *call, in api.Named) (none, error) {
			return none{}, c.enforce(link.ActionSetPolicy, c.id(), in.Name)
		})
	add(route{method: "POST", path: "/v1/sandboxes/{id}/labels", name: "AddLabel", scope: ownSandbox, summary: "Label a sandbox, for good"},
		func(c *call, in api.Named) (none, error) {
			return none{}, c.enforce(link.ActionLabel, c.id(), in.Name)
		})
	add(route{method: "POST", path: "/v1/sandboxes/{id}/narrow", name: "Narrow", scope: ownSandbox, summary: "Keep a sandbox to some of its hosts, for good"},
		func(c *call, to api.Narrowing) (none, error) {
			if to.Hosts == nil { // a forgotten body must not switch the network off
				return none{}, failure(http.StatusBadRequest, `give "hosts": a list, which is empty for none`)
			}
			_, err := c.node.Enforce(c.ctx, link.Order{Actor: c.actor, Action: link.ActionNarrow, Sandbox: c.id(), Narrow: to})
			return none{}, err
		})
	act(route{method: "POST", path: "/v1/sandboxes/{id}/cutoff", name: "CutOff", scope: ownSandbox, summary: "Refuse all traffic of a sandbox"},
		func(c *call) error { return c.enforce(link.ActionCutOff, c.id(), "") })
	act(route{method: "POST", path: "/v1/sandboxes/{id}/reconnect", name: "Reconnect", summary: "Undo a cut-off"},
		func(c *call) error { return c.enforce(link.ActionReconnect, c.id(), "") })
	add(route{method: "GET", path: "/v1/approvals", name: "Approvals", scope: byOwner, summary: "List the held requests, oldest first", roles: anyRole},
		func(c *call, _ none) ([]api.Approval, error) { return c.node.Approvals(c.ctx, c.who.Owner), nil })
	add(route{method: "GET", path: "/v1/approvals/{id}", name: "Approval", scope: ownApproval, summary: "Describe a held request", roles: anyRole},
		showApproval)
	add(route{method: "GET", path: "/v1/approvals/{id}/outcome", name: "HoldOutcome", scope: ownFlow, summary: "Say what has become of a held request", roles: anyRole},
		func(c *call, _ none) (api.HoldOutcome, error) { return c.node.HoldOutcome(c.ctx, c.id()) })
	act(route{method: "POST", path: "/v1/approvals/{id}/approve", name: "Approve", summary: "Let one held request go", roles: approvers},
		func(c *call) error { return c.answer(true) })
	act(route{method: "POST", path: "/v1/approvals/{id}/deny", name: "Deny", summary: "Refuse one held request", roles: approvers},
		func(c *call) error { return c.answer(false) })
}
