package enforce

// One sandbox's flood must not stand before a neighbour's request, in Go's run
// queue or in the kernel's queue of connections, which all sandboxes share.

import "time"

const (
	// fewFlows is how many flows a sandbox may have under way before its work queues.
	fewFlows = 64
	// fewWaiting is how many connections may wait to be accepted before that work pauses, for up to maxPause.
	fewWaiting = 16
	maxPause   = time.Second
)

// WatchBacklog takes a function that says how many connections wait to be accepted.
func (r *Registry) WatchBacklog(waiting func() int) { r.backlog.Store(&waiting) }

func (sb *Sandbox) crowded() bool {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return len(sb.flows) >= fewFlows
}

// AwaitTurn comes before a request is looked at. It waits only while the gateway has other work ready.
func (sb *Sandbox) AwaitTurn() {
	if sb.crowded() {
		sb.Yield(sb.registry.awaitAccepts)
	}
}

// AwaitConnectionsTurn comes before anything is read from a new connection.
func (sb *Sandbox) AwaitConnectionsTurn() {
	sb.mu.Lock()
	many := len(sb.conns) >= fewFlows
	sb.mu.Unlock()
	if many {
		sb.Yield(sb.registry.awaitAccepts)
	}
}

func (r *Registry) awaitAccepts() {
	waiting := r.backlog.Load()
	for began := time.Now(); waiting != nil && (*waiting)() > fewWaiting && time.Since(began) < maxPause; {
		time.Sleep(5 * time.Millisecond)
	}
}

// replyTurn has a crowded sandbox's replies scrubbed within its share of the processors.
type replyTurn struct{ *Flow }

func (f replyTurn) Acquire() error {
	if !f.sandbox.crowded() {
		return nil
	}
	f.replySlot = f.sandbox.Slot(f.ctx)
	f.sandbox.Yield(f.sandbox.registry.awaitAccepts)
	return f.replySlot.Acquire()
}

func (f replyTurn) Release() { f.replySlot.Release() }
