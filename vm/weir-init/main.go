// Command weir-init is process 1 of every sandbox, under either driver. It
// builds the guest's world, runs what the host asks for, and logs system calls.
// It holds no secret and enforces no network rule: the host does not trust it.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/builtin"
)

// launcher is the name under which weir-init runs itself to start a command.
const launcher = "weir-init:launch"

// builtins are commands that the host can run in any image.
var builtins = map[string]func(args []string) error{
	api.GuestPack:      pack,
	api.GuestUnpack:    unpack,
	api.GuestFiles:     operateOnFiles,
	api.GuestLook:      look,
	api.GuestWorkspace: builtin.Workspace,
	api.GuestIdle: func([]string) error {
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	},
}

func init() {
	// A launcher confines its thread, which has to be the one that bears the pid.
	if os.Args[0] == launcher {
		runtime.LockOSThread()
	}
}

func main() {
	if name := filepath.Base(os.Args[0]); isInstalled(name) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, runInstalled(name))
		os.Exit(1)
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "weir-init:", err)
		os.Exit(1)
	}
}

func run() error {
	name := os.Args[0]
	if command := builtins[name]; command != nil {
		return command(os.Args[1:])
	}
	if name == launcher {
		return launch()
	}
	if os.Getpid() != 1 {
		return errors.New("this program is process 1 of a sandbox, and weir starts it")
	}

	g := &guest{children: newReaper(), log: newSyscallLog(), commands: commandTable{live: map[string]*session{}}}
	var accept func() (io.ReadWriteCloser, error)
	var err error
	if name == api.GuestInNamespaces {
		accept, err = g.bootInNamespaces()
	} else {
		g.ownKernel = true
		accept, err = g.bootVM()
	}
	if err != nil {
		return err
	}
	return g.serve(accept)
}
