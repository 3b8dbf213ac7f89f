package enforce

import (
	"context"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/names"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

// terms are the part of a View that comes from the rule files.
type terms struct {
	Rules  *policy.Rules
	Policy *policy.Policy
	Wallet *broker.Wallet
}

// View is what a sandbox may do at one moment. A change replaces it whole.
type View struct {
	terms
	Sandbox policy.Sandbox

	record   record
	withheld withheld
	// epoch counts the changes after which the rules must judge running flows again.
	epoch uint64
	// until is when the first of the grants expires, or rulesUntil, which is when
	// some rule's time may begin or end.
	until, rulesUntil time.Time

	// names caches admitName's yes: whether a wildcard is all that admits a host.
	names *lru.Cache[string, bool]
}

func (sb *Sandbox) newView(rec record, terms terms, withheld withheld) *View {
	v := &View{
		terms: terms, record: rec, withheld: withheld,
		Sandbox: policy.Sandbox{ID: sb.ID, Labels: rec.Labels, Tags: rec.Tags, Only: hostsOf(rec.Narrowed)},
	}
	if terms.Policy.Timed() {
		v.Sandbox.Now = time.Now().Round(0) // by the wall clock alone
		v.rulesUntil = terms.Policy.NextChange(v.Sandbox.Now)
		v.until = v.rulesUntil
	}
	v.names, _ = lru.New[string, bool](names.MaxStandIns) // it fails only for a size below one
	for _, g := range rec.Grants {
		if expired(g) {
			continue
		}
		if !g.Expires.IsZero() && (v.until.IsZero() || g.Expires.Before(v.until)) {
			v.until = g.Expires
		}
		if grant, err := policy.NewGrant(g.ID, g.Host, g.Method, g.Path); err == nil && !usedUp(g) {
			v.Sandbox.Grants = append(v.Sandbox.Grants, grant)
		}
	}
	return v
}

// renew returns the view as of now. It waits for no change and for no disk: the timer
// takes expired grants out of the record, and has running flows judged again.
func (sb *Sandbox) renew() *View {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	old := sb.view.Load()
	v := sb.newView(old.record, old.terms, old.withheld)
	if v.epoch = old.epoch; v.timesMoved(old) {
		v.epoch++
	}
	sb.view.Store(v)
	return v
}

// timesMoved reports whether other rules may be in force than under old, for the time alone.
func (v *View) timesMoved(old *View) bool {
	return v.Sandbox.Now.Before(old.Sandbox.Now) || !old.rulesUntil.IsZero() && !v.Sandbox.Now.Before(old.rulesUntil)
}

// followTimes ends the flows whose rule has run out, also after the clock was set back.
func (sb *Sandbox) followTimes() {
	v := sb.View()
	if time.Now().Before(v.Sandbox.Now) {
		v = sb.renew()
	}
	if v.Policy.Timed() && sb.rejudging.TryLock() {
		if sb.rejudging.epoch != v.epoch {
			go sb.rejudge()
		}
		sb.rejudging.Unlock()
	}
}

// withTerms finds a policy's terms, which may wait for a secret's source, and
// then calls use while they are still those of the rules in force.
func (r *Registry) withTerms(ctx context.Context, lineage, name string, use func(terms) error) error {
	for ctx.Err() == nil {
		rules := r.Rules()
		p, err := rules.Policy(name)
		if err != nil {
			return mistake{err, ErrInvalid}
		}
		wallet, err := r.cfg.Broker.Wallet(ctx, lineage, p.Credentials)
		if err != nil {
			return err
		}
		r.changing.RLock()
		current := r.Rules() == rules
		if current {
			err = use(terms{rules, p, wallet})
		}
		r.changing.RUnlock()
		if current {
			return err
		}
	}
	return context.Cause(ctx)
}

// standingTerms are those of a sandbox that exists.
func (r *Registry) standingTerms(ctx context.Context, rules *policy.Rules, rec record) (terms, error) {
	p := standingPolicy(rules, rec.Policy)
	wallet, err := r.cfg.Broker.Wallet(ctx, rec.Lineage, p.Credentials)
	return terms{rules, p, wallet}, err
}

// standingPolicy allows nothing in the name of a policy that has left the rules.
func standingPolicy(rules *policy.Rules, name string) *policy.Policy {
	if p, err := rules.Policy(name); err == nil && p.Name == name {
		return p
	}
	return rules.Vacant(name)
}

var errCutOff = refusal.New(api.ReasonCutOff, "this sandbox has been cut off from the network; only an operator can undo that")

var errSudo = refusal.New(api.ReasonCutOff, "this sandbox was made with --sudo, which its policy now forbids; only an operator can give it another")

// refusesAll says why the sandbox may send nothing, or returns nil.
func (v *View) refusesAll() *refusal.Error {
	switch {
	case v.record.CutOff:
		return errCutOff
	case v.record.Sudo && v.Policy.ForbidsSudo:
		return errSudo // the rules have changed under it
	}
	return nil
}

func checkSudo(rec record, p *policy.Policy) error {
	if rec.Sudo && p.ForbidsSudo {
		return invalid("the policy %q forbids --sudo, and a sandbox that has it keeps it, as do its forks and snapshots", p.Name)
	}
	return nil
}

// decide is the policy's decision, with what else refuses a query outright.
func (v *View) decide(s *policy.Sandbox, q *policy.Query) policy.Decision {
	if refused := v.refusesAll(); refused != nil {
		return policy.Decision{Refusal: refused}
	}
	return v.Policy.Decide(s, q)
}

func byRule(rule *policy.Rule, reason api.Reason, format string, args ...any) *refusal.Error {
	e := refusal.New(reason, format, args...)
	e.Rule, e.RuleAt = rule.Name, rule.At
	return e
}

func (v *View) credential(name string) broker.Credential {
	for _, c := range v.Policy.Credentials {
		if c.Name() == name {
			return c
		}
	}
	return nil
}

func (v *View) revoked(name string) bool {
	return slices.Contains(v.record.Revoked, name) || slices.Contains(v.withheld.names, name)
}

// revocation says why one of some credentials is revoked, or returns nil.
func (v *View) revocation(names ...string) *refusal.Error {
	for _, name := range names {
		switch {
		case v.revoked(name):
			return refusal.New(api.ReasonRevoked, "the credential %q has been revoked; only an operator can restore it", name)
		case v.withheld.all != "":
			return refusal.New(api.ReasonRevoked, "the credential %q is withheld: %s", name, v.withheld.all)
		}
	}
	return nil
}

// mayUse says why credentials that were claimed for a host, under this view or
// an earlier one, cannot be used.
func (v *View) mayUse(names []string, host string, claimed *View) *refusal.Error {
	if refused := v.revocation(names...); refused != nil {
		return refused
	}
	for _, name := range names {
		now, then := v.credential(name), claimed.credential(name)
		switch {
		case now == nil:
			return refusal.New(api.ReasonCredentialScope, "the policy %q does not have the credential %q", v.Policy.Name, name)
		case v != claimed && then != nil && then.Hosts().Match(host) && !now.Hosts().Match(host):
			return refusal.New(api.ReasonCredentialScope, "the credential %q no longer goes to this host", name)
		}
	}
	return nil
}

// Describe fills in what the rules know of a sandbox.
func (sb *Sandbox) Describe(s *api.Sandbox) {
	v := sb.View()
	s.Policy, s.Labels, s.CutOff, s.Narrowed = v.Policy.Name, v.record.Labels, v.record.CutOff, v.record.Narrowed
	s.Grants, s.Budgets, s.Credentials = v.grants(), sb.budgets(v), nil
	for _, c := range v.Policy.Credentials {
		s.Credentials = append(s.Credentials, api.Credential{Name: c.Name(), Type: c.Type(), Revoked: v.revoked(c.Name())})
	}
}
