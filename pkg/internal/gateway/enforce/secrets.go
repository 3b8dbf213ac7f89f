package enforce

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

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
