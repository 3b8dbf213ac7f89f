// Package report sums records of the flow log up, for one sandbox or for a node, and
// writes that for people. All that it is given may be a guest's text. It must not know
// where the records come from.
package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
)

const (
	// maxEntries bounds each list, since a guest can make any number of names.
	maxEntries = 1000
	others     = "(others)"
	maxSteps   = 60
)

// Builder makes the report of one sandbox. Its zero value is ready.
type Builder struct {
	r                       api.Report
	hosts, processes, tools tally
	credentials             map[[2]string]int64
	models                  map[string]*api.ModelUsage
	charges                 map[[2]string]float64
	refusals, findings      incidents
	approvals, changes      incidents
	// open has the flows that are yet to be logged for good.
	open map[string]*api.Event
}

// tally adds flows up by some name.
type tally map[string]*api.Usage

func (t *tally) of(name string) *api.Usage {
	if *t == nil {
		*t = tally{}
	}
	if (*t)[name] == nil && len(*t) >= maxEntries {
		name = others
	}
	if (*t)[name] == nil {
		(*t)[name] = &api.Usage{Name: name}
	}
	return (*t)[name]
}

func (t tally) sorted() []api.Usage {
	list := []api.Usage{}
	for u := range maps.Values(t) {
		list = append(list, *u)
	}
	slices.SortFunc(list, func(a, b api.Usage) int {
		return cmp.Or(cmp.Compare(b.Flows, a.Flows), cmp.Compare(b.BytesIn+b.BytesOut, a.BytesIn+a.BytesOut), cmp.Compare(a.Name, b.Name))
	})
	return list
}

func add(to *api.Usage, u api.Usage) {
	to.Flows, to.Refused, to.BytesOut, to.BytesIn = to.Flows+u.Flows, to.Refused+u.Refused, to.BytesOut+u.BytesOut, to.BytesIn+u.BytesIn
}

// usageOf is zero for a record that stands for no traffic of its own.
func usageOf(ev *api.Event) (u api.Usage) {
	if slices.Contains([]api.Kind{api.KindDNS, api.KindFinding, api.KindControl, api.KindSyscall}, ev.Kind) || ev.Verdict == api.VerdictHold || ev.Verdict == api.VerdictFlag {
		return u
	}
	if u = (api.Usage{Flows: int64(max(1, ev.Count)), BytesOut: ev.BytesOut, BytesIn: ev.BytesIn}); ev.Verdict == api.VerdictDeny {
		u.Refused = u.Flows
	}
	return u
}

func hostOf(ev *api.Event) string { return cmp.Or(ev.DstHost, ev.DstIP, "(unknown)") }

// Add takes the sandbox's next record, and may keep it. It never fails.
func (b *Builder) Add(ev *api.Event) error {
	r := &b.r
	if r.ID == "" {
		r.ID, r.Started, r.Node, r.Step = ev.Sandbox, ev.Time, ev.Node, api.Duration(time.Second)
		b.credentials, b.models, b.charges, b.open = map[[2]string]int64{}, map[string]*api.ModelUsage{}, map[[2]string]float64{}, map[string]*api.Event{}
	}
	if r.Owner = cmp.Or(ev.Owner, r.Owner); ev.Time.After(r.Last) {
		r.Last = ev.Time
	}
	if ev.Policy != "" {
		if r.Tags, r.Labels = ev.Tags, ev.Labels; !slices.Contains(r.Policies, ev.Policy) {
			r.Policies = append(r.Policies, ev.Policy)
		}
	}
	b.addIncident(ev)
	if delete(b.open, ev.ID); ev.Open {
		b.open[ev.ID] = ev
	} else {
		b.count(ev)
	}
	return nil
}

func (b *Builder) count(ev *api.Event) {
	u := usageOf(ev)
	if u.Flows == 0 {
		return
	}
	for _, to := range []*api.Usage{&b.r.Total, b.hosts.of(hostOf(ev)), b.processes.of(cmp.Or(ev.Process, "(unknown)")), b.stepAt(ev.Time)} {
		add(to, u)
	}
	// A refusal may also end a flow that has left.
	if ev.Verdict == api.VerdictAllow || ev.BytesOut > 0 {
		for _, name := range ev.Credentials {
			b.credentials[[2]string{name, b.hosts.of(hostOf(ev)).Name}] += u.Flows
		}
	}
	for _, c := range ev.Charges {
		b.charges[[2]string{c.Budget, c.Meter}] += c.Amount
	}
	for _, name := range ev.ToolCalls {
		if ev.Path != "/stdout" || ev.Protocol != "mcp" { // which only answers a call
			b.tools.of(name).Flows++
		}
	}
	if model := cmp.Or(ev.Model, "(unknown)"); ev.Model != "" && ev.Verdict == api.VerdictAllow || ev.InputTokens+ev.OutputTokens > 0 {
		if b.models[model] == nil && len(b.models) >= maxEntries {
			model = others
		}
		m := cmp.Or(b.models[model], &api.ModelUsage{Model: model})
		m.Calls, m.InputTokens, m.OutputTokens, m.CachedTokens = m.Calls+1, m.InputTokens+ev.InputTokens, m.OutputTokens+ev.OutputTokens, m.CachedTokens+ev.CachedTokens
		b.models[model] = m
	}
}

// stepAt returns the step of the activity in which a time lies, and doubles the steps until there is one.
func (b *Builder) stepAt(t time.Time) *api.Usage {
	r := &b.r
	index := func() int { return int(max(0, t.Sub(r.Started)) / time.Duration(r.Step)) }
	for ; index() >= maxSteps; r.Step *= 2 {
		merged := make([]api.Usage, (len(r.Activity)+1)/2)
		for i, u := range r.Activity {
			add(&merged[i/2], u)
		}
		r.Activity = merged
	}
	r.Activity = append(r.Activity, make([]api.Usage, max(0, index()+1-len(r.Activity)))...)
	return &r.Activity[index()]
}

// Report ends the builder's work. Its ID is empty if it was given no record.
func (b *Builder) Report() api.Report {
	for ev := range maps.Values(b.open) {
		b.count(ev)
	}
	if b.r.ID != "" {
		b.stepAt(b.r.Last)
	}
	r := b.r
	r.Hosts, r.Processes, r.Tools = b.hosts.sorted(), b.processes.sorted(), b.tools.sorted()
	r.Credentials, r.Models, r.Charges = []api.CredentialUsage{}, []api.ModelUsage{}, []api.Charge{}
	r.Policies, r.Activity = append([]string{}, r.Policies...), append([]api.Usage{}, r.Activity...)
	byText := func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }
	for _, key := range slices.SortedFunc(maps.Keys(b.credentials), byText) {
		r.Credentials = append(r.Credentials, api.CredentialUsage{Credential: key[0], Host: key[1], Flows: b.credentials[key]})
	}
	for _, key := range slices.SortedFunc(maps.Keys(b.charges), byText) {
		r.Charges = append(r.Charges, api.Charge{Budget: key[0], Meter: key[1], Amount: rounded(b.charges[key])})
	}
	for _, name := range slices.Sorted(maps.Keys(b.models)) {
		r.Models = append(r.Models, *b.models[name])
	}
	r.Refusals, r.Findings, r.Approvals = b.refused(), b.findings.all(), b.approvals.all()
	r.Timeline = append([]api.Incident{}, slices.Concat(b.changes.all(), r.Refusals, r.Findings, r.Approvals)...)
	slices.SortStableFunc(r.Timeline, func(a, b api.Incident) int { return a.Time.Compare(b.Time) })
	r.Omitted = b.refusals.omitted + b.findings.omitted + b.approvals.omitted + b.changes.omitted
	return r
}

// incidents folds like ones into the first.
type incidents struct {
	list    []*incident
	byKey   map[string]*incident
	omitted int
}

type incident struct {
	api.Incident
	host   string
	lookup bool
}

func (s *incidents) add(ev *api.Event, key ...string) {
	k := strings.Join(key, "\x00")
	if s.byKey[k] == nil {
		if len(s.list) == maxEntries {
			s.omitted++
			return
		} else if s.byKey == nil {
			s.byKey = map[string]*incident{}
		}
		s.byKey[k] = &incident{api.Incident{
			ID: ev.ID, Time: ev.Time, What: What(ev), Process: ev.Process, PID: ev.PID, Command: ev.Command,
			Outcome: string(ev.Verdict), Reason: ev.Reason, Rule: ev.Rule, Detail: ev.Detail, Actor: ev.Actor,
		}, hostOf(ev), ev.Kind == api.KindDNS}
		s.list = append(s.list, s.byKey[k])
	}
	s.byKey[k].Count += int64(max(1, ev.Count))
}

func (s *incidents) all() []api.Incident {
	list := []api.Incident{}
	for _, i := range s.list {
		list = append(list, i.Incident)
	}
	return list
}

// refused leaves out a lookup if what was then sent to the host says more.
func (b *Builder) refused() []api.Incident {
	tried := map[string]bool{}
	for _, i := range b.refusals.list {
		tried[i.host] = tried[i.host] || !i.lookup
	}
	b.refusals.list = slices.DeleteFunc(b.refusals.list, func(i *incident) bool { return i.lookup && tried[i.host] })
	return b.refusals.all()
}

func (b *Builder) addIncident(ev *api.Event) {
	held := cmp.Or(b.approvals.byKey[ev.ID], b.approvals.byKey[ev.Flow])
	switch {
	case ev.Verdict == api.VerdictHold:
		if b.approvals.add(ev, ev.ID); b.approvals.byKey[ev.ID] != nil {
			b.approvals.byKey[ev.ID].Outcome, b.approvals.byKey[ev.ID].Reason = "waiting", ""
		}
	case held != nil && strings.HasPrefix(ev.Action, "approval."):
		held.Outcome, held.Actor = map[string]string{"approval.approve": "approved", "approval.deny": "denied"}[ev.Action], ev.Actor
	case ev.Kind == api.KindControl:
		b.addChange(ev)
	case ev.Kind == api.KindFinding:
		b.findings.add(ev, hostOf(ev), string(ev.Verdict), string(ev.Reason), ev.Rule, ev.Detector, ev.Fingerprint, ev.Process)
	case ev.Verdict == api.VerdictDeny && ev.QType != "AAAA" && ev.QType != "HTTPS" && ev.QType != "SVCB": // which clients ask on the side
		b.refusals.add(ev, hostOf(ev), string(ev.Kind), ev.Method, ev.Syscall, string(ev.Reason), ev.Rule, ev.Process)
	}
	if held != nil && held.Outcome == "waiting" && ev.ID == held.ID && ev.Verdict != api.VerdictHold && !ev.Open {
		if held.Outcome = "ended"; ev.Reason == api.ReasonApprovalTimeout {
			held.Outcome = "timed_out"
		}
	}
}

func (b *Builder) addChange(ev *api.Event) {
	switch ev.Action {
	case "create", "attach":
		b.r.StartedBy, b.r.Name = cmp.Or(b.r.StartedBy, ev.Actor), cmp.Or(flowlog.SandboxName(ev), b.r.Name)
	case "remove":
		b.r.Ended, b.r.EndedWhy = ev.Time, ev.Detail
	}
	key := ev.ID
	if ev.Action == "exec" || strings.HasPrefix(ev.Action, "file") { // of which a program makes thousands
		key = ev.Action + ev.Actor + ev.Detail
	}
	b.changes.add(ev, key)
}
