// Package heap hands memory back to the host in a proxy's long quiet spells.
package heap

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// A node that allocates less than quiet in one period is quiet. It then hands
// memory back, if it has allocated at least worthwhile since it last did.
const period, quiet, worthwhile = 500 * time.Millisecond, 256 << 10, 8 << 20

// Trim runs until ctx ends.
func Trim(ctx context.Context) {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var before, trimmed uint64
	tick := time.NewTicker(period)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		metrics.Read(samples)
		allocated := samples[0].Value.Uint64()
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
