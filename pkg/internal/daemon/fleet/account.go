package fleet

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/internal/policy"
)

// account is a node's side of one ledger. Its amounts are running totals, which
// are only ever subtracted from each other, and so may wrap around.
type account struct {
	pool      *Pool
	path, run string
	due       bell

	mu     sync.Mutex
	budget *policy.Budget // as the rules last had it
	wanted time.Time
	// used is all that was spent here. It may grow to bound, until the lease ends.
	used, bound int64
	until       time.Time
	leasedFor   *policy.Budget
	// settled is the part of used that the ledger is known to have, and spent
	// the ledger's total at that time.
	settled, spent int64
	// claimed is when used was last sent, and listed that the ledger may have a lease of ours.
	claimed time.Time
	listed  bool
	refunds []refund
	need    int64
	needed  time.Time
	renewed chan struct{} // closed after the next renewal, if somebody waits for it
}

// maxRefunds bounds those that wait for Nomad. Further ones are lost.
const maxRefunds = 10_000

// leased reports whether the lease is good for a budget: not one that ran out,
// or was taken under another limit.
func (a *account) leased(b *policy.Budget) bool {
	return a.leasedFor != nil && a.leasedFor.Limit == b.Limit && a.leasedFor.Per == b.Per && time.Now().Before(a.until)
}

func (a *account) want(b *policy.Budget) <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.budget, a.wanted = b, time.Now(); a.leased(b) {
		return nil
	}
	if a.renewed == nil {
		a.renewed = make(chan struct{})
	}
	a.due.ring()
	return a.renewed
}

// Take spends from the lease. It never waits: what it has to refuse it asks for,
// so that the client's next try passes if the fleet has that much left.
func (a *account) Take(b *policy.Budget, amount int64, _ time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	least := amount
	if amount == 0 && b.Meter != policy.ByRequest {
		least = 1
	}
	if least > 0 && (!a.leased(b) || least > a.bound-a.used) {
		if a.wanted = time.Now(); least <= b.Limit {
			a.need, a.needed = least, a.wanted
			a.due.ring()
		}
		return false
	}
	if a.spend(amount); least >= a.need {
		a.need = 0
	}
	return true
}

func (a *account) spend(amount int64) {
	a.used = a.settled + add(a.used-a.settled, amount)
	if a.used-a.settled > (a.bound-a.settled)/2 {
		a.due.ring()
	}
}

// Add spends whatever is left, or hands back what was spent at a time.
func (a *account) Add(_ *policy.Budget, amount int64, at time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case amount >= 0:
		a.spend(amount)
	case at.After(a.claimed):
		a.used += amount
	case len(a.refunds) < maxRefunds:
		a.refunds = append(a.refunds, refund{at, -amount})
		a.due.ring()
	}
}

// Spent leaves out what other nodes have used of their present leases.
func (a *account) Spent(*policy.Budget) int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return add(a.spent, a.used-a.settled)
}

// Save has nothing to do: after a crash, the whole lease counts as spent.
func (a *account) Save() error { return nil }

func (a *account) keep() {
	p := a.pool
	failing := false
	for a.due.wait(p.ctx, p.fleet.period()) {
		gained, err := a.renew(p.ctx, false)
		if err != nil && !failing && p.ctx.Err() == nil {
			p.log.Warn("cannot renew the lease on a shared budget", "variable", a.path, "error", err)
		}
		if failing = err != nil; gained {
			pause(p.ctx, renewalGap)
		} else {
			pause(p.ctx, retry/2)
		}
	}
	if _, err := a.renew(context.Background(), true); err != nil {
		p.log.Warn("a lease could not be handed back, and counts as spent", "variable", a.path, "error", err)
	}
}

// renew settles the lease and takes the next, unless no sandbox wants one.
// Requests go on meanwhile. It reports false if the ledger had nothing to give.
func (a *account) renew(ctx context.Context, last bool) (gained bool, err error) {
	f, clock, began := a.pool.fleet, a.pool.clock.Load(), time.Now()
	a.mu.Lock()
	b, renewed := a.budget, a.renewed
	if a.renewed = nil; renewed != nil {
		defer close(renewed)
	}
	keep := !last && began.Sub(a.wanted) < max(f.period(), prepareWait)
	if idle := !keep && !a.listed && a.used == a.settled && a.refunds == nil; idle || clock == nil {
		a.mu.Unlock()
		if idle {
			return true, nil
		}
		return false, errors.New("this node has not reached Nomad yet")
	}
	if !keep {
		a.leasedFor = nil
	}
	c := claim{node: a.pool.node, run: a.run, used: a.used, settled: a.settled, refunds: a.refunds}
	if began.Sub(a.needed) < 2*f.period() {
		c.need = a.need
	}
	// Refunds are sent at most once, since a second time would overspend.
	a.claimed, a.listed, a.refunds = time.Now(), true, nil
	a.mu.Unlock()
	for i := range c.refunds {
		c.refunds[i].at = clock.at(c.refunds[i].at)
	}
	if keep {
		c.until = clock.at(began.Add(f.grace))
	}

	var held int64
	l, _, err := update(ctx, f, a.path, func(l *ledger) error {
		held = l.renew(b, c, clock.at(time.Now()))
		// A lease shrinks before the write, and grows only after it.
		a.mu.Lock()
		defer a.mu.Unlock()
		a.bound = c.used + min(held, a.bound-c.used)
		if keep && a.used-c.used > held {
			// Requests have meanwhile taken more than that from the old lease.
			own := l.Leases[c.node]
			own.Held = a.used - c.used
			l.Leases[c.node] = own
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.settled, a.spent, a.bound, a.listed = c.used, l.spent(), c.used+held, keep
	if keep {
		a.leasedFor, a.until = b, began.Add(f.grace)
	}
	return !keep || held > 0 && held >= c.need, nil
}
