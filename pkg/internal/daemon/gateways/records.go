package gateways

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

// policyActor is the actor of what rules do by themselves.
const policyActor = "policy"

// permits keeps a gateway from writing in an operator's name. Each call that
// leaves a control record lets one through, while it runs.
type permits struct {
	mu   sync.Mutex
	open map[permit]*tally
}

// permit's sandbox is empty if the record may be about any.
type permit struct{ actor, action, sandbox string }

// tally counts for the like calls that overlap, since their records cannot be told apart.
type tally struct{ calls, allowed, logged int }

// issue returns the function that ends the call. For one that succeeded, it says whether a record came.
func (p *permits) issue(actor, action, sandbox string) (end func(succeeded bool) (logged bool)) {
	key := permit{actor, action, sandbox}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open[key] == nil {
		p.open[key] = &tally{}
	}
	t := p.open[key]
	t.calls++
	t.allowed++
	return func(succeeded bool) (logged bool) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if logged = succeeded && t.logged > 0; logged {
			t.logged--
		}
		if t.calls--; t.calls == 0 {
			delete(p.open, key)
		}
		return logged
	}
}

// allow reports whether a gateway may write a record.
func (p *permits) allow(ev *api.Event) bool {
	if ev.Kind != api.KindControl && ev.Actor == "" || ev.Actor == policyActor && (ev.Action == "react" || ev.Action == link.ActionLabel) {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, sandbox := range []string{ev.Sandbox, ""} {
		if t := p.open[permit{ev.Actor, ev.Action, sandbox}]; t != nil && t.allowed > 0 {
			t.allowed--
			t.logged++
			return true
		}
	}
	return false
}

// ErrUnrecorded is in the error of a change that is in force all the same.
var ErrUnrecorded = errors.New("the change is in force, but its record is not on disk")

// givesRight reports whether an order may give one.
func givesRight(action string) bool {
	return !slices.Contains([]string{link.ActionRevoke, link.ActionLabel, link.ActionCutOff, link.ActionNarrow, link.ActionRemoveGrant, link.ActionDeny}, action)
}

// mayRecord refuses an order that may give a right, if it could not be recorded.
func (s *Set) mayRecord(action string) error {
	switch {
	case action == link.ActionSetPolicy, action == link.ActionReload:
		// These may as well take rights away, so they can use the reserve of a full disk.
		return refuseUnrecorded(s.cfg.Flows.Sync())
	case givesRight(action):
		return s.MayGive()
	}
	return nil
}

// MayGive refuses a change that gives a right while the flow log is failing, stalled or on its reserve.
func (s *Set) MayGive() error {
	return refuseUnrecorded(cmp.Or(s.cfg.Flows.Flush(), s.cfg.Flows.Err()))
}

func refuseUnrecorded(why error) error {
	if why == nil {
		return nil
	}
	return fmt.Errorf("nothing was changed, since the change could not be recorded: %w", why)
}

// Recorded returns a change's error or, if it has none, why its record is not on disk.
func (s *Set) Recorded(err error) error {
	if err != nil {
		return err
	}
	if err := s.cfg.Flows.Sync(); err != nil {
		return fmt.Errorf("%w: %v", ErrUnrecorded, err)
	}
	return nil
}

// takeRecords logs a gateway's batch.
func (s *Set) takeRecords(c *Child, batch []byte) error {
	forged, arrived := 0, time.Now()
	err := link.EachEvent(batch, func(ev *api.Event) {
		if s.permits.allow(ev) {
			s.processes.attribute(ev, arrived)
			s.cfg.Flows.Record(ev)
		} else {
			forged++
		}
	})
	if forged > 0 || err != nil {
		s.cfg.Log.Error("a gateway's records were refused", "gateway", c.pid, "forged", forged, "error", err)
	}
	return err
}

// record logs what has happened to a gateway.
func (s *Set) record(verdict api.Verdict, action, detail string) {
	ev := &api.Event{Kind: api.KindControl, Verdict: verdict, Actor: SelfActor, Action: action, Detail: detail, RulesHash: s.Rules().Hash}
	if verdict == api.VerdictError {
		ev.Severity = api.SeverityHigh
	}
	s.cfg.Flows.Record(ev)
}

// Log records an event of the sandbox that it names. The gateway masks it and
// lets the policy react, soon after Log has returned.
func (s *Set) Log(ev *api.Event) { s.events.Add(ev) }

// Note records a control event, masked, after all that was logged before it. It does not wait for the disk.
func (s *Set) Note(ev *api.Event) {
	s.events.Flush()
	ev.Kind = api.KindControl
	logged := false
	_ = s.retry(uncancelled, func(c *Child) error { // logged says all
		end := s.permits.issue(ev.Actor, ev.Action, ev.Sandbox)
		_, err := link.Log.Call(uncancelled, c.conn, link.AppendEvent(nil, ev))
		logged = end(err == nil)
		return err
	})
	if !logged {
		s.recordUnmasked(ev.Verdict, ev.Actor, ev.Action, ev.Sandbox)
	}
}

// recordUnmasked stands in for a gateway that did not log a control event. The
// detail is left out, since only a gateway can mask it.
func (s *Set) recordUnmasked(verdict api.Verdict, actor, action, sandbox string) {
	s.cfg.Flows.Record(&api.Event{
		Kind: api.KindControl, Verdict: verdict, Actor: actor, Action: action, Sandbox: sandbox,
		RulesHash: s.Rules().Hash, Detail: "the gateway did not log this, so its details are missing",
	})
}

// Flush returns when the daemon has every record that the gateways have made.
func (s *Set) Flush() {
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	s.events.Flush()
	for _, c := range s.children() {
		_, _ = link.Log.Call(ctx, c.conn, nil) // a dead one has no more to give
	}
}
