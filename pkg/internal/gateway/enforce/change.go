package enforce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// MaxLabels is how many labels an operator can give one sandbox.
const MaxLabels = 256

// lock begins a change to one sandbox. If that calls for the rules to be run over
// its flows, unlock does so once the locks are free.
func (sb *Sandbox) lock() (unlock func()) {
	sb.registry.changing.RLock()
	sb.changing.Lock()
	before := sb.view.Load().epoch
	return func() {
		changed := sb.view.Load().epoch != before
		sb.changing.Unlock()
		sb.registry.changing.RUnlock()
		if changed {
			sb.rejudge()
		}
	}
}

// settle returns when every change that has begun is stored, and holds.
func (sb *Sandbox) settle() {
	sb.lock()()
	sb.rejudge()
}

// narrow makes a change that takes something away. It holds before it is
// stored, and even if it cannot be.
func (sb *Sandbox) narrow(edit func(*record)) error {
	v := sb.view.Load()
	rec := v.record
	edit(&rec)
	sb.enforce(rec, v.terms)
	if successor := sb.registry.draining(); successor != nil {
		return sb.forward(successor, v.record, rec)
	}
	if err := sb.registry.store(sb.ID, rec); err != nil {
		return fmt.Errorf("the change holds now, but would not outlast a restart: %w", err)
	}
	return nil
}

// widen makes a change that gives something. It holds only once it is stored.
func (sb *Sandbox) widen(edit func(*record)) error {
	v := sb.view.Load()
	rec := v.record
	edit(&rec)
	if successor := sb.registry.draining(); successor != nil {
		return sb.forward(successor, v.record, rec)
	}
	err := sb.registry.store(sb.ID, rec)
	if err == nil {
		sb.enforce(rec, v.terms)
	}
	return err
}

// change makes a change to a sandbox and to the snapshots of it.
func (sb *Sandbox) change(how func(*Sandbox, func(*record)) error, edit func(*record)) error {
	defer sb.lock()()
	if sb.removed {
		return noSandbox(sb.ID)
	}
	err := how(sb, edit)
	if sb.registry.draining() != nil {
		return err // the successor has changed the snapshots
	}
	for _, s := range sb.registry.All() {
		if s.view.Load().record.Follows == sb.ID {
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
func (sb *Sandbox) restrict(actor, action, detail string, edit func(*record)) error {
	defer sb.registry.Audit(sb, actor, action, detail)
	return sb.change((*Sandbox).narrow, edit)
}

func (sb *Sandbox) relax(actor, action, detail string, edit func(*record)) error {
	err := sb.change((*Sandbox).widen, edit)
	if err == nil {
		sb.registry.Audit(sb, actor, action, detail)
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

// Revoke refuses the sandbox's use of a credential.
func (sb *Sandbox) Revoke(actor, name string) error {
	if err := sb.knows(name); err != nil {
		return err
	}
	return sb.restrict(actor, "credential.revoke", name, revoking(name))
}

// Restore undoes Revoke, and RevokeAll for this sandbox.
func (sb *Sandbox) Restore(actor, name string) error {
	if err := sb.knows(name); err != nil {
		return err
	}
	return sb.relax(actor, "credential.restore", name, restoring(name))
}

func (sb *Sandbox) knows(name string) error {
	v := sb.View()
	known := slices.Clone(v.record.Revoked)
	for _, c := range v.Policy.Credentials {
		known = append(known, c.Name())
	}
	if !slices.Contains(known, name) {
		return notFound("sandbox %s has no credential %q%s", sb.ID, name, hclfile.Suggest(name, known))
	}
	return nil
}

// AddLabel labels the sandbox, for good.
func (sb *Sandbox) AddLabel(actor, label string) error {
	odd := func(r rune) bool { return !unicode.IsGraphic(r) || unicode.IsSpace(r) }
	if label == "" || len(label) > policy.MaxName || !utf8.ValidString(label) || strings.ContainsFunc(label, odd) {
		return invalid("a label is 1 to %d bytes of text, without spaces", policy.MaxName)
	}
	if have := sb.View().record.Labels; len(have) >= MaxLabels && !slices.Contains(have, label) {
		return invalid("sandbox %s has %d labels, which is the limit", sb.ID, MaxLabels)
	}
	defer sb.rejudge() // an earlier call may have set the label, and not be done
	return sb.restrict(actor, "label.add", label, labelling(label))
}

// CutOff refuses all of the sandbox's traffic.
func (sb *Sandbox) CutOff(actor string) error {
	return sb.restrict(actor, "cut_off", "", func(rec *record) { rec.CutOff = true })
}

// Reconnect undoes CutOff.
func (sb *Sandbox) Reconnect(actor string) error {
	return sb.relax(actor, "reconnect", "", func(rec *record) { rec.CutOff = false })
}

// SetPolicy puts the sandbox under another policy. Its labels, revocations and
// grants stay.
func (sb *Sandbox) SetPolicy(ctx context.Context, actor, name string) error {
	if name == "" {
		return invalid("name the policy")
	}
	err := sb.registry.withTerms(ctx, sb.lineage.id, name, func(terms terms) error {
		sb.changing.Lock()
		defer sb.changing.Unlock()
		if sb.removed {
			return noSandbox(sb.ID)
		}
		rec := sb.view.Load().record
		rec.Policy = name
		if err := checkSudo(rec, terms.Policy); err != nil {
			return err
		}
		err := sb.registry.store(sb.ID, rec)
		if err == nil {
			sb.enforce(rec, terms)
		}
		return err
	})
	if err == nil {
		sb.rejudge()
		sb.registry.Audit(sb, actor, "policy.set", name)
	}
	return err
}
