package node

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/nomad"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/feed"
	"github.com/weirproject/weir/pkg/internal/daemon/fleet"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// joinFleet points a daemon's options at its fleet's rules, if it has a fleet.
func joinFleet(ctx context.Context, o *Options) (*fleet.Member, error) {
	if o.Config.Fleet == nil {
		return nil, nil
	}
	client, err := nomad.New(o.Config.Fleet.Nomad)
	if err != nil {
		return nil, err
	}
	if source.UseNomad(client); o.Ephemeral {
		return nil, nil
	}
	member, err := fleet.New(client, o.Config.Fleet).Join(ctx, o.Config.Node, fleetDir(o.Config), o.Log)
	if err != nil {
		return nil, err
	}
	cfg := *o.Config
	cfg.Rules, o.Config = member.Rules(), &cfg
	return member, nil
}

func fleetDir(cfg *config.Config) string { return filepath.Join(cfg.StateDir, "fleet") }

// followFleet comes before any traffic is served.
func (n *Node) followFleet(ctx context.Context) {
	if n.member != nil {
		n.member.Follow(ctx, fleetHost{n})
		n.atClose(func() error {
			if n.hasSuccessor {
				n.member.Stop()
			} else {
				n.member.Leave()
			}
			return nil
		})
	}
}

func (n *Node) sharedBudgets() budget.Pool {
	if n.member == nil {
		return nil
	}
	return n.member.Pool
}

// leaseBudgets lets a sandbox's first request find its fleet's shared budgets at hand.
func (n *Node) leaseBudgets(ctx context.Context, p *policy.Policy) {
	if n.member != nil {
		n.member.Prepare(ctx, p)
	}
}

// fleetHost is a node as its fleet sees it.
type fleetHost struct{ *Node }

func (h fleetHost) Withhold(whyAll string, names []string) { h.gateways.Withhold(whyAll, names) }
func (h fleetHost) Audit(actor, action, detail string)     { h.audit(nil, actor, action, detail) }

// Reload may leave sandboxes without a policy: the publisher has looked, and a node that refused would lose its credentials.
func (h fleetHost) Reload(ctx context.Context, actor string, force bool) (api.Node, error) {
	if force {
		return h.reload(ctx, actor, feed.Forced, true)
	}
	return h.reload(ctx, actor, feed.AtReload, true)
}

func (h fleetHost) Policies() (used []*policy.Policy) {
	entries, _ := h.gateways.List(h.ctx) // with no gateway, nothing is spent
	for _, e := range entries {
		if p, err := h.gateways.Rules().Policy(e.Policy); err == nil && !slices.Contains(used, p) {
			used = append(used, p)
		}
	}
	return used
}
