package command

import (
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

func init() { register(groupPolicy, newApproval) }

func newApproval() *cobra.Command {
	show := &cobra.Command{Use: "show ID", Short: "Show all that a held request would send, with secrets masked", Args: arguments("ID")}
	asJSON := show.Flags().Bool("json", false, "print a JSON object")
	show.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		a, err := c.Approval(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), a)
		}
		return showApproval(cmd.OutOrStdout(), a)
	})
	return family("approval", "Answer the requests that ask rules hold", show,
		listing(&cobra.Command{Use: "ls", Short: "List the held requests, oldest first", Args: arguments()},
			func(cmd *cobra.Command, c *client.Client, _ []string) ([]api.Approval, error) {
				return c.Approvals(cmd.Context())
			},
			[]string{"ID", "SANDBOX", "RULE", "EXPIRES", "REQUEST", "BODY"},
			func(a api.Approval) []string {
				return []string{a.ID, a.Sandbox, a.Rule, until(a.Expires), clipped(a.Summary, 100), clipped(a.Body, 60)}
			}),
		eachID("approve ID...", "Let held requests go, each this once", func(cmd *cobra.Command, c *client.Client, id string) error {
			return c.Approve(cmd.Context(), id)
		}),
		eachID("deny ID...", "Refuse held requests", func(cmd *cobra.Command, c *client.Client, id string) error {
			return c.Deny(cmd.Context(), id)
		}),
	)
}

func clipped(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most]) + "..."
	}
	return text
}

func showApproval(w io.Writer, a api.Approval) error {
	rows := [][]string{
		{"id", a.ID}, {"sandbox", strings.TrimSpace(a.Sandbox + " " + a.SandboxName)}, {"owner", a.Owner}, {"process", a.Process}, {"policy", a.Policy}, {"rule", a.Rule + " (" + a.RuleAt + ")"},
		{"held", a.Created.Format(time.RFC3339)}, {"expires", until(a.Expires)},
		{"to", a.Protocol + " " + net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port)))},
		{"request", a.Summary}, {"query", a.Query}, {"credentials", strings.Join(a.Credentials, ",")},
	}
	if a.Plaintext {
		rows = append(rows, []string{"warning", "it is not encrypted"})
	}
	for _, seen := range a.Saw {
		switch {
		case seen.Unknown:
			rows = append(rows, []string{"saw", seen.Name + " could be read in several ways"})
		case seen.Absent:
			rows = append(rows, []string{"saw", seen.Name + " is absent"})
		default:
			rows = append(rows, []string{"saw", seen.Name + " = " + seen.Value})
		}
	}
	for _, ref := range a.Refs {
		if slices.Contains(a.Deletes, ref) {
			rows = append(rows, []string{"deletes", ref})
		} else {
			rows = append(rows, []string{"updates", ref})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.Headers)) {
		for _, value := range a.Headers[name] {
			rows = append(rows, []string{"header", name + ": " + value})
		}
	}
	// A row for each line, so that a body cannot pass for the rows above it.
	for line := range strings.Lines(a.Body) {
		rows = append(rows, []string{"body", "| " + strings.TrimSuffix(line, "\n")})
	}
	if a.Truncated {
		rows = append(rows, []string{"warning", "the body goes on: only its start is shown"})
	}
	return printTable(w, nil, rows)
}
