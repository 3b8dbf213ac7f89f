package gateways

import (
	"context"
	"math"
	"runtime/debug"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/host/hostmemory"
)

// Memory bounds each gateway.
type Memory struct {
	memory.Limits
	// Process is the limit of its control group, or 0 for none.
	Process int64
}

// limitMemory puts a gateway that has yet to start in its control group, and
// tells it its pool. Its collector works harder from three quarters of the limit
// on, which leaves the rest to the kernel. GOMEMLIMIT overrides that.
func (s *Set) limitMemory(c *Child, setup *link.Setup) {
	m := s.cfg.Memory
	if setup.Memory, setup.MemoryLimit = m.Limits, debug.SetMemoryLimit(-1); m.Process == 0 {
		return
	}
	if setup.MemoryLimit == math.MaxInt64 {
		setup.MemoryLimit = m.Process / 4 * 3
	}
	var err error
	if c.group, err = hostmemory.Limit(c.pid, m.Process); err != nil {
		s.cfg.Log.Warn("the gateway has no control group, so only its own count bounds its memory", "error", err)
	}
}

// MemoryUsage describes the current gateway's pool. It is zero while there is none.
func (s *Set) MemoryUsage(ctx context.Context) (usage memory.Usage) {
	var c *Child
	if s.locked(func() { c = s.current }); c != nil {
		usage, _ = link.MemoryUsage.Call(ctx, c.conn, link.None{}) // one that has just died holds nothing
	}
	return usage
}
