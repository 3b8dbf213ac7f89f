package enforce

import (
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/quota"
	"github.com/weirproject/weir/pkg/internal/gateway/sockets"
)

// Each sandbox's limits.
const (
	MaxConnections = 4096
	// MaxFlows is how many requests, statements and relays may run at once.
	MaxFlows = 4096
)

// Sandbox is a sandbox as the rules see it. It is safe for concurrent use.
type Sandbox struct {
	*quota.Quota
	// Sockets counts the kernel's memory in its connections.
	Sockets  *sockets.Owner
	ID       string
	registry *Registry
	lineage  *lineage
	view     atomic.Pointer[View]
	// throttleEvents spaces the events which say that new connections are being delayed.
	throttleEvents *rate.Limiter
	folder         folder
	tally          tally

	// changing is held from reading the record until the next is stored and in force.
	changing sync.Mutex
	removed  bool

	rejudging rejudging

	// mu guards the rest. A flow is listed and a view replaced under it, so each
	// flow either sees a change or is seen by it.
	mu    sync.Mutex
	addr  netip.Addr
	conns map[io.Closer]*memory.Lease
	flows map[*Flow]struct{}
	// flowsAsMemory is how many of them do not count against MaxFlows.
	flowsAsMemory int
	held          int
	active        time.Time
}

func newSandbox(r *Registry, id string, l *lineage) *Sandbox {
	sb := &Sandbox{
		ID: id, registry: r, lineage: l, active: time.Now(),
		Quota: quota.New(id, &r.activity, &r.pool, MaxConnections), throttleEvents: rate.NewLimiter(1, 1),
		folder: folder{rate: rate.NewLimiter(RefusalsPerSecond, refusalBurst)},
		conns:  map[io.Closer]*memory.Lease{}, flows: map[*Flow]struct{}{},
	}
	sb.Sockets = r.sockets.NewOwner(sb.logResets)
	return sb
}

// View returns what the sandbox may do now.
func (sb *Sandbox) View() *View {
	v := sb.view.Load()
	if !v.until.IsZero() && !time.Now().Before(v.until) {
		v = sb.renew()
	}
	return v
}

// Bind makes the sandbox answer for the traffic from an address.
func (sb *Sandbox) Bind(addr netip.Addr) {
	r := sb.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if r.byAddr[sb.addr] == sb {
		delete(r.byAddr, sb.addr)
	}
	if sb.addr = addr; addr.IsValid() {
		r.byAddr[addr] = sb
	}
}

// Unbind takes the sandbox's address away, and ends its connections and flows.
func (sb *Sandbox) Unbind() {
	sb.Bind(netip.Addr{})
	for _, f := range sb.running() {
		f.End(errGone)
	}
	sb.mu.Lock()
	conns := slices.Collect(maps.Keys(sb.conns))
	sb.mu.Unlock()
	for _, conn := range conns {
		_ = conn.Close()
	}
}

// Connect counts a new connection, which is closed if the sandbox is unbound. The
// caller waits for pause before it serves it, and calls Disconnect at its end.
func (sb *Sandbox) Connect(conn io.Closer) (pause time.Duration, err error) {
	pause, err = sb.Throttle(1)
	sb.mu.Lock()
	defer sb.mu.Unlock()
	switch {
	case !sb.addr.IsValid():
		return 0, errGone
	case len(sb.conns) >= MaxConnections:
		return 0, refusal.New(api.ReasonLimit, "the sandbox has %d connections open, which is the limit", MaxConnections)
	case err != nil:
		return 0, err
	}
	lease := new(sb.Account().Lease())
	if err := lease.TakeFirst(connectionSize); err != nil {
		return 0, err
	}
	sb.conns[conn] = lease
	return max(pause, sb.ChargeConnection()), nil
}

// Disconnect undoes Connect.
func (sb *Sandbox) Disconnect(conn io.Closer) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.conns[conn].Close()
	delete(sb.conns, conn)
}

// Quiet returns for how long the sandbox has had no flow.
func (sb *Sandbox) Quiet() time.Duration {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if len(sb.flows) > 0 {
		return 0
	}
	return time.Since(sb.active)
}

func (sb *Sandbox) running() []*Flow {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return slices.Collect(maps.Keys(sb.flows))
}

// Throttle takes n tokens from the sandbox's connection rate limiter. Use it for
// work that is cheap to request and expensive to serve. It returns how long the
// guest is to wait, or refuses it.
func (sb *Sandbox) Throttle(n int) (time.Duration, error) {
	delay, err := sb.TakeConnections(n)
	if delay > 0 && sb.throttleEvents.Allow() {
		sb.Log(&api.Event{
			Kind: api.KindConn, Verdict: api.VerdictFlag, Reason: api.ReasonLimit,
			Detail: fmt.Sprintf("the sandbox is being slowed to %d new connections and cancelled requests a second", quota.ConnectionsPerSecond),
		})
	}
	return delay, err
}

// Refuse logs why something that has no flow goes no further, of which ev is the
// record so far. It returns the record's id, for the client.
func (sb *Sandbox) Refuse(ev api.Event, why *refusal.Error) (id string) {
	if ev.ID == "" {
		ev.ID = flowid.New()
	}
	why.Describe(&ev)
	sb.Log(&ev)
	return ev.ID
}
