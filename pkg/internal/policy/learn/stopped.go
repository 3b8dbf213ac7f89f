package learn

import (
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// byRules reports whether the rules themselves refused a flow.
func byRules(ev *api.Event) bool {
	return ev.Verdict == api.VerdictDeny && (ev.Reason == api.ReasonTooLarge && ev.Rule != "" ||
		slices.Contains([]api.Reason{api.ReasonNoRule, api.ReasonRule, api.ReasonAmbiguous}, ev.Reason))
}

// Stopped reports whether something other than the rules' verdict ended a flow, such
// as inspection, a credential, a budget, an approver or the origin.
func Stopped(ev *api.Event) bool {
	return (ev.Verdict == api.VerdictDeny || ev.Verdict == api.VerdictError) && !byRules(ev)
}

// Reinspect says what other settings make of the finding for which a flow was
// refused: allow, deny, or Depends if that rests on whether it can be redacted.
func Reinspect(ev *api.Event, settings policy.Inspect) string {
	mode := settings.Secrets
	switch {
	case ev.Reason == api.ReasonUnscannable:
		mode = settings.Unscannable
	case ev.Reason != api.ReasonSecret:
		return policy.KindDeny
	case slices.Contains(settings.Except, ev.Detector),
		slices.Contains(settings.Except, ev.Fingerprint) && !strings.HasPrefix(ev.Detector, "held:"):
		mode = policy.Off
	}
	switch mode {
	case policy.Deny:
		return policy.KindDeny
	case policy.Flag, policy.Off:
		return policy.KindAllow
	}
	return Depends
}
