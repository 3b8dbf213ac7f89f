package command

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/daemon/allowance"
)

func init() { register(groupHost, newDeveloper, newWhoAmI) }

// allowanceFlags adds the flags that say what a developer is granted.
func allowanceFlags(cmd *cobra.Command, a *api.Allowance) {
	f := cmd.Flags()
	f.SortFlags = false
	f.StringSliceVar(&a.Policies, "policy", nil, "grant the policy with this `name` (repeatable)")
	f.StringSliceVar(&a.Registries, "registry", nil, "let them pull images from this `host`, or host/path (repeatable)")
	f.StringSliceVar(&a.Snapshots, "snapshot", nil, "let them start sandboxes from the operator's snapshot with this `name` (repeatable)")
	f.Var(tagFlag(&a.Tags), "tag", "set a tag, which rules may trust, on each of their sandboxes (repeatable)")
	f.IntVar(&a.MaxSandboxes, "max-sandboxes", 0, "the most sandboxes at a time (default for each limit: the settings')")
	f.IntVar(&a.MaxSnapshots, "max-snapshots", 0, "the most snapshots")
	f.Var(sizeFlag(&a.MaxDisk), "max-disk", "the space for their workspaces, volumes, snapshots and images together")
	f.IntVar(&a.MaxCPUs, "max-cpus", 0, "the most CPUs of one sandbox")
	f.Var(sizeFlag(&a.MaxMemory), "max-memory", "the most memory of one sandbox")
	f.Var(sizeFlag(&a.MaxScratch), "max-scratch", "the most scratch space of one sandbox")
	f.Var(durationFlag(&a.MaxTTL), "max-ttl", "the most time that a sandbox may have left")
}

func newDeveloper() *cobra.Command {
	change := func(use, short string, do func(*client.Client, context.Context, string, api.Allowance) (api.Developer, error)) *cobra.Command {
		var granted api.Allowance
		cmd := &cobra.Command{Use: use, Short: short, Args: arguments("USER")}
		allowanceFlags(cmd, &granted)
		cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
			_, err := do(c, cmd.Context(), args[0], granted)
			return err
		})
		return cmd
	}
	return family("developer", "Grant policies and quotas to single members of the group weir",
		change("add USER --policy NAME", "Add to what a user is granted, and change the limits that are given", (*client.Client).AddToDeveloper),
		change("set USER --policy NAME", "Replace what a user is granted", (*client.Client).SetDeveloper),
		listing(&cobra.Command{Use: "ls", Short: "List what users are granted, beyond what the settings grant to all", Args: arguments()},
			func(cmd *cobra.Command, c *client.Client, _ []string) ([]api.Developer, error) {
				return c.Developers(cmd.Context())
			},
			[]string{"USER", "GRANTED"},
			func(d api.Developer) []string { return []string{d.ID, allowance.Describe(d.Allowance)} }),
		eachID("rm USER...", "Leave users with what the settings grant to all; their sandboxes run on", func(cmd *cobra.Command, c *client.Client, user string) error {
			return c.RemoveDeveloper(cmd.Context(), user)
		}),
	)
}

func newWhoAmI() *cobra.Command {
	cmd := &cobra.Command{Use: "whoami", Short: "Say who the daemon takes you for, and what you are granted", Args: arguments()}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		who, err := c.WhoAmI(cmd.Context())
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(cmd.OutOrStdout(), who)
		}
		rows := [][]string{{"actor", who.Actor}, {"role", string(who.Role)}}
		if who.Allowance != nil {
			rows = append(rows, []string{"granted", allowance.Describe(*who.Allowance)})
		}
		return printTable(cmd.OutOrStdout(), nil, rows)
	})
	return cmd
}
