package test

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

var (
	churnRounds = flag.Int("churn.rounds", 12, "rounds of TestChurn; `make test-churn` runs 200")
	churnSeed   = flag.Uint64("churn.seed", 1, "seed of TestChurn's choices")
)

// TestChurn creates and removes sandboxes, and kills the daemon, its client or
// a run at a random point of each round.
func TestChurn(t *testing.T) {
	l := closedLab(t)
	links := hostLinks(l)
	d := l.Serve()
	random := rand.New(rand.NewPCG(*churnSeed, 0))
	var seen []string

	// The kills are spread over the time that each step takes on this machine.
	timed := func(step func()) time.Duration {
		began := time.Now()
		step()
		return time.Since(began)
	}
	var id string
	creating := timed(func() { id = d.Create().ID })
	removing := timed(func() { l.Weir("rm", id).OK() })
	running := timed(func() { l.Run("true", "--log", l.Path("runs.jsonl")).OK() })
	interrupted := 0
	killDuring := func(p, victim *lab.Process, step time.Duration) lab.Result {
		time.Sleep(time.Duration(random.Int64N(int64(step))))
		victim.Signal(syscall.SIGKILL)
		victim.Wait()
		seen = append(seen, machineIDs(l)...)
		r := p.Wait()
		if r.Code != 0 {
			interrupted++
		}
		if d.Exited() {
			d.Start()
		}
		return r
	}
	create := func() *lab.Process { return l.Start(l.Command("create", "--driver", lab.Driver, "--image", lab.Image)) }

	for round := range *churnRounds {
		switch round % 4 {
		case 0:
			r := killDuring(create(), d.Process, creating)
			if id := strings.TrimSpace(r.Stdout); r.Code == 0 && !slices.Contains(listed(l), id) {
				t.Fatalf("round %d: %s was acknowledged, and is lost", round, id)
			}
		case 1:
			id := d.Create().ID
			if r := killDuring(l.Start(l.Command("rm", id)), d.Process, removing); r.Code == 0 && slices.Contains(listed(l), id) {
				t.Fatalf("round %d: %s was removed, and is back", round, id)
			}
		case 2:
			p := create()
			killDuring(p, p, creating)
		case 3:
			p := l.Start(l.RunCommand("--log", l.Path("runs.jsonl"), "--", "true"))
			killDuring(p, p, running)
		}
		// Whatever is listed is whole.
		for _, id := range listed(l) {
			if r := l.Sandbox(id).Exec("true"); r.Code != 0 && slices.Contains(listed(l), id) {
				t.Fatalf("round %d: %v", round, r)
			}
			l.Weir("rm", id)
		}
	}

	d.Stop()
	d.Start()
	for _, id := range listed(l) {
		l.Weir("rm", id).OK()
	}
	d.Stop()
	nothingLeft(l, seen...)
	if after := hostLinks(l); !slices.Equal(links, after) {
		t.Errorf("the host's links were %v and are %v", links, after)
	}
	t.Logf("%d rounds, of which %d were cut short by their kill", *churnRounds, interrupted)
}
