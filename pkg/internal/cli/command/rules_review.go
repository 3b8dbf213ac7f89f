package command

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/learn"
)

// shownExamples is how many examples of one difference are printed as text.
const shownExamples = 10

func newRulesCompare() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compare OLD NEW",
		Short: "Say what each policy can newly reach under other rules, and what it no longer can",
		Long: `Needs no log. A difference that rests on a condition is undecided, and one that
may widen counts as a widening. OLD and NEW are each a rule file or a folder.`,
		Example: `  git worktree add /tmp/main main && weir rules compare /tmp/main/rules rules --check`,
		Args:    arguments("OLD", "NEW"),
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	check := cmd.Flags().Bool("check", false, "fail if a policy is wider, or may be")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		old, err := compileRules(cmd, args[0])
		if err != nil {
			return err
		}
		next, err := compileRules(cmd, args[1])
		if err != nil {
			return err
		}
		type item struct {
			ID int `json:"id"`
			policy.Difference
		}
		items, counts := []item{}, map[string]int{}
		for i, d := range policy.Compare(old, next, time.Now()) {
			items = append(items, item{i + 1, d})
			if counts[direction(d)]++; !*asJSON {
				printDifference(cmd.OutOrStdout(), d, i == 0 || items[i-1].Policy != d.Policy)
			}
		}
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), items)
		}
		wider, unsure := counts["wider"], counts["may be wider"]
		fmt.Fprintf(cmd.ErrOrStderr(), "weir: %s, %d that cannot be ruled out, and %s\n",
			counted(wider, "widening", "widenings"), unsure, counted(len(items)-wider-unsure, "narrowing", "narrowings"))
		if err == nil && *check && wider+unsure > 0 {
			return exitStatus(statusFailed)
		}
		return err
	}
	return cmd
}

func direction(d policy.Difference) string {
	word := "narrower"
	if d.Widens {
		word = "wider"
	}
	if d.Undecided {
		return "may be " + word
	}
	return word
}

func printDifference(w io.Writer, d policy.Difference, first bool) {
	if first {
		fmt.Fprintf(w, "policy %q\n", d.Policy)
	}
	line := direction(d) + ": " + d.What
	if d.RuleAt != "" {
		line += " (" + d.RuleAt + ")"
	}
	if d.Undecided {
		line += "; undecidable from the rules alone"
	}
	fmt.Fprintf(w, "  %s\n", printable(line))
	for _, e := range d.Examples[:min(len(d.Examples), shownExamples)] {
		line := e.Request
		if e.Upgrade != "" {
			line += " -H 'Upgrade: " + e.Upgrade + "'"
		} else if e.SQL != "" && strings.HasPrefix(e.Request, "redis:") {
			line += " --command '" + e.SQL + "'"
		} else if e.SQL != "" {
			line += " --sql '" + e.SQL + "'"
		}
		if !e.Time.IsZero() {
			line += " --time " + e.Time.Format(time.RFC3339)
		}
		if e.Credentials != nil {
			line += "   with the credential " + strings.Join(e.Credentials, ", ")
		}
		fmt.Fprintf(w, "      %s\n", printable(line))
	}
	if d.Count > shownExamples {
		fmt.Fprintf(w, "      and %d more\n", d.Count-shownExamples)
	}
}

func newRulesHits() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hits [PATH [LOG]]",
		Short: "Give each rule's count and last use, and show the rules that nothing has used",
		Long: `Without arguments, the daemon gives the counts that it keeps for the rules in force.
With PATH, those rules are counted in a flow log: LOG, - for standard input, or the daemon's.`,
		Args: cobra.MaximumNArgs(2),
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	unused := cmd.Flags().Bool("unused", false, "list only the rules that nothing has used")
	only := cmd.Flags().String("policy", "", "list only the rules that this policy has")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		hits, err := countHits(cmd, args)
		if err != nil {
			return err
		}
		hits.Rules = slices.DeleteFunc(hits.Rules, func(r api.RuleUse) bool { return *only != "" && !slices.Contains(r.Policies, *only) })
		total, used := len(hits.Rules), len(slices.DeleteFunc(slices.Clone(hits.Rules), func(r api.RuleUse) bool { return r.Hits == 0 }))
		if *unused {
			hits.Rules = hits.Rules[used:]
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), hits.Rules)
		}
		var rows [][]string
		for _, r := range hits.Rules {
			last := "never"
			if !r.Last.IsZero() {
				last = r.Last.UTC().Format(time.RFC3339)
			}
			rows = append(rows, []string{strconv.FormatInt(r.Hits, 10), last, r.Kind, r.Rule, r.RuleAt, r.Owner, r.Expires})
		}
		since := "in an empty log"
		if !hits.Since.IsZero() {
			since = "since " + hits.Since.UTC().Format(time.RFC3339)
		}
		defer fmt.Fprintf(cmd.ErrOrStderr(), "weir: %d of %s unused %s\n", total-used, counted(total, "rule", "rules"), since)
		return printTable(cmd.OutOrStdout(), []string{"HITS", "LAST", "KIND", "RULE", "AT", "OWNER", "EXPIRES"}, rows)
	}
	return cmd
}

func countHits(cmd *cobra.Command, args []string) (report api.RuleHits, err error) {
	if len(args) == 0 {
		err = withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) (err error) {
			report, err = c.RuleHits(cmd.Context())
			return err
		})(cmd, nil)
		return report, err
	}
	rules, err := compileRules(cmd, args[0])
	if err != nil {
		return report, err
	}
	var hits learn.Hits
	err = readFlowLog(cmd, cmp.Or(append(args, "")[1], daemonLog()), hits.Add)
	return hits.Report(rules, rules.Names()), err
}

func newRulesReload() *cobra.Command {
	cmd := &cobra.Command{
		Use: "reload", Short: "Have the daemon read its rules again", Args: arguments(),
		Long: "Have the daemon read its rules again, as SIGHUP does. Rules that do not compile change nothing." + enforced,
	}
	force := cmd.Flags().Bool("force", false, "also take rules that leave sandboxes without a policy, and lists that are empty or have shrunk")
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		about, err := c.ReloadWith(cmd.Context(), api.ReloadOptions{Force: *force})
		if err == nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "in force: %s, rules_hash %s\n", counted(len(about.Policies), "policy", "policies"), about.RulesHash)
		}
		for _, id := range about.Stranded {
			fmt.Fprintf(cmd.ErrOrStderr(), "weir: warning: the policy of %s is gone, so it is allowed nothing; see `weir policy set`\n", id)
		}
		for _, l := range about.Lists {
			if l.Problem != "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "weir: warning: the list %q keeps its last good entries: %s\n", l.ID, printable(l.Problem))
			}
		}
		return err
	})
	return cmd
}
