package apiserver

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/profile"
)

const (
	profileMedia      = "application/octet-stream"
	maxProfileSeconds = 600
)

func init() {
	add(route{method: "GET", path: "/v1/debug/runtime", name: "Runtime", summary: "Collect garbage, and count what the daemon and its gateways hold"},
		func(c *call, _ none) (api.Runtime, error) {
			if err := c.mayProfile(); err != nil {
				return api.Runtime{}, err
			}
			return countRuntime(c)
		})
	routes = append(routes, route{
		method: "GET", path: "/v1/debug/profiles/{id}", name: "Profile", summary: "Take a Go profile of the gateway (cpu, heap, allocs, goroutine, threadcreate) or the daemon (daemon-cpu and so on)",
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

// countRuntime adds up the daemon and its gateways.
func countRuntime(c *call) (api.Runtime, error) {
	sum := profile.Count()
	sum.PID = os.Getpid()
	for _, g := range c.node.Gateways().Runtime(c.ctx) {
		sum.Gateways = append(sum.Gateways, g.PID)
		sum.Goroutines += g.Goroutines
		sum.HeapBytes += g.HeapBytes
		sum.HeapObjects += g.HeapObjects
		sum.StackBytes += g.StackBytes
		sum.AllocatedBytes += g.AllocatedBytes
		sum.Allocations += g.Allocations
	}
	for _, pid := range append([]int{sum.PID}, sum.Gateways...) {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		if err != nil {
			return sum, err
		}
		sum.Descriptors += len(open)
	}
	return sum, nil
}

func serveProfile(c *call) error {
	if err := c.mayProfile(); err != nil {
		return err
	}
	take := c.node.Gateways().Profile
	name, ofDaemon := strings.CutPrefix(c.id(), "daemon-")
	if ofDaemon {
		take = profile.Take
	}
	if !profile.Exists(name) {
		return failure(http.StatusNotFound, "there is no profile %q: choose cpu, heap, allocs, goroutine or threadcreate", c.id())
	}
	seconds, err := strconv.Atoi(cmp.Or(c.r.URL.Query().Get("seconds"), "10"))
	if name == profile.CPU && (err != nil || seconds < 1 || seconds > maxProfileSeconds) {
		return failure(http.StatusBadRequest, "seconds must be from 1 to %d", maxProfileSeconds)
	}
	data, err := take(c.ctx, name, time.Duration(seconds)*time.Second)
	if err != nil {
		return failure(http.StatusConflict, "%v", err)
	}
	c.Header().Set("Content-Type", profileMedia)
	_, err = c.Write(data)
	return err
}
