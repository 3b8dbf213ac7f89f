package node

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/daemon/gateways"
)

// actionLookup is the action of a DNS query.
const actionLookup = "lookup"

// refusalTap is the flow log as sandboxes write to it. It also keeps, for each
// running command, what its sandbox is refused, so that no log need be read.
type refusalTap struct {
	*flowlog.Log
	// gateways may have records that are yet to come.
	gateways atomic.Pointer[gateways.Set]

	mu sync.Mutex
	// running holds a list for each command, by sandbox.
	running map[string][]*api.Refusals
}

// collect starts a list, and returns the function that ends it.
func (t *refusalTap) collect(sandbox string) (end func() api.Refusals) {
	t.flush()
	list := new(api.Refusals)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running == nil {
		t.running = map[string][]*api.Refusals{}
	}
	t.running[sandbox] = append(t.running[sandbox], list)
	return func() api.Refusals {
		t.flush()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.running[sandbox] = slices.DeleteFunc(t.running[sandbox], func(l *api.Refusals) bool { return l == list })
		if len(t.running[sandbox]) == 0 {
			delete(t.running, sandbox)
		}
		return *list
	}
}

func (t *refusalTap) flush() {
	if g := t.gateways.Load(); g != nil {
		g.Flush()
	}
}

// Record implements enforce.Log.
func (t *refusalTap) Record(ev *api.Event) {
	if !listed(ev) {
		t.Log.Record(ev)
		return
	}
	if ev.ID == "" {
		named := *ev
		named.ID = flowid.New()
		ev = &named
	}
	t.Log.Record(ev)
	t.mu.Lock()
	defer t.mu.Unlock()
	if lists := t.running[ev.Sandbox]; lists != nil {
		refusal := summarize(ev)
		for _, list := range lists {
			addRefusal(list, refusal)
		}
	}
}

// listed leaves out a finding, whose flow has a record too, a message to an MCP
// server, whose client is answered with the reason, and the lookups that
// clients make on the side and do without.
func listed(ev *api.Event) bool {
	stopped := ev.Verdict == api.VerdictDeny || ev.Verdict == api.VerdictError && ev.Reason == api.ReasonUpstream
	return stopped && ev.Kind != api.KindFinding && ev.Kind != api.KindControl && ev.Protocol != "mcp" && ev.QType != "HTTPS" && ev.QType != "SVCB"
}

// summarize cuts texts so that a whole list fits a frame, however they are escaped.
func summarize(ev *api.Event) api.Refusal {
	cut := func(text string, most int) string {
		if short := fmt.Sprintf("%.*s", most, text); len(short) < len(text) {
			return short + "…"
		}
		return strings.Clone(text)
	}
	r := api.Refusal{
		ID: strings.Clone(ev.ID), Reason: api.Reason(strings.Clone(string(ev.Reason))), Rule: cut(ev.Rule, 64), Detector: cut(ev.Detector, 64), Count: max(1, ev.Count),
		Host: cut(cmp.Or(ev.DstHost, ev.DstIP), 128), Port: ev.DstPort, Path: cut(ev.Path, 128), Detail: cut(ev.Detail, 500),
		Action: cut(cmp.Or(ev.Method, ev.Syscall, ev.Protocol), 24),
	}
	if ev.Kind == api.KindDNS {
		r.Action, r.Port = actionLookup, 0
	}
	return r
}

func addRefusal(list *api.Refusals, r api.Refusal) {
	like := slices.IndexFunc(list.Latest, func(old api.Refusal) bool {
		return old.Reason == r.Reason && old.Rule == r.Rule && old.Detector == r.Detector && old.Host == r.Host &&
			(old.Action == actionLookup || r.Action == actionLookup || old.Port == r.Port && old.Detail == r.Detail)
	})
	switch {
	case like >= 0:
		// A refused name still gets an address. What is then sent there says more than the lookup.
		old := list.Latest[like]
		if r.Action == actionLookup && old.Action != actionLookup {
			return
		} else if old.Action != actionLookup || r.Action == actionLookup {
			r.Count += old.Count
		}
		list.Latest = slices.Delete(list.Latest, like, like+1)
	case len(list.Latest) == api.MaxExecRefusals:
		list.Earlier += list.Latest[0].Count
		list.Latest = slices.Delete(list.Latest, 0, 1)
	}
	list.Latest = append(list.Latest, r)
}
