package apiserver

import (
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

func init() {
	add(route{method: "POST", path: "/v1/tokens", name: "AddToken", summary: "Make a token; only this reply holds its secret", status: http.StatusCreated},
		func(c *call, spec api.TokenSpec) (api.Token, error) { return c.node.Tokens().Add(c.actor, spec) })
	add(route{method: "GET", path: "/v1/tokens", name: "Tokens", summary: "List the tokens"},
		func(c *call, _ none) ([]api.Token, error) { return c.node.Tokens().List(), nil })
	add(route{method: "DELETE", path: "/v1/tokens/{id}", name: "RemoveToken", summary: "End a token, and the requests that are using it"},
		func(c *call, _ none) (none, error) { return none{}, c.node.Tokens().Remove(c.actor, c.id()) })
}
