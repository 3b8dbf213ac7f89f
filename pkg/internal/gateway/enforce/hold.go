package enforce

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// MaxHeld is how many of one sandbox's requests may wait for approval at once.
const MaxHeld = 256

var errHeldFull = refusal.New(api.ReasonLimit, "the sandbox has %d requests waiting for approval, which is the limit", MaxHeld)

// hold is a flow that waits for an approver. Whoever takes it out of the
// registry answers it.
type hold struct {
	flow     *Flow
	approval api.Approval
	answer   chan bool
}

// hold waits for one approval, which answers all of asks, for as long as the
// least patient of them.
func (f *Flow) hold(asks []*policy.Rule, q *policy.Query) error {
	sb, r := f.sandbox, f.sandbox.registry
	sb.mu.Lock()
	sb.held++
	full := sb.held > MaxHeld
	sb.mu.Unlock()
	defer func() {
		sb.mu.Lock()
		sb.held--
		sb.mu.Unlock()
	}()
	if full {
		return errHeldFull
	}

	rule := slices.MinFunc(asks, func(a, b *policy.Rule) int { return cmp.Compare(a.Timeout, b.Timeout) })
	var approval api.Approval
	var err error
	if f.inspectBody(func() { approval, err = f.preview(asks, q) }); err != nil {
		return err
	}
	approval.Rule, approval.RuleAt, approval.Created = rule.Name, rule.At, time.Now().UTC()
	approval.Description = rule.Description
	approval.Expires = approval.Created.Add(rule.Timeout)
	h := &hold{flow: f, approval: approval, answer: make(chan bool, 1)}
	timeout := time.NewTimer(rule.Timeout)
	defer timeout.Stop()

	f.mu.Lock()
	ev, committed := f.snapshot(), f.committed
	f.mu.Unlock()
	if !committed { // or else this is a message, and its socket has an intent
		if err := f.intend(api.VerdictHold); err != nil {
			return err
		}
	}
	ev.Verdict, ev.Reason, ev.Rule, ev.RuleAt = api.VerdictHold, api.ReasonRule, rule.Name, rule.At
	sb.record(&ev, true)
	r.mu.Lock()
	r.held[approval.ID] = h
	r.mu.Unlock()
	if r.cfg.Held != nil {
		r.cfg.Held(approval)
	}

	var approved bool
	select {
	case approved = <-h.answer:
	case <-f.ctx.Done():
		r.takeHold(approval.ID)
		return f.Err()
	case <-timeout.C:
		if r.takeHold(approval.ID) != nil {
			return byRule(rule, api.ReasonApprovalTimeout, "the rule %q needs a person's approval, and none came within %v", rule.Name, rule.Timeout)
		}
		approved = <-h.answer
	}
	if !approved {
		return byRule(rule, api.ReasonApprovalDenied, "the rule %q needs a person's approval, and it was denied", rule.Name)
	}
	return nil
}

func (r *Registry) takeHold(id string) *hold {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.held[id]
	delete(r.held, id)
	return h
}

// Approvals lists the held requests, oldest first.
func (r *Registry) Approvals() []api.Approval {
	list := []api.Approval{}
	r.mu.RLock()
	for _, h := range r.held {
		if h.flow.Err() == nil {
			list = append(list, h.approval)
		}
	}
	r.mu.RUnlock()
	slices.SortFunc(list, func(a, b api.Approval) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return list
}

// Approval describes one held request.
func (r *Registry) Approval(id string) (api.Approval, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if h := r.held[id]; h != nil && h.flow.Err() == nil {
		return h.approval, nil
	}
	return api.Approval{}, notHeld(id)
}

// Answer approves or denies one held request.
func (r *Registry) Answer(actor, id string, approve bool) error {
	h := r.takeHold(id)
	if h == nil {
		return notHeld(id)
	}
	if h.flow.Err() != nil {
		h.answer <- false
		return notHeld(id)
	}
	action := "approval.deny"
	if approve {
		action = "approval.approve"
	}
	a := h.approval
	h.flow.sandbox.record(&api.Event{
		Kind: api.KindControl, Verdict: api.VerdictAllow, Actor: actor, Action: action, Flow: id, Rule: a.Rule, RuleAt: a.RuleAt, Detail: a.Summary,
	}, true)
	if err := r.cfg.Log.Sync(); err != nil && approve {
		h.flow.End(ErrUnlogged)
		h.answer <- false
		return fmt.Errorf("the request was refused, since its approval could not be recorded: %w", err)
	}
	h.answer <- approve
	return nil
}

func notHeld(id string) error {
	return notFound("no request %q is waiting: it was answered, timed out, or its client left", id)
}
