package enforce

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// Scanner looks for the rules' detectors and for every secret that the node holds. It takes no lock.
func (r *Registry) Scanner() *scan.Scanner {
	return r.cfg.Broker.Secrets().Scanner(r.Rules().Detectors, r)
}

// Scanner is the registry's.
func (sb *Sandbox) Scanner() *scan.Scanner { return sb.registry.Scanner() }

// Scrubber replaces every secret that the node holds by what the flow's sandbox knows it as.
func (f *Flow) Scrubber() *scan.Scrubber {
	return &scan.Scrubber{Secrets: f.sandbox.registry.cfg.Broker.Secrets(), StandIns: standIns{f}, Turn: replyTurn{f}}
}

type standIns struct{ *Flow }

// StandIn prefers the placeholder of a credential that the flow used, then of
// one that is not revoked, and then of one that goes to its host.
func (f standIns) StandIn(secret []byte) (text []byte, name string) {
	var used []string
	f.Note(func(ev *api.Event) { used = ev.Credentials })
	v := f.sandbox.view.Load()
	return v.Wallet.StandIn(string(secret), func(c broker.Credential) (rank int) {
		for _, preferred := range []bool{slices.Contains(used, c.Name()), !v.revoked(c.Name()), c.Hosts().Match(f.query.Host)} {
			if rank *= 2; preferred {
				rank++
			}
		}
		return rank
	})
}

// ScrubRefusal returns a refusal as the guest may see it. One that says why a
// reply could not be read may quote that reply.
func (f *Flow) ScrubRefusal(refused *refusal.Error) *refusal.Error {
	clean := *refused
	clean.Detail = string(f.Scrubber().Bytes([]byte(refused.Detail), nil))
	return &clean
}

// WatchSecrets keeps the broker's knowledge of real secrets current, whether or
// not requests use them, until the registry is closed. It reads those of all
// policies, or else only those of the sandboxes' own.
func (r *Registry) WatchSecrets(all bool) {
	watched := map[broker.Credential]context.CancelFunc{}
	watch := func(wanted []broker.Credential) {
		maps.DeleteFunc(watched, func(c broker.Credential, cancel context.CancelFunc) bool {
			gone := !slices.Contains(wanted, c)
			if gone {
				cancel()
			}
			return gone
		})
		for _, c := range wanted {
			if watched[c] == nil {
				ctx, cancel := context.WithCancel(context.Background())
				watched[c] = cancel
				go r.cfg.Broker.Watch(ctx, c)
			}
		}
	}
	defer watch(nil)
	ticker := time.NewTicker(broker.WatchInterval)
	defer ticker.Stop()
	for last := (*policy.Rules)(nil); ; {
		if rules := r.Rules(); !all {
			var wanted []broker.Credential
			for _, sb := range r.All() {
				wanted = append(wanted, sb.view.Load().Policy.Credentials...)
			}
			watch(wanted)
		} else if rules != last {
			last = rules
			watch(rules.UsedCredentials())
		}
		select {
		case <-r.stop:
			return
		case <-ticker.C:
		}
	}
}
