package enforce

import (
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// flow lets Admitted embed a Flow under a name that no other package can set.
type flow = Flow

// Admitted is a flow that may send. Only Admit makes one, and only it can dial or
// count bytes that leave, so no protocol reaches a server before its verdict. Any
// goroutine may use it.
type Admitted struct{ *flow }

// Admit is the last word before anything is sent. In this order, it refuses a
// revoked credential; runs inspect, if that is not nil, which scans what is to be
// sent first; holds the flow for its approvals; decides again if anything has
// changed; charges its budgets and its grant; journals its intent; and sets its labels.
func (f *Flow) Admit(credentials []string, inspect func() error) (Admitted, error) {
	f.mu.Lock()
	f.event.Credentials = credentials
	f.mu.Unlock()
	err := f.refused
	if err == nil {
		err = f.checkCredentials()
	}
	if err == nil && inspect != nil {
		err = inspect()
	}
	if err == nil {
		err = f.awaitApprovals()
	}
	if err == nil {
		err = f.commit()
	}
	if err != nil {
		return Admitted{}, err
	}
	return Admitted{f}, nil
}

func (f *Flow) checkCredentials() error {
	if refused := f.view.mayUse(f.event.Credentials, f.query.Host, f.opened); refused != nil {
		return refused
	}
	return nil
}

func (f *Flow) awaitApprovals() error {
	var approved [][2]string
	for {
		if err := f.goLive(); err != nil {
			return err
		}
		i := slices.IndexFunc(f.decision.Asks, func(r *policy.Rule) bool { return !slices.Contains(approved, [2]string{r.Baseline, r.Name}) })
		if i < 0 {
			return nil
		}
		asks := f.decision.Asks[i:]
		if err := f.hold(asks, f.query); err != nil {
			return err
		}
		for _, r := range asks {
			approved = append(approved, [2]string{r.Baseline, r.Name})
		}
	}
}

// commit pays for the flow. If it fails halfway, Close refunds what was paid.
func (f *Flow) commit() error {
	f.flagMonitored(f.decision.Monitored)
	if err := f.charge(f.view, f.decision.Charges); err != nil {
		return err
	}
	if grant := f.decision.Grant; grant != nil {
		if err := f.sandbox.countGrantUse(grant.ID, 1); err != nil {
			return err
		}
		f.spentGrant = grant.ID
	}
	if err := f.intend(api.VerdictAllow); err != nil {
		return err
	}
	if err := f.label(f.view, f.decision.Labels); err != nil {
		return err
	}
	f.mu.Lock()
	f.committed = true
	f.mu.Unlock()
	// The log may have failed since Open, for instance during a hold.
	if f.sandbox.registry.cfg.Log.Err() != nil {
		return ErrUnlogged
	}
	return f.Err()
}

// Refund says that the flow has had no effect, although it has dialled or
// counted bytes: its login failed, or its message was dropped. Close then treats
// it as one that never left.
func (f Admitted) Refund() { f.reached.Store(false) }

// CountAsMemory has the flow count only against the sandbox's memory, and not
// against MaxFlows. It is for the many parts of one message, which pass together.
func (f Admitted) CountAsMemory() {
	sb := f.sandbox
	sb.mu.Lock()
	defer sb.mu.Unlock()
	f.asMemory = true
	sb.flowsAsMemory++
}

// goLive brings the decision up to date, and has every later change judge the flow.
func (f *Flow) goLive() error {
	for {
		if err := f.Err(); err != nil {
			return err
		}
		if v := f.sandbox.View(); v != f.view {
			if err := f.decide(v); err != nil {
				return err
			}
			if err := f.checkCredentials(); err != nil {
				return err
			}
		}
		f.judging.Lock()
		f.live, f.grant, f.frozen.Query = true, f.decision.Grant, *f.query
		if r := f.query.HTTP; r != nil {
			f.frozen.request, f.frozen.body = *r, r.Body.Frozen()
			f.frozen.HTTP, f.frozen.request.Body = &f.frozen.request, &f.frozen.body
		}
		f.judging.Unlock()
		if f.sandbox.view.Load() == f.view {
			return nil
		}
	}
}

func (f *Flow) flagMonitored(rules []*policy.Rule) {
	for _, r := range rules {
		f.flag(f.finding(), byRule(r, api.ReasonRule, "the %s rule %q is only monitored; it would have stopped this", r.Kind, r.Name))
	}
}

func (f *Flow) label(v *View, labels []string) error {
	if len(labels) == 0 {
		return nil
	}
	fresh := without(labels, v.record.Labels...)
	if len(fresh) == 0 {
		// The change that set them may not have reached the disk, or every flow, yet.
		f.sandbox.settle()
		return nil
	}
	f.judging.Lock()
	f.ownLabels = append(f.ownLabels, fresh...)
	f.judging.Unlock()
	err := f.sandbox.change((*Sandbox).narrow, labelling(fresh...))
	for _, label := range fresh {
		f.sandbox.registry.audit(f.sandbox, &api.Event{Actor: "policy", Action: "label.add", Detail: label, Flow: f.ID()})
	}
	if err != nil {
		return errUnstored
	}
	return nil
}
