package apiserver

import (
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

func init() {
	add(route{method: "GET", path: "/healthz", name: "Alive", summary: "Answer as long as the daemon runs", open: true, monitoring: true},
		func(*call, none) (api.Health, error) { return api.Health{Status: "ok"}, nil })
	add(route{method: "GET", path: "/readyz", name: "Ready", summary: "Answer 503 while traffic cannot be served", open: true, monitoring: true},
		func(c *call, _ none) (api.Health, error) {
			if err := c.node.Ready(); err != nil {
				return api.Health{}, failure(http.StatusServiceUnavailable, "%v", err)
			}
			return api.Health{Status: "ok"}, nil
		})
	routes = append(routes, route{
		method: "GET", path: "/metrics", name: "Metrics", summary: "Prometheus metrics", roles: viewers, monitoring: true,
		outMedia: "text/plain", status: http.StatusOK,
		serve: func(c *call) error { c.node.Metrics().ServeHTTP(c, c.r); return nil },
	})
	add(route{method: "GET", path: "/v1/authorities", name: "Authorities", summary: "List the certificate authorities, the current one first", roles: viewers},
		func(c *call, _ none) ([]api.Authority, error) { return c.node.Authorities().List(), nil })
	add(route{method: "POST", path: "/v1/authorities/rotate", name: "RotateAuthority", summary: "Give new sandboxes another certificate authority"},
		func(c *call, _ none) (api.Authority, error) { return c.node.Authorities().Rotate(c.actor) })
}
