package apiserver

import "github.com/weirproject/weir/pkg/api"

func init() {
	add(route{method: "GET", path: "/v1/developers", name: "Developers", summary: "List what single members of the socket's group are granted"},
		func(c *call, _ none) ([]api.Developer, error) { return c.node.Developers() })
	add(route{method: "PUT", path: "/v1/developers/{id}", name: "SetDeveloper", summary: "Replace what a user is granted"},
		func(c *call, a api.Allowance) (api.Developer, error) {
			return c.node.SetDeveloper(c.actor, c.id(), a, false)
		})
	add(route{method: "POST", path: "/v1/developers/{id}", name: "AddToDeveloper", summary: "Add to what a user is granted, and change the limits that are given"},
		func(c *call, a api.Allowance) (api.Developer, error) {
			return c.node.SetDeveloper(c.actor, c.id(), a, true)
		})
	act(route{method: "DELETE", path: "/v1/developers/{id}", name: "RemoveDeveloper", summary: "Leave a user with what the whole group is granted"},
		func(c *call) error { return c.node.RemoveDeveloper(c.actor, c.id()) })
}
