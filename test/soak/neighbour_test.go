//go:build soak

package soak

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

const (
	maxSlowdown = 3.0
	// maxGrowth is how much resident memory one sandbox may cost Weir: the
	// bodies that it may have waiting, and as much again for the collector.
	maxGrowth = 512 << 20
	// Abuse and calm alternate, so that both meet the same noise, until each has
	// had so many calls of each kind.
	calls, maxTurns = 1500, 80
)

// latencies are those of calls on a connection that is open, and of calls that
// begin with a lookup and a handshake.
type latencies struct{ open, fresh []time.Duration }

// measure adds up to n calls of each kind, for one turn or until the pest is spent.
func (s *street) measure(into *latencies, n int, pest *lab.Process) {
	open, fresh := s.neighbour.Client(), s.neighbour.Client()
	defer open.CloseIdleConnections()
	s.mustPass(open, neighbourURL, "")
	timed := func(c *http.Client) time.Duration {
		time.Sleep(2 * time.Millisecond)
		start := time.Now()
		s.mustPass(c, neighbourURL, "")
		return time.Since(start)
	}
	for end := time.Now().Add(*turn); n > 0 && time.Now().Before(end) && !strings.Contains(pest.Stdout.String(), spent); n-- {
		into.open, into.fresh = append(into.open, timed(open)), append(into.fresh, timed(fresh))
		fresh.CloseIdleConnections()
	}
}

func p99(all []time.Duration) time.Duration {
	slices.Sort(all)
	return all[len(all)*99/100].Round(10 * time.Microsecond)
}

func (s *street) peakMemory() (bytes int) {
	for _, pid := range s.daemon.Processes() {
		status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))(s.T)
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		var kib int
		must(fmt.Sscan(rest, &kib))(s.T)
		bytes += kib << 10
	}
	return bytes
}

func TestANeighbourKeepsItsPace(t *testing.T) {
	for _, a := range abuses {
		t.Run(a.name, func(t *testing.T) {
			s := newStreet(t)
			before, peak := s.usage(), s.peakMemory()
			var calm, abused latencies
			for n := 0; n < maxTurns && len(calm.open) < calls; n++ {
				s.misbehave(a.name, flatOut, func(pest *lab.Process) { s.measure(&abused, calls, pest) })
				s.recover(before)
				s.misbehave(busy.name, flatOut, func(pest *lab.Process) { s.measure(&calm, len(abused.open)-len(calm.open), pest) })
			}
			if s.waitUntilStopped(a); len(calm.open) < calls {
				t.Fatalf("only %d calls were timed in %d turns", len(calm.open), maxTurns)
			}

			growth := s.peakMemory() - peak
			open, fresh := float64(p99(abused.open))/float64(p99(calm.open)), float64(p99(abused.fresh))/float64(p99(calm.fresh))
			t.Logf("p99 on an open connection %.1f× of %v, on a new one %.1f× of %v (%d calls each); memory +%.0f MiB",
				open, p99(calm.open), fresh, p99(calm.fresh), len(abused.open), mib(growth))
			if max(open, fresh) > maxSlowdown || growth > maxGrowth {
				t.Errorf("the limits are %.0f× and %.0f MiB", maxSlowdown, mib(maxGrowth))
			}
		})
	}
}
