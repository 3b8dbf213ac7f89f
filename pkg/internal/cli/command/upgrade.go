package command

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
)

func init() { register(groupHost, newUpgrade) }

// statusTooOld tells the package's script to restart the daemon instead.
const statusTooOld = 3

func newUpgrade() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Move the running daemon to the binary that is now installed",
		Long: `Move the running daemon to the binary that is now installed at the path from
which it was started. The settings and rules are read again. No connection is
refused, commands go on, and open streams finish in the old gateway, up to the
deadline. If the new binary cannot start, the old one carries on.

The exit status is 3 if the daemon is of a release that has to be restarted instead.`,
		Args: arguments(),
	}
	deadline := cmd.Flags().Duration("deadline", 0, "end the streams that are still open after this `time` (default upgrade_deadline, or 10m)")
	timeout := cmd.Flags().Duration("timeout", api.DefaultUpgradeTimeout, "give up on a new binary that has not started within this `time`")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		// The package's script runs this, and cannot know where the settings put the socket.
		if cfg, err := config.Load(""); err == nil && !cmd.Flag("socket").Changed && os.Getenv("WEIR_SOCKET") == "" {
			return cmd.Flag("socket").Value.Set(cfg.Socket)
		}
		return nil
	}
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		spec := api.UpgradeSpec{Timeout: api.Duration(*timeout)}
		if cmd.Flag("deadline").Changed {
			spec.Deadline = (*api.Duration)(deadline)
		}
		u, err := c.StartUpgrade(cmd.Context(), spec)
		if refused, ok := errors.AsType[*api.Error](err); ok && refused.Status == http.StatusNotFound {
			printError(cmd.ErrOrStderr(), hint.With(errors.New("the running daemon is of a release that cannot be upgraded in place"),
				"restart it; its sandboxes stay, but their connections end"))
			return exitStatus(statusTooOld)
		} else if err != nil {
			return err
		}
		if u, err = c.WaitUpgrade(cmd.Context(), u.ID); err != nil {
			return fmt.Errorf("the daemon ended during the upgrade: %w", err)
		}
		if u.State == api.UpgradeFailed {
			return hint.With(errors.New(u.Error), "the daemon carries on with version %s", u.From)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Upgraded from %s to %s. Open streams have %v to finish.\n",
			printableLines(u.From), printableLines(u.To), time.Duration(*u.Deadline))
		return err
	})
	return cmd
}
