package learn

import (
	"cmp"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// Depends is the verdict on a flow when it rests on what the log leaves out.
const Depends = "depends"

// Change is a group of like flows whose verdict would differ.
type Change struct {
	// ID is the first of the flows.
	ID      string `json:"id"`
	Policy  string `json:"policy"`
	Request string `json:"request"`
	// Was and Now are allow, ask or deny. Now may be Depends.
	Was string `json:"was"`
	// Stopped is the reason for which the flows failed although the rules did not refuse them.
	Stopped api.Reason `json:"stopped,omitempty"`
	Now     string     `json:"now"`
	Rule    string     `json:"rule,omitempty"`
	RuleAt  string     `json:"rule_at,omitempty"`
	Count   int        `json:"count"`
}

// Diff replays flows against rules.
type Diff struct {
	Rules *policy.Rules
	// Policy, if set, judges every flow in place of the one that the log names.
	Policy *policy.Policy
	// Flows counts those that were replayed, and Unknown those left out, by the
	// name of their policy, which the rules do not have.
	Flows   int
	Unknown map[string]int

	counts map[Change]*Change
	// running holds the flows that will be logged again.
	running map[string]bool
}

// Add replays one event.
func (d *Diff) Add(ev *api.Event) {
	sandbox, query, ok := policy.Logged(ev)
	if d.counts == nil {
		d.counts, d.running, d.Unknown = map[Change]*Change{}, map[string]bool{}, map[string]int{}
	}
	if !ok {
		return
	}
	again := d.running[ev.ID]
	if delete(d.running, ev.ID); ev.Open || ev.Verdict == api.VerdictHold {
		d.running[ev.ID] = true
	}
	if again || ev.Verdict == api.VerdictFlag && ev.Kind != api.KindHTTP {
		return
	}
	n, p := max(ev.Count, 1), d.Policy
	if p == nil {
		var err error
		if p, err = d.Rules.Policy(ev.Policy); err != nil {
			if p, err = d.Rules.Policy(""); err != nil {
				d.Unknown[ev.Policy] += n
				return
			}
		}
	}
	d.Flows += n
	if ev.RulesHash == d.Rules.Hash && ev.Policy == p.Name && !d.Rules.FetchesLists() {
		return // these very rules judged it, and knew more than the log does
	}
	decision := p.Try(sandbox, query)
	now, rule := Outcome(decision)
	key := Change{Policy: p.Name, Request: policy.Describe(query), Was: logged(ev), Now: now}
	if Stopped(ev) {
		key.Stopped = ev.Reason
	}
	if key.Stopped == api.ReasonSecret || key.Stopped == api.ReasonUnscannable {
		// The inspect settings are part of the rules, so these verdicts can be replayed.
		key.Was = policy.KindDeny
		if again := Reinspect(ev, decision.Inspect); now != policy.KindDeny && again != policy.KindAllow {
			key.Now = again
		}
	}
	if key.Was == policy.KindDeny && now != policy.KindDeny && strings.Contains(ev.Detail, policy.ByAddress) {
		key.Now = Depends // the log does not have the name's addresses
	}
	if key.Was == key.Now {
		return
	}
	if rule != nil {
		key.Rule, key.RuleAt = rule.Name, rule.At
	}
	if d.counts[key] == nil {
		first := key
		first.ID = ev.ID
		d.counts[key] = &first
	}
	d.counts[key].Count += n
}

// Changes returns the groups: first what would be refused, and the most frequent first.
func (d *Diff) Changes() []Change {
	changes := []Change{}
	for _, c := range d.counts {
		changes = append(changes, *c)
	}
	order := []string{policy.KindDeny, policy.KindAsk, policy.KindAllow, Depends}
	slices.SortFunc(changes, func(a, b Change) int {
		return cmp.Or(slices.Index(order, a.Now)-slices.Index(order, b.Now), b.Count-a.Count, cmp.Compare(a.Request, b.Request), cmp.Compare(a.ID, b.ID))
	})
	return changes
}

// Outcome is a decision's Outcome, or Depends with a rule that is not settled.
func Outcome(d policy.Decision) (string, *policy.Rule) {
	if d.Refusal == nil && len(d.Pending) > 0 {
		return Depends, d.Pending[0]
	}
	return d.Outcome()
}

// logged returns what the rules said of a flow. One that a later stage stopped
// had passed them.
func logged(ev *api.Event) string {
	switch {
	case ev.Verdict == api.VerdictHold || ev.Reason == api.ReasonApprovalDenied || ev.Reason == api.ReasonApprovalTimeout:
		return policy.KindAsk
	case byRules(ev):
		return policy.KindDeny
	}
	return policy.KindAllow
}
