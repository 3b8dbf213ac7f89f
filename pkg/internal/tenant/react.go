package tenant

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// tally has the times of the events that each reaction has counted so far.
type tally struct {
	mu    sync.Mutex
	times map[string][]time.Time
}

// provokes reports whether an event is one that reactions count. One attempt
// counts once: not the lookup before a refused request, nor the finding that
// goes with its refusal.
func provokes(ev *api.Event) bool {
	switch ev.Kind {
	case api.KindFinding:
		return ev.Verdict == api.VerdictFlag
	case api.KindDNS:
		return ev.Reason == api.ReasonDNSTunnel || ev.Reason == api.ReasonSecret
	}
	return ev.Verdict == api.VerdictDeny && ev.Reason != api.ReasonCutOff
}

// react runs the reactions that an event completes. They hold when it returns,
// and so before the refusal that set them off is answered.
func (t *Tenant) react(ev *api.Event) {
	reactions := t.view.Load().Policy.Reactions
	if len(reactions) == 0 || !provokes(ev) {
		return
	}
	for _, r := range reactions {
		if (len(r.Reasons) == 0 || slices.Contains(r.Reasons, ev.Reason)) && t.tally.completes(r, max(1, ev.Count)) {
			t.carryOut(r, ev)
		}
	}
}

func (t *tally) completes(r *policy.Reaction, events int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	times := slices.DeleteFunc(t.times[r.Name], func(at time.Time) bool { return r.Within > 0 && now.Sub(at) > r.Within })
	if len(times)+events >= r.Count {
		delete(t.times, r.Name)
		return true
	}
	if t.times == nil {
		t.times = map[string][]time.Time{}
	}
	t.times[r.Name] = append(times, slices.Repeat([]time.Time{now}, events)...)
	return false
}

func (t *Tenant) carryOut(r *policy.Reaction, cause *api.Event) {
	have := t.view.Load().record
	var deeds, labels []string
	if r.Label != "" && !slices.Contains(have.Labels, r.Label) {
		deeds, labels = append(deeds, "label "+r.Label), []string{r.Label}
	}
	for _, name := range without(r.Revoke, have.Revoked...) {
		deeds = append(deeds, "revoke "+name)
	}
	if r.CutOff && !have.CutOff {
		deeds = append(deeds, "cut off")
	}
	if deeds == nil {
		return
	}
	ev := &api.Event{Reason: cause.Reason, Rule: r.Name, RuleAt: r.At, Flow: cause.Flow, Detail: strings.Join(deeds, ", ")}
	if ev.Flow == "" {
		ev.Flow = cause.ID
	}
	if r.Monitor {
		ev.Kind, ev.Verdict, ev.Detail = api.KindFinding, api.VerdictFlag, "the reaction is only monitored; it would: "+ev.Detail
		t.record(ev, false)
		return
	}
	err := t.change((*Tenant).narrow, func(rec *record) {
		rec.Labels, rec.Revoked, rec.CutOff = with(rec.Labels, labels...), with(rec.Revoked, r.Revoke...), rec.CutOff || r.CutOff
	})
	if err != nil {
		ev.Detail += "; " + err.Error()
	}
	ev.Actor, ev.Action, ev.Severity = "policy", "react", api.SeverityHigh
	t.registry.audit(t, ev)
}
