package dnsproxy

import (
	"net/netip"
	"sync"

	"golang.org/x/time/rate"

	"github.com/weirproject/weir/pkg/api"
)

// Each sandbox's limits. With the number of ports, they bound the resolver's
// goroutines. A query past them gets no answer, so that the client tries again.
const (
	QueriesPerSecond = 500
	QueryBurst       = 1000
	MaxPending       = 256
	MaxConnections   = 16
)

type quota struct {
	rate           *rate.Limiter
	pending, conns int
	excess         int
	// flooding lasts from an excess to the end of the first second without one.
	flooding bool
	// working is held while one of its queries takes the processor. So a flood waits
	// here and runs into MaxPending, where it would else outrun the reader that all share.
	working sync.Mutex
}

type quotas struct {
	mu sync.Mutex
	of map[netip.Addr]*quota
}

// change runs fn on a guest's quota, and counts a false as an excess.
func (qs *quotas) change(guest netip.Addr, fn func(*quota) bool) bool {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.of[guest]
	if q == nil {
		q = &quota{rate: rate.NewLimiter(QueriesPerSecond, QueryBurst)}
		qs.of[guest] = q
	}
	if !fn(q) {
		q.excess, q.flooding = q.excess+1, true
		return false
	}
	return true
}

func (qs *quotas) startQuery(x *exchange) bool {
	return qs.change(x.src.Addr(), func(q *quota) bool {
		x.working = &q.working
		// Dropping is the quickest way to the queries of others, which wait behind a flood's.
		return (!x.behind || !q.flooding) && q.rate.Allow() && take(&q.pending, MaxPending)
	})
}

func (qs *quotas) endQuery(guest netip.Addr) {
	qs.change(guest, func(q *quota) bool { q.pending--; return true })
}

func (qs *quotas) startConn(guest netip.Addr) bool {
	return qs.change(guest, func(q *quota) bool { return take(&q.conns, MaxConnections) })
}

func (qs *quotas) endConn(guest netip.Addr) {
	qs.change(guest, func(q *quota) bool { q.conns--; return true })
}

func take(used *int, limit int) bool {
	if *used >= limit {
		return false
	}
	*used++
	return true
}

// sweep returns the excesses since the last sweep, and forgets quiet guests.
func (qs *quotas) sweep() map[netip.Addr]int {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	excesses := map[netip.Addr]int{}
	for guest, q := range qs.of {
		if q.flooding = q.excess > 0; q.flooding {
			excesses[guest], q.excess = q.excess, 0
		} else if q.pending == 0 && q.conns == 0 && q.rate.Tokens() >= QueryBurst {
			delete(qs.of, guest)
		}
	}
	return excesses
}

func (r *Resolver) logExcess() {
	for addr, count := range r.quotas.sweep() {
		if guest := r.find(addr); guest != nil {
			guest.Log(&api.Event{
				Kind: api.KindDNS, Verdict: api.VerdictDeny, Reason: api.ReasonLimit, SrcIP: addr.String(), Count: count,
				Detail: "more DNS queries or connections than a sandbox may have",
			})
		}
	}
}
