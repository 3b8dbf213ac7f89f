package command

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/lookup"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/learn"
)

// daemonLog is where a daemon with the default settings keeps its flow log.
func daemonLog() string {
	return filepath.Join(cmp.Or(os.Getenv("WEIR_STATE"), "/var/lib/weir"), "flows.jsonl")
}

// readFlowLog reads a log with its rotated files, or standard input for "-".
func readFlowLog(cmd *cobra.Command, path string, each func(*api.Event)) error {
	if path == "-" {
		return learn.Read(cmd.InOrStdin(), each)
	}
	paths := flowlog.Files(path)
	if len(paths) == 0 {
		paths = []string{path}
	}
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return hint.With(fmt.Errorf("cannot read the flow log: %w", err), "name the file that --log wrote, or - for standard input")
		}
		err = learn.Read(f, each)
		if f.Close(); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

func newRulesLearn() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "learn LOG",
		Short: "Propose a tight policy from a flow log",
		Long: `Writes a policy that allows the flows that were allowed or had no rule. What a
deny, an approver or inspection stopped is left out. LOG may be - for standard input.`,
		Example: `  weir rules learn flows.jsonl > proposed.hcl`,
		Args:    cobra.ExactArgs(1),
	}
	sandbox := cmd.Flags().String("sandbox", "", "learn only from the sandbox with this `ID` or name")
	only := cmd.Flags().String("policy", "", "learn only from flows under this policy")
	name := cmd.Flags().String("name", "learned", "the proposed policy's name")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *name == "" || len(*name) > policy.MaxName || printable(*name) != *name {
			return usagef("a name has 1 to %d printable characters", policy.MaxName)
		}
		// The log may be a pipe, so each sandbox that could be meant gets a proposal in one pass.
		search, proposals := lookup.Search{Kind: "sandbox", Text: *sandbox}, map[string]*learn.Proposal{"": {}}
		err := readFlowLog(cmd, args[0], func(ev *api.Event) {
			if search.Add(ev.Sandbox, flowlog.SandboxName(ev)) && proposals[ev.Sandbox] == nil {
				proposals[ev.Sandbox] = &learn.Proposal{}
			}
			if *sandbox == "" {
				ev.Sandbox = ""
			} else if ev.Sandbox == "" {
				return
			}
			if p := proposals[ev.Sandbox]; p != nil && cmp.Or(*only, ev.Policy) == ev.Policy {
				p.Add(ev)
			}
		})
		id, ambiguous := search.ID()
		if err = cmp.Or(err, ambiguous); err != nil {
			return err
		}
		proposal := proposals[id]
		if proposal.Empty() {
			return hint.With(errors.New("the log has no flow to learn from"), "run the agent with `weir run --log FILE` first")
		}
		_, err = cmd.OutOrStdout().Write(proposal.HCL(*name))
		return err
	}
	return cmd
}

func newRulesDiff() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff PATH LOG",
		Short: "Replay a flow log against rules, and list the verdicts that would change",
		Long: `The log has no query values, headers or bodies. Where a condition needs them,
the new verdict is "depends". LOG may be - for standard input.`,
		Example: `  weir rules diff proposed.hcl flows.jsonl`,
		Args:    cobra.ExactArgs(2),
	}
	name := cmd.Flags().String("policy", "", "judge every flow by this policy (default: its own, or the only one)")
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	check := cmd.Flags().Bool("check", false, "fail if a verdict is certain to change")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		rules, err := compileRules(cmd, args[0])
		if err != nil {
			return err
		}
		diff := learn.Diff{Rules: rules}
		if *name != "" {
			if diff.Policy, err = rules.Policy(*name); err != nil {
				return err
			}
		}
		if err := readFlowLog(cmd, args[1], diff.Add); err != nil {
			return err
		}
		changes, certain, unsure := diff.Changes(), 0, 0
		var rows [][]string
		for _, c := range changes {
			if c.Now == learn.Depends {
				unsure += c.Count
			} else {
				certain += c.Count
			}
			was := c.Was
			if c.Stopped != "" && c.Was == policy.KindDeny {
				was += " (" + string(c.Stopped) + ")"
			} else if c.Stopped != "" {
				was += ", then " + string(c.Stopped)
			}
			rows = append(rows, []string{was, c.Now, strconv.Itoa(c.Count), c.Request, c.Rule, c.RuleAt})
		}
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), changes)
		} else if len(rows) > 0 {
			err = printTable(cmd.OutOrStdout(), []string{"WAS", "NOW", "FLOWS", "REQUEST", "RULE", "AT"}, rows)
		}
		for _, missing := range slices.Sorted(maps.Keys(diff.Unknown)) {
			fmt.Fprintf(cmd.ErrOrStderr(), "weir: left out %s: the rules have no policy %q\n", counted(diff.Unknown[missing], "flow", "flows"), missing)
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "weir: of %s, %d would change and %d may\n", counted(diff.Flows, "flow", "flows"), certain, unsure)
		if err == nil && *check && certain+len(diff.Unknown) > 0 {
			return exitStatus(statusFailed)
		}
		return err
	}
	return cmd
}
