package enforce

// During an upgrade two registries serve the same sandboxes. Only the current one
// stores anything. A draining one sends it what it would have changed, and is
// sent every record that the current one stores.

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// Successor is the current registry, as a draining one reaches it.
type Successor interface {
	Apply(Delta) error
	Count(Counts) (Counts, error)
}

// Delta is what traffic can change in a sandbox's record.
type Delta struct {
	Sandbox         string
	Labels, Revoked []string
	CutOff          bool
	// GrantUses has, by grant, the uses that were made or handed back.
	GrantUses map[string]int
}

// Counts is what a lineage has added since it last said. The answer has the totals.
type Counts struct {
	Lineage string
	Sent    map[string]int64
	Seen    []string
	// Host, if set, asks for its StandIn.
	Host    string
	StandIn netip.Addr
}

// Freeze returns when nothing is being stored, and keeps it so until thaw. Given
// a successor, thaw makes the registry a draining one.
func (r *Registry) Freeze() (thaw func(Successor)) {
	if r.draining() != nil {
		return func(Successor) {} // it stores nothing, and Mirror must not wait
	}
	_ = r.saveCounts(0) // what fails goes on being counted here
	r.changing.Lock()
	r.mu.RLock()
	lineages := slices.Collect(maps.Values(r.lineages))
	r.mu.RUnlock()
	for _, l := range lineages {
		l.saving.Lock()
	}
	return func(s Successor) {
		if s != nil {
			r.successor.Store(&s)
		}
		for _, l := range lineages {
			l.saving.Unlock()
		}
		r.changing.Unlock()
	}
}

// draining returns the successor, or nil. The answer holds while changing or a lineage's saving is locked.
func (r *Registry) draining() Successor {
	if s := r.successor.Load(); s != nil {
		return *s
	}
	return nil
}

// forward has the successor make a change, which comes back through Mirror before
// it returns. So it gives up the caller's sb.lock meanwhile.
func (sb *Sandbox) forward(to Successor, from, rec record) error {
	d := Delta{
		Sandbox: sb.ID, Labels: without(rec.Labels, from.Labels...), Revoked: without(rec.Revoked, from.Revoked...),
		CutOff: rec.CutOff && !from.CutOff, GrantUses: map[string]int{},
	}
	for _, g := range rec.Grants {
		if i := slices.IndexFunc(from.Grants, grantID(g.ID)); i >= 0 && g.Used != from.Grants[i].Used {
			d.GrantUses[g.ID] = g.Used - from.Grants[i].Used
		}
	}
	if !d.narrows() && len(d.GrantUses) == 0 {
		return nil // a grant has expired, as it does there
	}
	sb.changing.Unlock()
	sb.registry.changing.RUnlock()
	defer func() { _ = sb.lock() }() // for the caller to unlock
	return to.Apply(d)
}

func (d Delta) narrows() bool { return len(d.Labels)+len(d.Revoked) > 0 || d.CutOff }

func (d Delta) narrow(rec *record) {
	rec.Labels, rec.Revoked, rec.CutOff = with(rec.Labels, d.Labels...), with(rec.Revoked, d.Revoked...), rec.CutOff || d.CutOff
}

// Apply implements Successor.
func (r *Registry) Apply(d Delta) error {
	sb, err := r.Find(d.Sandbox)
	if err != nil {
		return err
	}
	if d.narrows() {
		err = sb.change((*Sandbox).narrow, d.narrow)
	}
	for id, uses := range d.GrantUses {
		err = errors.Join(err, sb.countGrantUse(id, uses))
	}
	return err
}

// Count implements Successor.
func (r *Registry) Count(c Counts) (totals Counts, err error) {
	r.mu.RLock()
	l := r.lineages[c.Lineage]
	r.mu.RUnlock()
	if l == nil {
		return totals, notFound("there is no lineage %q", c.Lineage)
	}
	if c.Host != "" {
		totals.StandIn = l.standIn(c.Host)
	}
	totals.Sent = l.merge(c)
	return totals, nil
}

// Mirror puts in force the record that the successor has stored for a sandbox.
// Of one that it could not store, only what narrows counts.
func (r *Registry) Mirror(ctx context.Context, id string, value []byte, stored bool) error {
	sb := r.Get(id)
	if sb == nil {
		return nil // it is newer than this registry
	}
	var rec record
	if err := json.Unmarshal(value, &rec); err != nil {
		return err
	}
	for {
		seen := sb.view.Load()
		terms := seen.terms
		if stored && rec.Policy != seen.record.Policy {
			var err error
			if terms, err = r.availableTerms(ctx, seen.Rules, rec); err != nil {
				return err
			}
		}
		if sb.replaceView(seen, terms, func(old record) record {
			if stored {
				return rec
			}
			Delta{Labels: rec.Labels, Revoked: rec.Revoked, CutOff: rec.CutOff}.narrow(&old)
			old.Narrowed = common(old.Narrowed, rec.Narrowed)
			dropping(func(g api.Grant) bool { return !slices.ContainsFunc(rec.Grants, grantID(g.ID)) })(&old)
			return old
		}) {
			return nil
		}
	}
}

// replaceView changes the terms and the record in memory, unless the view is no longer the one seen.
func (sb *Sandbox) replaceView(seen *View, terms terms, next func(record) record) bool {
	defer sb.lock()()
	if sb.view.Load() != seen {
		return false
	}
	sb.enforce(next(seen.record), terms)
	return true
}

// MirrorRules is Reload for rules that the successor has taken up already.
func (r *Registry) MirrorRules(ctx context.Context, rules *policy.Rules) error {
	_, err := r.replaceRules(ctx, rules, r.availableTerms, true)
	return err
}

// EndFlows ends every running flow for a cause.
func (r *Registry) EndFlows(cause error) {
	for _, sb := range r.All() {
		for _, f := range sb.running() {
			f.End(cause)
		}
	}
}
