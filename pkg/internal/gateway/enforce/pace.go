package enforce

import (
	"fmt"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// OverrunsPerSecond is how many refusals for a limit are answered at once.
const (
	OverrunsPerSecond = 100
	maxBackoff        = 5 * time.Second
)

var errTooFast = refusal.New(api.ReasonLimit, "the sandbox opens connections or cancels requests more than %d times a second", ConnectionsPerSecond)

// Pace counts work that is cheap for a guest and dear for Weir as so many new
// connections. It returns how long the guest is to wait, or refuses it.
func (sb *Sandbox) Pace(connections int) (time.Duration, error) {
	now := time.Now()
	turn := sb.arrivals.ReserveN(now, connections)
	pause := turn.DelayFrom(now)
	if pause > maxPause {
		turn.CancelAt(now)
		return 0, errTooFast
	}
	if pause > 0 && sb.slowed.Allow() {
		sb.Log(&api.Event{
			Kind: api.KindConn, Verdict: api.VerdictFlag, Reason: api.ReasonLimit,
			Detail: fmt.Sprintf("the sandbox is being slowed to %d new connections and cancelled requests a second", ConnectionsPerSecond),
		})
	}
	return pause, nil
}

// Backoff returns how long to wait before a refusal is answered. A client that
// runs into a limit again and again, without a pause of its own, is given one.
func (sb *Sandbox) Backoff(refused *refusal.Error) time.Duration {
	if refused.Reason != api.ReasonLimit {
		return 0
	}
	turn := sb.overruns.Reserve()
	pause := turn.Delay()
	if pause > maxBackoff {
		turn.Cancel()
	}
	return min(max(pause, sb.queue(refusalCost)), maxBackoff)
}
