package enforce

// A change reaches running flows in two steps. A revocation or a cut-off needs no
// rules, and ends its flows as the view is replaced. Running the rules again takes
// as long as the guest's bodies make it, so that is done only when their answer may
// differ, and under no lock that another change needs.
//
// The order of locks is registry.changing, sb.changing, sb.mu; and apart from
// those, sb.rejudging, f.judging, f.mu.

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// rejudgeLimit is how long one sandbox's bodies may keep a change from returning.
var rejudgeLimit = 10 * time.Second

var errNotRejudged = refusal.New(api.ReasonLimit, "the rules have changed, and the sandbox has too many open requests with bodies to judge them all again; send it again")

// rejudging lets one goroutine at a time run the rules over a sandbox's flows.
type rejudging struct {
	sync.Mutex
	// epoch is that of the last view by which all of them were judged.
	epoch uint64
}

// enforce replaces the view, and ends the flows that it cuts off or whose credential
// it revokes. If it has a new epoch, the change holds only after rejudge.
func (sb *Sandbox) enforce(rec record, terms terms) {
	v := sb.newView(rec, terms, sb.registry.withheld)
	var flows []*Flow
	sb.mu.Lock()
	old := sb.view.Load()
	if v.epoch = old.epoch; v.mayRuleOut(old) {
		v.epoch++
	}
	if v.revokesMore(old) {
		flows = slices.Collect(maps.Keys(sb.flows))
	}
	sb.view.Store(v)
	sb.mu.Unlock()
	for _, f := range flows {
		refused := errCutOff
		if !rec.CutOff {
			f.mu.Lock()
			refused = v.revocation(f.event.Credentials...)
			f.mu.Unlock()
		}
		if refused != nil {
			f.End(refused)
		}
	}
}

// mayRuleOut reports whether the rules may refuse a flow that they allowed under old.
func (v *View) mayRuleOut(old *View) bool {
	lost := func(g api.Grant) bool {
		i := slices.IndexFunc(v.record.Grants, grantID(g.ID))
		return i < 0 || usedUp(v.record.Grants[i]) && !usedUp(g)
	}
	return v.Rules != old.Rules || v.Policy != old.Policy || v.timesMoved(old) || !sameNarrowing(v.record.Narrowed, old.record.Narrowed) ||
		!slices.Equal(v.record.Labels, old.record.Labels) || slices.ContainsFunc(old.record.Grants, lost)
}

func (v *View) revokesMore(old *View) bool {
	fresh := func(name string) bool { return !old.revoked(name) }
	return v.record.CutOff && !old.record.CutOff || v.withheld.all != "" && old.withheld.all == "" ||
		slices.ContainsFunc(v.record.Revoked, fresh) || slices.ContainsFunc(v.withheld.names, fresh)
}

// rejudge returns when the rules of the view in force have judged every running
// flow. The caller holds no lock.
func (sb *Sandbox) rejudge() {
	sb.rejudging.Lock()
	defer sb.rejudging.Unlock()
	epoch := sb.view.Load().epoch
	if sb.rejudging.epoch == epoch {
		return
	}
	deadline := time.Now().Add(rejudgeLimit)
	for _, f := range sb.running() {
		switch {
		case refusal.As(f.Err()) != nil:
			f.End(f.Err()) // it may have ended only through its parent
		case time.Now().After(deadline) && f.hasBody():
			f.End(errNotRejudged)
		default:
			_ = f.Protect(func() error { f.judgeAgain(sb.view.Load()); return nil }) // a fault ends the flow
		}
	}
	sb.rejudging.epoch = epoch
}

// hasBody reports whether judging a running flow again may parse a body.
func (f *Flow) hasBody() bool {
	f.judging.Lock()
	defer f.judging.Unlock()
	return f.live && f.frozen.HTTP != nil && f.frozen.body.Len() != 0
}
