package enforce

import (
	"net/netip"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/names"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// Names returns what the sandbox has been told about host names.
func (sb *Sandbox) Names() *names.Book { return sb.lineage.book }

// StandIn returns the address that means an allowed host, across restarts too.
func (sb *Sandbox) StandIn(host string) netip.Addr {
	defer sb.lineage.saveNames()
	return sb.lineage.book.StandIn(host)
}

// JudgeName says how a host may be reached, or refuses it. Asked is the same
// name in the guest's spelling.
func (sb *Sandbox) JudgeName(host, asked string) (policy.Reach, *policy.Upstream, error) {
	v := sb.View()
	if v.record.CutOff {
		return policy.Reach{}, nil, errCutOff
	}
	if err := sb.logged(); err != nil {
		return policy.Reach{}, nil, err
	}
	reach := v.Policy.Reach(&v.Sandbox, host)
	var err error
	switch {
	case !reach.Allowed && reach.Rule != nil:
		err = byRule(reach.Rule, api.ReasonRule, "the rule %q forbids this host", reach.Rule.Name)
	case !reach.Allowed:
		err = refusal.New(api.ReasonNoRule, "no rule of the policy %q allows this host", v.Policy.Name)
	case reach.Wildcard != "":
		err = sb.scanName(v, asked)
	}
	return reach, v.Rules.Upstream(host), err
}

// SpendLabels charges for the part of a name that the guest chose.
func (sb *Sandbox) SpendLabels(reach policy.Reach) error {
	defer sb.lineage.saveNames()
	return sb.lineage.book.Spend(reach.Wildcard, reach.Labels, reach.LabelBudget)
}

func (sb *Sandbox) scanName(v *View, name string) error {
	return sb.Scanner().Name(name, scan.Watch{
		Ignore:  v.Wallet.Own,
		Allowed: func(found scan.Finding) bool { return modeFor(found, v.Policy.Inspect) == policy.Off },
		Found: func(found scan.Finding) error {
			return sb.answerFinding(found, modeFor(found, v.Policy.Inspect), api.Event{DstHost: name})
		},
	})
}

// admitName does for the host of an allowed flow what the resolver would have
// done, since a guest need not ask it. It reports whether the guest chose a
// part of the name.
func (sb *Sandbox) admitName(v *View, host string) (chosen bool, err error) {
	v.mu.RLock()
	chosen, known := v.names[host]
	v.mu.RUnlock()
	if known {
		return chosen, nil
	}
	reach := v.Policy.Reach(&v.Sandbox, host)
	if chosen = reach.Wildcard != ""; chosen {
		if err := sb.scanName(v, host); err != nil {
			return true, err
		}
		if err := sb.SpendLabels(reach); err != nil {
			return true, err
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.names) < names.MaxStandIns {
		v.names[host] = chosen
	}
	return chosen, nil
}
