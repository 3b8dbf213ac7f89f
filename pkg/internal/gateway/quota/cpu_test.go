package quota

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// greed returns how many processors' time a sandbox gets, if it has a piece of
// work ready whenever its quota allows one.
func greed(q *Quota, neighbour func(now time.Time)) float64 {
	random := rand.New(rand.NewPCG(1, 2))
	now, worked := epoch, time.Duration(0)
	for range 500_000 {
		now = now.Add(max(q.cpu.wait(now), 0))
		work := time.Duration(random.Int64N(int64(10 * time.Millisecond)))
		now, worked = now.Add(work), worked+work
		q.MarkActive(now)
		neighbour(now)
		q.spend(now, work)
	}
	return float64(worked) / float64(now.Sub(epoch))
}

func TestTheCPUQuotaAppliesOnlyWhileAnotherSandboxWaitsForAProcessor(t *testing.T) {
	defer func(old float64) { cpuShare = old }(cpuShare)
	cpuShare = 0.25
	for _, c := range []struct {
		active   bool
		lateness time.Duration
		want     float64
	}{{false, 10 * time.Millisecond, 1}, {true, time.Millisecond, 1}, {true, 10 * time.Millisecond, 0.25}} {
		r := new(Activity)
		got := greed(New("a", r, new(memory.Pool), 1), func(now time.Time) {
			if c.active {
				r.mark("b", now)
			}
			r.shortage.due = now.Add(-c.lateness)
			r.shortage.woke(now)
			r.shortage.probing = true // in place of a real timer
		})
		if got < c.want-0.001 || got > c.want+0.001 {
			t.Errorf("%+v: it got %.3f of a processor", c, got)
		}
	}
}

func TestACPUQuotaSavesAndOwesOnlySoMuch(t *testing.T) {
	var r cpuQuota
	r.spend(epoch, time.Millisecond)
	later := epoch.Add(time.Hour)
	if r.spend(later, 0); r.wait(later) != -burstTime {
		t.Errorf("an idle hour saved %v", -r.wait(later))
	}
	for range 1000 {
		r.spend(later, time.Minute)
	}
	if r.wait(later) != maxBackoff {
		t.Errorf("it owes %v", r.wait(later))
	}
}

func TestActivityAgreesWithAListOfAllSandboxes(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	ids := []string{"a", "b", "c"}
	var c Activity
	now, opened, answers := epoch, map[string]time.Time{}, map[bool]int{}
	for range 5000 {
		id := ids[random.IntN(len(ids))]
		c.mark(id, now)
		opened[id] = now
		now = now.Add(time.Duration(random.Int64N(int64(3 * activeFor / 2))))
		for _, id := range ids {
			want := false
			for other, at := range opened {
				want = want || other != id && now.Sub(at) < activeFor
			}
			if answers[want]++; c.besides(id, now) != want {
				t.Fatalf("at %v, another than %s is active: want %v, given %v", now, id, want, opened)
			}
		}
	}
	if answers[true] == 0 || answers[false] == 0 {
		t.Errorf("only one answer came up: %v", answers)
	}
}
