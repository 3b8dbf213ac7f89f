package command

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/cli/demo"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/host/driver/firecracker"
	"github.com/weirproject/weir/pkg/internal/host/driver/namespace"
)

func init() { register(groupStart, newDemo) }

// demoInside is set for the process that has the demo's network namespace.
const demoInside = "WEIR_DEMO_INSIDE"

func newDemo() *cobra.Command {
	var spec api.SandboxSpec
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a sandbox use a key that it never holds",
		Long: `Take a real sandbox through a swap, a re-signed request and a refusal. The demo
brings its own servers, and needs no network, account or settings.`,
		Args: arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := bridge.CheckHost(); err != nil {
				return err
			}
			signals, stop := catchSignals()
			defer stop()
			if os.Getenv(demoInside) == "" {
				return rerunIsolated(signals)
			}
			return interruptible(cmd.Context(), signals, func(ctx context.Context) error { return runDemo(ctx, spec) })
		},
	}
	cmd.Flags().StringVar(&spec.Driver, "driver", "", "the driver's `name` (default: firecracker if a microVM boots here, or else namespace)")
	cmd.Flags().StringVar(&spec.Image, "image", "", "the `ref` of an image that has sh and curl")
	return cmd
}

// rerunIsolated runs this command again in a new, empty network namespace.
func rerunIsolated(signals <-chan os.Signal) error {
	child := exec.Command("/proc/self/exe")
	child.Args, child.Env = os.Args, append(os.Environ(), demoInside+"=1")
	child.Stdout, child.Stderr = os.Stdout, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGTERM}
	runtime.LockOSThread() // Pdeathsig follows the thread that forked
	defer runtime.UnlockOSThread()
	if err := child.Start(); err != nil {
		return hint.With(fmt.Errorf("cannot make a network namespace: %w", err), "run as root; in a container, run it privileged")
	}
	go func() {
		for sig := range signals {
			_ = child.Process.Signal(sig) // it may have ended
		}
	}()
	err := child.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exitStatus(exit.ExitCode())
	}
	return err
}

func runDemo(ctx context.Context, spec api.SandboxSpec) error {
	dir, err := os.MkdirTemp("", "weir-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	stage, err := demo.NewStage(dir)
	if err != nil {
		return err
	}
	defer stage.Close()
	cfg := config.Default()
	cfg.Rules, cfg.FlowLog, cfg.Resolvers = stage.Rules, stage.FlowLog, []netip.AddrPort{demo.Resolver}

	tour := &demo.Tour{Stage: stage, Out: os.Stdout, Colour: term.IsTerminal(syscall.Stdout) && os.Getenv("NO_COLOR") == ""}
	tour.Introduce()
	if spec.Driver == "" {
		spec.Driver = firecracker.Name
		if err := node.Firecracker(cfg).Probe(ctx); err != nil && ctx.Err() == nil {
			spec.Driver = namespace.Name
			why, _, _ := strings.Cut(err.Error(), "\n")
			fmt.Printf("   No microVM here: %s\n", printable(why))
			fmt.Print("   So the demo falls back to the namespace driver, which shares this host's\n   kernel. Only the demo ever does that by itself.\n\n")
		}
	}
	private, err := startPrivate(ctx, cfg, "")
	if err != nil {
		return err
	}
	began := time.Now()
	id, err := private.Lease(ctx, spec)
	if err == nil {
		fmt.Printf("   %s started with the %s driver, in %v.\n\n", id, spec.Driver, time.Since(began).Round(time.Millisecond))
		err = tour.Walk(ctx, private.Client, id)
	}
	if err := errors.Join(err, private.close()); err != nil {
		return err
	}
	return tour.Conclude()
}
