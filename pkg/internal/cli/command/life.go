package command

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

func init() {
	register(groupSandboxes, newExtend, newPause, newSleep, newResume, newSnapshot, newFork)
}

func newExtend() *cobra.Command {
	var e api.Extension
	cmd := &cobra.Command{
		Use:   "extend ID {DURATION | --ttl DURATION}",
		Short: "Give a sandbox more time",
		Long: `Add a duration to the time that a sandbox has left, or with --ttl set that time.
With 0 it lives until it is removed.`,
		Args: func(cmd *cobra.Command, args []string) error {
			if e.FromNow = cmd.Flags().Changed("ttl"); e.FromNow {
				return arguments("ID")(cmd, args)
			}
			if err := arguments("ID", "DURATION")(cmd, args); err != nil {
				return err
			}
			return durationFlag(&e.By).Set(args[1])
		},
		RunE: withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
			sb, err := c.Extend(cmd.Context(), args[0], e)
			if err == nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s expires %s\n", sb.ID, until(sb.Expires))
			}
			return err
		}),
	}
	cmd.Flags().Var(durationFlag(&e.By), "ttl", "the time that is left, from now")
	return cmd
}

func newPause() *cobra.Command {
	return eachID("pause ID...", "Stop sandboxes' CPUs", func(cmd *cobra.Command, c *client.Client, id string) error {
		_, err := c.Pause(cmd.Context(), id)
		return err
	})
}

func newSleep() *cobra.Command {
	return eachID("sleep ID...", "Save sandboxes to disk and free their memory, until their next command", func(cmd *cobra.Command, c *client.Client, id string) error {
		_, err := c.Sleep(cmd.Context(), id)
		return err
	})
}

func newResume() *cobra.Command {
	return eachID("resume ID...", "Let sandboxes run that are paused or asleep", func(cmd *cobra.Command, c *client.Client, id string) error {
		_, err := c.Resume(cmd.Context(), id)
		return err
	})
}

func newSnapshot() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot ID",
		Short: "Save a sandbox for others to start from, and print the snapshot's id",
		Long: `Save a sandbox's memory and scratch space, and print the snapshot's id. The
sandbox carries on. Start from the snapshot with "weir create --from" or "weir run --from".`,
		Args: arguments("ID"),
	}
	name := cmd.Flags().String("name", "", "a `name` to know the snapshot by")
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		s, err := c.Snapshot(cmd.Context(), args[0], *name)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), s.ID)
		}
		return err
	})
	cmd.AddCommand(
		listing(&cobra.Command{Use: "ls", Short: "List the snapshots", Args: arguments()},
			func(cmd *cobra.Command, c *client.Client, _ []string) ([]api.Snapshot, error) {
				return c.Snapshots(cmd.Context())
			},
			[]string{"ID", "NAME", "SANDBOX", "POLICY", "IMAGE", "AGE", "SIZE", "OWNER"},
			func(s api.Snapshot) []string {
				return []string{s.ID, s.Name, s.Sandbox, s.Policy, s.Image, roughly(time.Since(s.Created)), fmt.Sprintf("%d MiB", s.Size>>20), s.Owner}
			}),
		eachID("rm ID...", "Delete snapshots, by id or by name", func(cmd *cobra.Command, c *client.Client, id string) error {
			return c.RemoveSnapshot(cmd.Context(), id)
		}),
	)
	return cmd
}

func newFork() *cobra.Command {
	var spec api.SandboxSpec
	cmd := &cobra.Command{
		Use: "fork ID", Short: "Start a copy of a sandbox, and print its id", Args: arguments("ID"),
		RunE: withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
			sb, err := c.Fork(cmd.Context(), args[0], spec)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), sb.ID)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&spec.Policy, "policy", "", "the policy's `name` (default: the parent's)")
	lifeFlags(cmd, &spec)
	return cmd
}
