// Package refusal is the one error type that every stage uses to stop traffic.
// It must not know the protocol in which the client will be answered.
package refusal

import (
	"errors"
	"fmt"

	"github.com/weirproject/weir/pkg/api"
)

// Error stops an exchange. Its text reaches both the guest and the flow log,
// so it never holds a secret.
type Error struct {
	Reason api.Reason
	// Detail tells an agent what was wrong and how to correct course.
	Detail string
	// Rule and RuleAt name the deciding rule, if there is one.
	Rule, RuleAt string
	// Detector and Fingerprint describe a secret that was found.
	Detector, Fingerprint string
}

// New returns a refusal with a formatted detail.
func New(reason api.Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return string(e.Reason) + ": " + e.Detail }

// As returns the refusal in err's chain, or nil.
func As(err error) *Error {
	r, _ := errors.AsType[*Error](err)
	return r
}

// Describe writes the refusal into the event of the exchange that it stopped.
// A failure beyond Weir is an error, not a denial.
func (e *Error) Describe(ev *api.Event) {
	ev.Verdict, ev.Reason, ev.Detail = api.VerdictDeny, e.Reason, e.Detail
	ev.Detector, ev.Fingerprint = e.Detector, e.Fingerprint
	if e.Reason == api.ReasonUpstream {
		ev.Verdict = api.VerdictError
		return
	}
	ev.Rule, ev.RuleAt = e.Rule, e.RuleAt
}
