package node

import (
	"cmp"
	"sync"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/gateways"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
	"github.com/weirproject/weir/pkg/internal/host/driver/firecracker"
	"github.com/weirproject/weir/pkg/internal/host/driver/namespace"
	"github.com/weirproject/weir/pkg/internal/host/hostmemory"
)

// By default a sandbox is taken to need what it does with a small program running.
const namespaceEstimate, vmEstimate = 16 << 20, 64 << 20

// admission refuses to start a sandbox that the host has no memory for.
type admission struct {
	settings  config.Memory
	sandboxes func() []*sandbox
	// dropSpare ends a spare of the pool, if there is one.
	dropSpare func() bool

	mu sync.Mutex
	// starting has the sandboxes whose memory the host's figures do not show yet.
	starting map[*sandbox]bool
}

// planMemory divides the host's memory, and returns the gateways' part.
func (n *Node) planMemory() (gateways.Memory, error) {
	host, err := hostmemory.Read()
	m := n.cfg.Memory.On(host.Total)
	n.machines.admission = &admission{
		settings: m, starting: map[*sandbox]bool{},
		sandboxes: func() []*sandbox { return append(n.allSandboxes(), n.pool.sandboxes(false)...) },
		dropSpare: func() bool { return n.dropSpare(anySpare) },
	}
	return gateways.Memory{Limits: memory.Limits{Pool: m.Pool, Quota: m.Quota}, Process: m.GatewayLimit}, err
}

// estimate is what a sandbox is taken to need: never more than it may have.
func (a *admission) estimate(rec record) int64 {
	usual, limit := int64(namespaceEstimate), int64(namespace.DefaultMemory)
	if rec.Link != nil {
		return 0 // somebody else runs it
	} else if drivers.Capabilities(rec.Driver).Link == driver.Tap {
		usual, limit = vmEstimate, firecracker.DefaultMemory
	}
	return min(cmp.Or(a.settings.SandboxEstimate, usual), cmp.Or(rec.Limits.Memory, limit))
}

// admit counts a sandbox as starting until started is called.
func (a *admission) admit(sb *sandbox) (started func(), err error) {
	need := a.estimate(sb.record())
	if need == 0 {
		return func() {}, nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	host, err := hostmemory.Read()
	if err != nil {
		return nil, err
	}
	unpromised, available := host.Total-a.settings.Pool, host.Available
	for _, other := range a.sandboxes() {
		if a.starting[other] {
			available -= a.estimate(other.record())
		}
		if other != sb && (a.starting[other] || other.currentMachine() != nil) {
			unpromised -= a.estimate(other.record())
		}
	}
	if left := min(unpromised, available) - a.settings.Reserve; left < need {
		why := "is available"
		if unpromised < available {
			why = "is not set aside for the gateway and the other sandboxes"
		}
		return nil, hint.With(errorf(ErrConflict, "the host has no memory for this sandbox: it is taken to need %d MiB, and beyond a reserve of %d MiB, %d MiB %s",
			need>>20, a.settings.Reserve>>20, max(0, left)>>20, why), "remove a sandbox, or change the memory block in the settings")
	}
	a.starting[sb] = true
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.starting, sb)
	}, nil
}

func (n *Node) addMemoryGauges() {
	usage := func() memory.Usage { return n.gateways.MemoryUsage(n.ctx) }
	n.meter.Gauge("weir_memory_pool_bytes", "The most that all sandboxes' traffic may hold in the gateway.", func() float64 { return float64(usage().Size) })
	n.meter.Gauge("weir_memory_pool_used_bytes", "What sandboxes' traffic holds in the gateway.", func() float64 { return float64(usage().Used) })
	n.meter.Gauge("weir_spare_sandboxes", "Sandboxes that wait in the pool.", func() float64 { return float64(len(n.pool.sandboxes(true))) })
	n.meter.Counter("weir_memory_refusals_total", "Times that the current gateway has refused a sandbox memory.", func() float64 { return float64(usage().Refusals) })
}
