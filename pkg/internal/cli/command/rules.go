package command

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// rulesCommands are the subcommands of `weir rules`. Other files add their own.
var rulesCommands = []func() *cobra.Command{newRulesCheck, newRulesFmt, newRulesTest, newRulesExplain, newRulesLearn, newRulesDiff, newRulesCompare, newRulesHits, newRulesPresets, newRulesReload}

func init() { register(groupPolicy, newRules) }

func newRules() *cobra.Command {
	cmd := &cobra.Command{Use: "rules", Short: "Check, test, explain, learn and reload rules"}
	for _, build := range rulesCommands {
		cmd.AddCommand(build())
	}
	return cmd
}

// counted returns "1 rule" or "2 rules".
func counted(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// compileRules loads rules, and prints their problems as a compiler would.
func compileRules(cmd *cobra.Command, path string) (*policy.Rules, error) {
	rules, err := policy.Load(path)
	if problems, ok := errors.AsType[hclfile.Problems](err); ok {
		fmt.Fprintln(cmd.ErrOrStderr(), problems.Error())
		return nil, fmt.Errorf("%s has %s", path, counted(len(problems), "error", "errors"))
	} else if err != nil {
		return nil, err
	}
	for _, l := range rules.Lists() {
		if l.File == "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "weir: the list %q counts as empty here: only the daemon fetches its url\n", l.Name)
		} else if l.Set.Bad > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "weir: the list %q has %s; %s\n", l.Name, counted(l.Set.Len(), "entry", "entries"), printable(policy.DescribeBadLines(l.Set)))
		}
	}
	return rules, nil
}

func newRulesCheck() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check PATH",
		Short: "Report every error in rules, and warn of likely mistakes",
		Long:  "PATH is a file, or a folder of *.hcl files. No secret is read.",
		Args:  cobra.ExactArgs(1),
	}
	strict := cmd.Flags().Bool("strict", false, "fail on warnings too")
	asJSON := cmd.Flags().Bool("json", false, "print the problems as a JSON array")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *asJSON {
			return checkAsJSON(cmd, args[0], *strict)
		}
		rules, err := compileRules(cmd, args[0])
		if err != nil {
			return err
		}
		warnings := rules.Warnings()
		if len(warnings) > 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), warnings.Error())
		}
		if *strict && len(warnings) > 0 {
			return fmt.Errorf("%s has %s", args[0], counted(len(warnings), "warning", "warnings"))
		}
		summary := counted(len(rules.Names()), "policy", "policies") + ", " + counted(len(rules.Credentials), "credential", "credentials")
		if entries := 0; len(rules.Lists()) > 0 {
			for _, l := range rules.Lists() {
				entries += l.Set.Len()
			}
			summary += ", " + counted(entries, "entry", "entries") + " in " + counted(len(rules.Lists()), "list", "lists")
		}
		if len(warnings) > 0 {
			summary += ", " + counted(len(warnings), "warning", "warnings")
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "ok: %s, hash %s\n", summary, rules.Hash)
		return err
	}
	return cmd
}

func checkAsJSON(cmd *cobra.Command, path string, strict bool) error {
	rules, err := policy.Load(path)
	problems, failed := errors.AsType[hclfile.Problems](err)
	if err == nil {
		problems = rules.Warnings()
	} else if !failed {
		return err
	}
	type item struct {
		ID int `json:"id"`
		hclfile.Problem
	}
	items := []item{}
	for i, p := range problems {
		items = append(items, item{i + 1, p})
	}
	if err := printJSON(cmd.OutOrStdout(), items); err != nil || !failed && (!strict || len(items) == 0) {
		return err
	}
	return exitStatus(statusFailed)
}

func newRulesFmt() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fmt PATH...",
		Short: "Rewrite rule files in the standard layout",
		Long:  "Prints the names of the files that it changes. If a file does not parse, none is changed.",
		Args:  cobra.MinimumNArgs(1),
	}
	check := cmd.Flags().Bool("check", false, "change nothing, and fail if a file would change")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		changed, formatted, err := formatRules(args)
		if err != nil {
			return err
		}
		for _, path := range changed {
			if !*check {
				if err := replaceRuleFile(path, formatted[path]); err != nil {
					return fmt.Errorf("cannot rewrite %s: %w", path, err)
				}
			}
			fmt.Fprintln(cmd.OutOrStdout(), printable(path))
		}
		if *check && len(changed) > 0 {
			return hint.With(fmt.Errorf("%s would change", counted(len(changed), "file", "files")), "run `weir rules fmt` without --check")
		}
		return nil
	}
	return cmd
}

// formatRules returns the files that are not in the standard layout, and their text in it.
func formatRules(args []string) (changed []string, formatted map[string][]byte, err error) {
	var source hclfile.Source
	formatted = map[string][]byte{}
	for _, arg := range args {
		paths, err := policy.Files(arg)
		if err != nil {
			return nil, nil, err
		}
		for ; len(paths) > 0 && len(formatted) < policy.MaxFiles; paths = paths[1:] {
			path := filepath.Clean(paths[0])
			src, err := hclfile.ReadLimited(path)
			if err != nil {
				return nil, nil, err
			}
			file := source.Parse(path, src)
			if file == nil || formatted[path] != nil {
				continue
			}
			paths = append(paths, policy.Includes(path, file)...)
			if formatted[path] = hclwrite.Format(hclfile.Clean(src)); !bytes.Equal(formatted[path], src) {
				changed = append(changed, path)
			}
		}
	}
	return changed, formatted, source.Err()
}

// replaceRuleFile swaps a file's content at once, so that neither a reload nor
// a full disk can leave half of it. Links, the mode and the owner are kept.
func replaceRuleFile(path string, content []byte) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(info.Mode()))
	if err != nil {
		return err
	}
	defer f.Cleanup() //nolint:errcheck // it only removes a draft that failed
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		_ = f.Chown(int(owner.Uid), int(owner.Gid)) // only root can give a file away
	}
	if _, err := f.Write(content); err != nil {
		return err
	}
	return f.CloseAtomicallyReplace()
}

func newRulesTest() *cobra.Command {
	cmd := &cobra.Command{Use: "test PATH", Short: "Run the test blocks in rules", Args: cobra.ExactArgs(1)}
	verbose := cmd.Flags().BoolP("verbose", "v", false, "list the tests that pass too")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		rules, err := compileRules(cmd, args[0])
		if err != nil {
			return err
		}
		out, failed := cmd.OutOrStdout(), 0
		for _, t := range rules.Tests {
			if err := t.Run(); err != nil {
				failed++
				fmt.Fprintf(out, "FAIL  %s: %q\n      %s\n", printable(t.At), t.Name, printable(err.Error()))
			} else if *verbose {
				fmt.Fprintf(out, "pass  %s: %q%s\n", printable(t.At), t.Name, strings.TrimRight(" "+printable(t.Policy), " "))
			}
		}
		total := counted(len(rules.Tests), "test", "tests")
		if failed > 0 {
			return fmt.Errorf("%d of %s failed", failed, total)
		}
		if len(rules.Tests) == 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "weir: %s has no test blocks\n", printable(args[0]))
		}
		_, err = fmt.Fprintf(out, "ok: %s passed\n", total)
		return err
	}
	return cmd
}

func newRulesPresets() *cobra.Command {
	return &cobra.Command{
		Use:   "presets [NAME]",
		Short: "List the built-in rulesets, or print one",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				src, err := policy.Preset(args[0])
				if err == nil {
					_, err = cmd.OutOrStdout().Write(src)
				}
				return err
			}
			var rows [][]string
			for _, name := range policy.Presets() {
				src, _ := policy.Preset(name)
				first, _, _ := bytes.Cut(bytes.TrimPrefix(src, []byte("# ")), []byte("\n"))
				rows = append(rows, []string{name, string(first)})
			}
			return printTable(cmd.OutOrStdout(), nil, rows)
		},
	}
}
