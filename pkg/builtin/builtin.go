// Package builtin is the entry point of the built-in commands whose code weir-init shares with the
// weir command. Other programs have no use for it.
package builtin

import (
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/workspace/inside"
)

// Workspace runs api.GuestWorkspace on the process's standard streams.
func Workspace(args []string) error {
	// When the host leaves, the streams end, and the command tidies up.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	// Most runs are over before their garbage would be worth collecting.
	debug.SetGCPercent(400)
	c := inside.Command{Tree: api.WorkspaceDir, Meta: api.WorkspaceMetaDir, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	return c.Run(args)
}
