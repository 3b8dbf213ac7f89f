package config

import (
	"cmp"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/memory"
)

const (
	// The least that can be set: a few requests have to fit, and the gateway's own rules and code.
	minPool, minQuota, gatewayOverhead = 16 << 20, 4 << 20, 96 << 20
	maxDefaultReserve                  = 1 << 30
)

// Memory divides the host's memory. All is in bytes, and 0 stands for the default.
type Memory struct {
	// Pool is what all sandboxes' traffic may hold in the gateway, and Quota what one's may.
	Pool, Quota int64
	// GatewayLimit is that of the gateway's control group.
	GatewayLimit int64
	// SandboxEstimate is what a sandbox is taken to need, and Reserve what has to be left after it.
	SandboxEstimate, Reserve int64
}

// On returns the settings for a host with so much memory. Only SandboxEstimate
// may still be 0, since its default depends on the driver.
func (m Memory) On(total int64) Memory {
	if m.Pool == 0 {
		m.Pool = total / 4
		if m.GatewayLimit > 0 {
			m.Pool = min(m.Pool, m.GatewayLimit/2, m.GatewayLimit-gatewayOverhead)
		}
	}
	m.Quota = cmp.Or(m.Quota, memory.DefaultQuota)
	m.GatewayLimit = cmp.Or(m.GatewayLimit, m.Pool+max(m.Pool, gatewayOverhead))
	m.Reserve = cmp.Or(m.Reserve, min(total/8, maxDefaultReserve))
	return m
}

func (c *Config) decodeMemory(settings *hclfile.Reader) {
	r := settings.Block("memory")
	if r == nil {
		return
	}
	size := func(name string, least int64) int64 {
		n := r.Size(name, -1)
		if n >= 0 && n < least {
			r.Errorf(name, "%s must be at least %d MiB", name, least>>20)
		}
		return max(n, 0)
	}
	m := &c.Memory
	m.Pool, m.Quota = size("pool", minPool), size("sandbox_quota", minQuota)
	m.GatewayLimit = size("gateway_limit", max(m.Pool, minPool)+gatewayOverhead)
	m.SandboxEstimate, m.Reserve = size("sandbox_estimate", 1<<20), size("reserve", 1<<20)
}
