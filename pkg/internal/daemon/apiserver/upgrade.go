package apiserver

import (
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// Upgrades starts a daemon's upgrades, and remembers the recent ones.
type Upgrades interface {
	// Start reports false, and the upgrade that is under way, if there is one.
	Start(actor string, spec api.UpgradeSpec) (api.Upgrade, bool)
	Find(id string) (api.Upgrade, bool)
}

// ServeUpgrades turns the routes for upgrades on. Call it before Serve.
func (s *Server) ServeUpgrades(u Upgrades) { s.upgrades = u }

var errNoUpgrades = failure(http.StatusNotImplemented, "only `weir serve` can be upgraded")

func init() {
	add(route{
		method: "POST", path: "/v1/upgrades", name: "StartUpgrade", status: http.StatusAccepted,
		summary: "Begin to move the daemon to the binary that is now installed",
	}, func(c *call, spec api.UpgradeSpec) (api.Upgrade, error) {
		switch {
		case c.server.upgrades == nil:
			return api.Upgrade{}, errNoUpgrades
		case spec.Timeout < 0 || spec.Deadline != nil && *spec.Deadline < 0:
			return api.Upgrade{}, failure(http.StatusBadRequest, "neither the deadline nor the timeout may be negative")
		}
		u, started := c.server.upgrades.Start(c.actor, spec)
		if !started {
			return u, failure(http.StatusConflict, "an upgrade by %s is under way", u.Actor)
		}
		return u, nil
	})
	add(route{method: "GET", path: "/v1/upgrades/{id}", name: "Upgrade", summary: "Describe a recent upgrade"},
		func(c *call, _ none) (api.Upgrade, error) {
			if c.server.upgrades == nil {
				return api.Upgrade{}, errNoUpgrades
			}
			u, found := c.server.upgrades.Find(c.id())
			if !found {
				return u, failure(http.StatusNotFound, "the daemon knows of no upgrade %q", c.id())
			}
			return u, nil
		})
}
