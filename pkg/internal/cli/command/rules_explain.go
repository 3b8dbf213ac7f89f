package command

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/explain"
)

type explainFlags struct {
	policy, log, time     string
	sample                policy.Sample
	headers, labels, tags []string
	json                  bool
}

func newRulesExplain() *cobra.Command {
	var f explainFlags
	cmd := &cobra.Command{
		Use:   "explain {FLOW-ID | PATH FLOW-ID | PATH [METHOD] URL}",
		Short: "Show how rules judge a request or a logged flow, and which rules nearly matched",
		Long:  "With an id alone, the daemon explains that flow of its log, under the rules in force.",
		Example: `  weir rules explain FLOW-ID
  weir rules explain billing.hcl POST https://api.stripe.com/v1/charges -d amount=90000
  weir rules explain billing.hcl postgres://db.corp.example/crm --sql 'delete from users'
  weir rules explain billing.hcl FLOW-ID --log flows.jsonl`,
		Args: cobra.RangeArgs(1, 3),
		RunE: func(cmd *cobra.Command, args []string) error {
			e, err := f.explain(cmd, args)
			if err != nil {
				return err
			} else if f.json {
				return printJSON(cmd.OutOrStdout(), e)
			}
			printExplanation(cmd.OutOrStdout(), e)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.policy, "policy", "", "the policy (default: the flow's, or the only one)")
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "a request header, as `'Name: value'`")
	flags.StringVarP(&f.sample.Body, "body", "d", "", "the request's body, or @FILE; JSON or a form unless a header says otherwise")
	flags.StringVar(&f.sample.SQL, "sql", "", "a `STATEMENT`, for a postgres:// or mysql:// URL")
	flags.StringVar(&f.sample.SQL, "command", "", "a `COMMAND`, for a redis:// URL")
	flags.StringArrayVar(&f.sample.Push, "push", nil, "make it a git push of this `REF` to the repository at the URL")
	flags.StringArrayVar(&f.labels, "label", nil, "a `LABEL` that the sandbox has")
	flags.StringArrayVar(&f.tags, "tag", nil, "a tag that the sandbox has, as `K=V`")
	flags.StringVar(&f.log, "log", daemonLog(), "the flow log in which to find a flow")
	flags.StringVar(&f.time, "time", "", "judge at this `TIME`, such as '2027-01-31 18:00 Europe/Berlin' (default: now, or the flow's)")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *explainFlags) explain(cmd *cobra.Command, args []string) (e api.Explanation, err error) {
	isID := !strings.ContainsAny(args[len(args)-1], "./: ")
	if len(args) == 1 {
		if !isID || slices.ContainsFunc([]string{"log", "policy", "time"}, cmd.Flags().Changed) {
			return e, usagef("give a flow's id alone, or the path of the rules and then a URL or an id")
		}
		err = withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) (err error) {
			e, err = c.Explain(cmd.Context(), args[0])
			return err
		})(cmd, nil)
		return e, err
	}
	var at time.Time
	if f.time != "" {
		if at, err = policy.ParseTime(f.time, time.UTC); err != nil {
			return e, usageError{err}
		}
	}
	rules, err := compileRules(cmd, args[0])
	if err != nil {
		return e, err
	} else if len(args) == 2 && isID {
		return f.flow(cmd, rules, args[1], at)
	}
	p, err := rules.Policy(f.policy)
	if err != nil {
		return e, err
	}
	sandbox := &policy.Sandbox{Labels: f.labels, Tags: map[string]string{}, Now: at}
	q, err := f.request(sandbox, strings.Join(args[1:], " "))
	if err != nil {
		return e, err
	}
	return explain.Request(rules, p, sandbox, q), nil
}

func (f *explainFlags) request(sandbox *policy.Sandbox, text string) (*policy.Query, error) {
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
	return q, nil
}

func (f *explainFlags) flow(cmd *cobra.Command, rules *policy.Rules, id string, at time.Time) (api.Explanation, error) {
	finder, where := explain.NewFinder(id), f.log
	var err error
	if _, unreadable := os.Stat(f.log); unreadable != nil && !cmd.Flags().Changed("log") {
		// The daemon keeps its log elsewhere, or for root alone.
		where, err = "the daemon's log", withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			logged, err := c.Explain(cmd.Context(), id)
			if err != nil {
				return err
			}
			finder.Add(logged.Logged)
			return c.Flows(cmd.Context(), api.FlowQuery{FlowFilter: api.FlowFilter{ID: cmp.Or(logged.Logged.Flow, logged.Logged.ID)}},
				func(ev api.Event, _ []byte) error { finder.Add(&ev); return nil })
		})(cmd, nil)
		if err != nil {
			return api.Explanation{}, hint.With(err, "name a flow log with --log")
		}
	} else {
		err = readFlowLog(cmd, f.log, finder.Add)
	}
	found, ambiguous := finder.Found()
	if err = cmp.Or(err, ambiguous); err != nil {
		return api.Explanation{}, err
	} else if found == nil {
		return api.Explanation{}, hint.With(fmt.Errorf("there is no flow %q in %s", id, where), "name the log with --log, or give a URL in place of the id")
	}
	return finder.Explain(rules, f.policy, at)
}

func printExplanation(w io.Writer, e api.Explanation) {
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
		if e.OtherRules {
			line("", "under other rules than these")
		}
	}
	line("verdict", verdict(e.Verdict, e.Reason))
	if e.RulesVerdict != "" {
		line("", "stopped by "+e.StoppedBy+"; the rules alone say "+e.RulesVerdict)
	} else if e.StoppedBy != "" {
		line("", "stopped by "+e.StoppedBy)
	}
	if r := e.Deciding; r != nil {
		line("rule", fmt.Sprintf("%s %q at %s", r.Kind, r.Rule, r.RuleAt))
		for _, note := range ruleNotes(*r) {
			line("", note)
		}
	}
	line("detail", e.Detail)
	line("labels", strings.Join(e.Labels, ", "))
	if r := e.Route; r != nil {
		line("route", describeRoute(r))
	}
	if len(e.Remedies) > 0 {
		fmt.Fprint(w, "\nremedies\n")
	}
	for _, r := range e.Remedies {
		if fmt.Fprintf(w, "  %s\n", printable(r.What)); r.HCL != "" {
			fmt.Fprintf(w, "    %s\n", printable(r.HCL))
		}
	}
	for i, list := range [][]api.ExplainedRule{e.Effects, e.NearMisses} {
		if len(list) > 0 {
			fmt.Fprintf(w, "\n%s\n", []string{"effects", "near misses"}[i])
		}
		for _, r := range list {
			fmt.Fprintf(w, "  %s %q at %s\n", r.Kind, r.Rule, printable(r.RuleAt))
			for _, why := range append(r.Why, ruleNotes(r.RuleInfo)...) {
				fmt.Fprintf(w, "    %s\n", printable(why))
			}
		}
	}
}

func ruleNotes(r api.RuleInfo) (notes []string) {
	for _, note := range [][2]string{
		{"in the baseline ", r.Baseline}, {"", r.Description}, {"owner: ", r.Owner}, {"ticket: ", r.Ticket}, {"expires: ", r.Expires}, {"holds at: ", r.Schedule},
	} {
		if note[1] != "" {
			notes = append(notes, note[0]+note[1])
		}
	}
	return notes
}

func describeRoute(r *api.Route) string {
	resolver, proxy, roots := "the node's resolvers", "no proxy", "the system's CAs"
	if r.Proxies != nil {
		resolver, proxy = "resolved by the proxy", "proxy "+strings.Join(r.Proxies, ", then ")
	} else if r.Resolvers != nil {
		resolver = "resolver " + strings.Join(r.Resolvers, ", then ")
	}
	if r.CAFile != "" {
		roots += " and " + r.CAFile
	}
	parts := []string{resolver, proxy, roots}
	if r.ClientCert {
		parts = append(parts, "a client certificate")
	}
	if r.Networks != nil {
		parts = append(parts, "may be in "+strings.Join(r.Networks, ", "))
	}
	if r.Upstream != "" {
		parts = append(parts, fmt.Sprintf("by upstream %q at %s", r.Upstream, r.UpstreamAt))
	}
	return strings.Join(parts, "; ")
}
