package enforce

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/store"
)

// forAll ends the detail of a change to every sandbox.
const forAll = ", for all sandboxes"

// Replay gathers from a flow log what was taken away, to take it from an earlier
// copy of the state too. A later restore or reconnect cancels only what Replay
// has gathered, and never gives back what the copy itself refuses.
type Replay struct {
	all   []string
	taken map[string]*record
}

// Add takes the log's next control record. It reports whether the record says enough.
func (p *Replay) Add(ev *api.Event) (understood bool) {
	if !slices.Contains([]string{"credential.revoke", "credential.restore", "cut_off", "reconnect", "label.add", "narrow", "policy.set", "react"}, ev.Action) {
		return true
	}
	if strings.HasSuffix(ev.Detail, ", for the whole fleet") {
		return true // the fleet keeps those, and a node asks it at each start
	}
	if p.taken == nil {
		p.taken = map[string]*record{}
	}
	rec := cmp.Or(p.taken[ev.Sandbox], &record{})
	p.taken[ev.Sandbox] = rec
	name, everybody := strings.CutSuffix(ev.Detail, forAll)
	done := ev.Verdict == api.VerdictAllow
	switch {
	case ev.Action == "cut_off":
		rec.CutOff = true
	case ev.Action == "reconnect":
		rec.CutOff = rec.CutOff && !done
	case ev.Action == "narrow":
		to, whole := narrowingOf(ev.Detail)
		rec.Narrowed = common(rec.Narrowed, to)
		return whole
	case ev.Action == "react":
		deeds, _, _ := strings.Cut(ev.Detail, "; ")
		return rec.addDeeds(deeds)
	case ev.Action == "credential.restore":
		if done && everybody {
			p.all = without(p.all, name)
			for _, rec := range p.taken {
				restoring(name)(rec)
			}
		} else if done {
			restoring(name)(rec)
		}
	case name == "" || strings.Contains(name, " "):
		return false // the daemon wrote it for a gateway that had died
	case everybody:
		p.RevokeAll(name)
	case ev.Action == "credential.revoke":
		revoking(name)(rec)
	case ev.Action == "label.add":
		labelling(name)(rec)
	case done:
		rec.Policy = name
	}
	return true
}

// addDeeds reads what carryOut wrote.
func (rec *record) addDeeds(deeds string) (understood bool) {
	for deed := range strings.SplitSeq(deeds, ", ") {
		switch verb, name, _ := strings.Cut(deed, " "); verb {
		case "label":
			labelling(name)(rec)
		case "revoke":
			revoking(name)(rec)
		case "cut":
			rec.CutOff = true
		default:
			return false
		}
	}
	return true
}

// RevokeAll adds a revocation for every sandbox.
func (p *Replay) RevokeAll(names ...string) { p.all = with(p.all, names...) }

// Apply changes a state that no registry has open, and says how. It also ends every
// grant, since their uses are not logged, and with cutOff cuts every sandbox off.
func (p *Replay) Apply(state store.Backend, cutOff bool) (changes []string, err error) {
	var revoked []string
	node := store.In(state, nodeBucket)
	if _, err := node.GetJSON(revokedKey, &revoked); err != nil {
		return nil, err
	}
	for _, name := range without(p.all, revoked...) {
		changes = append(changes, "revoked "+name+forAll)
	}
	if err := node.PutJSON(revokedKey, with(revoked, p.all...)); err != nil {
		return nil, err
	}
	sandboxes, next := store.In(state, SandboxBucket), map[string]record{}
	err = sandboxes.Each(func(id string, value []byte) error {
		var was record
		if json.Unmarshal(value, &was) != nil {
			return nil // it passes nothing
		}
		own, parents := cmp.Or(p.taken[id], &record{}), &record{}
		if was.Follows != "" {
			parents = cmp.Or(p.taken[was.Follows], parents)
		}
		rec := was
		rec.Policy, rec.Grants = cmp.Or(own.Policy, was.Policy), nil
		rec.Labels, rec.Revoked = with(was.Labels, slices.Concat(own.Labels, parents.Labels)...), with(was.Revoked, slices.Concat(own.Revoked, parents.Revoked)...)
		rec.CutOff = was.CutOff || own.CutOff || parents.CutOff || cutOff
		rec.Narrowed = common(was.Narrowed, common(own.Narrowed, parents.Narrowed))
		for _, change := range rec.since(was) {
			changes = append(changes, id+": "+change)
		}
		rec.Revoked = with(rec.Revoked, p.all...)
		next[id] = rec
		return nil
	})
	if err != nil {
		return nil, err
	}
	return changes, each(slices.Collect(maps.Keys(next)), func(id string) error { return sandboxes.PutJSON(id, next[id]) })
}

// since says what a record has lost.
func (rec record) since(was record) (changes []string) {
	for _, name := range without(rec.Revoked, was.Revoked...) {
		changes = append(changes, "revoked "+name)
	}
	for _, label := range without(rec.Labels, was.Labels...) {
		changes = append(changes, "labelled "+label)
	}
	if rec.CutOff && !was.CutOff {
		changes = append(changes, "cut off")
	}
	if !sameNarrowing(rec.Narrowed, was.Narrowed) {
		changes = append(changes, fmt.Sprintf("narrowed to %d hosts", len(rec.Narrowed.Hosts)))
	}
	if rec.Policy != was.Policy {
		changes = append(changes, "put under the policy "+rec.Policy)
	}
	for _, g := range was.Grants {
		changes = append(changes, fmt.Sprintf("ended %s, for %s", g.ID, g.Host))
	}
	return changes
}
