package tunnel

import (
	"context"
	"time"
)

// Drain returns when no flow is left. The caller has stopped bringing new ones.
func (r *Relay) Drain(ctx context.Context) error {
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for {
		r.mu.Lock()
		left := len(r.flows)
		r.mu.Unlock()
		if left == 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
		}
	}
}
