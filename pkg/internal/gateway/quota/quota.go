// Package quota bounds what one sandbox takes of the gateway: processor time,
// memory, and the rate of new connections. It must not know what the work is.
package quota

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

// Quota is one sandbox's share. It is safe for concurrent use.
type Quota struct {
	id       string
	activity *Activity
	// slots is the semaphore for expensive work.
	slots chan struct{}
	// starting is the semaphore of Yield.
	starting chan struct{}
	cpu      cpuQuota
	account  *memory.Account
	// reserved has what Reserve has counted.
	reserved memory.Lease

	connections, refusals *rate.Limiter
}

// New returns the quota of a sandbox, which may open burst connections at once.
// The sandboxes of one gateway share activity and pool.
func New(sandbox string, activity *Activity, pool *memory.Pool, burst int) *Quota {
	account := pool.NewAccount()
	return &Quota{
		account: account, reserved: account.Lease(),
		id: sandbox, activity: activity, slots: make(chan struct{}, slotsPerSandbox), starting: make(chan struct{}, slotsPerSandbox),
		connections: rate.NewLimiter(ConnectionsPerSecond, burst),
		refusals:    rate.NewLimiter(LimitRefusalsPerSecond, LimitRefusalsPerSecond),
	}
}

// Account returns the sandbox's part of the node's memory.
func (q *Quota) Account() *memory.Account { return q.account }

// Reserve counts bytes that are about to be read into memory, or refuses them.
func (q *Quota) Reserve(n int64) error { return q.reserve(&q.reserved, int(n)) }

// Release undoes Reserve.
func (q *Quota) Release(n int64) { q.reserved.Give(int(n)) }

func (q *Quota) reserve(lease *memory.Lease, n int) error {
	err := lease.Take(n)
	if err == nil {
		q.spend(time.Now(), time.Duration(n)*byteCost)
	}
	return err
}

// Body is what one flow and its body draw on. It implements request.Quota.
type Body struct {
	Slot
	lease memory.Lease
	kept  bool
}

// Body returns one that holds nothing yet. Waiting for its slot ends with ctx.
func (q *Quota) Body(ctx context.Context) Body {
	return Body{Slot: q.Slot(ctx), lease: q.account.Lease()}
}

// Lease returns the memory that Free gives back.
func (b *Body) Lease() *memory.Lease { return &b.lease }

// Reserve counts n bytes that are about to be read into memory, or refuses them.
func (b *Body) Reserve(n int) error { return b.quota.reserve(&b.lease, n) }

// Keep says that the body stays in memory after its flow's end.
func (b *Body) Keep() { b.kept = true }

// End is Free, unless Keep has been called.
func (b *Body) End() {
	if !b.kept {
		b.Free()
	}
}

// Free says that the body is no longer in memory.
func (b *Body) Free() { b.lease.Close() }
