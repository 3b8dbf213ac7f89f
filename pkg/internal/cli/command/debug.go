package command

import (
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/client"
)

func init() { register(groupHost, newDebug) }

func newDebug() *cobra.Command {
	profile := &cobra.Command{
		Use: "profile NAME", Short: "Write a Go profile of the gateway: cpu, heap, allocs, goroutine or threadcreate", Args: arguments("NAME"),
		Example: "  weir debug profile cpu --seconds 30 > cpu.pprof\n  weir debug profile daemon-heap > heap.pprof   # the daemon's, not the gateway's",
	}
	seconds := profile.Flags().Int("seconds", 10, "how long a cpu profile lasts")
	profile.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if term.IsTerminal(syscall.Stdout) {
			return usagef("a profile is not text: send it to a file")
		}
		data, err := c.Profile(cmd.Context(), args[0], *seconds)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(data)
		}
		return err
	})
	return family("debug", "Look into a daemon that was started with --profiling", profile, &cobra.Command{
		Use: "runtime", Short: "Count the goroutines, descriptors and live memory of the daemon and its gateways, as JSON", Args: arguments(),
		RunE: withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			counts, err := c.Runtime(cmd.Context())
			if err != nil {
				return err
			}
			return printJSON(cmd.OutOrStdout(), counts)
		}),
	})
}
