package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

func init() { register(groupSandboxes, newExec) }

// Three interrupts within this time kill a command that ignores them, or give up on a daemon that is away.
const insistence = 2 * time.Second

var forwarded = []os.Signal{
	syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2,
}

func newExec() *cobra.Command {
	var run api.GuestCommand
	cmd := &cobra.Command{
		Use:   "exec ID [flags] -- COMMAND...",
		Short: "Run a command in a sandbox",
		Long: `Run a command in a sandbox, passing its streams, signals and exit status.
With -d, leave it running and print its id. With -t, Ctrl-P Ctrl-Q leaves it later.
A sandbox that sleeps is woken first. Weir's own failures exit with 125.`,
		Annotations: passesStatus, Args: atLeast("ID", "COMMAND"),
	}
	mode := modeFlags(cmd)
	cmd.Flags().Var(envFlag((*[]string)(&run.Env)), "env", "set a variable for this command (repeatable)")
	cmd.Flags().StringVar(&run.User, "user", "", "the `user` to run as")
	cmd.Flags().StringVar(&run.Dir, "workdir", "", "the `folder` to start in")
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash > 1 {
			return usagef("unexpected argument %q before --", args[1])
		}
		run.Args = args[1:]
		signals, stop := catchSignals()
		defer stop()
		return mode.exec(cmd.Context(), c, args[0], run, signals)
	})
	return cmd
}

// catchSignals takes over the signals that belong to the guest's command. One
// that was ignored when Weir started, as under nohup, stays ignored.
func catchSignals() (signals <-chan os.Signal, stop func()) {
	ch := make(chan os.Signal, 16)
	for _, sig := range forwarded {
		if sig != syscall.SIGHUP || !signal.Ignored(sig) {
			signal.Notify(ch, sig)
		}
	}
	// Caught, a closed pipe is an error from Write, and so there is time to clean up.
	pipe := make(chan os.Signal, 1)
	signal.Notify(pipe, syscall.SIGPIPE)
	return ch, func() { signal.Stop(ch); signal.Stop(pipe) }
}

// interruptible runs a step that comes before the command. A signal ends its
// context, and then gives the status that a shell would.
func interruptible(ctx context.Context, signals <-chan os.Signal, step func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- step(ctx) }()
	select {
	case err := <-done:
		// What the step started may go on using the context, until its parent ends.
		context.AfterFunc(ctx, cancel)
		return err
	case sig := <-signals:
		cancel()
		<-done //nolint:errcheck // it only says that it was cancelled
		return exitStatus(128 + int(sig.(syscall.Signal)))
	}
}

var ownStreams = client.Streams{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}

// attach runs a command, and passes it this process's signals. It returns the
// command's status as an exitStatus, unless that is zero.
func attach(ctx context.Context, c *client.Client, id string, run api.GuestCommand, streams client.Streams, tty bool, signals <-chan os.Signal) error {
	return (&hookup{client: c, sandbox: id, run: run, tty: tty}).serve(ctx, streams, signals)
}

// hookup connects this process's streams, signals and terminal to one command.
type hookup struct {
	client  *client.Client
	sandbox string
	// join is the id of a command that is there already. Without it, run is started.
	join int
	run  api.GuestCommand
	tty  bool
	// mayLeave, if set, lets the user leave the terminal. It is called first, and may refuse.
	mayLeave func(context.Context) error
}

func (h *hookup) start(ctx context.Context, streams client.Streams) (*client.Process, error) {
	streams.OnExpiry, streams.OnCut = warnOfExpiry, noteCut
	if h.tty {
		h.run = withTerminal(h.run)
	}
	if h.join != 0 {
		return h.client.Join(ctx, h.sandbox, h.join, h.run.Terminal, streams)
	}
	return h.client.Exec(ctx, h.sandbox, h.run, streams)
}

// withTerminal gives a command a terminal like this process's.
func withTerminal(run api.GuestCommand) api.GuestCommand {
	run.Terminal = new(windowSize())
	if name := os.Getenv("TERM"); name != "" {
		run.Env = slices.Insert(run.Env, 0, "TERM="+name)
	}
	return run
}

func (h *hookup) serve(ctx context.Context, streams client.Streams, signals <-chan os.Signal) error {
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	giveUp := func() { hangUp(exitStatus(128 + int(syscall.SIGINT))) }
	resized, restore := make(chan os.Signal, 1), func() {}
	var leaving chan struct{}
	shown := &screen{out: streams.Stdout}
	if h.tty {
		signal.Notify(resized, syscall.SIGWINCH)
		defer signal.Stop(resized)
		if before, err := term.MakeRaw(syscall.Stdin); err == nil {
			restore = func() { _ = term.Restore(syscall.Stdin, before) }
			defer restore()
			if h.mayLeave != nil {
				leaving = make(chan struct{}, 1)
			}
			keys := watchKeys(streams.Stdin, giveUp, leaving)
			defer keys.Close()
			streams.Stdin, streams.Stdout = keys, shown
		}
	} else {
		// In the background, reading the terminal then fails instead of stopping Weir.
		signal.Ignore(syscall.SIGTTIN)
	}

	var p *client.Process
	err := interruptible(ctx, signals, func(ctx context.Context) (err error) {
		p, err = h.start(ctx, streams)
		return err
	})
	if err != nil {
		return err
	}
	if h.join != 0 {
		// Closing a window that has only joined a command must not end that.
		go func(own <-chan os.Signal) {
			select {
			case sig := <-own:
				hangUp(exitStatus(128 + int(sig.(syscall.Signal))))
			case <-ctx.Done():
			}
		}(signals)
		signals = nil
	}
	go forward(ctx, p, signals, resized, giveUp)
	go h.awaitLeaving(ctx, p, leaving)
	exit, err := p.Wait()
	if err != nil || exit.Detached {
		shown.reset()
	}
	restore()
	if exit.Detached && leaving != nil {
		notice("command %d runs on; come back with `weir join %s %d`", p.ID(), h.sandbox, p.ID())
	}
	return statusOf(p, exit, err)
}

func (h *hookup) awaitLeaving(ctx context.Context, p *client.Process, leaving <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-leaving:
		}
		var err error
		if p.ID() != 0 { // or else Detach says why it cannot
			err = h.mayLeave(ctx)
		}
		if err == nil {
			err = p.Detach()
		}
		if err != nil && ctx.Err() == nil {
			notice("cannot leave: %v", err)
		}
	}
}

// statusOf turns the end of a command into this process's.
func statusOf(p *client.Process, exit api.GuestExit, err error) error {
	switch {
	case errors.Is(err, syscall.EPIPE) && strings.Contains(err.Error(), "/dev/std"):
		return exitStatus(128 + int(syscall.SIGPIPE))
	case err != nil:
		return err
	case exit.OOM:
		fmt.Fprintln(os.Stderr, "weir: the sandbox ran out of memory, and the kernel killed a process")
		fmt.Fprintln(os.Stderr, "weir: hint: give it more with --memory")
	}
	switch {
	case exit.Code == 0:
		return nil
	case exit.Code < 0 || exit.Code > 255:
		return fmt.Errorf("the sandbox reported the impossible status %d", exit.Code)
	}
	printRefusals(os.Stderr, p.Refusals())
	return exitStatus(exit.Code)
}

// printRefusals tells what may have made a command fail, since many print nothing of a refusal.
func printRefusals(w io.Writer, refused api.Refusals) {
	if len(refused.Latest) == 0 {
		return
	}
	fmt.Fprintln(w, "weir: refused while the command ran:")
	if refused.Earlier > 0 {
		fmt.Fprintf(w, "weir:   %d earlier, not shown\n", refused.Earlier)
	}
	for _, r := range refused.Latest {
		target := r.Host
		if r.Port != 0 && r.Port != 443 {
			target = net.JoinHostPort(r.Host, strconv.Itoa(int(r.Port)))
		}
		if r.Path != "" {
			target += "/" + strings.TrimPrefix(r.Path, "/")
		}
		line := strings.TrimSpace(r.Action + " " + target)
		if r.Count > 1 {
			line += fmt.Sprintf(" and %d like it", r.Count-1)
		}
		fmt.Fprintln(w, printable(fmt.Sprintf("weir:   %s: %s (%s, flow %s)", cmp.Or(line, "traffic"), cmp.Or(r.Detail, "refused"), r.Reason, r.ID)))
	}
}

// forward passes signals on. A failure to send shows in Wait.
func forward(ctx context.Context, p *client.Process, signals, resized <-chan os.Signal, giveUp func()) {
	var recent interrupts
	for {
		select {
		case <-ctx.Done():
			return
		case <-resized:
			_ = p.Resize(windowSize())
		case sig := <-signals:
			if sig == syscall.SIGINT && recent.add() {
				if sig = syscall.SIGKILL; daemonAway.Load() {
					giveUp()
				}
			}
			_ = p.Signal(sig.(syscall.Signal))
		}
	}
}

// interrupts holds the times of the latest ones.
type interrupts []time.Time

// add counts one more, and says whether the user insists.
func (r *interrupts) add() bool {
	*r = slices.DeleteFunc(append(*r, time.Now()), func(t time.Time) bool { return time.Since(t) > insistence })
	return len(*r) >= 3
}

func windowSize() api.GuestWindow {
	for _, fd := range []int{syscall.Stdout, syscall.Stdin} {
		if cols, rows, err := term.GetSize(fd); err == nil && cols > 0 && rows > 0 {
			return api.GuestWindow{Rows: uint16(rows), Cols: uint16(cols)}
		}
	}
	return api.GuestWindow{Rows: 24, Cols: 80}
}
