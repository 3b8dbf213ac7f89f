package apiserver

import "github.com/weirproject/weir/pkg/api"

var ownFlow = &scope{"flow", func(c *call, text string) (string, error) {
	_, found, err := c.node.FindFlow(c.ctx, c.who.Owner, text)
	if err != nil {
		return "", err
	}
	return found.ID, nil
}}

func init() {
	add(route{method: "POST", path: "/v1/rules/reload", name: "Reload", summary: "Read the rules again; after an error nothing has changed"},
		func(c *call, o api.ReloadOptions) (api.Node, error) { return c.node.Reload(c.ctx, c.actor, o.Force) })
	add(route{method: "GET", path: "/v1/rules/hits", name: "RuleHits", scope: byOwner, roles: viewers, summary: "List the rules in force, each with its count and last use"},
		func(c *call, _ none) (api.RuleHits, error) { return c.node.RuleHits(c.who), nil })
	add(route{method: "GET", path: "/v1/flows/{id}/explanation", name: "Explain", scope: ownFlow, roles: viewers, summary: "Say what stopped or passed a flow, and what the rules in force make of it"},
		func(c *call, _ none) (api.Explanation, error) { return c.node.Explain(c.ctx, c.who.Owner, c.id()) })
}
