package command

import (
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

func init() { register(groupHost, newCA) }

func newCA() *cobra.Command {
	return family("ca", "Show and rotate the certificate authority that sandboxes trust",
		listing(&cobra.Command{Use: "ls", Short: "List the authorities that are in use", Args: arguments()},
			func(cmd *cobra.Command, c *client.Client, _ []string) ([]api.Authority, error) {
				return c.Authorities(cmd.Context())
			},
			[]string{"ID", "STATE", "USERS", "EXPIRES", "SUBJECT"},
			func(a api.Authority) []string {
				state := "retired"
				if a.Current {
					state = "current"
				}
				return []string{a.ID, state, strconv.Itoa(a.Users), a.Expires.Format(time.DateOnly), a.Subject}
			}),
		&cobra.Command{
			Use: "show", Short: "Print the root certificate that new sandboxes trust", Args: arguments(),
			RunE: withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) error {
				list, err := c.Authorities(cmd.Context())
				for _, a := range list {
					if a.Current {
						fmt.Fprint(cmd.OutOrStdout(), a.Root)
					}
				}
				return err
			}),
		},
		&cobra.Command{
			Use: "rotate", Short: "Give new sandboxes another authority, and print its id", Args: arguments(),
			Long: `Make a new authority or, if the settings have a ca block, read its files again.
Sandboxes and snapshots that exist keep the old one, whose key is deleted with the last of them.`,
			RunE: withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) error {
				a, err := c.RotateAuthority(cmd.Context())
				if err == nil {
					fmt.Fprintln(cmd.OutOrStdout(), a.ID)
				}
				return err
			}),
		},
	)
}
