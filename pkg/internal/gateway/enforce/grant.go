package enforce

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// MaxGrants is how many grants one sandbox can have.
const MaxGrants = 256

func usedUp(g api.Grant) bool { return g.Uses > 0 && g.Used >= g.Uses }

func expired(g api.Grant) bool { return !g.Expires.IsZero() && !time.Now().Before(g.Expires) }

func grantID(id string) func(api.Grant) bool {
	return func(g api.Grant) bool { return g.ID == id }
}

func dropping(which func(api.Grant) bool) func(*record) {
	return func(rec *record) { rec.Grants = slices.DeleteFunc(slices.Clone(rec.Grants), which) }
}

// AddGrant lets the sandbox make requests that its policy has no rule for. An id
// that the sandbox has already adds nothing.
func (sb *Sandbox) AddGrant(actor, id string, spec api.GrantSpec) (api.Grant, error) {
	g := api.Grant{
		ID: id, Sandbox: sb.ID, Actor: actor,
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
	err := sb.addGrant(g)
	if err == nil {
		sb.registry.Audit(sb, actor, "grant.add", detail)
	}
	return g, err
}

func (sb *Sandbox) addGrant(g api.Grant) error {
	// Before the lock, since asking a flow waits while it is being judged.
	flows := sb.running()
	idle := slices.DeleteFunc(slices.Clone(sb.view.Load().record.Grants), func(old api.Grant) bool {
		return !usedUp(old) || slices.ContainsFunc(flows, func(f *Flow) bool { return f.runsUnder(old.ID) })
	})
	spent := func(old api.Grant) bool { return usedUp(old) && slices.ContainsFunc(idle, grantID(old.ID)) }
	defer sb.lock()()
	switch {
	case sb.removed:
		return noSandbox(sb.ID)
	case slices.ContainsFunc(sb.view.Load().record.Grants, grantID(g.ID)):
		return nil
	case len(sb.view.Load().Sandbox.Grants) >= MaxGrants:
		return invalid("sandbox %s has %d grants, which is the limit", sb.ID, MaxGrants)
	}
	return sb.widen(func(rec *record) {
		dropping(spent)(rec)
		rec.Grants = append(rec.Grants, g)
	})
}

// RemoveGrant ends a grant, and the flows that nothing else allows.
func (r *Registry) RemoveGrant(actor, id string) error {
	for _, sb := range r.All() {
		if slices.ContainsFunc(sb.View().record.Grants, grantID(id)) {
			return sb.restrict(actor, "grant.remove", id, dropping(grantID(id)))
		}
	}
	return notFound("there is no grant %q", id)
}

func (v *View) grants() []api.Grant {
	return slices.DeleteFunc(slices.Clone(v.record.Grants), func(g api.Grant) bool { return usedUp(g) || expired(g) })
}

func (sb *Sandbox) expireGrants() {
	defer sb.lock()()
	if !sb.removed && slices.ContainsFunc(sb.view.Load().record.Grants, expired) {
		_ = sb.narrow(dropping(expired)) // if it is not stored, it expires again after a restart
	}
}

// countGrantUse counts one use, on disk, or refuses it if none is left. With -1
// for uses, it hands one back.
func (sb *Sandbox) countGrantUse(id string, uses int) error {
	defer sb.lock()()
	grants := slices.Clone(sb.view.Load().record.Grants)
	i := slices.IndexFunc(grants, grantID(id))
	if sb.removed || i < 0 || uses > 0 && (usedUp(grants[i]) || expired(grants[i])) {
		return refusal.New(api.ReasonNoRule, "the grant that allowed this has ended")
	}
	grants[i].Used += uses
	if sb.widen(func(rec *record) { rec.Grants = grants }) != nil {
		return errUnstored
	}
	return nil
}
