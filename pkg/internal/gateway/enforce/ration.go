package enforce

import (
	"runtime"
	"sync"
	"time"
)

const (
	// A sandbox is in company for this long after another has opened a flow.
	companyLasts = time.Second
	// headStart is how much unused time a ration saves up.
	headStart = 20 * time.Millisecond
	// Work that mixes with waiting cannot be timed, and counts for about what it
	// takes: to set a connection up, to refuse a request and drain its upload, and
	// to read a byte into new memory.
	connectionCost = 400 * time.Microsecond
	refusalCost    = time.Millisecond
	byteCost       = 6 * time.Nanosecond
)

// rationed is how many processors' time a sandbox's turns may take in company.
// Its guest keeps others busy, and the kernel serves a full machine in ticks.
var rationed = float64(runtime.GOMAXPROCS(0)) / 4

// ration is the time that one sandbox has spent in turns.
type ration struct {
	mu sync.Mutex
	// paid is when that time has been made up for. It is never more than
	// maxBackoff away, so that a sandbox which calms down is soon served again.
	paid time.Time
}

// spend counts work that has just been done, if the sandbox is in company.
func (sb *Sandbox) spend(now time.Time, spent time.Duration) {
	if sb.registry.company.keeps(sb.ID, now) {
		sb.ration.spend(now, spent)
	}
}

// queue counts work that is yet to be done, and returns how long it has to wait.
func (sb *Sandbox) queue(cost time.Duration) time.Duration {
	now := time.Now()
	sb.spend(now, cost)
	return sb.ration.wait(now)
}

func (r *ration) spend(now time.Time, spent time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	owed := max(r.paid.Sub(now), -spent-headStart) + time.Duration(float64(spent)/rationed)
	r.paid = now.Add(min(owed, maxBackoff))
}

// wait returns how long the next turn has to wait, which may be less than nothing.
func (r *ration) wait(now time.Time) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.paid.Sub(now)
}

// company knows when each of the last two sandboxes to do so opened a flow.
type company struct {
	mu               sync.Mutex
	last             string
	lastAt, beforeAt time.Time
}

func (c *company) join(id string, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last != id {
		c.last, c.beforeAt = id, c.lastAt
	}
	c.lastAt = now
}

// keeps reports whether a sandbox other than id has opened a flow of late.
func (c *company) keeps(id string, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	at := c.lastAt
	if c.last == id {
		at = c.beforeAt
	}
	return now.Sub(at) < companyLasts
}
