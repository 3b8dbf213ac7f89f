package enforce

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/quota"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// openAfter is how long a flow runs before it is logged as open.
const openAfter = 2 * time.Second

var (
	errGone     = errors.New("the sandbox has left the network")
	errUnstored = refusal.New(api.ReasonUpstream, "Weir cannot write its state at present, which this request needs; try again later")
)

// Flow is one thing that a sandbox sends, from its verdict to its record: a
// request, a connection, a statement. One goroutine takes it through
//
//	Open → Admit → Dial, Send, Received → Close
//
// Once it is admitted, a change of policy may end it: see Context and OnEnd.
type Flow struct {
	sandbox *Sandbox
	parent  *Flow
	query   *policy.Query
	ctx     context.Context
	cancel  context.CancelCauseFunc
	start   time.Time
	// opened is the view that the flow began under, and view the one that made decision.
	opened, view *View
	decision     policy.Decision
	// refused is what Open returned.
	refused error
	// spentGrant is the grant of which the flow has had one use.
	spentGrant string
	// asMemory is guarded by the sandbox's mu.
	asMemory bool
	// named says that a rule spells the host out.
	named bool
	// intended says that the journal has the flow's intent.
	intended  bool
	unmasked  unmasked
	body      quota.Body
	replySlot quota.Slot

	out, in  atomic.Int64
	findings atomic.Int32
	scrubbed atomic.Bool
	costs    costs
	// reached says that a server may have acted on the flow.
	reached, faulted, closed atomic.Bool

	// judging guards what a change needs to judge the flow beside its owner.
	judging sync.Mutex
	live    bool
	frozen  frozenQuery
	grant   *policy.Grant
	// ownLabels were set by this flow, and so do not end it.
	ownLabels []string

	mu        sync.Mutex
	event     api.Event
	inspect   policy.Inspect
	onEnd     func()
	conn      net.Conn // the last that Dial made
	route     route
	committed bool
	// reported says that the flow has been logged as open, or for good.
	reported bool
}

// frozenQuery is a query whose body is never read further.
type frozenQuery struct {
	policy.Query
	request request.Request
	body    request.Body
}

// Open judges a query, of which ev is the record so far. The Flow is never nil,
// and Close logs it, refused or not. It ends with ctx, if not before.
func (sb *Sandbox) Open(ctx context.Context, q *policy.Query, ev api.Event) (*Flow, error) {
	f := sb.newFlow(ctx, nil, q, &ev)
	f.refused = f.Protect(f.judge)
	return f, f.refused
}

// OpenChild is Open for a part of the flow, such as a statement, which ends with it.
func (f *Flow) OpenChild(q *policy.Query, ev api.Event) (*Flow, error) {
	child := f.sandbox.newFlow(f.ctx, f, q, &ev)
	child.refused = child.Protect(child.judge)
	return child, child.refused
}

func (sb *Sandbox) newFlow(ctx context.Context, parent *Flow, q *policy.Query, ev *api.Event) *Flow {
	f := &Flow{sandbox: sb, parent: parent, query: q, start: time.Now(), opened: sb.View(), event: *ev}
	f.ctx, f.cancel = context.WithCancelCause(ctx)
	f.event.ID, f.event.Verdict = flowid.New(), api.VerdictAllow
	sb.MarkActive(f.start)
	f.body = sb.Body(f.ctx)
	if q.HTTP != nil {
		q.HTTP.Body.SetQuota(&f.body)
	}
	return f
}

func (f *Flow) judge() error {
	sb := f.sandbox
	sb.mu.Lock()
	full, held := len(sb.flows)-sb.flowsAsMemory >= MaxFlows, sb.held
	if !full {
		sb.flows[f] = struct{}{}
	}
	sb.mu.Unlock()
	if full {
		return refusal.New(api.ReasonLimit, "the sandbox has %d requests under way, which is the limit", MaxFlows)
	}
	if err := f.Memory().Take(f.size()); err != nil {
		return err
	}
	if err := sb.logged(); err != nil {
		return err
	}
	err := f.decide(f.opened)
	if err == nil && len(f.decision.Asks) > 0 && held >= MaxHeld {
		err = errHeldFull // before its body is read and scanned for nothing
	}
	return err
}

func (f *Flow) decide(v *View) error {
	f.inspectBody(func() { f.view, f.decision = v, v.decide(&v.Sandbox, f.query) })
	d := &f.decision
	if d.Refusal != nil {
		return d.Refusal
	}
	f.mu.Lock()
	if f.inspect = d.Inspect; d.Rule != nil {
		f.event.Rule, f.event.RuleAt = d.Rule.Name, d.Rule.At
	} else {
		f.event.Rule, f.event.RuleAt = d.Grant.ID, ""
	}
	f.mu.Unlock()
	chosen, err := f.sandbox.admitName(v, f.query.Host)
	f.named = !chosen
	return err
}

// ID is the flow's id in the log.
func (f *Flow) ID() string { return f.event.ID }

// View returns the view that the flow was opened under. Its wallet is the one to claim from.
func (f *Flow) View() *View { return f.opened }

// Decision returns the rules' answer, which Admit may bring up to date.
func (f *Flow) Decision() *policy.Decision { return &f.decision }

// Context ends with the flow. If a change refused it, that refusal is the cause.
func (f *Flow) Context() context.Context { return f.ctx }

// Err returns what has ended the flow, or nil.
func (f *Flow) Err() error {
	if f.ctx.Err() == nil {
		return nil
	}
	return context.Cause(f.ctx)
}

// Note changes the flow's record.
func (f *Flow) Note(edit func(*api.Event)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit(&f.event)
}

func (f *Flow) settings() policy.Inspect {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.inspect
}

// judgeAgain ends the flow if v refuses it. What it has paid for stays paid: a
// new ask or budget does not end it, nor does using up its own grant.
func (f *Flow) judgeAgain(v *View) {
	f.judging.Lock()
	defer f.judging.Unlock()
	if !f.live {
		return
	}
	sandbox := f.sandboxUnder(v)
	f.mu.Lock()
	route, q := f.route, f.frozen.Query
	f.mu.Unlock()
	if addrs := dial.Destinations(route.server); v.Policy.Lists(addrs...) {
		q.Resolved = addrs
	}
	d := v.decide(&sandbox, &q)
	f.mu.Lock()
	if d.Refusal == nil {
		f.inspect, d.Refusal = d.Inspect, v.mayUse(f.event.Credentials, f.frozen.Host, f.opened)
	}
	f.mu.Unlock()
	if d.Refusal == nil {
		d.Refusal = v.mayReach(f.frozen.Host, route)
	}
	if d.Refusal != nil {
		f.End(d.Refusal)
	}
}

// sandboxUnder returns the sandbox as a running flow sees it: without the labels
// that the flow set, and with the grant that it used. The caller holds judging.
func (f *Flow) sandboxUnder(v *View) policy.Sandbox {
	sandbox := v.Sandbox
	if f.ownLabels != nil {
		sandbox.Labels = without(sandbox.Labels, f.ownLabels...)
	}
	if f.grant != nil && slices.ContainsFunc(v.record.Grants, grantID(f.grant.ID)) {
		sandbox.Grants = append(slices.Clip(sandbox.Grants), f.grant)
	}
	return sandbox
}

func (f *Flow) runsUnder(grant string) bool {
	f.judging.Lock()
	defer f.judging.Unlock()
	return f.grant != nil && f.grant.ID == grant
}

// OnEnd sets what stops the flow's traffic, beside what it has dialled. It is called
// before the change that ended the flow returns, at once if that has happened,
// and never after the next OnEnd or Close. It must not block or use the flow.
func (f *Flow) OnEnd(stop func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.onEnd = stop; stop != nil && f.ctx.Err() != nil {
		stop()
	}
}

// End stops the flow for a cause, from any goroutine. Its owner still calls Close.
func (f *Flow) End(cause error) {
	f.cancel(cause)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.conn != nil {
		_ = f.conn.SetDeadline(past) // to close it might block
	}
	if f.onEnd != nil && !f.closed.Load() {
		f.onEnd()
	}
}

// Close logs the flow, which err ended if it is not nil. It returns the refusal
// that the client is to be given, or nil if there is none. A flow that fails
// before it has reached its server is refunded.
func (f *Flow) Close(err error) *refusal.Error {
	if f.closed.Swap(true) {
		return nil
	}
	if f.faulted.Load() {
		f.closeOrphans()
		err = ErrFault
	}
	if cause := f.Err(); err != nil && cause != nil {
		err = cause
	}
	f.cancel(nil)
	defer f.body.End()
	f.judging.Lock()
	f.live = false
	f.judging.Unlock()
	unsent := err != nil && !f.reached.Load()
	if unsent {
		f.refund()
	}
	f.settle()

	sb := f.sandbox
	f.mu.Lock()
	f.onEnd, f.reported = nil, true
	ev := records.Get().(*api.Event)
	*ev = f.snapshot()
	f.mu.Unlock()
	defer records.Put(ev)
	refused := refusal.As(err)
	switch {
	case refused != nil:
		refused.Describe(ev)
	case unsent:
		ev.Verdict, ev.Reason, ev.Detail = api.VerdictError, api.ReasonProtocol, "given up before it was sent: "+err.Error()
	case err != nil:
		ev.Detail = "cut short: " + err.Error()
	}
	if ev.Charges = f.charges(); f.view != nil {
		f.view.Policy.Annotate(ev) // the rules may have been edited since
	}
	if f.intended {
		sb.conclude(ev, !f.named, &f.unmasked)
	} else {
		sb.record(ev, !f.named)
	}
	sb.mu.Lock()
	delete(sb.flows, f)
	if f.asMemory {
		sb.flowsAsMemory--
	}
	sb.active = time.Now()
	sb.mu.Unlock()
	sb.react(ev)
	return refused
}

var records = sync.Pool{New: func() any { return new(api.Event) }}

// snapshot returns the flow's record as of now. The caller holds mu.
func (f *Flow) snapshot() api.Event {
	ev := f.event
	ev.BytesOut, ev.BytesIn = f.out.Load(), f.in.Load()
	ev.DurationMS = float64(time.Since(f.start).Microseconds()) / 1000
	return ev
}

func (sb *Sandbox) logOpenFlows() {
	for _, f := range sb.running() {
		// Under the lock, so that the flow's last record is its final one. Record does not wait.
		f.mu.Lock()
		if f.committed && !f.reported && time.Since(f.start) >= openAfter && !sb.backlogged() {
			ev := f.snapshot()
			ev.Open, f.reported = true, true
			sb.record(&ev, true)
		}
		f.mu.Unlock()
	}
}
