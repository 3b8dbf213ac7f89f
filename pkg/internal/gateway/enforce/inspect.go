package enforce

import (
	"io"
	"net/http"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// maxFindings is how many flags one flow logs. A refusal is always logged.
const maxFindings = 16

// modeFor says what settings do about a finding.
func modeFor(found scan.Finding, settings policy.Inspect) policy.Mode {
	switch {
	case found.Reason == api.ReasonUnscannable:
		return settings.Unscannable
	case slices.Contains(settings.Except, found.Detector), !found.Held && slices.Contains(settings.Except, found.Fingerprint):
		return policy.Off
	case !found.Precise && settings.Secrets != policy.Off:
		return policy.Flag
	}
	return settings.Secrets
}

func (f *Flow) modeFor(found scan.Finding) policy.Mode {
	if f.sandbox.lineage.remembers(writtenBy, f.query.Host, found.Fingerprint) {
		return policy.Off
	}
	return modeFor(found, f.settings())
}

// answerFinding logs a finding that was made in the traffic that ev describes,
// and returns a refusal if the mode calls for one.
func (sb *Sandbox) answerFinding(found scan.Finding, mode policy.Mode, ev api.Event) error {
	if mode == policy.Off {
		return nil
	}
	refused := &refusal.Error{Reason: found.Reason, Detail: found.Detail, Detector: found.Detector, Fingerprint: found.Fingerprint}
	if mode == policy.Redact {
		refused.Detail += ", in a place or a form where it cannot be redacted"
	}
	ev.Kind = api.KindFinding
	if refused.Describe(&ev); mode != policy.Flag {
		sb.logFinding(&ev, found)
		return refused
	}
	ev.Verdict = api.VerdictFlag
	sb.logFinding(&ev, found)
	sb.reactTo(&ev, found.Reason == api.ReasonSecret && !found.Precise)
	return nil
}

// logFinding logs a secret once for each host and each thing that is done about
// it, since an agent sends its whole history on every turn.
func (sb *Sandbox) logFinding(ev *api.Event, found scan.Finding) {
	if found.Held {
		ev.Severity = api.SeverityCritical // the guest should never have had it
	}
	if found.Reason != api.ReasonSecret || sb.lineage.remember(loggedFor, sb.ID, ev.DstHost, found.Fingerprint, string(ev.Verdict), ev.Action) {
		sb.record(ev, true)
	}
}

// Scans reports whether anything that inspection could find matters to the flow.
func (f *Flow) Scans() bool {
	settings := f.settings()
	return settings.Secrets != policy.Off || settings.Unscannable == policy.Deny
}

// Watch answers a scan of what the flow sends, by the settings in force when
// each finding is made. Expected, which may be nil, names matches that belong.
func (f *Flow) Watch(expected func([]byte) bool) scan.Watch {
	return scan.Watch{
		Memory:  f.Memory(),
		Ignore:  func(match []byte) bool { return f.opened.Wallet.Own(match) || expected != nil && expected(match) },
		Allowed: func(found scan.Finding) bool { return f.modeFor(found) == policy.Off },
		Found: func(found scan.Finding) error {
			mode := f.modeFor(found)
			if mode == policy.Flag && f.isNew(found) && f.findings.Add(1) > maxFindings {
				return nil
			}
			return f.sandbox.answerFinding(found, mode, f.finding())
		},
	}
}

// isNew reports whether a finding that is flagged would get a record.
func (f *Flow) isNew(found scan.Finding) bool {
	return !f.sandbox.lineage.remembers(loggedFor, f.sandbox.ID, f.query.Host, found.Fingerprint, string(api.VerdictFlag), "")
}

// Scrubbed logs that a reply held a credential's real secret. It is the
// service's doing, so no reaction counts it.
func (f *Flow) Scrubbed(name string) {
	if !f.scrubbed.Swap(true) {
		ev := f.finding()
		ev.Detector, ev.Severity = "held:"+name, api.SeverityMedium
		f.flag(ev, refusal.New(api.ReasonSecret, "the reply held the real secret of %q, which was replaced", name))
	}
}

// flag logs what a flow was not refused for, and sets off no reaction.
func (f *Flow) flag(ev api.Event, why *refusal.Error) {
	ev.Verdict, ev.Reason, ev.Detail, ev.Rule, ev.RuleAt = api.VerdictFlag, why.Reason, why.Detail, why.Rule, why.RuleAt
	f.sandbox.record(&ev, true)
}

// finding returns an event about the flow, with an id of its own.
func (f *Flow) finding() api.Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	ev := f.event
	ev.Kind, ev.Flow, ev.ID = api.KindFinding, ev.ID, ""
	// These are the exchange's, and would be counted twice.
	ev.InputTokens, ev.OutputTokens, ev.CachedTokens, ev.CacheWriteTokens, ev.ToolCalls, ev.Redacted = 0, 0, 0, 0, nil, nil
	return ev
}

// DropBody says that the request's body is no longer in memory.
func (f *Flow) DropBody() { f.body.Free() }

// inspectBody runs work that holds a CPU slot if it looks into the request's body.
func (f *Flow) inspectBody(work func()) {
	if r := f.query.HTTP; r != nil {
		r.Body.Inspect(work)
	} else {
		work()
	}
}

// Scan runs a scan in a CPU slot, unless the flow is not scanned.
func (f *Flow) Scan(scan func(*scan.Scanner) error) error {
	if !f.Scans() {
		return nil
	}
	return f.sandbox.Compute(f.ctx, func() error { return scan(f.sandbox.Scanner()) })
}

// ScanText scans a whole text that the flow is to send.
func (f *Flow) ScanText(text []byte) error {
	if len(text) < scan.MinHeld {
		return nil
	}
	return f.Scan(func(s *scan.Scanner) error { return s.Whole(text, nil, f.Watch(nil)) })
}

// Guard is the scanner's, but scans in a CPU slot, and holds none while it waits for the sender.
func (f *Flow) Guard(body io.Reader, h http.Header, w scan.Watch) io.ReadCloser {
	if !f.Scans() {
		return io.NopCloser(body)
	}
	return f.sandbox.Filter(f.ctx, body, func(r io.Reader) io.ReadCloser { return f.sandbox.Scanner().Guard(r, h, w) })
}
