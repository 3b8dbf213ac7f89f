// Package memory counts what guests make the gateway hold. A Pool is the node's
// memory, an Account is one sandbox's part of it, and a Lease is what one
// connection, flow or buffer holds of that. It must not know what the bytes are.
package memory

import (
	"cmp"
	"math"
	"sync/atomic"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

const (
	// DefaultQuota is the most that one sandbox may hold, unless Limits says otherwise.
	DefaultQuota = 256 << 20
	// The last quarter of a pool is kept for modest sandboxes: those that hold at
	// most maxModest, and at most one part in modestShare of what is free.
	maxModest, modestShare = 12 << 20, 16
)

// Limits are in bytes. A Pool of 0 has no bound, and a Quota of 0 is the default.
type Limits struct{ Pool, Quota int64 }

// Pool is the memory that all sandboxes share. It is safe for concurrent use,
// once its Limits are set.
type Pool struct {
	Limits         Limits
	used, refusals atomic.Int64
}

// Usage describes a pool at one moment.
type Usage struct {
	Size, Used int64
	// Refusals counts from the start.
	Refusals int64
}

// Usage returns how full the pool is.
func (p *Pool) Usage() Usage { return Usage{p.Limits.Pool, p.used.Load(), p.refusals.Load()} }

// Account is one sandbox's part of a pool. It is safe for concurrent use.
type Account struct {
	pool *Pool
	// spare is the part of held that was taken while memory was plentiful, and only
	// for speed. It makes no sandbox less modest.
	held, spare atomic.Int64
}

// NewAccount returns an empty account.
func (p *Pool) NewAccount() *Account { return &Account{pool: p} }

// Held returns how much the sandbox holds.
func (a *Account) Held() int64 { return a.held.Load() }

// priority says how full a quota and a pool may be for a charge, in parts of whole.
type priority struct{ quota, pool int64 }

const whole = 32

var (
	spare  = priority{quota: whole / 4, pool: whole / 4}
	normal = priority{quota: whole, pool: whole * 3 / 4}
	first  = priority{quota: whole + 1, pool: whole*3/4 + 1}
)

func (a *Account) bounds(by priority) (quota, shared, size int64) {
	size = cmp.Or(a.pool.Limits.Pool, math.MaxInt64)
	return cmp.Or(a.pool.Limits.Quota, DefaultQuota) / whole * by.quota, size / whole * by.pool, size
}

// Short reports whether the sandbox's quota or the node's pool is more than half full.
func (a *Account) Short() bool {
	quota, shared, _ := a.bounds(priority{quota: whole / 2, pool: whole / 2})
	return a.held.Load() > quota || a.pool.used.Load() > shared
}

// take never counts what it refuses, not even for a moment, in which that would
// have a neighbour refused.
func (a *Account) take(n int64, by priority) error {
	quota, shared, size := a.bounds(by)
	var held int64
	for {
		if held = a.held.Load() + n; held > quota {
			return a.refuse(by, "the sandbox's connections and requests hold %d MiB of Weir's memory, and this would pass the limit of %d MiB; send fewer at once",
				(held-n)>>20, cmp.Or(a.pool.Limits.Quota, DefaultQuota)>>20)
		}
		if a.held.CompareAndSwap(held-n, held) {
			break
		}
	}
	for {
		used := a.pool.used.Load() + n
		if used > shared && (by == spare || held-a.spare.Load() > min(maxModest, (size-used)/modestShare)) {
			a.held.Add(-n)
			return a.refuse(by, "the node's %d MiB of memory for traffic are nearly used up, and this sandbox holds %d MiB of them; send fewer requests at once, or try again later",
				size>>20, (held-n)>>20)
		}
		if a.pool.used.CompareAndSwap(used-n, used) {
			return nil
		}
	}
}

var errNoSpare = refusal.New(api.ReasonLimit, "there is no memory to spare")

func (a *Account) refuse(by priority, format string, first, second int64) error {
	if by == spare {
		return errNoSpare
	}
	a.pool.refusals.Add(1)
	return refusal.New(api.ReasonLimit, format, first, second)
}

func (a *Account) give(n int64) {
	a.pool.used.Add(-n)
	a.held.Add(-n)
}
