package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// KindBaseline is the kind of the Rule that stands for a baseline's inspect block.
const KindBaseline = "baseline"

// baseline is a baseline block, whose rules every policy has.
type baseline struct {
	*ruleset
	self Rule
	// least is nil without an inspect block.
	least *inspectBlock
	// uninspected are the hosts to which a policy may relay bytes unread.
	uninspected *match.Hosts
}

func (l *loader) baseline(b *hclfile.Reader) *baseline {
	base := &baseline{ruleset: l.ruleset(b), least: l.inspect(b), uninspected: b.Hosts("uninspected")}
	base.self = Rule{Kind: KindBaseline, Name: b.Name(), At: b.At(), Baseline: b.Name()}
	if b.Has("use") {
		b.Errorf("use", "a baseline has only rules of its own")
	}
	for _, r := range base.rules {
		if r.Baseline, r.baseline = b.Name(), base; r.Kind == KindAllow {
			l.source.Errorf(r.where, "a baseline only restricts: put %s into a ruleset that policies use", r)
		} else if r.budget != nil {
			r.budget.Rule = *r
		}
	}
	for _, r := range base.reactions {
		r.Baseline = b.Name()
	}
	return base
}

// Vacant returns what a sandbox is under while its policy is not among the rules:
// no allow, and the baselines, which also hold against its grants.
func (rs *Rules) Vacant(name string) *Policy {
	p := *rs.vacant
	p.Name = name
	return &p
}

// floor raises settings to the least that the baselines take.
func (p *Policy) floor(settings Inspect) Inspect {
	for _, base := range p.baselines {
		if base.least == nil {
			continue
		}
		least := base.least.applyTo(Inspect{Secrets: Off, Unscannable: Off})
		if least.Secrets == Off && least.Except == nil {
			least.Except = settings.Except
		}
		settings = settings.stricter(least)
	}
	return settings
}

// inspects reports whether the baseline's settings take reading what is sent.
func (base *baseline) inspects() bool {
	return base.least != nil && (cmp.Or(base.least.Secrets, Off) != Off || base.least.Unscannable == Deny)
}

// opaque reports whether Weir would relay what the query is about without reading it.
func (f *facts) opaque() bool {
	return f.unread() || f.query.Protocol == HTTP && f.query.Special != "" || f.query.Protocol == TCP || f.query.Protocol == UDP
}

// readsContent reports whether the rule looks at more than a connection's two ends.
func (r *Rule) readsContent() bool {
	content := func(field string) bool {
		return !strings.HasPrefix(field, "sandbox.") && field != "request.host" && field != "request.port"
	}
	return r.methods != nil || r.paths != nil || r.databases != nil || slices.ContainsFunc(r.when.Fields(), content) ||
		r.budget != nil && (r.budget.Meter != ByRequest && r.budget.Meter != ByBytes || slices.ContainsFunc(r.budget.amount.Fields(), content))
}

// waived reports whether a rule's baseline lets a passthrough to this host go without it.
func (r *Rule) waived(v *view) bool {
	return r.baseline != nil && v.unread() && r.baseline.uninspected.Covers(v.query.Host) && r.readsContent()
}

// evadedBy reports whether an unread connection of some protocol could carry what the rule is about.
func (r *Rule) evadedBy(name Protocol) bool {
	if r.baseline == nil || r.Monitor || r.protocol != "" && protocol.Named(r.protocol).Unread {
		return false
	}
	return r.readsContent() || r.protocol != "" && r.protocol != name || r.budget != nil && r.budget.Meter != ByBytes
}

// evaded lists what a baseline could not enforce on an opaque view, if their conditions hold.
func (p *Policy) evaded(rules []*Rule, v *view) (list []*Rule) {
	q := v.query
	for _, r := range rules {
		if r.evadedBy(q.Protocol) && r.ports.has(q.Port) && v.inTime(r) && !r.baseline.uninspected.Covers(q.Host) {
			list = append(list, r)
		}
	}
	for _, base := range p.baselines {
		if base.inspects() && !base.uninspected.Covers(q.Host) {
			list = append(list, &base.self)
		}
	}
	return list
}

// refuseEvasion refuses an opaque view that would step around a baseline.
func (p *Policy) refuseEvasion(d *Decision, groups []*hostGroup, v *view) {
	for _, r := range p.evaded(rulesOf(groups), v) {
		if r.holds(prospect{v.facts}) != false {
			d.Rule, d.Refusal = r, &refusal.Error{Reason: api.ReasonRule, Rule: r.Name, RuleAt: r.At, Detail: fmt.Sprintf(
				"the baseline %q has to read what goes to this host, and this connection would be relayed unread; only the baseline's uninspected can except a host", r.Baseline)}
			return
		}
	}
}
