package command

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/cli/scaffold"
	"github.com/weirproject/weir/pkg/internal/host/workspace/checkout"
)

func init() { register(groupStart, newInit) }

const (
	initFile = "weir-rules.hcl"
	// maxKeysPrinted is how many committed keys the summary names. The file has them all.
	maxKeysPrinted = 10
)

func newInit() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [DIR]",
		Short: "Write rules for a coding agent in this repository",
		Long: `Write a rule file, with tests, from a repository's remotes and lock files, and
print the commands that use it. DIR defaults to the top of the repository that
you are in. This needs no root, daemon or network, and reads none of your keys.`,
		Example: `  weir init --agent codex --use apt`,
		Args:    cobra.MaximumNArgs(1),
	}
	var o scaffold.Options
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&o.Agent, "agent", "claude", "the agent's `name`: claude, codex or none")
	f.StringVar(&o.Name, "name", "", "the policy's `name` (default: the repository's)")
	f.StringVar(&o.Remote, "remote", "", "the `remote` that the agent pushes to: a name, a URL, or none for no git host at all (default origin)")
	f.StringSliceVar(&o.Use, "use", nil, "use this `preset` too (repeatable)")
	f.StringSliceVar(&o.Allow, "allow", nil, "allow downloads from this `host`, which a lock file names (repeatable)")
	output := f.StringP("output", "o", "", "the `file` to write, or - for standard output (default "+initFile+" in DIR)")
	force := f.Bool("force", false, "replace the file if it exists")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := o.Check(); err != nil {
			return usageError{err}
		}
		folder, dir, err := openProject(cmd.Context(), args)
		if err != nil {
			return err
		}
		defer folder.Close()
		project, err := scaffold.Survey(cmd.Context(), folder, o)
		if err != nil {
			return err
		}
		text, tests, err := project.Rules()
		if err != nil {
			return err
		}
		out, path := cmd.OutOrStdout(), cmp.Or(*output, filepath.Join(dir, initFile))
		if path == "-" {
			_, err = out.Write(text)
			out, path = cmd.ErrOrStderr(), initFile
		} else if err = writeRules(path, text, *force); err == nil {
			fmt.Fprintf(out, "Wrote %s: the policy %q, with %s.\n\n", printable(path), project.Name, counted(tests, "test", "tests"))
		}
		if err != nil {
			return err
		}
		printProject(out, project)
		printNextSteps(out, project, path, dir)
		return nil
	}
	return cmd
}

// openProject opens the folder that args name, or else the repository around the current one.
func openProject(ctx context.Context, args []string) (_ *checkout.Checkout, dir string, err error) {
	if dir = "."; len(args) > 0 {
		dir = args[0]
	}
	options := checkout.Options{User: sudoUser(), Warn: notice}
	folder, err := checkout.Open(ctx, dir, options)
	if err != nil || len(args) > 0 || folder.Repository() == "" || folder.Repository() == folder.Path {
		return folder, dir, err
	}
	defer folder.Close()
	if dir, err = filepath.Rel(folder.Path, folder.Repository()); err != nil {
		return nil, "", err
	}
	top, err := checkout.Open(ctx, folder.Repository(), options)
	return top, dir, err
}

// writeRules writes a whole file or none. It never writes through a link, which a repository may have put there.
func writeRules(path string, text []byte, force bool) error {
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().IsRegular() {
			if old, err := hclfile.ReadLimited(path); err == nil && bytes.Equal(old, text) {
				return nil
			}
		} else if info.Mode().Type() != fs.ModeSymlink {
			return fmt.Errorf("%s is not a file", path)
		}
		if !force {
			return hint.With(fmt.Errorf("%s exists, and was left as it is", path), "`weir init -o -` prints the new rules, and --force replaces the file")
		}
	}
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o644))
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	defer f.Cleanup() //nolint:errcheck // it only removes a draft that failed
	if user := sudoUser(); user != nil {
		if info, err := os.Stat(filepath.Dir(path)); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == user.UID {
			_ = f.Chown(user.UID, user.GID) // if not, it stays root's
		}
	}
	if _, err := f.Write(text); err != nil {
		return err
	}
	return f.CloseAtomicallyReplace()
}

func printProject(w io.Writer, p *scaffold.Project) {
	row := func(label, format string, args ...any) {
		fmt.Fprintf(w, "  %-10s%s\n", label, fmt.Sprintf(format, args...))
	}
	row("agent", "%s", p.Agent.Title)
	if p.Push != nil {
		row("push", "%s, branches under agent/", p.Push.URL())
	}
	for _, r := range p.Fetch {
		row("fetch", "%s", r.URL())
	}
	if p.Fetch == nil {
		row("git", "no remote: take the work out with `weir apply`")
	}
	for _, preset := range p.Presets {
		row("preset", "%s, for %s", preset.Name, preset.From)
	}
	for _, s := range p.Sources {
		if s.On {
			row("packages", "%s, for %s", s.Address(), s.From)
		} else {
			row("off", "%s, which %s names: if you trust it, add --allow %s", s.Address(), s.From, s.Host)
		}
	}
	for _, k := range p.Keys[:min(len(p.Keys), maxKeysPrinted)] {
		if k.Test {
			row("off", "an exception for the %s in %s", k.Detector, k.File)
		} else {
			row("off", "an exception for the %s in %s, which is not a test's file: if it is real, revoke it", k.Detector, k.File)
		}
	}
	if more := len(p.Keys) - maxKeysPrinted; more > 0 {
		row("off", "%s in the file", counted(more, "more exception", "more exceptions"))
	}
	for _, note := range p.Notes {
		row("note", "%s", note)
	}
}

func printNextSteps(w io.Writer, p *scaffold.Project, path, dir string) {
	if !strings.HasPrefix(dir, ".") && !filepath.IsAbs(dir) {
		dir = "./" + dir // or it could be a workspace's name
	}
	run := []string{"--workspace " + shellWords(dir) + " --name " + p.Name + " --image host --memory 2G"}
	for _, setting := range slices.Concat(p.Agent.Settings, p.GitSettings()) {
		run = append(run, "--env "+shellWords(setting))
	}
	tail := strings.Join(run, " \\\n    ") + " -t -- " + shellWords(p.Agent.Command...)

	sudo, export := "sudo", ""
	if keys := p.Secrets(); keys != nil {
		sudo, export = "sudo --preserve-env="+strings.Join(keys, ","), "export "+strings.Join(keys, " and ")+", and "
	}
	fmt.Fprintf(w, "\nRead the rules. Then, if you have root, %srun:\n\n  %s weir run --rules %s %s\n", export, sudo, shellWords(path), tail)
	if whole, err := filepath.Abs(path); err == nil {
		path = whole
	}
	login := cmp.Or(os.Getenv("SUDO_USER"), os.Getenv("USER"), "USER")
	fmt.Fprintf(w, "\nIf not, have the daemon's operator run this, which asks for any keys:\n\n  sudo weir rules install %s\n", shellWords(path, "--for", login))
	fmt.Fprintf(w, "\nand then run:\n\n  weir run --policy %s %s\n", p.Name, tail)
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellWords quotes words for a shell.
func shellWords(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(printable(word), "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
