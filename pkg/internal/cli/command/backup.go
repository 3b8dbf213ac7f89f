package command

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/base/durable"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/backup"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
)

func init() { register(groupHost, newBackup, newRestore) }

func newBackup() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the running daemon's state and keys",
		Long: `Write the running daemon's state file, certificate authorities and sealing key to
FILE, which only its owner can read, or with "-" to standard output. Images,
snapshots, sandboxes' disks, workspaces, rules and logs are not in it.`,
		Example: "  weir backup /var/backups/weir.tar.gz\n  weir backup - | age -r $KEY > weir.tar.gz.age",
		Args:    arguments("FILE"),
		RunE: withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
			path := args[0]
			if info, err := os.Stat(path); path != "-" && err == nil && !info.Mode().IsRegular() {
				return usagef(`%s is not an ordinary file: name one, or "-" for standard output`, path)
			} else if path == "-" && term.IsTerminal(syscall.Stdout) {
				return usagef("a backup is not text: send it to a file")
			}
			data, err := c.Backup(cmd.Context())
			if err != nil {
				return err
			}
			if _, err := backup.Read(bytes.NewReader(data)); err != nil {
				return fmt.Errorf("the daemon's backup cannot be used: %w", err)
			}
			if path == "-" {
				_, err = cmd.OutOrStdout().Write(data)
			} else if err = durable.Replace(path, data); err != nil {
				err = fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err))
			}
			return err
		}),
	}
}

func newRestore() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore [FILE]",
		Short: "Put back the state of a backup, while the daemon is stopped",
		Long: `Check the backup in FILE, or with "-" on standard input, and put its state in place.
What it replaces is kept in the state folder. Whatever the flow log says was taken
away since the backup, such as a credential or a token, stays taken away. If the
log cannot say, every sandbox is cut off, every credential revoked and every token
removed, unless --trust is given.

Give it the --config, --state, --rules and --log that the daemon has.`,
		Example: "  weir restore /var/backups/weir.tar.gz\n  weir restore --only-damaged   # with no backup",
		Args:    cobra.MaximumNArgs(1),
	}
	flags := settingsFlags(cmd)
	cmd.Flag("log").Usage = "the daemon's flow log, a `file`"
	var o backup.Options
	cmd.Flags().BoolVar(&o.OnlyDamaged, "only-damaged", false, "replace only what is missing or damaged; with no FILE, make it anew")
	cmd.Flags().BoolVar(&o.Trust, "trust", false, "take the backup as it is where the flow log cannot say what was revoked since")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "check the backup and say what would be done")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 && !o.OnlyDamaged {
			return usagef("FILE is missing; with no backup, --only-damaged makes what is damaged anew")
		}
		cfg, err := flags.load()
		if err != nil {
			return err
		}
		var archive *backup.Archive
		if len(args) > 0 {
			if archive, err = readBackup(cmd.InOrStdin(), args[0]); err != nil {
				return err
			}
		}
		if err := needStopped(cmd, cfg); err != nil {
			return err
		}
		report, err := backup.Restore(cmd.Context(), cfg, archive, o)
		if report != nil {
			fmt.Fprintln(cmd.OutOrStdout(), printableLines(describeRestore(report, o, archive != nil)))
		}
		return err
	}
	return cmd
}

func readBackup(in io.Reader, path string) (*backup.Archive, error) {
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		in = f
	}
	archive, err := backup.Read(in)
	if err != nil {
		return nil, fmt.Errorf("cannot restore %s, and nothing was changed: %w", path, err)
	}
	return archive, nil
}

// needStopped finds a daemon whose state file has been deleted or replaced under it, so that its lock cannot be seen.
func needStopped(cmd *cobra.Command, cfg *config.Config) error {
	socket := cmp.Or(cmd.Flag("socket").Value.String(), os.Getenv("WEIR_SOCKET"), cfg.Socket)
	conn, err := (&net.Dialer{}).DialContext(cmd.Context(), "unix", strings.TrimPrefix(socket, "unix://"))
	if err != nil {
		return nil
	}
	_ = conn.Close()
	return hint.With(fmt.Errorf("a daemon is running, at %s", socket), "stop the daemon first; its sandboxes keep running. If it has another state folder, name this one's socket with --socket")
}

func describeRestore(r *backup.Report, o backup.Options, fromBackup bool) string {
	if r.Replaced == nil {
		return "Nothing is damaged, so nothing was changed."
	}
	lines := []string{"Restored " + strings.Join(r.Replaced, ", ") + "."}
	if o.DryRun {
		lines = []string{"Nothing was changed. A restore would replace " + strings.Join(r.Replaced, ", ") + "."}
	}
	if r.KeptIn != "" {
		lines = append(lines, "What was there is in "+r.KeptIn+".")
	}
	if r.Incomplete != nil {
		outcome := "So all is shut, until `weir credential restore --all NAME`, `weir reconnect ID` and `weir token add` open it."
		if o.Trust {
			outcome = "So a credential, token or sandbox that was revoked, removed or cut off since may work again."
		}
		lines = append(lines, fmt.Sprintf("The flow log cannot say all that was taken away: %v.", r.Incomplete), outcome)
	}
	if r.Changes != nil {
		lines = append(lines, "Changes:", "  "+strings.Join(r.Changes, "\n  "))
	}
	if r.RolledBack && !fromBackup {
		lines = append(lines, "Tokens and budgets begin anew. Sandboxes are listed as failed, and have no way out.")
	} else if r.RolledBack {
		lines = append(lines, "Budgets have back what was spent since the backup. Sandboxes made since are listed as failed, and have no way out.")
	}
	return strings.Join(lines, "\n")
}
