package enforce

// Nothing leaves without a record. Before a flow sends or is held, its intent is in
// the journal, where it stays until the log has the flow's closing record.

import (
	"context"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// ErrUnlogged refuses traffic that would leave no record.
var ErrUnlogged = refusal.New(api.ReasonUpstream, "Weir cannot keep its flow log at present, and lets nothing out unlogged; try again later")

// Journal is a Log that can keep a record beyond the life of the process.
type Journal interface {
	// Intend returns once ev would be logged even after a kill. It replaces an earlier
	// intent with the same id, and may wait for the sandbox's earlier records.
	Intend(ctx context.Context, ev *api.Event) error
	// Conclude is Record for the closing record of an intent. It may wait likewise.
	Conclude(ev *api.Event)
	// Backlogged says that the sandbox has as many records waiting as it may.
	Backlogged(sandbox string) bool
}

// plainLog is the Journal of a Log that is none.
type plainLog struct{ Log }

func (plainLog) Intend(context.Context, *api.Event) error { return nil }
func (l plainLog) Conclude(ev *api.Event)                 { l.Record(ev) }
func (plainLog) Backlogged(string) bool                   { return false }

func (r *Registry) journal() Journal {
	if j, ok := r.cfg.Log.(Journal); ok {
		return j
	}
	return plainLog{r.cfg.Log}
}

// unmasked has the texts of an intent in which a scanner found nothing, so that the
// closing record need not have them scanned again.
type unmasked struct {
	scanner               *scan.Scanner
	host, path, statement string
}

// intend writes the flow's intent: that it is about to be sent, or to be held.
func (f *Flow) intend(verdict api.Verdict) error {
	ev := records.Get().(*api.Event)
	defer records.Put(ev)
	f.mu.Lock()
	*ev = f.event
	f.mu.Unlock()
	ev.Time, ev.Verdict = f.start, verdict
	f.sandbox.attribute(ev)
	f.sandbox.mask(ev, !f.named, &f.unmasked)
	err := f.sandbox.registry.journal().Intend(f.ctx, ev)
	f.intended = f.intended || err == nil
	return err
}

// Intend is called before a lookup goes upstream, and may refuse it. If it does not,
// it gives ev an id, and Conclude logs ev.
func (sb *Sandbox) Intend(ctx context.Context, ev *api.Event) error {
	intent := *ev
	intent.ID, intent.Time = flowid.New(), time.Now()
	sb.attribute(&intent)
	sb.mask(&intent, true, new(unmasked))
	err := sb.registry.journal().Intend(ctx, &intent)
	if err == nil {
		ev.ID = intent.ID
	}
	return err
}

// Conclude is Log for an event that Intend has let go.
func (sb *Sandbox) Conclude(ev *api.Event) {
	sb.conclude(ev, true, new(unmasked))
	sb.react(ev)
}

// conclude never folds, since the flow may have left.
func (sb *Sandbox) conclude(ev *api.Event, maskHost bool, known *unmasked) {
	sb.attribute(ev)
	sb.mask(ev, maskHost, known)
	sb.registry.journal().Conclude(ev)
}

// LogFailed ends the flows that are sending. It is called once the log's Err fails,
// so that each flow either sees that or is seen here.
func (r *Registry) LogFailed() {
	for _, sb := range r.All() {
		for _, f := range sb.running() {
			f.mu.Lock()
			committed := f.committed
			f.mu.Unlock()
			if committed {
				f.End(ErrUnlogged)
			}
		}
	}
}
