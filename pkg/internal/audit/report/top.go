package report

import (
	"cmp"

	"github.com/weirproject/weir/pkg/api"
)

// Top adds up a node's traffic by sandbox, host and rule. Its zero value is ready.
type Top struct{ sandboxes, hosts, rules tally }

// Ranking has the busiest of each first.
type Ranking struct {
	Sandboxes []api.Usage `json:"sandboxes"`
	Hosts     []api.Usage `json:"hosts"`
	Rules     []api.Usage `json:"rules"`
}

// Add takes a record. A flow that is still open counts when it ends.
func (t *Top) Add(ev *api.Event) {
	if u := usageOf(ev); u.Flows > 0 && !ev.Open {
		for _, to := range []*api.Usage{t.sandboxes.of(ev.Sandbox), t.hosts.of(hostOf(ev)), t.rules.of(cmp.Or(ev.Rule, "("+string(ev.Reason)+")"))} {
			add(to, u)
		}
	}
}

// Ranking returns the first n of each.
func (t *Top) Ranking(n int) Ranking {
	first := func(t tally) []api.Usage { list := t.sorted(); return list[:min(len(list), n)] }
	return Ranking{first(t.sandboxes), first(t.hosts), first(t.rules)}
}
