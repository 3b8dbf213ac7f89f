package config

import (
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// Disks bounds workspaces and volumes, in bytes.
type Disks struct {
	// Size is for one that names none, and MaxSize the most that one may name.
	Size, MaxSize int64
	// Total is for all together.
	Total int64
}

var defaultDisks = Disks{Size: 8 << 30, MaxSize: 64 << 30, Total: 256 << 30}

func (c *Config) decodeDisks(r *hclfile.Reader) {
	b := r.Block("disks")
	if b == nil {
		return
	}
	d := &c.Disks
	d.Total = b.Size("total", d.Total)
	size := b.Size("size", 0)
	d.MaxSize = b.Size("max_size", max(size, min(d.MaxSize, d.Total)))
	if d.Size = min(d.Size, d.MaxSize); size != 0 {
		d.Size = size
	}
	if d.Size <= 0 || d.Size > d.MaxSize || d.MaxSize > d.Total {
		b.Errorf("size", "size must be more than 0 and at most max_size, which must be at most total")
	}
}
