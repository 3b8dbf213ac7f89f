package enforce

import (
	"cmp"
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
func (sb *Sandbox) StandIn(host string) netip.Addr { return sb.lineage.standIn(host) }

// JudgeName says how a host may be reached, or refuses it. Asked is the same
// name in the guest's spelling.
func (sb *Sandbox) JudgeName(host, asked string) (policy.Reach, *policy.Upstream, error) {
	v := sb.View()
	if refused := cmp.Or(v.refusesAll(), v.Sandbox.Outside(host)); refused != nil {
		return policy.Reach{}, nil, refused
	}
	if err := sb.logged(); err != nil {
		return policy.Reach{}, nil, err
	}
	reach, err := sb.reach(v, host, asked)
	switch {
	case reach.Allowed:
	case reach.Rule != nil:
		err = byRule(reach.Rule, api.ReasonRule, "the rule %q forbids this host", reach.Rule.Name)
	default:
		err = refusal.New(api.ReasonNoRule, "no rule of the policy %q allows this host", v.Policy.Name)
	}
	return reach, v.Rules.Upstream(host), err
}

// JudgeAddresses refuses a host to which a deny's list leaves nothing open, given its addresses.
func (sb *Sandbox) JudgeAddresses(host string, addrs []netip.Addr) error {
	if v := sb.View(); v.Policy.Lists(addrs...) {
		if reach := v.Policy.Reach(&v.Sandbox, host, addrs...); !reach.Allowed && reach.Rule != nil {
			return byRule(reach.Rule, api.ReasonRule, "the rule %q forbids this host%s", reach.Rule.Name, policy.ByAddress)
		}
	}
	return nil
}

// SpendLabels charges for the part of a name that the guest chose.
func (sb *Sandbox) SpendLabels(reach policy.Reach) error {
	defer sb.lineage.saveNames()
	return sb.lineage.book.Spend(reach.Wildcard, reach.Labels, reach.LabelBudget)
}

// reach asks the rules about a name, for lookups and flows alike, and scans one
// that only a wildcard admits.
func (sb *Sandbox) reach(v *View, host, asked string) (policy.Reach, error) {
	reach := v.Policy.Reach(&v.Sandbox, host)
	if reach.Wildcard == "" {
		return reach, nil
	}
	return reach, sb.Scanner().Name(asked, scan.Watch{
		Ignore:  v.Wallet.Own,
		Allowed: func(found scan.Finding) bool { return modeFor(found, v.Policy.Inspect) == policy.Off },
		Found: func(found scan.Finding) error {
			return sb.answerFinding(found, modeFor(found, v.Policy.Inspect), api.Event{DstHost: asked})
		},
	})
}

// admitName does for the host of an allowed flow what the resolver would have
// done, since a guest need not ask it. It reports whether the guest chose a
// part of the name.
func (sb *Sandbox) admitName(v *View, host string) (chosen bool, err error) {
	// Peek shares its lock, where Get would have a sandbox's requests queue for it.
	if chosen, known := v.names.Peek(host); known {
		return chosen, nil
	}
	reach, err := sb.reach(v, host, host)
	if chosen = reach.Wildcard != ""; chosen && err == nil {
		err = sb.SpendLabels(reach)
	}
	if err == nil {
		v.names.Add(host, chosen)
	}
	return chosen, err
}
