package command

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/lookup"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/learn"
)

// explanation is what `rules explain` prints.
type explanation struct {
	Request string `json:"request"`
	Policy  string `json:"policy"`
	// Logged is the flow, when one was asked about.
	Logged     *api.Event      `json:"logged,omitempty"`
	Verdict    string          `json:"verdict"`
	Reason     api.Reason      `json:"reason,omitempty"`
	Detail     string          `json:"detail,omitempty"`
	Rule       string          `json:"rule,omitempty"`
	RuleAt     string          `json:"rule_at,omitempty"`
	Effects    []explainedRule `json:"effects,omitempty"`
	Labels     []string        `json:"labels,omitempty"`
	NearMisses []explainedRule `json:"near_misses,omitempty"`
	// StoppedBy names what ended a logged flow, if the rules did not. RulesVerdict is then theirs alone.
	StoppedBy    string   `json:"stopped_by,omitempty"`
	RulesVerdict string   `json:"rules_verdict,omitempty"`
	Remedies     []remedy `json:"remedies,omitempty"`

	deciding *policy.Rule
	// allowing is the allow that passes the request, under the settings in inspect.
	allowing *policy.Rule
	inspect  policy.Inspect
	push     bool
}

type explainedRule struct {
	Kind   string   `json:"kind"`
	Rule   string   `json:"rule"`
	RuleAt string   `json:"rule_at"`
	Why    []string `json:"why"`
}

type explainFlags struct {
	policy, log           string
	sample                policy.Sample
	headers, labels, tags []string
	json                  bool
}

func newRulesExplain() *cobra.Command {
	var f explainFlags
	cmd := &cobra.Command{
		Use:   "explain PATH {[METHOD] URL | FLOW-ID}",
		Short: "Show how rules judge a request or a logged flow, and which rules nearly matched",
		Example: `  weir rules explain billing.hcl POST https://api.stripe.com/v1/charges -d amount=90000
  weir rules explain billing.hcl postgres://db.corp.example/crm --sql 'delete from users'
  weir rules explain billing.hcl FLOW-ID --log flows.jsonl`,
		Args: cobra.RangeArgs(2, 3),
		RunE: func(cmd *cobra.Command, args []string) error {
			rules, err := compileRules(cmd, args[0])
			if err != nil {
				return err
			}
			var e *explanation
			if len(args) == 2 && !strings.ContainsAny(args[1], "./: ") {
				e, err = f.flow(cmd, rules, args[1])
			} else {
				e, err = f.request(rules, strings.Join(args[1:], " "))
			}
			if err != nil {
				return err
			}
			if f.json {
				return printJSON(cmd.OutOrStdout(), e)
			}
			e.print(cmd.OutOrStdout(), rules.Hash)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.policy, "policy", "", "the policy (default: the flow's, or the only one)")
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "a request header, as `'Name: value'`")
	flags.StringVarP(&f.sample.Body, "body", "d", "", "the request's body, or @FILE; JSON or a form unless a header says otherwise")
	flags.StringVar(&f.sample.SQL, "sql", "", "a `STATEMENT`, for a postgres:// URL")
	flags.StringArrayVar(&f.sample.Push, "push", nil, "make it a git push of this `REF` to the repository at the URL")
	flags.StringArrayVar(&f.labels, "label", nil, "a `LABEL` that the sandbox has")
	flags.StringArrayVar(&f.tags, "tag", nil, "a tag that the sandbox has, as `K=V`")
	flags.StringVar(&f.log, "log", daemonLog(), "the flow log in which to find a flow")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *explainFlags) request(rules *policy.Rules, text string) (*explanation, error) {
	p, err := rules.Policy(f.policy)
	if err != nil {
		return nil, err
	}
	sandbox := &policy.Sandbox{Labels: f.labels, Tags: map[string]string{}}
	f.sample.Request, f.sample.Header = text, http.Header{}
	for _, header := range f.headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return nil, usagef("write a header as 'Name: value'")
		}
		f.sample.Header.Add(name, strings.TrimSpace(value))
	}
	for _, tag := range f.tags {
		key, value, ok := strings.Cut(tag, "=")
		if !ok {
			return nil, usagef("write a tag as K=V")
		}
		sandbox.Tags[key] = value
	}
	if path, ok := strings.CutPrefix(f.sample.Body, "@"); ok {
		body, err := hclfile.ReadLimited(path)
		if err != nil {
			return nil, err
		}
		f.sample.Body = string(body)
	}
	q, err := f.sample.Query()
	if err != nil {
		return nil, usageError{err}
	}
	return explainQuery(p, sandbox, q), nil
}

func (f *explainFlags) flow(cmd *cobra.Command, rules *policy.Rules, id string) (*explanation, error) {
	var last, flow *api.Event
	search := lookup.Search{Kind: "flow", Text: id}
	err := readFlowLog(cmd, f.log, func(ev *api.Event) {
		if search.Add(ev.ID, "") && (last == nil || last.ID != id || ev.ID == id) {
			last = ev
		} else if last != nil && last.Flow != "" && ev.ID == last.Flow {
			flow = ev
		}
	})
	_, ambiguous := search.ID()
	if err = cmp.Or(err, ambiguous); err != nil {
		return nil, err
	}
	if last == nil {
		return nil, hint.With(fmt.Errorf("there is no flow %q in %s", id, f.log), "name the log with --log, or give a URL in place of the id")
	}
	// A finding is judged as the flow in which it was made.
	sandbox, q, ok := policy.Logged(cmp.Or(flow, last))
	if !ok {
		e := &explanation{Request: strings.TrimSpace(string(last.Kind) + " " + last.DstHost), Policy: last.Policy}
		e.addLogged(last, true)
		return e, nil
	}
	p, err := rules.Policy(f.policy)
	if same, missing := rules.Policy(last.Policy); f.policy == "" && (missing == nil || err != nil) {
		p, err = same, missing
	}
	if err != nil {
		return nil, err
	}
	e := explainQuery(p, sandbox, q)
	if opening := pushOpening(cmp.Or(flow, last), q); opening != nil {
		if d := p.Try(sandbox, opening); d.Rule != nil {
			e.allowing, e.inspect, e.push = d.Rule, d.Inspect, true
		}
	}
	outcome := last
	if flow != nil && last.Verdict != api.VerdictDeny {
		outcome = flow // a finding that refused nothing says nothing of how its flow ended
	}
	e.addLogged(outcome, last.RulesHash == rules.Hash && last.Policy == p.Name)
	e.Logged = last
	return e, nil
}

func explainQuery(p *policy.Policy, sandbox *policy.Sandbox, q *policy.Query) *explanation {
	d := p.Try(sandbox, q)
	e := &explanation{Request: learn.Describe(q), Policy: p.Name, allowing: d.Rule, inspect: d.Inspect}
	if e.Verdict, e.deciding = learn.Outcome(d); e.deciding != nil {
		e.Rule, e.RuleAt = e.deciding.Name, e.deciding.At
	}
	effect := func(r *policy.Rule, what string) {
		e.Effects = append(e.Effects, explainedRule{r.Kind, r.Name, r.At, []string{what}})
	}
	for _, r := range d.Monitored {
		effect(r, "would act, but only monitors")
	}
	for _, miss := range p.NearMisses(sandbox, q, d) {
		e.NearMisses = append(e.NearMisses, explainedRule{miss.Rule.Kind, miss.Rule.Name, miss.Rule.At, miss.Why})
	}
	if d.Refusal != nil {
		e.Reason, e.Detail = d.Refusal.Reason, d.Refusal.Detail
		return e
	}
	if e.Verdict == learn.Depends {
		e.Detail = "the rule's condition looks at a query, header, body or statement that is not known here"
	}
	e.Labels = d.Labels
	if d.Passthrough {
		effect(d.Rule, "passes the connection through uninspected")
	}
	for _, r := range d.Asks {
		effect(r, "holds it for up to "+r.Timeout.String())
	}
	for _, c := range d.Charges {
		effect(&c.Budget.Rule, describeCharge(c))
	}
	return e
}

func describeCharge(c policy.Charge) string {
	units := func(n int64) string { return strconv.FormatFloat(float64(n)/policy.Unit, 'f', -1, 64) }
	amount := map[policy.Meter]string{
		policy.ByBytes: "the bytes sent", policy.ByReply: "an amount from the reply",
		policy.ByTokens: "the model's input and output tokens", policy.ByCost: "the price of the model's tokens",
	}[c.Budget.Meter]
	switch {
	case c.Err != nil:
		return "would refuse, but only monitors: " + c.Err.Error()
	case amount == "" && c.Amount == 0:
		amount = "nothing that is known here"
	case amount == "":
		amount = units(c.Amount)
	}
	return fmt.Sprintf("is charged %s, against a limit of %s", amount, units(c.Budget.Limit))
}

func (e *explanation) print(w io.Writer, hash string) {
	line := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, "%-9s%s\n", name, printable(value))
		}
	}
	verdict := func(word string, reason api.Reason) string {
		if reason != "" {
			return fmt.Sprintf("%s (%s)", word, reason)
		}
		return word
	}
	line("request", e.Request)
	line("policy", e.Policy)
	if ev := e.Logged; ev != nil {
		line("logged", verdict(string(ev.Verdict), ev.Reason))
		if ev.Rule != "" {
			line("", fmt.Sprintf("by %q at %s", ev.Rule, ev.RuleAt))
		}
		if ev.Detail != e.Detail {
			line("", ev.Detail)
		}
		if ev.Fingerprint != "" {
			line("", fmt.Sprintf("detector %s, fingerprint %s", ev.Detector, ev.Fingerprint))
		}
		if len(ev.Redacted) > 0 {
			line("", "sent without "+strings.Join(ev.Redacted, ", "))
		}
		if ev.RulesHash != "" && ev.RulesHash != hash {
			line("", "under other rules than these")
		}
	}
	line("verdict", verdict(e.Verdict, e.Reason))
	if e.RulesVerdict != "" {
		line("", "stopped by "+e.StoppedBy+"; the rules alone say "+e.RulesVerdict)
	} else if e.StoppedBy != "" {
		line("", "stopped by "+e.StoppedBy)
	}
	if e.deciding != nil {
		line("rule", fmt.Sprintf("%s at %s", e.deciding, e.RuleAt))
	}
	line("detail", e.Detail)
	line("labels", strings.Join(e.Labels, ", "))
	if len(e.Remedies) > 0 {
		fmt.Fprint(w, "\nremedies\n")
	}
	for _, r := range e.Remedies {
		if fmt.Fprintf(w, "  %s\n", printable(r.What)); r.HCL != "" {
			fmt.Fprintf(w, "    %s\n", printable(r.HCL))
		}
	}
	for i, list := range [][]explainedRule{e.Effects, e.NearMisses} {
		if len(list) > 0 {
			fmt.Fprintf(w, "\n%s\n", []string{"effects", "near misses"}[i])
		}
		for _, r := range list {
			fmt.Fprintf(w, "  %s %q at %s\n", r.Kind, r.Rule, printable(r.RuleAt))
			for _, why := range r.Why {
				fmt.Fprintf(w, "    %s\n", printable(why))
			}
		}
	}
}
