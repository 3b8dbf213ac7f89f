package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"

	"github.com/weirproject/weir/pkg/internal/audit/webhook"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/gateways"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

const budgetBucket = "budgets"

// openGateways readies all that a gateway asks for. It starts none.
func (n *Node) openGateways(rules *policy.Rules) (err error) {
	cfg := gateways.Config{
		Log: n.log, Rules: rules, SealingKey: []byte(rand.Text()), Resolvers: resolvers(n.cfg), State: labelledState{n.db, n}, Flows: &n.refusals,
		Sign: n.authorities.sign, AllSecrets: !n.ephemeral,
	}
	if !n.ephemeral {
		if cfg.SealingKey, err = broker.LoadKey(n.dir); err != nil {
			return err
		}
	}
	if cfg.Memory, err = n.planMemory(); err != nil {
		return err
	}
	if n.sinks != nil {
		cfg.Admit = n.sinks.Admit
	}
	notifier := webhook.Start(n.cfg.Node, n.cfg.Webhooks, func(id string) bool {
		_, err := n.gateways.Approval(n.ctx, id)
		return err == nil
	}, n.log)
	n.atClose(func() error { notifier.Close(); return nil })
	ledger, err := budget.Open(n.db.Bucket(budgetBucket), n.sharedBudgets())
	if err != nil {
		return err
	}
	n.atClose(ledger.Close)

	cfg.Held, cfg.Budgets = notifier.Held, ledger
	n.gateways = gateways.New(cfg)
	n.refusals.gateways.Store(n.gateways)
	n.atClose(func() error {
		if n.leaving == nil {
			return n.gateways.Close()
		}
		n.leaving.Gateways = n.gateways.Detach(n.leaving.files)
		return nil
	})
	return nil
}

// openTraffic starts the gateway and opens the bridge, at once. It serves nothing yet.
func (n *Node) openTraffic(ctx context.Context, first *gateways.Child, o Options, from *handover) (err error) {
	started := make(chan error, 1)
	if err := n.gateways.Inherit(from.Gateways, from.files); err != nil {
		first.Close()
		return err
	}
	go func() {
		if o.Resume && n.gateways.Resume(ctx) {
			first.Close()
			started <- nil
		} else {
			started <- n.gateways.Start(ctx, first)
		}
	}()

	cfg := bridge.Config{Log: n.log, Inherited: map[string]*os.File{}}
	for _, name := range listenerNames {
		if f := from.files[name]; f != nil {
			cfg.Inherited[name] = f
		}
	}
	if !n.ephemeral {
		cfg.Dir = filepath.Join(n.dir, "net")
	}
	if n.bridge, err = bridge.Open(cfg); err == nil {
		n.atClose(func() error {
			if n.hasSuccessor {
				return n.bridge.Detach()
			}
			return n.bridge.Close()
		})
	}
	return cmp.Or(err, <-started)
}

func resolvers(cfg *config.Config) (list []string) {
	for _, server := range cfg.Resolvers {
		list = append(list, server.String())
	}
	return list
}

// listenerNames is in the order of gateways.Bridge.
var listenerNames = []string{bridge.Proxy, bridge.DNSTCP, bridge.DNSUDP}

type gatewayBridge struct{ *bridge.Bridge }

func (b gatewayBridge) Listeners() (list []*os.File, err error) {
	files, err := b.Files()
	if err != nil {
		return nil, err
	}
	for _, name := range listenerNames {
		list = append(list, files[name])
	}
	return list, nil
}
