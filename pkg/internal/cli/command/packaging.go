package command

import (
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/internal/host/bridge"
)

func init() { register(groupHost, newPin) }

// Tree returns every command, for the man pages and completions.
func Tree() *cobra.Command { return newRoot() }

// newPin serves the systemd unit. The daemon has a mount namespace of its own
// there, in which a pin would end with it, and cut its sandboxes off for good.
func newPin() *cobra.Command {
	cmd := &cobra.Command{Use: "pin", Short: "Mount the bridge's network namespace in the state folder", Args: arguments(), Hidden: true}
	flags := settingsFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		cfg, err := flags.load()
		if err != nil {
			return err
		}
		return bridge.Pin(filepath.Join(cfg.StateDir, "net"))
	}
	return cmd
}
