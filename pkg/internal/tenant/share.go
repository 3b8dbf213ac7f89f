package tenant

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/inspect"
	"github.com/weirproject/weir/pkg/internal/refusal"
)

// OverrunsPerSecond is how many refusals for a limit are answered at once.
const (
	OverrunsPerSecond = 100
	maxBackoff        = 5 * time.Second
)

var errTooFast = refusal.New(api.ReasonLimit, "the sandbox opens connections or cancels requests more than %d times a second", ConnectionsPerSecond)

// scanners is how many scans of one sandbox run at once: half the processors,
// so that its compression bombs leave the other half to its neighbours.
var scanners = max(1, runtime.GOMAXPROCS(0)/2)

// Scan runs a scan when it is the flow's turn, unless the flow is not scanned.
func (f *Flow) Scan(scan func(*inspect.Scanner) error) error {
	if !f.Scans() {
		return nil
	}
	if err := f.takeTurn(); err != nil {
		return err
	}
	defer f.endTurn()
	return scan(f.tenant.Scanner())
}

func (f *Flow) takeTurn() error {
	select {
	case f.tenant.turns <- struct{}{}:
		return nil
	default:
	}
	select {
	case f.tenant.turns <- struct{}{}:
		return nil
	case <-f.ctx.Done():
		return f.Err()
	}
}

func (f *Flow) endTurn() { <-f.tenant.turns }

// Guard is the scanner's, but takes turns, and holds none while it waits for the sender.
func (f *Flow) Guard(body io.Reader, h http.Header, w inspect.Watch) io.ReadCloser {
	if !f.Scans() {
		return io.NopCloser(body)
	}
	source := &turnTaker{flow: f, body: body}
	return guard{f.tenant.Scanner().Guard(source, h, w), source}
}

// turnTaker takes a turn after each read, for the scan of what was read.
type turnTaker struct {
	flow    *Flow
	body    io.Reader
	holding bool
}

func (t *turnTaker) Read(p []byte) (int, error) {
	t.yield()
	n, err := t.body.Read(p)
	if ended := t.flow.takeTurn(); ended != nil {
		return 0, ended
	}
	t.holding = true
	return n, err
}

func (t *turnTaker) yield() {
	if t.holding {
		t.holding = false
		t.flow.endTurn()
	}
}

type guard struct {
	io.ReadCloser
	source *turnTaker
}

func (g guard) Read(p []byte) (int, error) {
	defer g.source.yield()
	return g.ReadCloser.Read(p)
}

// Pace counts work that is cheap for a guest and dear for Weir as so many new
// connections. It returns how long the guest is to wait, or refuses it.
func (t *Tenant) Pace(connections int) (time.Duration, error) {
	now := time.Now()
	turn := t.arrivals.ReserveN(now, connections)
	pause := turn.DelayFrom(now)
	if pause > maxPause {
		turn.CancelAt(now)
		return 0, errTooFast
	}
	if pause > 0 && t.slowed.Allow() {
		t.Log(&api.Event{
			Kind: api.KindConn, Verdict: api.VerdictFlag, Reason: api.ReasonLimit,
			Detail: fmt.Sprintf("the sandbox is being slowed to %d new connections and cancelled requests a second", ConnectionsPerSecond),
		})
	}
	return pause, nil
}

// Backoff returns how long to wait before a refusal is answered. A client that
// runs into a limit again and again, without a pause of its own, is given one.
func (t *Tenant) Backoff(refused *refusal.Error) time.Duration {
	if refused.Reason != api.ReasonLimit {
		return 0
	}
	turn := t.overruns.Reserve()
	pause := turn.Delay()
	if pause > maxBackoff {
		turn.Cancel()
	}
	return min(pause, maxBackoff)
}
