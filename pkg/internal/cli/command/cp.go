package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/host/filecopy"
)

func init() { register(groupSandboxes, newCp) }

// maxStderr bounds what is kept of a built-in command's standard error.
const maxStderr = 4 << 10

// copier is one `weir cp`.
type copier struct {
	client   *client.Client
	id, user string
	maxBytes int64
	// forAll lets every user of the sandbox read what goes in.
	forAll bool
}

func newCp() *cobra.Command {
	c := &copier{maxBytes: filecopy.DefaultMaxBytes}
	cmd := &cobra.Command{
		Use:   "cp SOURCE ID:PATH | ID:PATH DESTINATION",
		Short: "Copy a file or folder into or out of a sandbox",
		Long: `Copy a file or folder into or out of a sandbox. If the destination is a folder,
the copy goes into it; SOURCE/. copies only a folder's content.

What a sandbox sends cannot reach outside the destination, and is put there only
once all of it has arrived. Links that lead out of the copy are left out.
Under sudo, the copy belongs to the user who called sudo.`,
		Args: arguments("SOURCE", "DESTINATION"),
	}
	cmd.Flags().StringVar(&c.user, "user", "", "the sandbox's `user` that reads or writes")
	cmd.Flags().Var(sizeFlag(&c.maxBytes), "max-size", "the most to take from the sandbox (default 16G)")
	cmd.RunE = withDaemon(func(cmd *cobra.Command, daemon *client.Client, args []string) error {
		fromID, from := splitCopyPath(args[0])
		toID, to := splitCopyPath(args[1])
		if (fromID == "") == (toID == "") || from == "" || to == "" {
			return usagef("one side must be ID:PATH and the other a path here (write ./a:b for a name with a colon)")
		}
		c.client, c.id = daemon, fromID+toID
		signals, stop := catchSignals()
		defer stop()
		return interruptible(cmd.Context(), signals, func(ctx context.Context) error {
			if toID != "" {
				return c.put(ctx, from, to, copyName(from))
			}
			return c.get(ctx, from, to)
		})
	})
	return cmd
}

func splitCopyPath(arg string) (id, path string) {
	if id, path, ok := strings.Cut(arg, ":"); ok && id != "" && !strings.Contains(id, "/") {
		return id, cmp.Or(path, ".")
	}
	return "", arg
}

// copyName is the name that source gets within a folder.
func copyName(source string) string {
	if name := filepath.Base(source); name != ".." && name != "/" {
		return name
	}
	return "."
}

// put gives the copy that name if to is a folder.
func (c *copier) put(ctx context.Context, from, to, name string) error {
	if _, err := os.Stat(from); err != nil {
		return err
	}
	r, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		packed <- api.WriteTree(w, from, func(path string) { notice("left out %s: it is no file, folder or link", path) })
		_ = w.Close()
	}()
	sent := r
	if c.forAll {
		var changed *io.PipeWriter
		sent, changed = io.Pipe()
		go func() { _ = changed.CloseWithError(readableByAll(changed, r)) }()
	}
	err := c.run(ctx, client.Streams{Stdin: sent}, api.GuestUnpack, to, name)
	_, _ = r.Close(), sent.Close()
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return err
}

func (c *copier) get(ctx context.Context, from, to string) error {
	target := to
	if real, err := filepath.EvalSymlinks(to); err == nil {
		target = real
	}
	if info, err := os.Stat(to); err == nil && info.IsDir() || strings.HasSuffix(to, "/") {
		target = filepath.Join(target, copyName(from))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r, w := io.Pipe()
	defer r.Close()
	sent := make(chan error, 1)
	go func() {
		sent <- c.run(ctx, client.Streams{Stdout: w}, api.GuestPack, from)
		_ = w.Close()
	}()

	draft, err := filecopy.Receive(r, target, c.maxBytes)
	if err != nil {
		// If the guest's end has failed first, it knows better why.
		select {
		case cause := <-sent:
			return cmp.Or(cause, err)
		default:
			return err
		}
	}
	defer draft.Close()
	_ = r.Close()
	if err := <-sent; err != nil {
		return err
	}
	for _, name := range draft.Skipped {
		notice("left out the link %s, which leads outside the copy", name)
	}
	if draft.Repository != "" {
		notice("the copy has %s, and git will obey the sandbox's settings and hooks in it: `weir apply` brings work out without them", draft.Repository)
	}
	if user := sudoUser(); user != nil {
		if err := draft.Chown(user.UID, user.GID); err != nil {
			return err
		}
	}
	return draft.Commit()
}

func (c *copier) run(ctx context.Context, streams client.Streams, args ...string) error {
	stderr, err := runBuiltin(ctx, c.client, c.id, api.GuestCommand{Args: args, User: c.user}, streams)
	for line := range strings.Lines(stderr) {
		notice("%s", strings.TrimSpace(line))
	}
	return err
}

// runBuiltin runs one of weir-init's own commands, and returns its standard error. If
// it fails, that is the error.
func runBuiltin(ctx context.Context, c *client.Client, id string, cmd api.GuestCommand, streams client.Streams) (string, error) {
	stderr := &headBuffer{limit: maxStderr}
	streams.Stderr = stderr
	p, err := c.Exec(ctx, id, cmd, streams)
	if err != nil {
		return "", err
	}
	exit, err := p.Wait()
	switch {
	case err != nil:
		return "", err
	case exit.OOM:
		return "", errors.New("the sandbox ran out of memory, which its scratch space counts against")
	case exit.Code != 0:
		why := strings.TrimSpace(strings.ReplaceAll(string(stderr.data), "weir-init: ", ""))
		return "", fmt.Errorf("in the sandbox: %s", printable(cmp.Or(why, fmt.Sprint("exit status ", exit.Code))))
	}
	return string(stderr.data), nil
}

// headBuffer keeps the first bytes that are written to it.
type headBuffer struct {
	limit int
	data  []byte
}

func (b *headBuffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p[:min(len(p), b.limit-len(b.data))]...)
	return len(p), nil
}
