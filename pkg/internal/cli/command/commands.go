package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

func init() { register(groupSandboxes, newPs, newLogs, newJoin, newInput, newKill) }

func newPs() *cobra.Command {
	cmd := &cobra.Command{
		Use: "ps [ID]", Short: "List a sandbox's commands", Args: cobra.MaximumNArgs(1),
		Long: "List a sandbox's commands that run, and the latest that have ended. With no ID, list the sandboxes.",
	}
	show := lister(cmd, []string{"ID", "STATE", "EXIT", "MODE", "STARTED", "COMMAND"}, commandRow)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			ls := newLs()
			if err := ls.Flags().Set("json", cmd.Flag("json").Value.String()); err != nil {
				return err
			}
			return ls.RunE(cmd, nil)
		}
		return withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return show(c.Commands(cmd.Context(), args[0]))
		})(cmd, args)
	}
	return cmd
}

func commandRow(c api.Command) []string {
	state, exit, mode := "running", "", "attached"
	if c.Exit != nil {
		state, exit = "exited", strconv.Itoa(c.Exit.Code)
		if c.Exit.OOM {
			exit += " (out of memory)"
		} else if name := unix.SignalName(syscall.Signal(c.Exit.Signal)); name != "" {
			exit += " (" + name + ")"
		}
	}
	if c.Detached {
		mode = "detached"
	}
	if c.Terminal {
		mode += ",tty"
	}
	return []string{strconv.Itoa(c.ID), state, exit, mode, roughly(time.Since(c.Started)) + " ago", clipped(strings.Join(c.Args, " "), 80)}
}

// target is one command of a sandbox, whose id is whole.
type target struct {
	*client.Client
	sandbox string
	command api.Command
}

// onCommand makes the Args and RunE of a command that takes ID [COMMAND]. Where that is left out, pick chooses.
func onCommand(cmd *cobra.Command, pick func([]api.Command) ([]api.Command, string), run func(*cobra.Command, target) error) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) < 2 {
			return arguments("ID")(cmd, args)
		}
		if n, err := strconv.Atoi(args[1]); err != nil || n < 1 {
			return fmt.Errorf("%q is no command's id: that is a number, which `weir ps %s` shows", args[1], args[0])
		}
		return arguments("ID", "COMMAND")(cmd, args)
	}
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		sb, err := c.Sandbox(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		all, err := c.Commands(cmd.Context(), sb.ID)
		if err != nil {
			return err
		}
		var problem string
		if len(args) == 1 {
			all, problem = pick(all)
		} else {
			n, _ := strconv.Atoi(args[1]) // checked above
			all, problem = where(all, func(c api.Command) bool { return c.ID == n }), "no command "+args[1]
		}
		if len(all) != 1 {
			return hint.With(fmt.Errorf("sandbox %s has %s", args[0], problem), "`weir ps %s` lists its commands", args[0])
		}
		return run(cmd, target{c, sb.ID, all[0]})
	})
	return cmd
}

func where(all []api.Command, test func(api.Command) bool) []api.Command {
	return slices.DeleteFunc(slices.Clone(all), func(c api.Command) bool { return !test(c) })
}

// latest picks the last detached command, or else the last of all.
func latest(all []api.Command) (_ []api.Command, problem string) {
	if detached := where(all, func(c api.Command) bool { return c.Detached }); len(detached) > 0 {
		all = detached
	}
	return all[max(0, len(all)-1):], "no command yet"
}

// onlyRunning picks the detached commands that run. Acting on one of several would be a guess.
func onlyRunning(all []api.Command) (_ []api.Command, problem string) {
	all = where(all, func(c api.Command) bool { return c.Detached && c.Exit == nil })
	if len(all) == 0 {
		return nil, "no detached command that is running"
	}
	return all, fmt.Sprintf("%d detached commands running: say which", len(all))
}

func newLogs() *cobra.Command {
	cmd := &cobra.Command{
		Use: "logs ID [COMMAND]", Short: "Print a command's output",
		Long: `Print what is kept of a command's output: by default, of the latest detached command.
A line on standard error says where some was cut. A terminal is shown only text and colours.`,
	}
	var q api.LogQuery
	cmd.Flags().BoolVarP(&q.Follow, "follow", "f", false, "wait for more, until the command ends")
	return onCommand(cmd, latest, func(cmd *cobra.Command, t target) error {
		stdout, stderr := logWriter(os.Stdout), logWriter(os.Stderr)
		return t.Logs(cmd.Context(), t.sandbox, t.command.ID, q, func(out api.Output) error {
			if out.Cut > 0 {
				noteCut(out.Cut)
			}
			if out.Expiry != nil {
				warnOfExpiry(*out.Expiry)
			}
			return errors.Join(stdout(out.Stdout), stderr(out.Stderr))
		})
	})
}

func logWriter(f *os.File) func([]byte) error {
	terminal := term.IsTerminal(int(f.Fd()))
	return func(output []byte) (err error) {
		if terminal {
			// No colour outlasts its piece, so that none can hide what follows.
			if output = textAndColour(output); slices.Contains(output, '\x1b') {
				output = append(output, "\x1b[m"...)
			}
		}
		if len(output) > 0 {
			_, err = f.Write(output)
		}
		return err
	}
}

func newJoin() *cobra.Command {
	return onCommand(&cobra.Command{
		Use: "join ID [COMMAND]", Short: "Connect to a running command, and to its terminal if it has one",
		Long: `Show a command's kept output, pass it this input, and exit with its status. The default is the
only detached command that runs, or else the latest. Ctrl-P Ctrl-Q leaves a terminal again, and
Ctrl-C a command without one. The command runs on, however this ends.`,
		Annotations: passesStatus,
	}, func(all []api.Command) ([]api.Command, string) {
		if running, problem := onlyRunning(all); len(running) > 0 {
			return running, problem
		}
		return latest(all)
	}, func(cmd *cobra.Command, t target) error {
		signals, stop := catchSignals()
		defer stop()
		h := hookup{client: t.Client, sandbox: t.sandbox, join: t.command.ID, tty: t.command.Terminal && term.IsTerminal(syscall.Stdin), mayLeave: freely}
		return h.serve(cmd.Context(), ownStreams, signals)
	})
}

func newInput() *cobra.Command {
	cmd := &cobra.Command{
		Use: "input ID [COMMAND]", Short: "Write this standard input to a detached command's",
		Long:    "Write this standard input to that of a command which was started with -d and -i or -t.",
		Example: "  echo yes | weir input web 2",
	}
	end := cmd.Flags().Bool("close", false, "end the command's input afterwards")
	return onCommand(cmd, onlyRunning, func(cmd *cobra.Command, t target) error {
		for buf := make([]byte, api.MaxInput); ; {
			n, err := cmd.InOrStdin().Read(buf)
			if err != nil && err != io.EOF {
				return err
			}
			if in := (api.Input{Data: buf[:n], Close: *end && err != nil}); n > 0 || in.Close {
				if err := t.WriteInput(cmd.Context(), t.sandbox, t.command.ID, in); err != nil {
					return err
				}
			}
			if err != nil {
				return nil
			}
		}
	})
}

func newKill() *cobra.Command {
	cmd := &cobra.Command{
		Use: "kill ID [COMMAND]", Short: "Send a signal to a command and its process group",
		Long: "Send a signal to a command and its process group: by default, to the only detached command that runs.",
	}
	sig := syscall.SIGTERM
	cmd.Flags().VarP(parsed{"signal", func(s string) error {
		if n, err := strconv.Atoi(s); err == nil {
			sig = syscall.Signal(n)
		} else if sig = unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(s), "SIG")); sig == 0 {
			return errors.New("it is no signal's name or number")
		}
		return nil
	}}, "signal", "s", "a name such as KILL, or a number (default TERM)")
	return onCommand(cmd, onlyRunning, func(cmd *cobra.Command, t target) error {
		return t.Signal(cmd.Context(), t.sandbox, t.command.ID, sig)
	})
}
