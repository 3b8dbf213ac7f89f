// Package quota bounds what one sandbox takes of the gateway: processor time,
// memory, and the rate of new connections. It must not know what the work is.
package quota

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// MaxBuffered is how many bytes of one sandbox's bodies and messages may be in memory.
const MaxBuffered = 256 << 20

// Quota is one sandbox's share. It is safe for concurrent use.
type Quota struct {
	id       string
	activity *Activity
	// slots is the semaphore for expensive work.
	slots    chan struct{}
	cpu      cpuQuota
	buffered atomic.Int64

	connections, refusals *rate.Limiter
}

// New returns the quota of a sandbox, which may open burst connections at once.
// The sandboxes of one gateway share activity.
func New(sandbox string, activity *Activity, burst int) *Quota {
	return &Quota{
		id: sandbox, activity: activity, slots: make(chan struct{}, slotsPerSandbox),
		connections: rate.NewLimiter(ConnectionsPerSecond, burst),
		refusals:    rate.NewLimiter(LimitRefusalsPerSecond, LimitRefusalsPerSecond),
	}
}

// Reserve counts bytes that are about to be kept in memory, or refuses them.
func (q *Quota) Reserve(n int64) error {
	if q.buffered.Add(n) > MaxBuffered {
		q.buffered.Add(-n)
		return refusal.New(api.ReasonLimit, "the sandbox has %d MiB of requests waiting to be checked, which is the limit; send fewer at once", MaxBuffered>>20)
	}
	q.spend(time.Now(), time.Duration(n)*byteCost)
	return nil
}

// Release undoes Reserve.
func (q *Quota) Release(n int64) { q.buffered.Add(-n) }

// Body is what one request's body draws on. It implements request.Quota.
type Body struct {
	Slot
	reserved int64
}

// Reserve counts n bytes until Free, or refuses them.
func (b *Body) Reserve(n int) error {
	err := b.quota.Reserve(int64(n))
	if err == nil {
		b.reserved += int64(n)
	}
	return err
}

// Free says that the body is no longer in memory.
func (b *Body) Free() {
	b.quota.Release(b.reserved)
	b.reserved = 0
}
