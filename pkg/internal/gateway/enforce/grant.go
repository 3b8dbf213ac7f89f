package enforce

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// MaxGrants is how many grants one sandbox can have.
const MaxGrants = 256

func usedUp(g api.Grant) bool { return g.Uses > 0 && g.Used >= g.Uses }

func grantID(id string) func(api.Grant) bool {
	return func(g api.Grant) bool { return g.ID == id }
}

func dropping(which func(api.Grant) bool) func(*record) {
	return func(rec *record) { rec.Grants = slices.DeleteFunc(slices.Clone(rec.Grants), which) }
}

// AddGrant lets the tenant make requests that its policy has no rule for.
func (t *Tenant) AddGrant(actor string, spec api.GrantSpec) (api.Grant, error) {
	g := api.Grant{
		ID: "grant-" + flowlog.NewID()[:12], Sandbox: t.ID, Actor: actor,
		Host: spec.Host, Method: strings.ToUpper(spec.Method), Path: spec.Path, Uses: spec.Uses,
	}
	if spec.For < 0 || spec.Uses < 0 {
		return g, invalid("a grant's time and uses cannot be negative")
	}
	if _, err := policy.NewGrant(g.ID, g.Host, g.Method, g.Path); err != nil {
		return g, mistake{err, ErrInvalid}
	}
	detail := fmt.Sprintf("%s: %s %s%s", g.ID, cmp.Or(g.Method, "any method"), g.Host, g.Path)
	if spec.For > 0 {
		g.Expires = time.Now().UTC().Add(time.Duration(spec.For)) // by the wall clock, which counts a suspended host's time
		detail += fmt.Sprintf(", for %v", time.Duration(spec.For))
	}
	if g.Uses > 0 {
		detail += fmt.Sprintf(", uses %d", g.Uses)
	}
	err := t.addGrant(g)
	if err == nil {
		t.registry.Audit(t, actor, "grant.add", detail)
	}
	return g, err
}

func (t *Tenant) addGrant(g api.Grant) error {
	defer t.lock()()
	switch {
	case t.removed:
		return noSandbox(t.ID)
	case len(t.view.Load().Subject.Grants) >= MaxGrants:
		return invalid("sandbox %s has %d grants, which is the limit", t.ID, MaxGrants)
	}
	flows := t.running()
	spent := func(old api.Grant) bool {
		return usedUp(old) && !slices.ContainsFunc(flows, func(f *Flow) bool { return f.runsUnder(old.ID) })
	}
	return t.widen(func(rec *record) {
		dropping(spent)(rec)
		rec.Grants = append(rec.Grants, g)
	})
}

// RemoveGrant ends a grant, and the flows that nothing else allows.
func (r *Registry) RemoveGrant(actor, id string) error {
	for _, t := range r.All() {
		if slices.ContainsFunc(t.View().record.Grants, grantID(id)) {
			return t.restrict(actor, "grant.remove", id, dropping(grantID(id)))
		}
	}
	return notFound("there is no grant %q", id)
}

// Grants lists the grants that can still be used, by sandbox and then by age.
func (r *Registry) Grants() []api.Grant {
	list := []api.Grant{}
	for _, t := range r.All() {
		list = append(list, t.View().grants()...)
	}
	slices.SortStableFunc(list, func(a, b api.Grant) int { return cmp.Compare(a.Sandbox, b.Sandbox) })
	return list
}

func (v *View) grants() []api.Grant { return slices.DeleteFunc(slices.Clone(v.record.Grants), usedUp) }

func (t *Tenant) expireGrants() {
	defer t.lock()()
	now := time.Now()
	expired := func(g api.Grant) bool { return !g.Expires.IsZero() && !now.Before(g.Expires) }
	if !t.removed && slices.ContainsFunc(t.view.Load().record.Grants, expired) {
		_ = t.narrow(dropping(expired)) // if it is not stored, it expires again after a restart
	}
}

// useGrant counts one use, on disk, or refuses it if none is left.
func (t *Tenant) useGrant(id string) error {
	defer t.lock()()
	grants := slices.Clone(t.view.Load().record.Grants)
	i := slices.IndexFunc(grants, grantID(id))
	if t.removed || i < 0 || usedUp(grants[i]) {
		return refusal.New(api.ReasonNoRule, "the grant that allowed this has ended")
	}
	grants[i].Used++
	if t.widen(func(rec *record) { rec.Grants = grants }) != nil {
		return errUnstored
	}
	return nil
}
