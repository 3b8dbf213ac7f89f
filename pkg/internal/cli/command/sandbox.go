package command

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/audit/report"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

func init() { register(groupSandboxes, newCreate, newLs, newShow, newRm) }

// arguments requires exactly the named arguments.
func arguments(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s is missing", names[len(args)])
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

// atLeast requires the named arguments, and takes more.
func atLeast(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		return arguments(names...)(cmd, args[:min(len(args), len(names))])
	}
}

func newCreate() *cobra.Command {
	cmd := &cobra.Command{Use: "create", Short: "Start a sandbox, and print its id", Args: arguments()}
	spec, workspace := sandboxFlags(cmd), workspaceFlags(cmd)
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		id, err := workspace.create(cmd.Context(), c, *spec)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), id)
		}
		return err
	})
	return cmd
}

func newLs() *cobra.Command {
	return listing(&cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the sandboxes", Args: arguments()},
		func(cmd *cobra.Command, c *client.Client, _ []string) ([]api.Sandbox, error) {
			return c.Sandboxes(cmd.Context())
		},
		[]string{"ID", "NAME", "STATE", "POLICY", "DRIVER", "IMAGE", "AGE", "EXPIRES", "LABELS", "TAGS", "OWNER"},
		func(b api.Sandbox) []string {
			return []string{b.ID, b.Name, stateOf(b), b.Policy, b.Driver, b.Image, roughly(time.Since(b.Created)),
				until(b.Expires), strings.Join(b.Labels, ","), pairs(b.Tags), b.Owner}
		})
}

func newShow() *cobra.Command {
	cmd := &cobra.Command{Use: "show ID", Short: "Describe a sandbox, with its credentials, budgets and grants", Args: arguments("ID")}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object")
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		sb, err := c.Sandbox(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), sb)
		}
		return show(cmd.OutOrStdout(), sb)
	})
	return cmd
}

func show(w io.Writer, b api.Sandbox) error {
	rows := [][]string{
		{"id", b.ID}, {"state", stateOf(b)}, {"policy", b.Policy}, {"driver", b.Driver}, {"image", b.Image},
		{"address", b.Address}, {"created", b.Created.Format(time.RFC3339)}, {"expires", until(b.Expires)},
	}
	row := func(name, value string) {
		if value != "" {
			rows = append(rows, []string{name, value})
		}
	}
	row("name", b.Name)
	row("owner", b.Owner)
	if b.Idle > 0 {
		row("idle", "sleeps after "+roughly(time.Duration(b.Idle)))
	}
	if b.Lineage != b.ID {
		row("lineage", b.Lineage)
	}
	row("tags", pairs(b.Tags))
	row("labels", strings.Join(b.Labels, ","))
	row("workspace", b.Workspace)
	for _, v := range b.Volumes {
		row("volume", v.Name+":"+v.Target)
	}
	for _, m := range b.Mounts {
		row("mount", m.Source+":"+m.Target)
	}
	for _, c := range b.Credentials {
		if c.Revoked {
			c.Type += ", revoked"
		}
		row("credential", fmt.Sprintf("%s (%s)", c.Name, c.Type))
	}
	for _, budget := range b.Budgets {
		row("budget", describeBudget(budget))
	}
	for _, g := range b.Grants {
		row("grant", fmt.Sprintf("%s: %s, used %s, expires %s", g.ID, describeGrant(g), usesOf(g), until(g.Expires)))
	}
	return printTable(w, nil, rows)
}

func describeBudget(b api.Budget) string {
	text := fmt.Sprintf("%s: %s of %s spent", b.ID, report.Amount(b.Spent, b.Meter), report.Amount(b.Limit, b.Meter))
	if per, err := time.ParseDuration(b.Per); err == nil {
		text += " in the last " + roughly(per)
	}
	if b.Shared {
		text += ", shared by the policy"
	}
	return text
}

func describeGrant(g api.Grant) string { return strings.TrimSpace(g.Method + " " + g.Host + g.Path) }

func usesOf(g api.Grant) string {
	if g.Uses == 0 {
		return strconv.Itoa(g.Used)
	}
	return fmt.Sprintf("%d of %d", g.Used, g.Uses)
}

func newRm() *cobra.Command {
	return eachID("rm ID...", "End sandboxes", func(cmd *cobra.Command, c *client.Client, id string) error {
		return c.Remove(cmd.Context(), id)
	})
}

// eachID makes a command that acts on each of its arguments, and goes on after
// a failure.
func eachID(use, short string, act func(*cobra.Command, *client.Client, string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: atLeast(strings.TrimSuffix(strings.Fields(use)[1], "...")),
		RunE: withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) (result error) {
			for _, id := range args {
				err := act(cmd, c, id)
				if _, ok := errors.AsType[*client.UnreachableError](err); ok {
					return err
				} else if err != nil {
					printError(cmd.ErrOrStderr(), err)
					result = exitStatus(statusFailed)
				}
			}
			return result
		}),
	}
}

func stateOf(b api.Sandbox) string {
	if b.CutOff {
		return string(b.State) + ", cut off"
	} else if b.Narrowed != nil {
		return string(b.State) + ", narrowed"
	}
	return string(b.State)
}

func pairs(m map[string]string) string {
	var list []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		list = append(list, key+"="+m[key])
	}
	return strings.Join(list, ",")
}

func until(t time.Time) string {
	switch left := time.Until(t); {
	case t.IsZero():
		return "never"
	case left < 0:
		return "expired"
	default:
		return "in " + roughly(left)
	}
}

// roughly gives a duration in its two largest units.
func roughly(d time.Duration) string {
	s := int64(max(d, 0).Round(time.Second) / time.Second)
	two := func(big int64, bigUnit string, small int64, smallUnit string) string {
		if small == 0 {
			return fmt.Sprint(big, bigUnit)
		}
		return fmt.Sprint(big, bigUnit, small, smallUnit)
	}
	switch {
	case s < 60:
		return fmt.Sprint(s, "s")
	case s < 3600:
		return two(s/60, "m", s%60, "s")
	case s < 2*86400:
		return two(s/3600, "h", s%3600/60, "m")
	}
	return two(s/86400, "d", s%86400/3600, "h")
}
