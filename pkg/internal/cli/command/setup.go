package command

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/internal/cli/setup"
)

func init() { register(groupStart, newSetup) }

func newSetup() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Make this host ready: the CA, Firecracker, a guest kernel and an image",
		Long: `Make the certificate authority, install Firecracker's official release after
checking its checksum, fetch the distribution's kernel for VMs, and make the
default image. What is there already stays, unless --update is given.`,
		Args: arguments(),
	}
	var host setup.Host
	flags, f := settingsFlags(cmd), cmd.Flags()
	for _, name := range []string{"rules", "log"} {
		_ = f.MarkHidden(name) // fails only for an unknown name
	}
	f.StringVar(&host.Release.Version, "firecracker", setup.DefaultVersion, "the `version` of Firecracker")
	f.StringVar(&host.Release.Releases, "releases", setup.DefaultReleases, "the `address` of Firecracker's releases, or of a mirror")
	f.StringVar(&host.Release.SHA256, "sha256", "", "the archive's `checksum` (default: the one published beside it)")
	f.StringVar(&host.Programs, "bin", "/usr/local/bin", "the `folder` for firecracker and jailer")
	f.BoolVar(&host.UpdateKernel, "update", false, "fetch Firecracker and the guest kernel even if they are there")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if host.Config, err = flags.load(); err != nil {
			return err
		}
		host.Release.Version = "v" + strings.TrimPrefix(host.Release.Version, "v")
		host.UpdateFirecracker = host.UpdateKernel || f.Changed("firecracker") || f.Changed("releases") || f.Changed("sha256") || f.Changed("bin")
		bar := &progressBar{w: cmd.ErrOrStderr()}
		if term.IsTerminal(int(os.Stderr.Fd())) {
			host.Progress = bar.show
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		for r := range host.Run(ctx) {
			if bar.clear(); r.Err != nil {
				printError(cmd.ErrOrStderr(), fmt.Errorf("%s: %w", r.Step, r.Err))
				err = exitStatus(statusFailed)
				continue
			}
			fmt.Fprintf(cmd.OutOrStdout(), "ok  %-11s  %s\n", r.Step, printable(r.Detail))
		}
		if err == nil && ctx.Err() == nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "Next, `weir doctor` checks that a sandbox can start here.")
			return nil
		}
		return exitStatus(statusFailed)
	}
	return cmd
}
