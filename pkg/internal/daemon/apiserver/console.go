package apiserver

import (
	"net/http"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/daemon/console"
)

func init() {
	add(route{
		method: "GET", path: "/v1/whoami", name: "WhoAmI", scope: byOwner, summary: "Say who the caller is taken for",
		roles: []api.Role{api.RoleViewer, api.RoleApprover},
	}, func(c *call, _ none) (api.Caller, error) {
		who := api.Caller{Actor: c.actor, Role: c.role}
		if c.who.Developer() {
			who.Allowance = &c.who.Allowance
		}
		return who, nil
	})
}

// serveConsole adds the console's files. They hold no data, and so need no token.
func (s *Server) serveConsole() {
	s.mux.HandleFunc("GET "+console.Path, console.Serve)
	s.mux.Handle("GET /{$}", http.RedirectHandler(console.Path, http.StatusFound))
}
