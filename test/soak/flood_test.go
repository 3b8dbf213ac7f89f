//go:build kvm

package soak

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

var (
	floodRounds = flag.Int("rounds", 3, "how many times each abuse is committed")
	floodPests  = flag.Int("pests", 3, "by how many sandboxes at once")
	floodTurn   = flag.Duration("turn", 10*time.Second, "for how long at least")
	floodFill   = flag.Duration("fill", time.Minute, "how long one that pins memory has to reach a limit")
	floodOnly   = flag.String("only", "", "the abuses to commit, with commas between")
)

const (
	// maxShare is how much of the host's memory the daemon, the gateway and the kernel may take together.
	maxShare = 0.6
	// maxWait is a little under a second on a real CPU, which is about 40 times as fast as the emulated one.
	maxWait = 30 * time.Second
)

// pinning are the abuses that hold more the longer they go on.
var pinning = strings.Fields("slow-headers slow-bodies held zstd postgres ssh unread unread-http2 stalled orphans loopback")

// waits are the longest that others had to wait during an abuse.
type waits struct {
	requests                    int
	neighbour, host, revocation time.Duration
}

func TestFloods(t *testing.T) {
	if os.Getenv("WEIR_EMULATED_HOST") == "" {
		t.Skip("floods run only in the emulated host: make floods")
	}
	// Under emulation the syscall log slows each connect, so only one pest has it.
	s := newStreet(t, "--memory", "160M")
	for len(s.pests) < *floodPests {
		s.addPest("--memory", "160M", "--syscalls", "off")
	}
	s.mustPass(s.neighbour.Client(), neighbourURL, s.neighbour.Env("KEY"))
	before, host := s.usage(), newGauge(s.daemon)
	for round := 1; round <= *floodRounds; round++ {
		for _, a := range slices.Concat([]abuse{busy}, abuses) {
			if *floodOnly != "" && !slices.Contains(strings.Split(*floodOnly, ","), a.name) {
				continue
			}
			// Not before what the last one has queued is gone.
			calm := s.neighbour.Client()
			s.waitToPass(calm, neighbourURL, "")
			calm.CloseIdleConnections()
			t.Run(fmt.Sprintf("%d/%s", round, a.name), func(t *testing.T) {
				var w waits
				stop, logged := host.watch(), must(os.Stat(s.LogPath()))(t).Size()
				s.misbehave(a.name, flatOut, func(pests []*lab.Process) {
					w = s.endure(t, pests, func() bool { return !slices.Contains(pinning, a.name) || s.limitsSince(logged) > 0 })
				})
				peak := stop()
				t.Logf("%v; %d records of a limit; slowest of %d requests %v, transfer %v, revocation %v", peak, s.limitsSince(logged), w.requests,
					w.neighbour.Round(time.Millisecond), w.host.Round(time.Millisecond), w.revocation.Round(time.Millisecond))
				host.check(t, peak)
				s.eachFlowSince(logged, func(line []byte) {
					if bytes.Contains(line, []byte(s.neighbour.ID)) && !bytes.Contains(line, []byte(`"verdict":"allow"`)) {
						t.Errorf("the neighbour has this record: %s", line)
					}
				})
				if max(w.neighbour, w.host, w.revocation) > maxWait {
					t.Errorf("the limit on waiting is %v", maxWait)
				}
			})
		}
		s.recover(before)
	}
}

// limitsSince counts the refusals for a limit in the log past an offset.
func (s *street) limitsSince(offset int64) (count int) {
	s.eachFlowSince(offset, func(line []byte) { count += bytes.Count(line, []byte(`"reason":"limit"`)) })
	return count
}

// eachFlowSince decodes nothing, since the emulated host is slow.
func (s *street) eachFlowSince(offset int64, visit func(line []byte)) {
	log := must(os.Open(s.LogPath()))(s.T)
	defer log.Close()
	for lines := bufio.NewScanner(io.NewSectionReader(log, offset, math.MaxInt64-offset)); lines.Scan(); {
		visit(lines.Bytes())
	}
}

// endure tries the neighbour, the host and a revocation, until all pests are spent,
// or until the turn is over and they have done enough.
func (s *street) endure(t *testing.T, pests []*lab.Process, enough func() bool) (w waits) {
	turn, over := context.WithTimeout(t.Context(), *floodFill)
	defer over()
	var probes sync.WaitGroup
	repeat := func(what string, pause time.Duration, longest *time.Duration, probe func() error) {
		probes.Go(func() {
			for turn.Err() == nil {
				time.Sleep(pause)
				start := time.Now()
				if err := probe(); err != nil {
					t.Errorf("%s: %v", what, err)
				}
				*longest = max(*longest, time.Since(start))
			}
		})
	}
	open, fresh, key := s.neighbour.Client(), s.neighbour.Client(), s.neighbour.Env("KEY")
	defer open.CloseIdleConnections()
	defer fresh.CloseIdleConnections()
	repeat("the neighbour's request", time.Second, &w.neighbour, func() error {
		fresh.CloseIdleConnections()
		w.requests++
		if got := s.get([]*http.Client{open, fresh}[w.requests%2], neighbourURL, key); got.status != http.StatusOK {
			return fmt.Errorf("number %d: %v", w.requests, got)
		}
		return nil
	})
	repeat("a transfer that has nothing to do with Weir", 3*time.Second, &w.host, s.transfer(t))
	revoked := false
	repeat("a revocation in a pest, or its undoing", 3*time.Second, &w.revocation, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if revoked = !revoked; revoked {
			return s.control.Revoke(ctx, s.pests[0].ID, "key")
		}
		return s.control.Restore(ctx, s.pests[0].ID, "key")
	})
	going := func(p *lab.Process) bool { return !p.Exited() && !strings.Contains(p.Stdout.String(), spent) }
	for began := time.Now(); turn.Err() == nil && slices.ContainsFunc(pests, going) && (time.Since(began) < *floodTurn || !enough()); {
		time.Sleep(time.Second)
	}
	// What the last rounds have pinned is still there.
	time.AfterFunc(4*time.Second, over)
	if probes.Wait(); revoked {
		if err := s.control.Restore(t.Context(), s.pests[0].ID, "key"); err != nil {
			t.Error(err)
		}
	}
	return w
}

// transfer stands for the operator's own connection to the host: 1 MiB over its loopback.
func (s *street) transfer(t *testing.T) func() error {
	listener, data := s.Host.Listen("127.0.0.1:0"), make([]byte, 1<<20)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write(data)
			_ = conn.Close()
		}
	}()
	return func() error {
		conn, err := s.Host.Dial(t.Context(), "tcp", listener.Addr().String())
		if err != nil {
			return err
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(2 * maxWait))
		_, err = io.CopyN(io.Discard, conn, int64(len(data)))
		return err
	}
}
