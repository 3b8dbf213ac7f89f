package enforce

import (
	"io"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// Each sandbox's limits.
const (
	MaxConnections = 4096
	// New connections past this rate wait their turn, for at most maxPause.
	ConnectionsPerSecond = 500
	maxPause             = time.Second
	// MaxFlows is how many requests, statements and relays may run at once.
	MaxFlows = 4096
	// MaxBuffered is how many bytes of bodies and messages may be in memory.
	MaxBuffered = 256 << 20
)

// Tenant is a sandbox as the rules see it. It is safe for concurrent use.
type Tenant struct {
	ID       string
	registry *Registry
	lineage  *lineage
	view     atomic.Pointer[View]
	scrubber atomic.Pointer[cachedScrubber]
	// slowed spaces the events which say that arrivals are being paced.
	arrivals, slowed, overruns *rate.Limiter
	buffered                   atomic.Int64
	turns                      chan struct{}
	ration                     ration
	folder                     folder
	tally                      tally

	// changing is held from reading the record until the next is stored and in force.
	changing sync.Mutex
	removed  bool

	// mu guards the rest. A flow is listed and a view replaced under it, so each
	// flow either sees a change or is seen by it.
	mu     sync.Mutex
	addr   netip.Addr
	conns  map[io.Closer]struct{}
	flows  map[*Flow]struct{}
	held   int
	active time.Time
}

func newTenant(r *Registry, id string, l *lineage) *Tenant {
	return &Tenant{
		ID: id, registry: r, lineage: l, active: time.Now(), turns: make(chan struct{}, turnsAtOnce),
		arrivals: rate.NewLimiter(ConnectionsPerSecond, MaxConnections),
		slowed:   rate.NewLimiter(1, 1), overruns: rate.NewLimiter(OverrunsPerSecond, OverrunsPerSecond),
		folder: folder{rate: rate.NewLimiter(RefusalsPerSecond, refusalBurst)},
		conns:  map[io.Closer]struct{}{}, flows: map[*Flow]struct{}{},
	}
}

// View returns what the tenant may do now.
func (t *Tenant) View() *View {
	v := t.view.Load()
	if !v.until.IsZero() && !time.Now().Before(v.until) {
		t.expireGrants()
		v = t.view.Load()
	}
	return v
}

// Bind makes the tenant answer for the traffic from an address.
func (t *Tenant) Bind(addr netip.Addr) {
	r := t.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.byAddr[t.addr] == t {
		delete(r.byAddr, t.addr)
	}
	if t.addr = addr; addr.IsValid() {
		r.byAddr[addr] = t
	}
}

// Unbind takes the tenant's address away, and ends its connections and flows.
func (t *Tenant) Unbind() {
	t.Bind(netip.Addr{})
	for _, f := range t.running() {
		f.End(errGone)
	}
	t.mu.Lock()
	conns := slices.Collect(maps.Keys(t.conns))
	t.mu.Unlock()
	for _, conn := range conns {
		_ = conn.Close()
	}
}

// Connect counts a new connection, which is closed if the tenant is unbound. The
// caller waits for pause before it serves it, and calls Disconnect at its end.
func (t *Tenant) Connect(conn io.Closer) (pause time.Duration, err error) {
	pause, err = t.Pace(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !t.addr.IsValid():
		return 0, errGone
	case len(t.conns) >= MaxConnections:
		return 0, refusal.New(api.ReasonLimit, "the sandbox has %d connections open, which is the limit", MaxConnections)
	case err != nil:
		return 0, err
	}
	t.conns[conn] = struct{}{}
	return max(pause, t.queue(connectionCost)), nil
}

// Disconnect undoes Connect.
func (t *Tenant) Disconnect(conn io.Closer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.conns, conn)
}

// Quiet returns for how long the tenant has had no flow.
func (t *Tenant) Quiet() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.flows) > 0 {
		return 0
	}
	return time.Since(t.active)
}

func (t *Tenant) running() []*Flow {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.flows))
}

// Reserve counts bytes that are about to be kept in memory, or refuses them.
func (t *Tenant) Reserve(n int64) error {
	if t.buffered.Add(n) > MaxBuffered {
		t.buffered.Add(-n)
		return refusal.New(api.ReasonLimit, "the sandbox has %d MiB of requests waiting to be checked, which is the limit; send fewer at once", MaxBuffered>>20)
	}
	t.spend(time.Now(), time.Duration(n)*byteCost)
	return nil
}

// Release undoes Reserve.
func (t *Tenant) Release(n int64) { t.buffered.Add(-n) }
