package quota

import (
	"runtime"
	"sync"
	"time"
)

const (
	// A sandbox counts as active for this long after it has opened a flow.
	activeFor = time.Second
	// burstTime is how much unused time a CPU quota saves up. Work is timed by the
	// clock, so on a flooded host a modest sandbox's seems expensive too.
	burstTime = maxBackoff
	// Work that mixes with waiting cannot be timed, and counts for about what it
	// takes: to set a connection up, to refuse a request and drain its upload, and
	// to read a byte into new memory.
	connectionCost = 400 * time.Microsecond
	refusalCost    = time.Millisecond
	byteCost       = 6 * time.Nanosecond
)

// cpuShare is how many processors' time a sandbox may take while its quota applies.
// Its guest keeps others busy, and the kernel serves a full machine in ticks.
var cpuShare = float64(runtime.GOMAXPROCS(0)) / 4

// cpuQuota is the time for which one sandbox has held slots.
type cpuQuota struct {
	mu sync.Mutex
	// paid is when that time has been made up for. It is never more than
	// maxBackoff away, so that a sandbox which calms down is soon served again.
	paid time.Time
}

// spend counts work that has just been done, if another sandbox is active and the processors are short.
func (q *Quota) spend(now time.Time, spent time.Duration) {
	if q.activity.besides(q.id, now) && q.activity.shortage.now(now) {
		q.cpu.spend(now, spent)
	}
}

// prepay counts work that is yet to be done, and returns how long it has to wait.
func (q *Quota) prepay(cost time.Duration) time.Duration {
	now := time.Now()
	q.spend(now, cost)
	return q.cpu.wait(now)
}

func (c *cpuQuota) spend(now time.Time, spent time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	owed := max(c.paid.Sub(now), -spent-burstTime) + time.Duration(float64(spent)/cpuShare)
	c.paid = now.Add(min(owed, maxBackoff))
}

// wait returns how long the next slot has to wait, which may be less than nothing.
func (c *cpuQuota) wait(now time.Time) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.paid.Sub(now)
}

// Activity knows when each of the last two sandboxes to do so opened a flow, and whether the processors are short.
type Activity struct {
	mu               sync.Mutex
	last             string
	lastAt, beforeAt time.Time
	shortage         shortage
}

// MarkActive says that the sandbox has opened a flow.
func (q *Quota) MarkActive(now time.Time) { q.activity.mark(q.id, now) }

func (a *Activity) mark(id string, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.last != id {
		a.last, a.beforeAt = id, a.lastAt
	}
	a.lastAt = now
}

// besides reports whether a sandbox other than id has opened a flow of late.
func (a *Activity) besides(id string, now time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	at := a.lastAt
	if a.last == id {
		at = a.beforeAt
	}
	return now.Sub(at) < activeFor
}
