package command

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/client"
)

// connect returns a client for the daemon that the flags or the environment name.
func connect(cmd *cobra.Command) (*client.Client, error) {
	o := client.Options{Address: cmd.Flag("socket").Value.String(), Token: strings.TrimSpace(os.Getenv("WEIR_TOKEN"))}
	if path := os.Getenv("WEIR_API_CA"); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("WEIR_API_CA: %w", err)
		}
		o.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		if !o.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("WEIR_API_CA: %s holds no PEM certificate", path)
		}
	}
	if err := reconnectOptions(&o); err != nil {
		return nil, err
	}
	return client.New(o)
}

// withDaemon makes a command's RunE of a function that needs the daemon.
func withDaemon(run func(cmd *cobra.Command, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := connect(cmd)
		if err != nil {
			return err
		}
		defer c.Close()
		return run(cmd, c, args)
	}
}

// listing makes a command print what fetch returns: as a table of the rows
// that row makes, or with --json as an array.
func listing[T any](cmd *cobra.Command, fetch func(*cobra.Command, *client.Client, []string) ([]T, error), header []string, row func(T) []string) *cobra.Command {
	show := lister(cmd, header, row)
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		return show(fetch(cmd, c, args))
	})
	return cmd
}

// lister gives a command --json, and returns what prints its items unless there is an error.
func lister[T any](cmd *cobra.Command, header []string, row func(T) []string) func([]T, error) error {
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	return func(items []T, err error) error {
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), append([]T{}, items...))
		}
		var rows [][]string
		for _, item := range items {
			rows = append(rows, row(item))
		}
		return printTable(cmd.OutOrStdout(), header, rows)
	}
}
