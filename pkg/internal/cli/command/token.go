package command

import (
	"cmp"
	"fmt"
	"reflect"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/daemon/allowance"
)

func init() { register(groupHost, newToken) }

func newToken() *cobra.Command {
	var spec api.TokenSpec
	var granted api.Allowance
	add := &cobra.Command{
		Use:   "add NAME --role ROLE",
		Short: "Make a token, and print it this once",
		Long: `Make a token for the control API, and print it. Weir keeps only its hash.
An admin may do anything, a viewer may look, and an approver may only list and
answer held requests. A developer may use sandboxes of its own, under the
policies that --policy names. The flow log names the token as the actor.`,
		Args: arguments("NAME"),
		RunE: withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if spec.Name = args[0]; spec.Role == "" {
				return usagef("--role is missing: choose admin, approver, viewer or developer")
			}
			if !reflect.ValueOf(granted).IsZero() {
				spec.Allowance = &granted
			}
			t, err := c.AddToken(cmd.Context(), spec)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), t.Secret)
			}
			return err
		}),
	}
	add.Flags().StringVar((*string)(&spec.Role), "role", "", "the token's `role`: admin, approver, viewer or developer")
	add.Flags().Var(durationFlag(&spec.For), "for", "expire after this long (default: never)")
	allowanceFlags(add, &granted)
	return family("token", "Make and end tokens for the control API", add,
		listing(&cobra.Command{Use: "ls", Short: "List the tokens", Args: arguments()},
			func(cmd *cobra.Command, c *client.Client, _ []string) ([]api.Token, error) {
				return c.Tokens(cmd.Context())
			},
			[]string{"NAME", "ROLE", "AGE", "EXPIRES", "GRANTED"},
			func(t api.Token) []string {
				return []string{t.ID, string(t.Role), roughly(time.Since(t.Created)), until(t.Expires), allowance.Describe(*cmp.Or(t.Allowance, &api.Allowance{}))}
			}),
		eachID("rm NAME...", "End tokens, and the requests that are using them", func(cmd *cobra.Command, c *client.Client, name string) error {
			return c.RemoveToken(cmd.Context(), name)
		}),
	)
}
