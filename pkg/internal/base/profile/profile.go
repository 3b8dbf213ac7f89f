// Package profile looks into the Go runtime of the process that calls it.
package profile

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// CPU is the one profile that takes time.
const CPU = "cpu"

// Exists reports whether there is a profile of that name.
func Exists(name string) bool { return name == CPU || pprof.Lookup(name) != nil }

// Take returns a profile. That of the CPU lasts for a duration, or until ctx ends.
func Take(ctx context.Context, name string, duration time.Duration) ([]byte, error) {
	var out bytes.Buffer
	if p := pprof.Lookup(name); p != nil {
		runtime.GC() // a heap profile is as of the last collection
		err := p.WriteTo(&out, 0)
		return out.Bytes(), err
	} else if name != CPU {
		return nil, fmt.Errorf("there is no profile %q", name)
	}
	if err := pprof.StartCPUProfile(&out); err != nil {
		return nil, err
	}
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	pprof.StopCPUProfile()
	return out.Bytes(), nil
}

// Count collects garbage, and counts goroutines and memory.
func Count() api.Runtime {
	runtime.GC()
	runtime.GC() // the second empties the pools that the first set aside
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return api.Runtime{
		Goroutines: runtime.NumGoroutine(), HeapBytes: m.HeapAlloc, HeapObjects: m.HeapObjects, StackBytes: m.StackInuse,
		AllocatedBytes: m.TotalAlloc, Allocations: m.Mallocs,
	}
}
