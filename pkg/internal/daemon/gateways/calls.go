package gateways

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// A change is never cancelled, so that its outcome is known. It waits for a
// gateway that is starting, and is made again if the gateway dies first.
var uncancelled = context.Background()

// Rules returns the daemon's copy of the rules in force.
func (s *Set) Rules() *policy.Rules {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rules
}

// List returns the sandboxes and snapshots whose policy is stored.
func (s *Set) List(ctx context.Context) ([]enforce.Entry, error) {
	return ask(ctx, s, link.List, link.None{})
}

// Add puts a new sandbox under a policy.
func (s *Set) Add(spec enforce.Spec) error { return tell(uncancelled, s, link.Add, spec) }

// Remove forgets a sandbox that is not bound.
func (s *Set) Remove(id string) error {
	s.events.Flush()
	defer s.processes.forget(id)
	defer s.Flush() // its last records still need their processes
	return tell(uncancelled, s, link.Remove, id)
}

// Bind makes a sandbox answer for the traffic from an address.
func (s *Set) Bind(id string, addr netip.Addr, authority string) error {
	b := link.Binding{Sandbox: id, Addr: addr, Authority: authority}
	s.locked(func() { s.bindings[id], s.byAddr[addr] = b, id })
	return tell(uncancelled, s, link.Bind, b)
}

// Unbind returns when no gateway carries the sandbox's traffic.
func (s *Set) Unbind(id string) {
	s.events.Flush()
	s.locked(func() {
		if addr := s.bindings[id].Addr; s.byAddr[addr] == id {
			delete(s.byAddr, addr)
		}
		delete(s.bindings, id)
	})
	s.follow(link.Update{Unbind: []string{id}})
	insist(s, link.Bind, link.Binding{Sandbox: id})
}

// Withhold refuses the named credentials, and all if there is a reason to, until the next call.
func (s *Set) Withhold(whyAll string, names []string) {
	s.withholding.Lock()
	defer s.withholding.Unlock()
	w := link.Withheld{WhyAll: whyAll, Names: slices.Clone(names)}
	s.locked(func() { s.withheld = w })
	s.follow(link.Update{Withheld: &w})
	insist(s, link.Withhold, w)
}

// insist makes a change that the next gateway would start with, and kills one that does not take it.
func insist[In any](s *Set, m rpc.Method[In, link.None], in In) {
	_ = s.retry(uncancelled, func(c *Child) error { // with no gateway nothing passes
		_, err := m.Call(uncancelled, c.conn, in)
		if err != nil {
			c.kill()
		}
		return err
	})
}

// Describe returns what the rules know of a sandbox.
func (s *Set) Describe(ctx context.Context, id string) (api.Sandbox, error) {
	return ask(ctx, s, link.Describe, id)
}

// Identity returns a guest's placeholders and syscall rules.
func (s *Set) Identity(ctx context.Context, id string) (link.GuestSetup, error) {
	return ask(ctx, s, link.Identity, id)
}

// Revoked returns the credentials that new sandboxes are refused.
func (s *Set) Revoked(ctx context.Context) ([]string, error) {
	return ask(ctx, s, link.Revoked, link.None{})
}

// IdleFor says for how long a sandbox has had no flow in any gateway.
func (s *Set) IdleFor(ctx context.Context, id string) time.Duration {
	idle, _ := ask(ctx, s, link.IdleFor, id) // one that cannot be asked about is not idle
	for _, c := range s.drainers() {
		if there, err := link.IdleFor.Call(ctx, c.conn, id); err == nil {
			idle = min(idle, there)
		}
	}
	return idle
}

// Change carries out an operator's order. When it returns nil, the change is on
// disk with its audit record, and every gateway has ended the flows that it refuses.
// One that is in force and could not be recorded gives ErrUnrecorded.
func (s *Set) Change(o link.Order) (out link.Outcome, err error) {
	if o.Action == link.ActionAddGrant {
		o.Name = policy.GrantPrefix + flowid.New()[:12]
	}
	attempts := 0
	err = s.retry(uncancelled, func(c *Child) (err error) {
		out, err = s.order(c, o)
		// The gateway that died had removed the grant.
		if attempts++; attempts > 1 && o.Action == link.ActionRemoveGrant && errors.Is(err, enforce.ErrNotFound) {
			s.recordUnmasked(api.VerdictAllow, o.Actor, o.Action, "")
			return nil
		}
		return err
	})
	if err != nil && !givesRight(o.Action) && !errors.Is(err, enforce.ErrNotFound) && !errors.Is(err, enforce.ErrInvalid) {
		// It may be in force all the same, and only not stored.
		if unrecorded := s.cfg.Flows.Sync(); unrecorded != nil {
			return out, fmt.Errorf("%w; nor is a record of it on disk: %v", err, unrecorded)
		}
	}
	if err = s.Recorded(err); errors.Is(err, ErrUnrecorded) && o.Action == link.ActionAddGrant {
		// The log failed at this very record.
		_, _ = s.Change(link.Order{Actor: SelfActor, Action: link.ActionRemoveGrant, Name: o.Name})
		return link.Outcome{}, errors.New("the grant was taken back, since the flow log cannot be written")
	}
	return out, err
}

func (s *Set) order(c *Child, o link.Order) (link.Outcome, error) {
	if err := s.mayRecord(o.Action); err != nil {
		return link.Outcome{}, err
	}
	end := s.permits.issue(o.Actor, o.Action, o.Sandbox)
	out, err := link.Change.Call(uncancelled, c.conn, o)
	if logged := end(err == nil); err == nil && !logged {
		s.recordUnmasked(api.VerdictAllow, o.Actor, o.Action, o.Sandbox)
	}
	return out, err
}

// Reload puts new rules in force. After an error, nothing has changed. It
// returns the sandboxes whose policy is gone. The caller asks Recorded.
func (s *Set) Reload(actor string, rules *policy.Rules, force bool) (stranded []string, err error) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	secrets := rules.Secrets()
	s.locked(func() { s.proposed, s.proposedRules = secrets, rules })
	defer s.locked(func() { s.proposed, s.proposedRules = nil, nil })
	err = s.retry(uncancelled, func(c *Child) error {
		out, err := s.order(c, link.Order{Actor: actor, Action: link.ActionReload, Rules: rules.Bundle, Force: force})
		s.mu.Lock()
		defer s.mu.Unlock()
		if err == nil && s.current != c {
			return rpc.ErrClosed // its successor has started with the old rules
		} else if err == nil {
			s.rules, s.secrets, stranded = rules, secrets, out.Stranded
		}
		return err
	})
	if err == nil {
		s.follow(link.Update{Rules: rules.Bundle})
	}
	return stranded, err
}

// ForgetLeaves has the gateways ask for new certificates.
func (s *Set) ForgetLeaves() error { return broadcast(uncancelled, s, link.ForgetLeaves, link.None{}) }

// broadcast tells every gateway something that a draining one can do without.
func broadcast[In any](ctx context.Context, s *Set, m rpc.Method[In, link.None], in In) error {
	for _, c := range s.drainers() {
		_, _ = m.Call(ctx, c.conn, in)
	}
	return tell(ctx, s, m, in)
}

// held lists the ids of the held requests, by gateway. Those of a dead one have ended with it.
func (s *Set) held(ctx context.Context) map[*Child][]string {
	ids := map[*Child][]string{}
	for _, c := range s.children() {
		ids[c], _ = link.Approvals.Call(ctx, c.conn, link.None{})
	}
	return ids
}

// CountHeld says how many requests wait for an approver.
func (s *Set) CountHeld(ctx context.Context) (n int) {
	for _, ids := range s.held(ctx) {
		n += len(ids)
	}
	return n
}

// Approvals lists the held requests of all gateways, oldest first.
func (s *Set) Approvals(ctx context.Context) []api.Approval {
	list := []api.Approval{}
	for c, ids := range s.held(ctx) {
		for _, id := range ids {
			if a, err := link.Approval.Call(ctx, c.conn, id); err == nil {
				list = append(list, s.processes.attributeHeld(a))
			}
		}
	}
	slices.SortFunc(list, func(a, b api.Approval) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return list
}

// Approval describes one held request.
func (s *Set) Approval(ctx context.Context, id string) (api.Approval, error) {
	for _, c := range s.drainers() {
		if a, err := link.Approval.Call(ctx, c.conn, id); err == nil {
			return s.processes.attributeHeld(a), nil
		}
	}
	a, err := ask(ctx, s, link.Approval, id)
	return s.processes.attributeHeld(a), err
}

// Answer approves or denies one held request, in whichever gateway has it.
func (s *Set) Answer(actor, id string, approve bool) error {
	o := link.Order{Actor: actor, Action: link.ActionDeny, Name: id}
	if approve {
		o.Action = link.ActionApprove
	}
	for _, c := range s.drainers() {
		if _, err := s.order(c, o); err == nil {
			return s.Recorded(nil)
		}
	}
	_, err := s.Change(o)
	return err
}

// JudgeMCP takes a message for an MCP server in a sandbox through its rules. It
// calls held if the message waits for an approver, and never after it has returned.
func (s *Set) JudgeMCP(ctx context.Context, sandbox string, message []byte, held func()) (verdict api.MCPVerdict, err error) {
	call, isHeld, done := flowid.New(), make(chan struct{}), make(chan struct{})
	s.heldMCP.Store(call, isHeld)
	defer s.heldMCP.Delete(call)
	go func() {
		defer close(done)
		verdict, err = ask(ctx, s, link.JudgeMCP, link.MCPMessage{Call: call, Sandbox: sandbox, Message: message})
	}()
	select {
	case <-isHeld:
		held()
	case <-done:
	}
	<-done
	return verdict, err
}

// JudgeMCPOutput scans what an MCP server in a sandbox has written.
func (s *Set) JudgeMCPOutput(ctx context.Context, sandbox string, output api.MCPOutput) (api.MCPVerdict, error) {
	return ask(ctx, s, link.JudgeMCPOutput, link.MCPOutput{Sandbox: sandbox, MCPOutput: output})
}

// Runtime returns the counts of each gateway's Go runtime.
func (s *Set) Runtime(ctx context.Context) (list []api.Runtime) {
	for _, c := range s.children() {
		if counts, err := link.Runtime.Call(ctx, c.conn, link.None{}); err == nil {
			counts.PID = c.pid
			list = append(list, counts)
		}
	}
	return list
}

// Profile takes a Go profile of the current gateway.
func (s *Set) Profile(ctx context.Context, name string, duration time.Duration) ([]byte, error) {
	return ask(ctx, s, link.Profile, link.ProfileSpec{Name: name, Duration: duration})
}
