package enforce

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// tally has the events that each reaction has counted so far.
type tally struct {
	mu      sync.Mutex
	counted map[string][]counted
}

// counted is one event, with its secret's fingerprint if it has one.
type counted struct {
	at     time.Time
	secret string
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
func (sb *Sandbox) react(ev *api.Event) { sb.reactTo(ev, false) }

// reactTo is react for an event that may be about a guess at a secret.
func (sb *Sandbox) reactTo(ev *api.Event, guess bool) {
	reactions := sb.view.Load().Policy.Reactions
	if len(reactions) == 0 || !provokes(ev) {
		return
	}
	for _, r := range reactions {
		if (len(r.Reasons) == 0 || slices.Contains(r.Reasons, ev.Reason)) && (r.Guesses || !guess) && r.InForce(time.Now()) && sb.tally.completes(r, ev) {
			sb.carryOut(r, ev)
		}
	}
}

// completes counts an event, unless it is about a secret that is counted already.
func (t *tally) completes(r *policy.Reaction, ev *api.Event) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, events := time.Now(), max(1, ev.Count)
	list := slices.DeleteFunc(t.counted[r.Name], func(c counted) bool {
		return r.Within > 0 && now.Sub(c.at) > r.Within || c.secret != "" && c.secret == ev.Fingerprint
	})
	if len(list)+events >= r.Count {
		delete(t.counted, r.Name)
		return true
	}
	if t.counted == nil {
		t.counted = map[string][]counted{}
	}
	t.counted[r.Name] = append(list, slices.Repeat([]counted{{now, ev.Fingerprint}}, events)...)
	return false
}

func (sb *Sandbox) carryOut(r *policy.Reaction, cause *api.Event) {
	have := sb.view.Load().record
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
		sb.record(ev, false)
		return
	}
	err := sb.change((*Sandbox).narrow, func(rec *record) {
		rec.Labels, rec.Revoked, rec.CutOff = with(rec.Labels, labels...), with(rec.Revoked, r.Revoke...), rec.CutOff || r.CutOff
	})
	if err != nil {
		ev.Detail += "; " + err.Error()
	}
	ev.Actor, ev.Action, ev.Severity = "policy", "react", api.SeverityHigh
	sb.registry.audit(sb, ev)
}
