package enforce

// The functions of this file are for goroutines that all sandboxes share. They wait
// for neither the disk nor the daemon.

import (
	"sync"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// Glance is View, but may still have a grant that has just expired. No flow is admitted by it.
func (sb *Sandbox) Glance() *View { return sb.view.Load() }

// provocations are refusals that reactions have yet to count: the latest for each
// reason, with the count of all.
type provocations struct {
	mu       sync.Mutex
	byReason map[api.Reason]*api.Event
	running  bool
}

// RefuseNow is Refuse, but the reactions follow on another goroutine.
func (sb *Sandbox) RefuseNow(ev api.Event, why *refusal.Error) {
	ev.ID = flowid.New()
	why.Describe(&ev)
	sb.record(&ev, true)
	if len(sb.Glance().Policy.Reactions) == 0 {
		return
	}
	p := &sb.folder.provocations
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byReason == nil {
		p.byReason = map[api.Reason]*api.Event{}
	}
	if earlier := p.byReason[ev.Reason]; earlier != nil {
		ev.Count = max(1, earlier.Count) + 1
	}
	if p.byReason[ev.Reason] = &ev; !p.running {
		p.running = true
		go sb.reactToProvocations()
	}
}

func (sb *Sandbox) reactToProvocations() {
	for p := &sb.folder.provocations; ; {
		p.mu.Lock()
		events := p.byReason
		p.byReason, p.running = nil, events != nil
		p.mu.Unlock()
		if events == nil {
			return
		}
		for _, ev := range events {
			_ = sb.Protect(func() error { sb.react(ev); return nil }) // a fault reports itself
		}
	}
}
