package command

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

func init() {
	register(groupPolicy, newCredential, newGrant, newPolicy, newLabel, newBudget, newNarrow, newCutOff, newReconnect)
}

const enforced = `
When the command returns, the change is on disk and holds, for open connections too.`

// liveChange makes a command that changes one thing of one sandbox, and prints nothing.
func liveChange(use, short string, change func(c *client.Client, ctx context.Context, id, name string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Long: short + "." + enforced, Args: arguments(strings.Fields(use)[1:]...),
		RunE: withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return change(c, cmd.Context(), args[0], args[1])
		}),
	}
}

// orAll lets --all stand in for a liveChange's first argument.
func orAll(cmd *cobra.Command, change func(c *client.Client, ctx context.Context, name string) error) *cobra.Command {
	all := cmd.Flags().Bool("all", false, "every sandbox, in place of ID")
	one, oneArgs := cmd.RunE, cmd.Args
	cmd.Use = cmd.Name() + " {ID | --all} NAME"
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *all {
			return arguments("NAME")(cmd, args)
		}
		return oneArgs(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*all {
			return one(cmd, args)
		}
		return withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
			return change(c, cmd.Context(), args[0])
		})(cmd, args)
	}
	return cmd
}

func newCredential() *cobra.Command {
	return family("credential", "Revoke and restore a running sandbox's credentials",
		orAll(liveChange("revoke ID NAME", "Refuse a sandbox's use of a credential", (*client.Client).Revoke), (*client.Client).RevokeAll),
		orAll(liveChange("restore ID NAME", "Undo a revocation", (*client.Client).Restore), (*client.Client).RestoreAll),
	)
}

func newPolicy() *cobra.Command {
	return family("policy", "Change a running sandbox's policy",
		liveChange("set ID NAME", "Put a sandbox under another policy", (*client.Client).SetPolicy))
}

func newLabel() *cobra.Command {
	return family("label", "Label a running sandbox, for rules to test",
		liveChange("add ID LABEL", "Label a sandbox, for good", (*client.Client).AddLabel))
}

func newNarrow() *cobra.Command {
	const short = "Keep a sandbox to some of the hosts that its policy allows, for good"
	cmd := &cobra.Command{Use: "narrow ID HOST...", Short: short, Long: short + "." + enforced, Args: atLeast("ID")}
	none := cmd.Flags().Bool("none", false, "no host at all, in place of HOST")
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if *none != (len(args) == 1) {
			return usagef("give either hosts or --none")
		}
		return c.Narrow(cmd.Context(), args[0], api.Narrowing{Hosts: args[1:]})
	})
	return cmd
}

func newCutOff() *cobra.Command {
	return eachID("cutoff ID...", "Refuse all traffic of sandboxes, which run on", func(cmd *cobra.Command, c *client.Client, id string) error {
		return c.CutOff(cmd.Context(), id)
	})
}

func newReconnect() *cobra.Command {
	return eachID("reconnect ID...", "Undo a cut-off, by hand or by a reaction", func(cmd *cobra.Command, c *client.Client, id string) error {
		return c.Reconnect(cmd.Context(), id)
	})
}

func newGrant() *cobra.Command {
	var spec api.GrantSpec
	add := &cobra.Command{
		Use:     "add ID --host HOST",
		Short:   "Let a sandbox make requests that its policy has no rule for, and print the grant's id",
		Long:    "Let a sandbox make requests that its policy has no rule for. A grant never beats a deny." + enforced,
		Example: "  weir grant add sb-1f2e3d4c5b6a --host docs.example.com --method GET --for 10m",
		Args:    arguments("ID"),
		RunE: withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
			switch {
			case spec.Host == "":
				return usagef("--host is missing")
			// Zero would mean no limit: the opposite of what a script that counted down to it meant.
			case spec.Uses < 1 && cmd.Flags().Changed("uses"), spec.For == 0 && cmd.Flags().Changed("for"):
				return usagef("--uses and --for must be above zero; leave one out for no limit")
			}
			g, err := c.AddGrant(cmd.Context(), args[0], spec)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), g.ID)
			}
			return err
		}),
	}
	f := add.Flags()
	f.StringVar(&spec.Host, "host", "", "the `host`, or a pattern as in rules")
	f.StringVar(&spec.Method, "method", "", "only this `method`")
	f.StringVar(&spec.Path, "path", "", "only this `path`, or a pattern as in rules")
	f.Var(durationFlag(&spec.For), "for", "expire after this long (default: with the sandbox)")
	f.IntVar(&spec.Uses, "uses", 0, "expire after this many requests")

	remove := eachID("rm GRANT...", "End grants", func(cmd *cobra.Command, c *client.Client, id string) error {
		return c.RemoveGrant(cmd.Context(), id)
	})
	removeEach := remove.RunE
	remove.RunE = func(cmd *cobra.Command, args []string) error {
		// The other commands begin with the sandbox, so this one may too.
		if len(args) > 1 && isSandbox(cmd, args[0]) {
			args = args[1:]
		}
		return removeEach(cmd, args)
	}
	return family("grant", "Allow more to a running sandbox, for a while", add, remove,
		listing(&cobra.Command{Use: "ls [ID]", Short: "List the grants of one sandbox, or of all", Args: cobra.MaximumNArgs(1)},
			func(cmd *cobra.Command, c *client.Client, args []string) ([]api.Grant, error) {
				if len(args) == 0 {
					return c.Grants(cmd.Context())
				}
				sb, err := c.Sandbox(cmd.Context(), args[0])
				return sb.Grants, err
			},
			[]string{"ID", "SANDBOX", "ALLOWS", "USED", "EXPIRES", "BY"},
			func(g api.Grant) []string {
				return []string{g.ID, g.Sandbox, describeGrant(g), usesOf(g), until(g.Expires), g.Actor}
			}))
}

func isSandbox(cmd *cobra.Command, text string) bool {
	return strings.HasPrefix(text, "sb-") || withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		_, err := c.Sandbox(cmd.Context(), text)
		return err
	})(cmd, nil) == nil
}

// sandboxBudget is a budget in a listing that may cover many sandboxes.
type sandboxBudget struct {
	api.Budget
	Sandbox string `json:"sandbox"`
}

func newBudget() *cobra.Command {
	fetch := func(cmd *cobra.Command, c *client.Client, args []string) (list []sandboxBudget, err error) {
		sandboxes := make([]api.Sandbox, 1)
		if len(args) == 0 {
			sandboxes, err = c.Sandboxes(cmd.Context())
		} else {
			sandboxes[0], err = c.Sandbox(cmd.Context(), args[0])
		}
		for _, sb := range sandboxes {
			for _, b := range sb.Budgets {
				list = append(list, sandboxBudget{b, sb.ID})
			}
		}
		return list, err
	}
	return family("budget", "Show what sandboxes have spent",
		listing(&cobra.Command{Use: "ls [ID]", Short: "List the budgets of one sandbox, or of all", Args: cobra.MaximumNArgs(1)},
			fetch, []string{"SANDBOX", "BUDGET"},
			func(b sandboxBudget) []string { return []string{b.Sandbox, describeBudget(b.Budget)} }))
}
