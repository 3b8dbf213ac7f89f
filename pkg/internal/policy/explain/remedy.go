package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/learn"
	"github.com/weirproject/weir/pkg/internal/wire/git"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// stages says what stops a flow for each reason that is not the rules' own, and what helps.
var stages = map[api.Reason]struct{ by, advice string }{
	api.ReasonSecret:            {"inspection", ""},
	api.ReasonUnscannable:       {"inspection", ""},
	api.ReasonDoH:               {"inspection", "no rule allows DNS over HTTP: have the client use the sandbox's resolver"},
	api.ReasonLargeTransfer:     {"inspection", "raise max_transfer in the inspect block"},
	api.ReasonDNSTunnel:         {"the resolver", ""},
	api.ReasonCredentialScope:   {"the credential check", "add the host to the credential's hosts, if it may have the secret"},
	api.ReasonForeignCredential: {"the credential check", "have the client send the sandbox's placeholder, and no key of its own"},
	api.ReasonBadSignature:      {"the credential check", "have the client sign with the sandbox's placeholder"},
	api.ReasonRevoked:           {"a revocation", "give the credential back with `weir credential restore`"},
	api.ReasonBudget:            {"a budget", "raise the budget's limit, or wait for its next period if it has one"},
	api.ReasonApprovalDenied:    {"an approver", ""},
	api.ReasonApprovalTimeout:   {"an approval that timed out", "answer with `weir approval approve` in time, or raise the ask's timeout"},
	api.ReasonPrivateAddress:    {"the address check", "admit the address in an upstream block, if sandboxes may reach it"},
	api.ReasonUpstream:          {"a failure beyond the rules", ""},
	api.ReasonInterrupted:       {"the end of Weir's process", "send it again"},
	api.ReasonLimit:             {"a limit", ""},
	api.ReasonTooLarge:          {"a limit", ""},
	api.ReasonCutOff:            {"a cut-off", "end it with `weir reconnect`"},
	api.ReasonNarrowed:          {"the sandbox's own list of hosts", "make another sandbox: a narrowed one stays so"},
}

// addLogged makes the verdict that of the whole of Weir, where it was only the rules'.
// sameRules says that the flow ran under the policy that is being asked.
func (e *explanation) addLogged(ev *api.Event, sameRules bool) {
	e.Logged = ev
	// A request is also ambiguous for its framing, of which the rules know nothing.
	if ev.Reason == api.ReasonRule && ev.Verdict == api.VerdictDeny && e.Verdict != policy.KindDeny && strings.Contains(ev.Detail, policy.ByAddress) {
		e.RulesVerdict, e.StoppedBy, e.Verdict, e.Reason, e.Detail = e.Verdict, "the address that the name had", policy.KindDeny, ev.Reason, ev.Detail
		return
	}
	stopped := learn.Stopped(ev) || ev.Reason == api.ReasonAmbiguous && ev.Rule == "" && e.Verdict != policy.KindDeny
	if !stopped || e.Verdict == policy.KindDeny && !sameRules {
		return
	}
	judged, now := e.Verdict != "", string(ev.Verdict)
	if judged && !sameRules && ev.Verdict == api.VerdictDeny {
		now = learn.Reinspect(ev, e.inspect)
	}
	if now == learn.Depends && e.push {
		now = policy.KindDeny // a pack cannot be redacted
	}
	switch now {
	case policy.KindAllow:
		e.Detail = "these rules' inspect settings pass what was found; the request may hold more"
		return
	case learn.Depends:
		e.Verdict, e.Detail = now, "these rules redact the secret if it stands in text, and refuse it in an archive"
	default:
		stage := stages[ev.Reason]
		e.RulesVerdict, e.StoppedBy = e.Verdict, cmp.Or(stage.by, "the protocol checks")
		e.Verdict, e.Reason, e.Detail, e.Labels, e.Effects, e.NearMisses = now, ev.Reason, ev.Detail, nil, nil, nil
		if ev.Reason != api.ReasonUpstream && ev.Reason != api.ReasonPrivateAddress {
			e.Route = nil
		}
		if e.RulesVerdict == learn.Depends {
			e.Deciding, e.Rule, e.RuleAt = nil, "", "" // it is only the first that could not be settled
		}
		if stage.advice != "" {
			e.Remedies = []api.Remedy{{What: stage.advice}}
		}
	}
	if ev.Reason == api.ReasonSecret || ev.Reason == api.ReasonUnscannable {
		e.Remedies = e.inspectRemedies(ev)
	}
}

// pushOpening returns a logged push as one without refs, which the log does not have.
// That tells the allow for pushes from the one for fetches. It is nil for other flows.
func pushOpening(ev *api.Event, q *policy.Query) *policy.Query {
	opening := &policy.Query{Protocol: q.Protocol, Host: q.Host, Port: q.Port}
	switch {
	case ev.Kind == api.KindSSH && ev.Method == git.Push:
		opening.Git = &git.Facts{Repo: ev.Path, Operation: git.Push, Pending: true}
	case q.HTTP != nil && strings.HasSuffix(ev.Path, "/git-receive-pack"):
		probe := *q.HTTP
		probe.Body, opening.HTTP = request.Bytes([]byte("0000")), &probe
	default:
		return nil
	}
	return opening
}

func (e *explanation) inspectRemedies(ev *api.Event) (remedies []api.Remedy) {
	where := "the allow for " + cmp.Or(ev.DstHost, "this host")
	if r := e.allowing; r != nil && strings.HasPrefix(r.At, "preset:") {
		where = fmt.Sprintf("the policy %q for all hosts, or an allow of your own for this one", e.Policy)
	} else if r != nil && (e.push || e.RulesVerdict != learn.Depends) {
		where = fmt.Sprintf("%s at %s", r, r.At)
	} else if r != nil {
		where += fmt.Sprintf(" that passed it, which may be %s at %s", r, r.At)
	}
	add := func(what, setting string) {
		remedies = append(remedies, api.Remedy{What: what + ", in " + where, HCL: "inspect { " + setting + " }"})
	}
	// A list replaces the one around it, so it repeats what is excepted already.
	except := func(name string) string {
		names := append(slices.Clone(e.inspect.Except), name)
		for i, name := range names {
			names[i] = strconv.Quote(name)
		}
		return "except = [" + strings.Join(names, ", ") + "]"
	}
	switch {
	case ev.Reason == api.ReasonUnscannable:
		add("pass what cannot be scanned, and log it", `unscannable = "flag"`)
	case strings.HasPrefix(ev.Detector, "held:"):
		return []api.Remedy{{What: "the sandbox has a real secret that Weir holds: replace that secret, and find out how it got there"}}
	case ev.Detector != "":
		if e.inspect.Secrets != policy.Redact && !e.push {
			add("take secrets out and send the rest (not from an archive)", `secrets = "redact"`)
		}
		if ev.Fingerprint != "" {
			add("let this one secret through", except(ev.Fingerprint))
		}
		add("let through all that this detector finds", except(ev.Detector))
	}
	return remedies
}
