package config

import (
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/daemon/allowance"
)

// DefaultGroup is the group whose members may use the socket, as developers.
const DefaultGroup = "weir"

// Developers says who is a developer on the socket, and what all developers are granted.
type Developers struct {
	// Group is a name or a number. If it is empty, the socket is for root only.
	Group string
	// Allowance's policies are for the group alone. A token names its own.
	api.Allowance
}

func (c *Config) decodeDevelopers(r *hclfile.Reader) {
	b := r.Block("developers")
	if b == nil {
		return
	}
	d := &c.Developers
	d.Group = b.StringOr("group", d.Group)
	d.Allowance = api.Allowance{
		Policies: b.Strings("policies"), Registries: b.Strings("registries"), Snapshots: b.Strings("snapshots"), Tags: b.StringMap("tags"),
		MaxSandboxes: b.Int("max_sandboxes", d.MaxSandboxes), MaxSnapshots: b.Int("max_snapshots", d.MaxSnapshots),
		MaxDisk: b.Size("max_disk", d.MaxDisk), MaxCPUs: b.Int("max_cpus", d.MaxCPUs),
		MaxMemory: b.Size("max_memory", d.MaxMemory), MaxScratch: b.Size("max_scratch", d.MaxScratch),
		MaxTTL: api.Duration(b.Duration("max_ttl", time.Duration(d.MaxTTL))),
	}
	if err := allowance.Check(d.Allowance); err != nil {
		b.Errorf("", "%v", err)
	}
	for name, limit := range map[string]int64{"max_cpus": int64(d.MaxCPUs), "max_memory": d.MaxMemory, "max_scratch": d.MaxScratch} {
		if limit == 0 {
			b.Errorf(name, "%s must be more than 0", name)
		}
	}
}
