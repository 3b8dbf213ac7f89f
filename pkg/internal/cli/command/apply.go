package command

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/filecopy"
	"github.com/weirproject/weir/pkg/internal/host/workspace/checkout"
	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

func init() { register(groupSandboxes, newApply, newSync) }

// exchange is an apply or a sync: the flags that both take, and then both ends.
type exchange struct {
	tree.Choices
	// dir is what dirFlag names.
	dir, dirFlag string

	workspace api.Workspace
	folder    *checkout.Checkout
	guest     checkout.Guest
}

// exchangeFlags adds the flags. Receiver and sender are the words for the two ends.
func exchangeFlags(cmd *cobra.Command, dirFlag, receiver, sender string) *exchange {
	e, f := &exchange{dirFlag: dirFlag}, cmd.Flags()
	paths := func(to *[]string) parsed {
		return parsed{"path", func(s string) error {
			if !filepath.IsLocal(s) {
				return errors.New("give it as the report does, from the top of the workspace")
			}
			if s = filepath.Clean(s); s == "." {
				s = ""
			}
			*to = append(*to, s)
			return nil
		}}
	}
	f.StringVar(&e.dir, dirFlag, "", "the `folder` (default: the one that the workspace came from)")
	f.BoolVarP(&e.DryRun, "dry-run", "n", false, "say what would be done, and change nothing")
	f.Var(paths(&e.Keep), "keep", "leave this file or folder as "+receiver+" has it, and count it as settled (repeatable)")
	f.Var(paths(&e.Overwrite), "overwrite", "settle a conflict in this file or folder with what "+sender+" has (repeatable)")
	return e
}

// run sets a command's RunE to one that opens both ends and calls body.
func (e *exchange) run(cmd *cobra.Command, body func(ctx context.Context) error) *cobra.Command {
	return withDisks(cmd, func(cmd *cobra.Command, c *client.Client, args []string) error {
		signals, stop := catchSignals()
		defer stop()
		return interruptible(cmd.Context(), signals, func(ctx context.Context) (err error) {
			if e.workspace, err = c.Workspace(ctx, args[0]); err != nil {
				return err
			} else if e.workspace.State == api.DiskIncomplete {
				return fmt.Errorf("the first copy of workspace %s has not arrived", e.workspace.ID)
			}
			key, err := e.openFolder(ctx)
			if err != nil {
				return err
			}
			defer e.folder.Close()
			opened, release, err := c.OpenWorkspace(ctx, e.workspace.ID)
			if err != nil {
				return err
			}
			defer release()
			e.guest = workspaceGuest(c, opened.Sandbox, key)
			return body(ctx)
		})
	})
}

// openFolder returns the key by which the workspace knows what the folder has had. The origin's is empty.
func (e *exchange) openFolder(ctx context.Context) (key string, err error) {
	origin := e.workspace.Origin
	_, missing := os.Stat(origin.Path)
	here, gone := origin.Host == hostname(), errors.Is(missing, fs.ErrNotExist)
	switch {
	case e.dir != "":
	case origin.Path == "":
		err = fmt.Errorf("workspace %s came from no folder", e.workspace.ID)
	case !here:
		err = fmt.Errorf("workspace %s came from %s on another machine, %s", e.workspace.ID, origin.Path, origin.Host)
	case gone:
		err = fmt.Errorf("workspace %s came from %s, which is gone", e.workspace.ID, origin.Path)
	}
	if err != nil {
		return "", hint.With(err, "name the folder with --%s", e.dirFlag)
	}
	if e.folder, err = checkout.Open(ctx, cmp.Or(e.dir, origin.Path), checkout.Options{User: sudoUser(), FirstRules: origin.Ignore, Warn: notice}); err != nil {
		return "", err
	}
	// An origin that is gone is taken to have moved.
	if origin.Path == "" || here && (gone || e.dir == "" || e.folder.Path == origin.Path) {
		return "", nil
	}
	sum := sha256.Sum256([]byte(hostname() + ":" + e.folder.Path))
	return fmt.Sprintf("%x", sum[:8]), nil
}

// report lists what was done, and returns how many files that was. If there are conflicts, it lists only those.
func (e *exchange) report(w io.Writer, report []tree.Result) (written int, err error) {
	conflicts := tree.Conflicts(report)
	for _, r := range report {
		switch {
		case r.Outcome == tree.Conflict:
			notice("conflict in %s: %s", r.Path, r.Why)
		case r.Outcome == tree.LeftOut:
			notice("left out %s: %s", r.Path, r.Why)
		case r.Outcome != tree.Same && (conflicts == 0 || e.DryRun):
			fmt.Fprintf(w, "%-8s  %s\n", printable(string(r.Outcome)), printable(r.Path))
			written++
		}
	}
	if conflicts > 0 {
		err = hint.With(fmt.Errorf("%s in conflict, so nothing was changed", countOf(conflicts, "file is", "files are")),
			"make the two sides agree, or choose for each with --keep PATH or --overwrite PATH")
	}
	return written, err
}

func countOf(n int, one, more string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", more)
}

func newApply() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply ID",
		Short: "Bring the work in a workspace to the folder that it came from",
		Long: `Bring a workspace's edits, new files, deletions and modes to the folder that it
came from, and its commits to a branch of their own. Your own edits are kept,
and merged. If there is a conflict, nothing is changed.

Git's own files, files that git ignores and links that lead outside never arrive.`,
		Args: arguments("ID"),
	}
	e := exchangeFlags(cmd, "to", "the folder", "the workspace")
	o := checkout.ApplyOptions{MaxBytes: filecopy.DefaultMaxBytes}
	cmd.Flags().StringVar(&o.Branch, "branch", "", "the `name` of the branch for the commits (default weir/NAME, after the workspace)")
	cmd.Flags().Var(sizeFlag(&o.MaxBytes), "max-size", "the most to take from the workspace (default 16G)")
	return e.run(cmd, func(ctx context.Context) error {
		o.Choices, o.Branch = e.Choices, cmp.Or(o.Branch, defaultBranch(e.workspace))
		applied, err := e.folder.Apply(ctx, e.guest, o)
		if err != nil && !applied.Written {
			return err
		} else if err != nil {
			err = hint.With(fmt.Errorf("the work is applied, but the workspace has not noted that: %w", err), "apply it again, which does no harm")
		}
		out := cmd.OutOrStdout()
		written, conflict := e.report(out, applied.Report)
		if conflict != nil {
			return conflict
		}
		for _, b := range applied.Branches {
			commits, from := countOf(b.Commits, "commit", "commits"), printable(fmt.Sprintf("%.200s", cmp.Or(b.Branch, "HEAD")))
			switch {
			case b.Problem != nil:
				err = errors.Join(err, fmt.Errorf("the commits on the workspace's %s were left out: %w", from, b.Problem))
			case b.Name != "":
				fmt.Fprintf(out, "%-8s  %s has %s from the workspace's %s\n", "branch", b.Name, commits, from)
			case e.DryRun && b.Commits > 0:
				fmt.Fprintf(out, "%-8s  would get %s from the workspace's %s\n", "branch", commits, from)
			default:
				continue
			}
			written++
		}
		for _, n := range applied.SelfRunning {
			notice("look at %s, which may run by itself: %s", n.Path, n.What)
		}
		if written == 0 {
			fmt.Fprintln(out, "nothing to apply")
		}
		return err
	})
}

// defaultBranch uses the workspace's name, unless git allows no branch to have it.
func defaultBranch(w api.Workspace) string {
	if w.Name == "" || strings.Contains(w.Name+".", "..") || strings.HasSuffix(w.Name, ".lock") {
		return "weir/" + w.ID
	}
	return "weir/" + w.Name
}

func newSync() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sync ID",
		Short: "Send your later edits and commits to a workspace",
		Long: `Send a workspace what has changed in the folder that it came from. The work in the
workspace is kept, and merged. If there is a conflict, nothing is changed.

Your branches arrive as host/NAME. The workspace's own branch follows yours,
unless it has commits of its own.`,
		Args: arguments("ID"),
	}
	e := exchangeFlags(cmd, "from", "the workspace", "the folder")
	return e.run(cmd, func(ctx context.Context) error {
		synced, err := e.folder.Sync(ctx, e.guest, e.Choices)
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		written, err := e.report(out, synced.Report)
		switch {
		case err != nil:
		case synced.Moved:
			fmt.Fprintf(out, "%-8s  the workspace is at your latest commit\n", "commits")
		case synced.Commits:
			fmt.Fprintf(out, "%-8s  your branches are in the workspace as host/NAME, and its own has not moved\n", "commits")
		case written == 0:
			fmt.Fprintln(out, "nothing to send")
		}
		return err
	})
}
