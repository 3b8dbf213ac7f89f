// Package command is the weir command line: one file for each command or
// family of commands. It parses flags and prints; it must not know how traffic
// is judged or how a guest is run.
package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/internal/base/confine"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/apiserver"
	"github.com/weirproject/weir/pkg/internal/gateway/process"
)

// version is set by the linker.
var version string

// Exit statuses for Weir's own failures.
const (
	statusFailed = 1
	statusUsage  = 2
	// statusWeir is used by commands that otherwise exit with a guest's status.
	statusWeir = 125
)

// The groups of the help text.
const (
	groupStart     = "start"
	groupSandboxes = "sandboxes"
	groupPolicy    = "policy"
	groupHost      = "host"
)

// table holds the top-level commands. Each file adds its own with register.
var table []entry

type entry struct {
	group string
	build func() *cobra.Command
}

func register(group string, builds ...func() *cobra.Command) {
	for _, build := range builds {
		table = append(table, entry{group, build})
	}
}

// exitStatus ends the program with that status and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// passesStatus is the Annotations of a command that exits with a guest's status.
var passesStatus = map[string]string{"status": "guest"}

// Main runs the command line and returns the exit status.
func Main(args []string) int {
	for role, run := range map[confine.Role]func() error{confine.Front: apiserver.RunFront, confine.E2B: apiserver.RunE2B} {
		if !role.Started() {
			continue
		} else if err := run(); err != nil {
			printError(os.Stderr, err)
			return statusFailed
		}
		return 0
	}
	if confine.Gateway.Started() {
		return process.Main()
	}
	root := newRoot()
	root.SetArgs(args)
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	status := statusFailed
	if _, ok := errors.AsType[usageError](err); ok {
		status = statusUsage
		if hint.Of(err) == "" {
			err = hint.With(err, "see `%s --help`", cmd.CommandPath())
		}
	}
	printError(os.Stderr, err)
	if cmd.Annotations["status"] == "guest" {
		return statusWeir
	}
	return status
}

// printError prints an error, which may quote a guest, and its remedy.
func printError(w io.Writer, err error) {
	fmt.Fprintln(w, "weir: error:", printableLines(strings.TrimRight(err.Error(), "\n")))
	if remedy := hint.Of(err); remedy != "" {
		fmt.Fprintln(w, "weir: hint:", printableLines(remedy))
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "weir",
		Short: "Run AI agents in microVMs whose only way out is through your rules",
		Long: `Weir runs each AI agent in its own microVM, and is that VM's only way out.
The agent holds placeholders. Weir decides every request, puts the real
credential in, and logs it. Start with "weir demo".`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String("socket", "", "the daemon's socket or https address (default $WEIR_SOCKET, or /run/weir/weir.sock)")
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	for _, group := range []*cobra.Group{
		{ID: groupStart, Title: "Start here:"},
		{ID: groupSandboxes, Title: "Sandboxes:"},
		{ID: groupPolicy, Title: "Policy:"},
		{ID: groupHost, Title: "The host:"},
	} {
		for _, e := range table {
			if e.group != group.ID {
				continue
			}
			if !root.ContainsGroup(group.ID) {
				root.AddGroup(group)
			}
			cmd := e.build()
			cmd.GroupID = group.ID
			root.AddCommand(cmd)
		}
	}
	checkUsage(root)
	return root
}

// checkUsage makes every mistake in the arguments a usageError. Left alone,
// cobra answers a misspelt subcommand with its help text and status 0.
func checkUsage(cmd *cobra.Command) {
	if cmd.HasSubCommands() && !cmd.Runnable() {
		cmd.Args, cmd.RunE = cobra.ArbitraryArgs, needSubcommand
		cmd.SuggestionsMinimumDistance = 2
	}
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if err := check(cmd, args); err != nil {
				return hint.With(usageError{err}, "usage: %s", cmd.UseLine())
			}
			return nil
		}
	}
	for _, sub := range cmd.Commands() {
		checkUsage(sub)
	}
}

func needSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	err := usagef("%s has no command %q", cmd.CommandPath(), args[0])
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return hint.With(err, "did you mean `%s %s`?", cmd.CommandPath(), near[0])
	}
	return err
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "devel"
}

// family makes a command that only has subcommands.
func family(name, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short}
	cmd.AddCommand(members...)
	return cmd
}
