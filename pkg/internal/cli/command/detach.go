package command

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

// mode is how `weir exec` and `weir run` are connected to their command.
type mode struct {
	input, tty, detach bool
	// kept is set once the sandbox of a `weir run` is to outlive it.
	kept atomic.Bool
}

func modeFlags(cmd *cobra.Command) *mode {
	m, f := &mode{}, cmd.Flags()
	f.BoolVarP(&m.detach, "detach", "d", false, "leave the command running, for weir logs, ps, join and kill")
	f.BoolVarP(&m.input, "interactive", "i", false, "with -d, keep the command's input open (otherwise input is always passed)")
	f.BoolVarP(&m.tty, "tty", "t", false, "give the command a terminal")
	return m
}

func (m *mode) start(ctx context.Context, c *client.Client, id string, run api.GuestCommand, signals <-chan os.Signal) (started api.Command, err error) {
	if m.tty {
		run = withTerminal(run)
	}
	err = interruptible(ctx, signals, func(ctx context.Context) (err error) {
		started, err = c.Start(ctx, id, api.CommandSpec{GuestCommand: run, Input: m.input})
		return err
	})
	return started, err
}

// freely is the mayLeave of a command whose sandbox stays anyway.
func freely(context.Context) error { return nil }

// exec runs a command in a sandbox that is there anyway.
func (m *mode) exec(ctx context.Context, c *client.Client, id string, run api.GuestCommand, signals <-chan os.Signal) error {
	if !m.detach {
		h := hookup{client: c, sandbox: id, run: run, tty: m.tty, mayLeave: freely}
		return h.serve(ctx, ownStreams, signals)
	}
	started, err := m.start(ctx, c, id, run, signals)
	if err != nil {
		return err
	}
	fmt.Println(started.ID)
	noteDetached(ctx, c, id, started.ID)
	return nil
}

// run runs the command of a leased sandbox, which is kept if the command is left running.
func (m *mode) run(ctx context.Context, c *client.Client, id string, run api.GuestCommand, signals <-chan os.Signal) error {
	keep := func(ctx context.Context) error {
		err := c.Keep(ctx, id)
		m.kept.Store(err == nil)
		return err
	}
	if !m.detach {
		h := hookup{client: c, sandbox: id, run: run, tty: m.tty, mayLeave: keep}
		return h.serve(ctx, ownStreams, signals)
	}
	started, err := m.start(ctx, c, id, run, signals)
	if err == nil {
		err = keep(ctx)
	}
	if err != nil {
		return err
	}
	fmt.Println(id)
	noteDetached(ctx, c, id, started.ID)
	return nil
}

// noteDetached tells a person of the sandbox's end now, since no terminal may be there to warn later.
func noteDetached(ctx context.Context, c *client.Client, id string, command int) {
	if !term.IsTerminal(syscall.Stderr) {
		return
	}
	if sb, err := c.Sandbox(ctx, id); err == nil && !sb.Expires.IsZero() {
		id = cmp.Or(sb.Name, sb.ID)
		notice("command %d ends with its sandbox %s at the latest; for more time, run `weir extend %s 1h`", command, until(sb.Expires), id)
	}
}
