package gateways

import (
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

// A sandbox may have ownQueued bytes of events waiting, or leastQueued while those
// of all come to maxQueued.
const ownQueued, leastQueued, maxQueued = 256 << 10, 2 << 10, 2 << 20

// queue gathers the daemon's own events into batches for the gateway, and sends one
// at a time. It is safe for concurrent use.
type queue struct {
	// Send must not keep the batch.
	Send    func(batch []byte)
	sending sync.Mutex

	mu      sync.Mutex
	pending []byte
	// sizes has each sandbox's part of pending, and packets how many of its refused
	// packets found no room.
	sizes, packets map[string]int
}

// Add queues an event, which it does not keep. It waits for room.
func (q *queue) Add(ev *api.Event) {
	for !q.offer(ev, 0) {
		q.Flush()
	}
}

// AddPacket never waits. Refusals that find no room are counted, and logged as one.
func (q *queue) AddPacket(ev *api.Event) { q.offer(ev, max(1, ev.Count)) }

func (q *queue) offer(ev *api.Event, packets int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := len(q.pending)
	if before == 0 {
		q.sizes, q.packets = map[string]int{}, map[string]int{}
		time.AfterFunc(link.Gather, q.Flush)
	}
	if own := q.sizes[ev.Sandbox]; own >= ownQueued || own >= leastQueued && before >= maxQueued {
		q.packets[ev.Sandbox] += packets
		return false
	}
	q.pending = link.AppendTimed(q.pending, ev)
	q.sizes[ev.Sandbox] += len(q.pending) - before
	return true
}

// Flush returns when all that was added before it has been sent.
func (q *queue) Flush() {
	q.sending.Lock()
	defer q.sending.Unlock()
	q.mu.Lock()
	batch, packets := q.pending, q.packets
	q.pending, q.sizes, q.packets = nil, nil, nil
	q.mu.Unlock()
	for sandbox, n := range packets {
		if n > 0 {
			batch = link.AppendTimed(batch, &api.Event{
				Sandbox: sandbox, Kind: api.KindPacket, Verdict: api.VerdictDeny, Reason: api.ReasonLimit, Count: n,
				Detail: "more refused packets than could be logged one by one",
			})
		}
	}
	if len(batch) > 0 {
		q.Send(batch)
	}
}
