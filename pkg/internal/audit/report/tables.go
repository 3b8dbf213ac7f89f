package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// Table is a part of a report, as text and HTML both show it. Its cells may hold a guest's text.
type Table struct {
	Title  string
	Header []string
	Rows   [][]string
	// Shares, if set, has the length of each row's bar, from 0 to 100.
	Shares []float64
}

const moment = "2006-01-02 15:04:05Z"

func number(n int64) string { return strconv.FormatInt(n, 10) }

// Facts says whose sandbox it is, and when it ran.
func Facts(r api.Report) (rows [][]string) {
	var tags []string
	for _, key := range slices.Sorted(maps.Keys(r.Tags)) {
		tags = append(tags, key+"="+r.Tags[key])
	}
	started, ended := r.Started.UTC().Format(moment)+" by "+r.StartedBy, "not yet; its last record is of "+r.Last.UTC().Format(moment)
	if r.StartedBy == "" {
		started = "before the log's first record of it, at " + r.Started.UTC().Format(moment)
	}
	if !r.Ended.IsZero() {
		ended = fmt.Sprintf("%s, after %v: %s", r.Ended.UTC().Format(moment), r.Ended.Sub(r.Started).Round(time.Second), r.EndedWhy)
	}
	rows = [][]string{
		{"sandbox", strings.TrimSpace(r.ID + " " + r.Name)}, {"owner", r.Owner}, {"started", started}, {"ended", ended}, {"node", r.Node},
		{"policy", strings.Join(r.Policies, ", then ")}, {"tags", strings.Join(tags, ", ")}, {"labels", strings.Join(r.Labels, ", ")},
		{"traffic", fmt.Sprintf("%d flows, %d of them refused; %s sent, %s received", r.Total.Flows, r.Total.Refused, Bytes(r.Total.BytesOut), Bytes(r.Total.BytesIn))},
	}
	if r.Omitted > 0 {
		rows = append(rows, []string{"left out", fmt.Sprintf("%d events, for want of room", r.Omitted)})
	}
	return slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" })
}

// UsageTable lists hosts, programs or the like.
func UsageTable(title, first string, list []api.Usage) Table {
	t := Table{Title: title, Header: []string{first, "Flows", "Refused", "Sent", "Received"}}
	for _, u := range list {
		t.Rows = append(t.Rows, []string{u.Name, number(u.Flows), number(u.Refused), Bytes(u.BytesOut), Bytes(u.BytesIn)})
		t.Shares = append(t.Shares, 100*float64(u.Flows)/float64(list[0].Flows))
	}
	return t
}

func table[T any](title string, list []T, row func(T) []string, header ...string) Table {
	t := Table{Title: title, Header: header}
	for _, item := range list {
		t.Rows = append(t.Rows, row(item))
	}
	return t
}

var outcomes = map[string]string{"deny": "refused", "flag": "flagged", "error": "failed", "allow": "done", "timed_out": "timed out"}

func outcome(i api.Incident) string { return cmp.Or(outcomes[i.Outcome], i.Outcome) }

// Tables returns the parts of a report that have something to say.
func Tables(r api.Report) []Table {
	times := func(i api.Incident) string {
		if i.Count > 1 {
			return fmt.Sprintf("%s ×%d", i.What, i.Count)
		}
		return i.What
	}
	return slices.DeleteFunc([]Table{
		table("Refusals", r.Refusals, func(i api.Incident) []string { return []string{cmp.Or(who(i), "(unknown)"), times(i), why(i), i.ID} }, "Process", "Tried", "Why", "Flow"),
		table("Spent", r.Charges, func(c api.Charge) []string { return []string{c.Budget, Amount(c.Amount, c.Meter)} }, "Budget", "Amount"),
		table("Models", r.Models, func(m api.ModelUsage) []string {
			return []string{m.Model, number(m.Calls), number(m.InputTokens), number(m.CachedTokens), number(m.OutputTokens)}
		}, "Model", "Calls", "Tokens in", "Of them cached", "Tokens out"),
		table("Tools", r.Tools, func(u api.Usage) []string { return []string{u.Name, number(u.Flows)} }, "Tool", "Calls"),
		table("Credentials", r.Credentials, func(c api.CredentialUsage) []string { return []string{c.Credential, c.Host, number(c.Flows)} }, "Credential", "Went to", "Flows"),
		UsageTable("Hosts", "Host", r.Hosts), UsageTable("Processes", "Program", r.Processes),
		table("Findings", r.Findings, func(i api.Incident) []string { return []string{who(i), times(i), outcome(i), why(i)} }, "Process", "In", "Outcome", "What"),
		table("Approvals", r.Approvals, func(i api.Incident) []string {
			return []string{i.Time.UTC().Format(moment), i.What, i.Rule, outcome(i), i.Actor}
		},
			"Held at", "Request", "Rule", "Outcome", "By"),
		table("Timeline", r.Timeline, func(i api.Incident) []string {
			return []string{i.Time.UTC().Format(moment), outcome(i), times(i), who(i), why(i)}
		},
			"Time", "Outcome", "What", "Who", "Detail"),
	}, func(t Table) bool { return t.Rows == nil })
}
