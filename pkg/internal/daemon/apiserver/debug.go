package apiserver

import (
	"cmp"
	"net/http"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

const (
	profileMedia      = "application/octet-stream"
	maxProfileSeconds = 600
)

func init() {
	add(route{method: "GET", path: "/v1/debug/runtime", name: "Runtime", summary: "Collect garbage, and count what the process holds"},
		func(c *call, _ none) (api.Runtime, error) {
			if err := c.mayProfile(); err != nil {
				return api.Runtime{}, err
			}
			return countRuntime()
		})
	routes = append(routes, route{
		method: "GET", path: "/v1/debug/profiles/{id}", name: "Profile", summary: "Take a Go profile: cpu, heap, allocs, goroutine or threadcreate",
		query:    map[string]string{"seconds": "How long a cpu profile lasts (default 10)"},
		outMedia: profileMedia, status: http.StatusOK, serve: serveProfile,
	})
}

func (c *call) mayProfile() error {
	switch {
	case viaFront(c.r) != nil:
		return failure(http.StatusForbidden, "profiles are served on the Unix socket only")
	case !c.node.Config().Profiling:
		return hint.With(failure(http.StatusForbidden, "profiling is off"), "start the daemon with --profiling")
	}
	return nil
}

func countRuntime() (api.Runtime, error) {
	runtime.GC()
	runtime.GC() // the second empties the pools that the first set aside
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	open, err := os.ReadDir("/proc/self/fd")
	return api.Runtime{
		PID: os.Getpid(), Goroutines: runtime.NumGoroutine(), Descriptors: len(open),
		HeapBytes: m.HeapAlloc, HeapObjects: m.HeapObjects, StackBytes: m.StackInuse,
		AllocatedBytes: m.TotalAlloc, Allocations: m.Mallocs,
	}, err
}

func serveProfile(c *call) error {
	if err := c.mayProfile(); err != nil {
		return err
	}
	c.Header().Set("Content-Type", profileMedia)
	if c.id() != "cpu" {
		profile := pprof.Lookup(c.id())
		if profile == nil {
			return failure(http.StatusNotFound, "there is no profile %q: choose cpu, heap, allocs, goroutine or threadcreate", c.id())
		}
		runtime.GC() // a heap profile is as of the last collection
		return profile.WriteTo(c, 0)
	}
	seconds, err := strconv.Atoi(cmp.Or(c.r.URL.Query().Get("seconds"), "10"))
	if err != nil || seconds < 1 || seconds > maxProfileSeconds {
		return failure(http.StatusBadRequest, "seconds must be from 1 to %d", maxProfileSeconds)
	}
	if err := pprof.StartCPUProfile(c); err != nil {
		return failure(http.StatusConflict, "%v", err)
	}
	defer pprof.StopCPUProfile()
	select {
	case <-time.After(time.Duration(seconds) * time.Second):
	case <-c.ctx.Done():
	}
	return nil
}
