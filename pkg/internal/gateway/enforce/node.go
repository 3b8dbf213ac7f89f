package enforce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/hint"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// The changes in this file are made to every sandbox of the node at once.

// RevokeAll refuses a credential to every sandbox, and to those made later.
func (r *Registry) RevokeAll(actor, name string) error {
	r.changing.Lock()
	if err := r.knows(name); err != nil {
		r.changing.Unlock()
		return err
	}
	defer r.Audit(nil, actor, "credential.revoke", name+forAll)
	defer r.changing.Unlock()
	r.revoked = with(r.revoked, name)
	err := each(r.All(), func(sb *Sandbox) error { return sb.narrow(revoking(name)) })
	return cmp.Or(err, store.In(r.cfg.State, nodeBucket).PutJSON(revokedKey, r.revoked))
}

// RestoreAll undoes every revocation of a credential.
func (r *Registry) RestoreAll(actor, name string) (err error) {
	defer func() {
		if err == nil {
			r.Audit(nil, actor, "credential.restore", name+forAll)
		}
	}()
	r.changing.Lock()
	defer r.changing.Unlock()
	if err := r.knows(name); err != nil {
		return err
	}
	revoked := without(r.revoked, name)
	if err := store.In(r.cfg.State, nodeBucket).PutJSON(revokedKey, revoked); err != nil {
		return err
	}
	r.revoked = revoked
	return each(r.All(), func(sb *Sandbox) error { return sb.widen(restoring(name)) })
}

// Revoked returns the credentials that new sandboxes are refused.
func (r *Registry) Revoked() []string {
	r.changing.RLock()
	defer r.changing.RUnlock()
	return slices.Clone(r.revoked)
}

func (r *Registry) knows(name string) error {
	known := slices.AppendSeq(slices.Clone(r.revoked), maps.Keys(r.Rules().Credentials))
	if !slices.Contains(known, name) {
		return notFound("the rules have no credential %q%s", name, hclfile.Suggest(name, with(known)))
	}
	return nil
}

// withheld is what an authority above the node has revoked.
type withheld struct {
	all   string
	names []string
}

// Withhold refuses the named credentials to every sandbox, and all of them if a
// reason for that is given, until the next call. It is not stored, and no
// restore undoes it.
func (r *Registry) Withhold(whyAll string, names []string) {
	r.changing.Lock()
	defer r.changing.Unlock()
	r.withheld = withheld{whyAll, slices.Clone(names)}
	for _, sb := range r.All() {
		v := sb.view.Load()
		sb.enforce(v.record, v.terms)
	}
}

// Reload puts new rules in force. After an error, nothing has changed. It
// returns the sandboxes whose policy is gone, which are now allowed nothing.
// Unless it is forced, it refuses to make any more of those.
func (r *Registry) Reload(ctx context.Context, actor string, rules *policy.Rules, force bool) (stranded []string, err error) {
	if stranded, err = r.replaceRules(ctx, rules, r.standingTerms, force); err != nil {
		return nil, err
	}
	detail := ""
	if stranded != nil {
		detail = "left without a policy, and allowed nothing: " + strings.Join(stranded, ", ")
	}
	r.Audit(nil, actor, "rules.reload", detail)
	return stranded, nil
}

func (r *Registry) replaceRules(ctx context.Context, rules *policy.Rules, termsOf func(context.Context, *policy.Rules, record) (terms, error), force bool) (stranded []string, err error) {
	next := map[*Sandbox]terms{}
	unprepared := func(sb *Sandbox) bool {
		terms, ok := next[sb]
		return !ok || terms.Policy.Name != sb.view.Load().record.Policy
	}
	// Secrets are read without the lock, so a sandbox may come or change meanwhile.
	for r.changing.Lock(); slices.ContainsFunc(r.All(), unprepared); r.changing.Lock() {
		r.changing.Unlock()
		for _, sb := range r.All() {
			if !unprepared(sb) {
				continue
			}
			if next[sb], err = termsOf(ctx, rules, sb.view.Load().record); err != nil {
				return nil, fmt.Errorf("sandbox %s: %w", sb.ID, err)
			}
		}
	}
	if !force {
		if err := r.checkStranding(rules); err != nil {
			r.changing.Unlock()
			return nil, err
		}
	}
	r.rules.Store(rules)
	policies := rules.Names()
	for _, sb := range r.All() {
		rec := sb.view.Load().record
		if sb.enforce(rec, next[sb]); rec.Follows == "" && !slices.Contains(policies, rec.Policy) {
			stranded = append(stranded, sb.ID)
		}
	}
	r.changing.Unlock()
	slices.Sort(stranded)
	return stranded, each(r.All(), func(sb *Sandbox) error { sb.rejudge(); return nil })
}

func (r *Registry) checkStranding(rules *policy.Rules) error {
	gone := without(r.Rules().Names(), rules.Names()...)
	var ids, policies []string
	for _, sb := range r.All() {
		if rec := sb.view.Load().record; rec.Follows == "" && slices.Contains(gone, rec.Policy) {
			ids, policies = with(ids, sb.ID), with(policies, rec.Policy)
		}
	}
	switch {
	case ids != nil:
		return hint.With(fmt.Errorf("the new rules lack the policy %s, so these sandboxes would be allowed nothing: %s", strings.Join(policies, ", "), strings.Join(ids, ", ")),
			"move them first with `weir policy set`, or add --force")
	case len(gone) > 0 && len(rules.Names()) == 0:
		return hint.With(errors.New("the new rules define no policy"), "if that is meant, add --force")
	}
	return nil
}
