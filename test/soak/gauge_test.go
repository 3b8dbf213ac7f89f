//go:build kvm

package soak

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

// gauge reads how much memory the host has given to Weir and to its kernel.
type gauge struct {
	weir []int
	// total is the host's memory, and kernel what the kernel took before any abuse.
	total, kernel int
	// tcpLimit is where the kernel stops giving memory to anybody's TCP sockets.
	tcpLimit int
}

// peaks are the worst readings of a while, in bytes.
type peaks struct {
	weir, sockets, together, available int
	// stalled is the share of the time in which all tasks waited for memory.
	stalled float64
}

func (p peaks) String() string {
	return fmt.Sprintf("MiB: Weir %.0f, sockets %.0f, Weir and kernel %.0f, least available %.0f; stalled %.0f%%",
		mib(p.weir), mib(p.sockets), mib(p.together), mib(p.available), 100*p.stalled)
}

// figure returns the number that follows each of the labels in turn.
func figure(path string, labels ...string) (n int) {
	raw, _ := os.ReadFile(path)
	text := string(raw)
	for _, label := range labels {
		_, text, _ = strings.Cut(text, label)
	}
	_, _ = fmt.Sscan(text, &n)
	return n
}

func memoryInfo(names ...string) (bytes int) {
	for _, name := range names {
		bytes += figure("/proc/meminfo", name+":") << 10
	}
	return bytes
}

func kernelMemory() int { return memoryInfo("SUnreclaim", "KernelStack", "PageTables") }

func newGauge(daemon *lab.Daemon) *gauge {
	return &gauge{
		weir: daemon.Processes(), total: memoryInfo("MemTotal"), kernel: kernelMemory(),
		tcpLimit: figure("/run/tcp_mem", "\t", "\t") * os.Getpagesize(),
	}
}

// watch reads twice a second until stop is called.
func (g *gauge) watch() (stop func() peaks) {
	stalled := func() time.Duration {
		return time.Duration(figure("/proc/pressure/memory", "full", "total=")) * time.Microsecond
	}
	result, began, before := make(chan peaks), time.Now(), stalled()
	go func() {
		for p := (peaks{available: g.total}); ; {
			weir := 0
			for _, pid := range g.weir {
				weir += figure(fmt.Sprintf("/proc/%d/status", pid), "VmRSS:") << 10
			}
			sockets := (figure("/proc/net/sockstat", "TCP:", " mem ") + figure("/proc/net/sockstat", "UDP:", " mem ")) * os.Getpagesize()
			p = peaks{
				max(p.weir, weir), max(p.sockets, sockets), max(p.together, weir+sockets+kernelMemory()-g.kernel),
				min(p.available, memoryInfo("MemAvailable")), float64(stalled()-before) / float64(time.Since(began)),
			}
			select {
			case result <- p:
				return
			case <-time.After(500 * time.Millisecond):
			}
		}
	}()
	return func() peaks { return <-result }
}

func (g *gauge) check(t *testing.T, p peaks) {
	if limit := int(maxShare * float64(g.total)); p.together > limit {
		t.Errorf("Weir and the kernel may take %.0f MiB", mib(limit))
	}
	if p.sockets >= g.tcpLimit {
		t.Errorf("sockets have reached tcp_mem's limit of %.0f MiB", mib(g.tcpLimit))
	}
}
