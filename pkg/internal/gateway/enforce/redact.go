package enforce

import (
	"errors"
	"net/http"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/redact"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// maxRedactedNamed is how many redacted secrets one record names.
const maxRedactedNamed = 256

var errRedactable = errors.New("the text holds a secret that is to be redacted")

// Redacts reports whether secrets are taken out of the flow's bodies and messages.
func (f *Flow) Redacts() bool { return f.settings().Secrets == policy.Redact }

// Redaction takes the secrets out of one request, or out of the messages of one socket.
type Redaction struct {
	// Table has what was taken out. It counts against the sandbox's memory until Close.
	Table  *redact.Table
	flow   *Flow
	watch  scan.Watch
	prompt bool
	// kept is the table's memory.
	kept memory.Lease
}

// Redaction returns the flow's redaction. Prompt says that the flow leads to a model.
func (f *Flow) Redaction(w scan.Watch, prompt bool) *Redaction {
	table := redact.NewTable(f.sandbox.registry.markerKey)
	table.Memory = f.Memory()
	return &Redaction{Table: table, flow: f, watch: w, prompt: prompt, kept: f.Memory().Part()}
}

// Scan scans a whole body or message, which h describes. It returns the text
// without its secrets, or nil if it has none to take out. A secret that could
// not be taken out refuses it.
func (r *Redaction) Scan(s *scan.Scanner, text []byte, h http.Header) ([]byte, error) {
	f := r.flow
	wanted := func(found scan.Finding) bool { return f.modeFor(found) == policy.Redact }
	if r.Table.Size() == 0 {
		probe := r.watch
		probe.Found = func(found scan.Finding) error {
			if wanted(found) {
				return errRedactable
			}
			return r.watch.Found(found)
		}
		if err := s.Whole(text, h, probe); !errors.Is(err, errRedactable) {
			return nil, err
		}
	}
	redactor := redact.Redactor{Table: r.Table, Scanner: s, Ignore: r.watch.Ignore, Wanted: wanted, Prompt: r.prompt}
	text, findings, err := redactor.Body(text, h)
	if refusal.As(err) != nil {
		return nil, err
	} else if err != nil {
		return nil, refusal.New(api.ReasonTooLarge, "%v: %d lines, or %d MiB", err, redact.MaxLines, redact.MaxBytes>>20)
	}
	if err := r.kept.Set(r.Table.Size()); err != nil {
		return nil, err
	}
	if err := s.Whole(text, h, r.watch); err != nil || findings == nil {
		return nil, err
	}
	for _, found := range findings {
		f.noteRedacted(found)
	}
	return text, nil
}

// Close gives the table's memory back.
func (r *Redaction) Close() { r.kept.Close() }

func (f *Flow) noteRedacted(found scan.Finding) {
	f.Note(func(ev *api.Event) {
		if name := found.Detector + ":" + found.Fingerprint; len(ev.Redacted) < maxRedactedNamed && !slices.Contains(ev.Redacted, name) {
			ev.Redacted = append(ev.Redacted, name)
		}
	})
	ev := f.finding()
	ev.Verdict, ev.Reason, ev.Action, ev.Severity = api.VerdictFlag, api.ReasonSecret, "redact", api.SeverityLow
	ev.Detail, ev.Detector, ev.Fingerprint = found.Detail+", which was redacted", found.Detector, found.Fingerprint
	// A secret that never left is no leak, unless the guest should never have had it.
	if f.sandbox.logFinding(&ev, found); found.Held {
		f.sandbox.react(&ev)
	}
}

// NoteReasoning remembers the secrets that the flow's host wrote in signed text.
// That text has to go back to it unchanged, and tells it nothing new.
func (f *Flow) NoteReasoning(text []byte) {
	for _, m := range f.sandbox.Scanner().Locate(text, scan.Watch{}) {
		if m.Precise && !m.Held {
			f.sandbox.lineage.remember(writtenBy, f.query.Host, m.Fingerprint)
		}
	}
}
