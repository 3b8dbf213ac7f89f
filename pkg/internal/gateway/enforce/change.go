package enforce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// MaxLabels is how many labels an operator can give one sandbox.
const MaxLabels = 256

// lock begins a change to one tenant.
func (t *Tenant) lock() (unlock func()) {
	t.registry.changing.RLock()
	t.changing.Lock()
	return func() {
		t.changing.Unlock()
		t.registry.changing.RUnlock()
	}
}

// enforce replaces the view, and ends the running flows that it refuses.
func (t *Tenant) enforce(rec record, terms terms) {
	v := t.newView(rec, terms)
	t.mu.Lock()
	t.view.Store(v)
	flows := slices.Collect(maps.Keys(t.flows))
	t.mu.Unlock()
	for _, f := range flows {
		f.judgeAgain(v)
	}
}

// narrow makes a change that takes something away. It holds before it is
// stored, and even if it cannot be.
func (t *Tenant) narrow(edit func(*record)) error {
	v := t.view.Load()
	rec := v.record
	edit(&rec)
	t.enforce(rec, v.terms)
	if err := t.registry.store(t.ID, rec); err != nil {
		return fmt.Errorf("the change holds now, but would not outlast a restart: %w", err)
	}
	return nil
}

// widen makes a change that gives something. It holds only once it is stored.
func (t *Tenant) widen(edit func(*record)) error {
	v := t.view.Load()
	rec := v.record
	edit(&rec)
	err := t.registry.store(t.ID, rec)
	if err == nil {
		t.enforce(rec, v.terms)
	}
	return err
}

// change makes a change to a tenant and to the snapshots of it.
func (t *Tenant) change(how func(*Tenant, func(*record)) error, edit func(*record)) error {
	defer t.lock()()
	if t.removed {
		return noSandbox(t.ID)
	}
	err := how(t, edit)
	for _, s := range t.registry.All() {
		if s.view.Load().record.Follows == t.ID {
			s.changing.Lock()
			if !s.removed {
				err = errors.Join(err, how(s, edit))
			}
			s.changing.Unlock()
		}
	}
	return err
}

// restrict and relax are change for an actor, who is logged.
func (t *Tenant) restrict(actor, action, detail string, edit func(*record)) error {
	defer t.registry.Audit(t, actor, action, detail)
	return t.change((*Tenant).narrow, edit)
}

func (t *Tenant) relax(actor, action, detail string, edit func(*record)) error {
	err := t.change((*Tenant).widen, edit)
	if err == nil {
		t.registry.Audit(t, actor, action, detail)
	}
	return err
}

func revoking(names ...string) func(*record) {
	return func(rec *record) { rec.Revoked = with(rec.Revoked, names...) }
}

func restoring(name string) func(*record) {
	return func(rec *record) { rec.Revoked = without(rec.Revoked, name) }
}

func labelling(labels ...string) func(*record) {
	return func(rec *record) { rec.Labels = with(rec.Labels, labels...) }
}

// Revoke refuses the tenant's use of a credential.
func (t *Tenant) Revoke(actor, name string) error {
	if err := t.knows(name); err != nil {
		return err
	}
	return t.restrict(actor, "credential.revoke", name, revoking(name))
}

// Restore undoes Revoke, and RevokeAll for this tenant.
func (t *Tenant) Restore(actor, name string) error {
	if err := t.knows(name); err != nil {
		return err
	}
	return t.relax(actor, "credential.restore", name, restoring(name))
}

func (t *Tenant) knows(name string) error {
	v := t.View()
	known := slices.Clone(v.record.Revoked)
	for _, c := range v.Policy.Credentials {
		known = append(known, c.Name())
	}
	if !slices.Contains(known, name) {
		return notFound("sandbox %s has no credential %q%s", t.ID, name, hclfile.Suggest(name, known))
	}
	return nil
}

// AddLabel labels the tenant, for good.
func (t *Tenant) AddLabel(actor, label string) error {
	odd := func(r rune) bool { return !unicode.IsGraphic(r) || unicode.IsSpace(r) }
	if label == "" || len(label) > policy.MaxName || !utf8.ValidString(label) || strings.ContainsFunc(label, odd) {
		return invalid("a label is 1 to %d bytes of text, without spaces", policy.MaxName)
	}
	if have := t.View().record.Labels; len(have) >= MaxLabels && !slices.Contains(have, label) {
		return invalid("sandbox %s has %d labels, which is the limit", t.ID, MaxLabels)
	}
	return t.restrict(actor, "label.add", label, labelling(label))
}

// CutOff refuses all of the tenant's traffic.
func (t *Tenant) CutOff(actor string) error {
	return t.restrict(actor, "cut_off", "", func(rec *record) { rec.CutOff = true })
}

// Reconnect undoes CutOff.
func (t *Tenant) Reconnect(actor string) error {
	return t.relax(actor, "reconnect", "", func(rec *record) { rec.CutOff = false })
}

// SetPolicy puts the tenant under another policy. Its labels, revocations and
// grants stay.
func (t *Tenant) SetPolicy(ctx context.Context, actor, name string) error {
	if name == "" {
		return invalid("name the policy")
	}
	err := t.registry.withTerms(ctx, t.lineage.id, name, func(terms terms) error {
		t.changing.Lock()
		defer t.changing.Unlock()
		if t.removed {
			return noSandbox(t.ID)
		}
		rec := t.view.Load().record
		rec.Policy = name
		err := t.registry.store(t.ID, rec)
		if err == nil {
			t.enforce(rec, terms)
		}
		return err
	})
	if err == nil {
		t.registry.Audit(t, actor, "policy.set", name)
	}
	return err
}
