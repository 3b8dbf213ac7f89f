// Package heap tunes Go's collector to a proxy's life: a small heap that churns
// under load, and long quiet spells in which other processes could use the memory.
package heap

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// headroom is the least by which the heap grows between collections.
	headroom = 20 << 20
	// A node that allocates less than quiet in one period is quiet. It then hands
	// memory back, if it has allocated at least worthwhile since it last did.
	period, quiet, worthwhile = 500 * time.Millisecond, 256 << 10, 8 << 20
)

// Tend runs until ctx ends. It leaves the collector alone if GOGC is set.
func Tend(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	var before, trimmed, percent uint64
	tick := time.NewTicker(period)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		metrics.Read(samples)
		allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()+samples[2].Value.Uint64()
		// In steps, since each change stops the world.
		if wanted := max(100, headroom/max(live, 4<<20)*100); wanted != percent {
			percent = wanted
			debug.SetGCPercent(int(percent))
		}
		if allocated-before < quiet && allocated-trimmed > worthwhile {
			// Each collection halves the stacks that idle connections grew for their handshakes.
			runtime.GC()
			runtime.GC()
			debug.FreeOSMemory()
			trimmed = allocated
		}
		before = allocated
	}
}
