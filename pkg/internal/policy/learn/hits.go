package learn

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// maxCounted bounds the counts, whose names come from a gateway.
const maxCounted = 200_000

// Hits counts the records that name each rule. It is safe for concurrent use, and its zero value is ready.
type Hits struct {
	mu     sync.Mutex
	since  time.Time
	counts map[Use]*Count
}

// Use identifies a rule in a policy, across edits that move it. File is without its
// folder, so that a checkout of the rules fits a host's log. A budget needs none.
type Use struct{ Policy, Kind, Name, File string }

// Count is how often a rule was named, and when last.
type Count struct {
	Use
	Hits int64
	Last time.Time
}

// Tally is Hits as it is stored.
type Tally struct {
	Since  time.Time
	Counts []Count
}

func use(policyName, kind, name, at string) Use {
	if kind == policy.KindBudget {
		return Use{policyName, kind, name, ""}
	}
	return Use{policyName, kind, name, filepath.Base(at[:max(0, strings.LastIndexByte(at, ':'))])}
}

// kindOf tells from a record what kind of rule it names, or returns "" if it is not to be counted.
func kindOf(ev *api.Event) string {
	switch {
	case ev.RuleAt == "" || ev.Open && ev.Verdict != api.VerdictHold:
		return ""
	case ev.Action == "react" || strings.HasPrefix(ev.Detail, "the reaction is only monitored"):
		return policy.KindReact
	case ev.Reason == api.ReasonBudget:
		return policy.KindBudget
	case ev.Verdict == api.VerdictHold || ev.Kind == api.KindFinding && strings.HasPrefix(ev.Detail, "the ask rule"):
		return policy.KindAsk
	case ev.Reason == api.ReasonRule || ev.Reason == api.ReasonAmbiguous:
		return policy.KindDeny
	case ev.Kind == api.KindDNS || ev.Kind == api.KindFinding || ev.Kind == api.KindControl || ev.Verdict == api.VerdictDeny:
		return "" // a lookup names any allow that admits its host
	}
	return policy.KindAllow
}

// Add counts one record.
func (h *Hits) Add(ev *api.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.counts == nil {
		h.counts, h.since = map[Use]*Count{}, ev.Time
	}
	count := func(u Use) {
		c := h.counts[u]
		if c == nil {
			// Copies, since a record's texts are cut from a whole batch.
			u = Use{strings.Clone(u.Policy), u.Kind, strings.Clone(u.Name), strings.Clone(u.File)}
			if c = (&Count{Use: u}); len(h.counts) < maxCounted && len(u.Policy)+len(u.Name)+len(u.File) <= 8*policy.MaxName {
				h.counts[u] = c
			}
		}
		c.Hits, c.Last = c.Hits+int64(max(1, ev.Count)), ev.Time
	}
	if kind := kindOf(ev); kind != "" {
		count(use(ev.Policy, kind, ev.Rule, ev.RuleAt))
	}
	if !ev.Open && ev.Kind != api.KindFinding {
		for _, c := range ev.Charges {
			count(use(ev.Policy, policy.KindBudget, c.Budget, ""))
		}
	}
}

// Tally returns the counts.
func (h *Hits) Tally() (t Tally) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for c := range maps.Values(h.counts) {
		t.Counts = append(t.Counts, *c)
	}
	t.Since = h.since
	return t
}

// Resume takes up stored counts, before any record is added.
func (h *Hits) Resume(t Tally) {
	h.since, h.counts = t.Since, map[Use]*Count{}
	for _, c := range t.Counts {
		h.counts[c.Use] = &c
	}
}

// Report lists the rules of some policies, the most used first. One that several share is listed once.
func (h *Hits) Report(rules *policy.Rules, policies []string) api.RuleHits {
	h.mu.Lock()
	defer h.mu.Unlock()
	report, place := api.RuleHits{Since: h.since, Rules: []api.RuleUse{}}, map[string]int{}
	for _, name := range policies {
		p, err := rules.Policy(name)
		if err != nil {
			continue
		}
		all := slices.Clone(p.Rules())
		for _, r := range p.Reactions {
			all = append(all, &r.Rule)
		}
		for _, r := range all {
			id := r.String() + " " + r.At
			if _, listed := place[id]; !listed {
				place[id] = len(report.Rules)
				report.Rules = append(report.Rules, api.RuleUse{ID: id, RuleInfo: r.Info(), ExpiresAt: r.ExpiresAt()})
			}
			u := &report.Rules[place[id]]
			if u.Policies = append(u.Policies, name); h.counts[use(name, r.Kind, r.Name, r.At)] != nil {
				c := h.counts[use(name, r.Kind, r.Name, r.At)]
				if u.Hits += c.Hits; c.Last.After(u.Last) {
					u.Last = c.Last
				}
			}
		}
	}
	slices.SortStableFunc(report.Rules, func(a, b api.RuleUse) int { return cmp.Compare(b.Hits, a.Hits) })
	return report
}
