package command

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/audit/report"
	"github.com/weirproject/weir/pkg/internal/policy"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/export/format"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

func init() { register(groupPolicy, newFlows) }

func newFlows() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "flows",
		Short: "Show the flow log",
		Long:  "Show the daemon's flow log, or a file's. An event must pass every filter, and any of a filter's values.",
		Example: `  weir flows --follow --verdict deny
  weir flows --log run.jsonl --host '**.github.com' --since 10m`,
		Args: cobra.NoArgs,
	}
	var q api.FlowQuery
	f := cmd.Flags()
	path := f.String("log", "", "read this `file`, and not the daemon's log")
	since := f.String("since", "", "only since a `time` (RFC 3339), or in the last 10m, 2h, 7d")
	until := f.String("until", "", "only before a `time`, written as for --since")
	asJSON := f.Bool("json", false, "print a JSON array, or with --follow one object a line")
	layout := f.String("format", "table", "table, or one record a line as "+strings.Join(format.Names(), ", "))
	f.BoolVarP(&q.Follow, "follow", "f", false, "wait for new events")
	f.IntVarP(&q.Last, "last", "n", 0, "only the last `N` of the events so far")
	f.Uint64Var(&q.After, "after", 0, "only events after this `seq`")
	f.StringSliceVar(&q.Sandboxes, "sandbox", nil, "only of the sandbox with this `id` or name")
	f.StringSliceVar(&q.Kinds, "kind", nil, "only of this `kind`: dns, http, sql, finding…")
	f.StringSliceVar(&q.Verdicts, "verdict", nil, "only with this `verdict`: allow, deny, hold, flag or error")
	f.StringSliceVar(&q.Reasons, "reason", nil, "only with this `reason`")
	f.StringSliceVar(&q.Rules, "rule", nil, "only decided by the rule of this `name`")
	f.StringSliceVar(&q.Hosts, "host", nil, "only to hosts that match this `pattern`")
	f.StringVar(&q.Owner, "owner", "", "only of this `owner`, such as user:NAME, token:NAME or root")
	f.StringSliceVar(&q.Credentials, "credential", nil, "only with the credential of this `name`")
	f.StringArrayVar(&q.Tags, "tag", nil, "only of sandboxes with this `tag`, as KEY or KEY=VALUE")
	f.StringSliceVar(&q.Processes, "process", nil, "only by this `program`, such as curl or /usr/bin/curl")
	f.StringVar(&q.Text, "search", "", "only with all of these `words`")
	f.StringVar(&q.Severity, "severity", "", "only of this `severity` or above: low, medium, high, critical")
	f.StringVar(&q.ID, "id", "", "only the flow with this `id`, as a refusal gives it")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if q.Since, err = parseMoment("since", *since); err != nil {
			return err
		}
		if q.Until, err = parseMoment("until", *until); err != nil {
			return err
		}
		if err := flowlog.Check(q); err != nil {
			return usageError{err}
		}
		if *asJSON && *layout == "table" {
			*layout = "json"
		}
		p := flowPrinter{out: bufio.NewWriter(cmd.OutOrStdout()), format: format.Formats[*layout], array: *asJSON && !q.Follow, live: q.Follow}
		if p.format == nil && *layout != "table" || *asJSON && *layout == "cef" {
			return usagef("cannot print the format %q%s", *layout, hclfile.Suggest(*layout, append(format.Names(), "table")))
		}
		return p.finish(selectFlows(cmd, *path, q, p.print))
	}
	cmd.AddCommand(newFlowsVerify(), newFlowsKey())
	return cmd
}

func parseMoment(flag, text string) (time.Time, error) {
	if ago, err := hclfile.ParseDuration(text); err == nil && text != "" {
		return time.Now().Add(-ago), nil
	}
	at, err := policy.ParseTime(text, time.Local)
	if err != nil && text != "" {
		return at, usagef("--%s takes a duration such as 10m, or a time such as 2026-01-31T09:00:00Z", flag)
	}
	return at, nil
}

func selectFlows(cmd *cobra.Command, path string, q api.FlowQuery, each func(api.Event, []byte) error) (err error) {
	if path == "" {
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		defer c.Close()
		return c.Flows(cmd.Context(), q, each)
	}
	if _, err := flowlog.Head(path); err != nil {
		return err
	}
	for i, text := range q.Sandboxes {
		if q.Sandboxes[i], err = flowlog.FindSandbox(cmd.Context(), path, q.Owner, text); err != nil {
			return err
		}
	}
	return flowlog.Select(cmd.Context(), path, q, func(line []byte) error {
		var ev api.Event
		if err := json.Unmarshal(line, &ev); err != nil {
			return err
		}
		return each(ev, line)
	})
}

// flowPrinter prints as events come, so its columns have fixed widths.
type flowPrinter struct {
	out         *bufio.Writer
	format      format.Format // nil for the table
	array, live bool
	begun       bool
}

const flowColumns = "%-14s  %-15s  %-7s  %-7s  %s\n"

func (p *flowPrinter) begin() {
	if p.begun = true; p.array {
		_, _ = p.out.WriteString("[")
	} else if p.format == nil {
		fmt.Fprintf(p.out, flowColumns, "TIME", "SANDBOX", "KIND", "VERDICT", "WHAT")
	}
}

func (p *flowPrinter) print(ev api.Event, record []byte) (err error) {
	if !p.begun {
		p.begin()
	} else if p.array {
		_, _ = p.out.WriteString(",")
	}
	switch {
	case p.format == nil:
		_, err = fmt.Fprintf(p.out, flowColumns, ev.Time.Local().Format("01-02 15:04:05"), printable(cmp.Or(ev.Sandbox, "-")),
			printable(string(ev.Kind)), printable(string(ev.Verdict)), printable(describeFlow(&ev)))
	case p.array:
		_, err = fmt.Fprintf(p.out, "\n%s", p.format(nil, &ev, record))
	default:
		_, err = fmt.Fprintf(p.out, "%s\n", p.format(nil, &ev, record))
	}
	if p.live {
		return p.out.Flush()
	}
	return err
}

func (p *flowPrinter) finish(err error) error {
	if err == nil && !p.begun {
		p.begin()
	}
	if err == nil && p.array {
		_, _ = p.out.WriteString("\n]\n")
	}
	return cmp.Or(err, p.out.Flush())
}

// describeFlow says in one line what was tried, and then what came of it.
func describeFlow(ev *api.Event) string {
	var words, notes []string
	add := func(list *[]string, when bool, text string) {
		if when && text != "" {
			*list = append(*list, shorten(text))
		}
	}
	target := cmp.Or(ev.DstHost, ev.DstIP)
	if ev.DstPort != 0 && ev.Kind != api.KindDNS && (ev.Kind != api.KindHTTP || ev.DstPort != 443) {
		target += ":" + strconv.Itoa(int(ev.DstPort))
	}
	if place := cmp.Or(ev.Path, ev.Database); place != "" {
		target += "/" + strings.TrimPrefix(place, "/")
	}
	add(&words, true, cmp.Or(ev.Method, ev.QType, ev.Syscall, ev.Action, ev.Protocol))
	add(&words, true, target)
	add(&words, true, cmp.Or(ev.Statement, strings.Join(ev.Args, " ")))
	add(&words, ev.Status != 0, strconv.Itoa(ev.Status))
	add(&words, ev.RCode != "NOERROR", ev.RCode)
	add(&words, ev.Process != "", "by "+path.Base(ev.Process))
	add(&words, ev.Actor != "", "by "+ev.Actor)
	add(&words, ev.Count > 1, "×"+strconv.Itoa(ev.Count))
	add(&notes, true, string(ev.Reason))
	add(&notes, ev.Rule != "", "rule "+ev.Rule)
	add(&notes, true, ev.Detector)
	add(&notes, len(ev.Credentials) > 0, "with "+strings.Join(ev.Credentials, ", "))
	add(&notes, len(ev.Redacted) > 0, "redacted "+strings.Join(ev.Redacted, ", "))
	add(&notes, ev.Kind == api.KindFinding, ev.Action)
	add(&notes, true, ev.Model)
	add(&notes, ev.InputTokens+ev.OutputTokens > 0, describeTokens(ev))
	add(&notes, len(ev.ToolCalls) > 0, "calls "+strings.Join(ev.ToolCalls, ", "))
	for _, c := range ev.Charges {
		add(&notes, true, c.Budget+" "+report.Amount(c.Amount, c.Meter))
	}
	add(&notes, ev.Open, "still open")
	add(&notes, ev.Kind == api.KindControl || ev.Verdict == api.VerdictError, ev.Detail)
	if notes != nil {
		words = append(words, " ("+strings.Join(notes, "; ")+")")
	}
	return strings.Join(words, " ")
}

func describeTokens(ev *api.Event) string {
	text := fmt.Sprintf("%d tokens in, %d out", ev.InputTokens, ev.OutputTokens)
	if ev.CachedTokens > 0 {
		text += fmt.Sprintf(", %d cached", ev.CachedTokens)
	}
	if ev.CacheWriteTokens > 0 {
		text += fmt.Sprintf(", %d written to the cache", ev.CacheWriteTokens)
	}
	return text
}

// shorten keeps a guest from pushing the reason off the screen.
func shorten(text string) string {
	const most = 120
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most]) + "…"
	}
	return text
}
