package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/workspace/checkout"
	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// workspaceSource is what --workspace names: a folder to copy, or a workspace to carry on in.
type workspaceSource struct {
	name    string
	include []string
}

func workspaceFlags(cmd *cobra.Command) *workspaceSource {
	w := &workspaceSource{}
	cmd.Flags().StringVar(&w.name, "workspace", "", "give the sandbox a writable copy of this `folder` at "+api.WorkspaceDir+", or carry on in the workspace with this id or name")
	cmd.Flags().StringArrayVar(&w.include, "include-ignored", nil, "also copy the files that git ignores and this gitignore `pattern` matches; '*' is all (repeatable)")
	return w
}

// start calls launch to make a sandbox, and fills its workspace. If it returns an id
// with an error, the caller removes that sandbox, and the workspace goes with it.
func (w *workspaceSource) start(ctx context.Context, c *client.Client, spec api.SandboxSpec, launch func(context.Context, api.SandboxSpec) (string, error)) (id string, err error) {
	mounts, err := mountsToCopy(ctx, c, &spec)
	if err != nil {
		return "", err
	}
	create := func(spec api.SandboxSpec) (id string, err error) {
		err = pullingImage(ctx, c, spec.Image, func() (err error) {
			id, err = launch(ctx, spec)
			return err
		})
		if err == nil {
			err = copyMounts(ctx, c, id, mounts)
		}
		return id, err
	}
	isFolder, err := w.isFolder(ctx, c)
	if err != nil {
		return "", err
	} else if !isFolder && len(w.include) > 0 {
		return "", usagef("--include-ignored needs a folder in --workspace")
	}
	if isNew := isFolder || w.name == "" && spec.Workspace != nil; isNew && spec.Name != "" {
		// Whoever repeats a command to carry on would otherwise think the earlier work lost.
		if earlier, _ := c.Workspace(ctx, spec.Name); earlier.Name == spec.Name {
			defer func() {
				if err == nil {
					notice("%s now names a new workspace; the earlier one is kept as %s", spec.Name, earlier.ID)
				}
			}()
		}
	}
	if w.name == "" {
		return create(spec)
	}
	workspace := *cmp.Or(spec.Workspace, &api.WorkspaceSpec{})
	if spec.Workspace = &workspace; !isFolder {
		workspace.ID = w.name
		return create(spec)
	}

	folder, err := checkout.Open(ctx, w.name, checkout.Options{User: sudoUser(), Warn: notice})
	if err != nil {
		return "", err
	}
	defer folder.Close()
	if top := folder.Repository(); top != "" && top != folder.Path {
		notice("%s goes in without history, which is that of all of %s", w.name, top)
	}
	first, err := folder.NewCopy(ctx, w.include)
	if err != nil {
		return "", err
	}
	defer first.Close()
	workspace.Origin = api.WorkspaceOrigin{Host: hostname(), Path: folder.Path, Ignore: folder.Rules()}
	if id, err = create(spec); err != nil {
		return id, err
	}
	defer showProgress(&first.Progress)()
	if err := first.Send(ctx, workspaceGuest(c, id, "")); err != nil {
		return id, fmt.Errorf("copy %s: %w", w.name, err)
	}
	_, err = c.CompleteWorkspace(ctx, id)
	return id, err
}

// create is start for a sandbox that outlives this program, unless it is interrupted or its copy fails.
func (w *workspaceSource) create(ctx context.Context, c *client.Client, spec api.SandboxSpec) (id string, err error) {
	signals, stop := catchSignals()
	defer stop()
	err = interruptible(ctx, signals, func(ctx context.Context) (err error) {
		id, err = w.start(ctx, c, spec, func(ctx context.Context, spec api.SandboxSpec) (string, error) {
			sb, err := c.Create(ctx, spec)
			return sb.ID, err
		})
		return err
	})
	if err != nil && id != "" {
		ctx, cancel := context.WithTimeout(ctx, removeTimeout)
		defer cancel()
		if untidy := c.Remove(ctx, id); untidy != nil {
			notice("cannot remove sandbox %s: %v", id, untidy)
		}
	}
	return id, err
}

// isFolder tells a folder from a workspace's id or name.
func (w *workspaceSource) isFolder(ctx context.Context, c *client.Client) (bool, error) {
	if w.name == "" || strings.HasPrefix(w.name, ".") || strings.Contains(w.name, "/") {
		return w.name != "", nil
	}
	found, err := c.Workspace(ctx, w.name)
	if info, statErr := os.Stat(w.name); statErr == nil && info.IsDir() {
		if err == nil && (found.Name == w.name || found.ID == w.name) {
			return false, hint.With(usagef("%s is both a folder and a workspace", w.name), "write ./%s for the folder, or %s for the workspace", w.name, found.ID)
		}
		return true, nil
	}
	if failed, ok := errors.AsType[*api.Error](err); ok && failed.Status == 404 {
		err = hint.With(fmt.Errorf("there is no folder and no workspace %q", w.name), "`weir workspace ls` lists the workspaces")
	}
	return false, err
}

func hostname() string {
	name, _ := os.Hostname()
	return name
}

// showProgress keeps a line on a terminal up to date, until the function that it returns is called.
func showProgress(p *checkout.Progress) (stop func()) {
	if !term.IsTerminal(syscall.Stderr) {
		return func() {}
	}
	done := make(chan struct{})
	go func() {
		for {
			fmt.Fprintf(os.Stderr, "\r\x1b[Kcopying the workspace: %d of %d files, %s", p.Files.Load(), p.Total.Load(), mebibytes(p.Bytes.Load()))
			select {
			case <-time.After(100 * time.Millisecond):
			case done <- struct{}{}:
				return
			}
		}
	}()
	return func() {
		<-done
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}

// workspaceGuest runs api.GuestWorkspace in a sandbox, for the host's folder that key stands for.
func workspaceGuest(c *client.Client, id, key string) checkout.Guest {
	return func(ctx context.Context, operation string, talk func(io.Reader, io.Writer) error) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stdin, to := io.Pipe()
		from, stdout := io.Pipe()
		context.AfterFunc(ctx, func() { _, _ = stdin.Close(), from.Close() })
		ended := make(chan error, 1)
		go func() {
			command := api.GuestCommand{Args: []string{api.GuestWorkspace, operation, key}, Dir: "/"}
			stderr, err := runBuiltin(ctx, c, id, command, client.Streams{Stdin: stdin, Stdout: stdout})
			for line := range strings.Lines(stderr) {
				notice("in the sandbox: %s", strings.TrimSpace(line))
			}
			_, _ = stdin.Close(), stdout.Close()
			ended <- err
		}()
		err := talk(from, to)
		_, _ = from.Close(), to.Close()
		// If the guest's end has failed first, it knows better why.
		if err == nil || errors.Is(err, tree.ErrCutShort) || errors.Is(err, io.ErrClosedPipe) {
			return cmp.Or(<-ended, err)
		}
		cancel()
		<-ended //nolint:errcheck // it only says that it was cancelled
		return err
	}
}

// tellOfWork says how to get at the work of a sandbox that lasted for one command.
func (o *oneShot) tellOfWork(w api.Workspace) {
	if o.kept() {
		return
	}
	var flags string
	if o.config != "" {
		flags += " --config " + o.config
	}
	if o.state != "" {
		flags += " --state " + o.state
	}
	name := cmp.Or(w.Name, w.ID)
	notice("the workspace is kept: `weir diff%s %s` shows the work, `weir apply%[1]s %[2]s` brings it here, and --workspace %[2]s carries on", flags, name)
}
