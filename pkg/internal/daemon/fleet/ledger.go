package fleet

import (
	"maps"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// slotsPerPeriod is how finely a budget's period slides.
	slotsPerPeriod = 60
	// abandoned is how long a lease that has run out waits for its node to come
	// back and say how much of it was used.
	abandoned = 24 * time.Hour
	// ceiling keeps sums from overflowing. It is past every limit.
	ceiling = policy.MaxLimit*policy.Unit + 1
)

// ledger is a shared budget as Nomad stores it. Amounts are in millionths, and
// times in seconds by Nomad's clock. A lease counts as spent until its holder
// says otherwise, which is why no failure can lead to overspending.
type ledger struct {
	// Spent holds amounts by a time that is no earlier than when they were spent.
	Spent  map[int64]int64  `json:"spent"`
	Leases map[string]lease `json:"leases"`
}

// lease is one node's entry. Its keys are short, since all must fit in one variable.
type lease struct {
	// Run tells the holder from an earlier process on the same node.
	Run   string `json:"r"`
	Held  int64  `json:"h"`
	Until int64  `json:"u"`
	// Settled is all that the holder has moved to Spent, which makes it safe to
	// repeat a write whose outcome is not known.
	Settled int64 `json:"s,omitempty"`
	// Need is an amount that the holder had to refuse.
	Need int64 `json:"n,omitempty"`
}

// claim is what a node has to tell the ledger.
type claim struct {
	node, run string
	// used is all that the node has spent, of which settled is known to be in the ledger.
	used, settled int64
	refunds       []refund
	need          int64
	// until is zero to hand the lease back and take no other.
	until time.Time
}

// refund is an amount that was settled and then handed back.
type refund struct {
	at     time.Time
	amount int64
}

func add(a, b int64) int64 { return min(min(a, ceiling)+min(b, ceiling), ceiling) }

// renew settles a node's lease, and returns the amount of its next.
func (l *ledger) renew(b *policy.Budget, c claim, now time.Time) int64 {
	if l.Spent == nil || l.Leases == nil {
		l.Spent, l.Leases = map[int64]int64{}, map[string]lease{}
	}
	if old := l.Leases[c.node]; old.Run == c.run {
		c.settled = old.Settled
	} else {
		l.spend(b, old.Held, time.Unix(min(old.Until, now.Unix()+1), 0))
	}
	delete(l.Leases, c.node)
	l.spend(b, c.used-c.settled, now)
	for _, r := range c.refunds {
		l.refund(b, r)
	}
	l.expire(b, now)
	if c.until.IsZero() {
		return 0
	}
	held := l.share(b, c.need, now)
	own := lease{Run: c.run, Held: held, Until: c.until.Unix() + 1, Settled: c.used}
	if c.need > held {
		own.Need = c.need
	}
	l.Leases[c.node] = own
	return held
}

func (l *ledger) spend(b *policy.Budget, amount int64, at time.Time) {
	if amount <= 0 {
		return
	}
	width := max(1, int64(b.Per.Seconds())/slotsPerPeriod)
	slot := (at.Unix()/width + 1) * width
	if b.Per == 0 {
		// One slot will do. It has the latest time, in case the budget is given a period.
		for earlier, spent := range l.Spent {
			slot, amount = max(slot, earlier), add(amount, spent)
		}
		clear(l.Spent)
	}
	l.Spent[slot] = add(l.Spent[slot], amount)
}

// refund takes from the oldest slots that could hold the amount, which errs
// towards remembering too much.
func (l *ledger) refund(b *policy.Budget, r refund) {
	for _, slot := range slices.Sorted(maps.Keys(l.Spent)) {
		if slot >= r.at.Unix() || b.Per == 0 {
			taken := min(r.amount, l.Spent[slot])
			l.Spent[slot], r.amount = l.Spent[slot]-taken, r.amount-taken
		}
	}
}

func (l *ledger) expire(b *policy.Budget, now time.Time) {
	for node, lease := range l.Leases {
		if until := time.Unix(lease.Until, 0); now.Sub(until) > abandoned || b.Per > 0 && now.Sub(until) > b.Per {
			l.spend(b, lease.Held, until)
			delete(l.Leases, node)
		}
	}
	maps.DeleteFunc(l.Spent, func(slot, amount int64) bool {
		return amount == 0 || b.Per > 0 && now.Sub(time.Unix(slot, 0)) > b.Per
	})
}

func (l *ledger) spent() (total int64) {
	for _, amount := range l.Spent {
		total = add(total, amount)
	}
	return total
}

// share returns a further node's lease: its part of half of what is left, so
// that a newcomer finds some too, or more if it needs more and that is free.
func (l *ledger) share(b *policy.Budget, need int64, now time.Time) int64 {
	left := max(0, b.Limit-l.spent())
	free, holders, wanted := left, int64(1), int64(0)
	for _, lease := range l.Leases {
		if free = max(0, free-lease.Held); lease.Until <= now.Unix() {
			continue
		}
		if holders++; lease.Need <= left {
			wanted = max(wanted, lease.Need)
		}
	}
	share := (left - wanted) / (2 * holders)
	if b.Limit%policy.Unit == 0 {
		// A part of a request is of no use to anybody, but the last whole one is.
		if share -= share % policy.Unit; wanted == 0 {
			share = max(share, policy.Unit)
		}
	}
	if need <= free {
		share = max(share, need)
	}
	return min(share, free)
}
