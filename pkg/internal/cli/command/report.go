package command

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/audit/report"
)

// shownRows is how many rows of one table a report prints as text.
const shownRows = 40

func init() { register(groupPolicy, newReport); register(groupPolicy, newTop) }

func newReport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report ID",
		Short: "Sum up what a sandbox did, also one that has ended",
		Long: `Say from the flow log who started a sandbox, which process was refused and why, what it
spent, and where its credentials went. With --log, the id may be left out if the file has one sandbox.`,
		Example: `  weir report fix
  weir report --log run.jsonl --html > report.html`,
		Args: cobra.MaximumNArgs(1),
	}
	path := cmd.Flags().String("log", "", "read this `file`, and not the daemon's log")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	asHTML := cmd.Flags().Bool("html", false, "print one self-contained page, with charts")
	cmd.MarkFlagsMutuallyExclusive("json", "html")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r, err := findReport(cmd, *path, args)
		switch out := cmd.OutOrStdout(); {
		case err != nil:
			return err
		case *asJSON:
			return printJSON(out, r)
		case *asHTML:
			return report.WriteHTML(out, r)
		default:
			return errors.Join(printTable(out, nil, report.Facts(r)), printTables(out, report.Tables(r)))
		}
	}
	return cmd
}

func findReport(cmd *cobra.Command, path string, args []string) (r api.Report, err error) {
	if path == "" && len(args) == 0 {
		return r, usagef("name a sandbox")
	} else if path == "" {
		err = withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) (err error) {
			r, err = c.Report(cmd.Context(), args[0])
			return err
		})(cmd, nil)
		return r, err
	}
	var b report.Builder
	only := ""
	err = selectFlows(cmd, path, api.FlowQuery{FlowFilter: api.FlowFilter{Sandboxes: slices.Clone(args)}}, func(ev api.Event, _ []byte) error {
		if ev.Sandbox == "" {
			return nil
		} else if only != "" && ev.Sandbox != only {
			return usagef("name a sandbox: the log has %s, %s and maybe more", printable(only), printable(ev.Sandbox))
		}
		only = ev.Sandbox
		return b.Add(&ev)
	})
	if err == nil && only == "" {
		err = fmt.Errorf("%s has no record of such a sandbox", path)
	}
	return b.Report(), err
}

func printTables(w io.Writer, tables []report.Table) error {
	for _, t := range tables {
		fmt.Fprintf(w, "\n%s\n", t.Title)
		rows := t.Rows[:min(len(t.Rows), shownRows)]
		for _, row := range rows {
			for i := range row {
				row[i] = clipped(row[i], 160)
			}
		}
		if err := printTable(w, strings.Split(strings.ToUpper(strings.Join(t.Header, "\t")), "\t"), rows); err != nil {
			return err
		}
		if len(t.Rows) > shownRows {
			fmt.Fprintf(w, "and %d more, which --json and --html have\n", len(t.Rows)-shownRows)
		}
	}
	return nil
}

func newTop() *cobra.Command {
	cmd := &cobra.Command{
		Use: "top", Short: "Show the busiest sandboxes, hosts and rules", Args: arguments(),
		Long: "On a terminal it draws itself anew every two seconds, until Ctrl-C. A flow counts when it ends.",
	}
	path := cmd.Flags().String("log", "", "read this `file`, and not the daemon's log")
	since := cmd.Flags().String("since", "", "count from this `time`, as in weir flows (default: the last 5m, or all of --log)")
	count := cmd.Flags().IntP("count", "n", 10, "how many of each to list")
	once := cmd.Flags().Bool("once", false, "print once, also on a terminal")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object, once")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *count < 1 {
			return usagef("--count is at least 1")
		} else if *path == "" && *since == "" {
			*since = "5m"
		}
		for live := !*once && !*asJSON && *path == "" && term.IsTerminal(int(os.Stdout.Fd())); ; {
			from, err := parseMoment("since", *since)
			if err != nil {
				return err
			}
			var top report.Top
			began := time.Now()
			if err := selectFlows(cmd, *path, api.FlowQuery{FlowFilter: api.FlowFilter{Since: from}}, func(ev api.Event, _ []byte) error { top.Add(&ev); return nil }); err != nil {
				return err
			}
			r := top.Ranking(*count)
			if *asJSON {
				return printJSON(cmd.OutOrStdout(), r)
			}
			var screen bytes.Buffer
			if live {
				screen.WriteString("\x1b[H\x1b[2J")
			}
			if !from.IsZero() {
				fmt.Fprintln(&screen, "since", from.Local().Format(time.DateTime))
			}
			_ = printTables(&screen, []report.Table{ // a buffer takes all
				report.UsageTable("Sandboxes", "Sandbox", r.Sandboxes), report.UsageTable("Hosts", "Host", r.Hosts), report.UsageTable("Rules", "Rule", r.Rules),
			})
			if _, err := screen.WriteTo(cmd.OutOrStdout()); err != nil || !live {
				return err
			}
			select {
			case <-cmd.Context().Done():
				return nil
			case <-time.After(max(2*time.Second, 10*time.Since(began))): // a busy node's log is long
			}
		}
	}
	return cmd
}
