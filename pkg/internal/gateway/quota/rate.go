package quota

import (
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

const (
	// New connections past this rate are delayed, by at most maxDelay.
	ConnectionsPerSecond = 500
	maxDelay             = time.Second
	// LimitRefusalsPerSecond is how many refusals for a limit are answered without delay.
	LimitRefusalsPerSecond = 100
	maxBackoff             = 5 * time.Second
)

var errTooFast = refusal.New(api.ReasonLimit, "the sandbox opens connections or cancels requests more than %d times a second", ConnectionsPerSecond)

// TakeConnections takes n tokens from the connection rate limiter. It returns how
// long the guest is to wait, or refuses it.
func (q *Quota) TakeConnections(n int) (time.Duration, error) {
	now := time.Now()
	tokens := q.connections.ReserveN(now, n)
	delay := tokens.DelayFrom(now)
	if delay > maxDelay {
		tokens.CancelAt(now)
		return 0, errTooFast
	}
	return delay, nil
}

// ChargeConnection charges the CPU quota for setting a connection up, and returns
// how long that has to wait.
func (q *Quota) ChargeConnection() time.Duration { return q.prepay(connectionCost) }

// Backoff returns how long to wait before a refusal is answered. A client that
// runs into a limit again and again, without a pause of its own, is given one.
func (q *Quota) Backoff(refused *refusal.Error) time.Duration {
	if refused.Reason != api.ReasonLimit {
		return 0
	}
	token := q.refusals.Reserve()
	delay := token.Delay()
	if delay > maxBackoff {
		token.Cancel()
	}
	return min(max(delay, q.prepay(refusalCost)), maxBackoff)
}
