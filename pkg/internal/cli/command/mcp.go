package command

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/wire/mcp"
)

func init() { register(groupStart, newMCP) }

func newMCP() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp [flags] -- COMMAND...",
		Short: "Run an MCP server in a sandbox of its own",
		Long: `Run an MCP server that speaks on its standard streams in a new sandbox. Put this
before the server's command in an MCP client's configuration. The policy judges
each of the client's messages, and all that the server sends to the network.
Its streams are scanned for secrets, and tools that are always denied are not listed.
With --rules no daemon is needed. Weir's own failures exit with 125.`,
		Example:     `  weir mcp --policy github -- npx -y @modelcontextprotocol/server-github`,
		Annotations: passesStatus,
	}
	cmd.Flags().SetInterspersed(false)
	once := oneShotFlags(cmd)
	// A client keeps its servers for days, and the sandbox ends with it anyway.
	once.spec.TTL = new(api.Duration)
	cmd.Flag("ttl").Usage = "remove the sandbox after this long (default: when the client leaves)"
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return once.use(cmd, func(ctx context.Context, c *client.Client, id string, signals <-chan os.Signal) error {
			server, err := imageCommand(ctx, c, id, args)
			if err != nil {
				return err
			}
			return relayMCP(ctx, c, id, server, signals)
		})
	}
	return cmd
}

func relayMCP(ctx context.Context, c *client.Client, id string, server api.GuestCommand, signals <-chan os.Signal) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	stdin, toServer := io.Pipe()
	defer stdin.Close()
	relay := &mcp.Relay{Client: os.Stdout, Server: toServer}
	settled := func(verdict api.MCPVerdict, err error) api.MCPVerdict {
		if err != nil {
			return api.MCPVerdict{Refusal: mcp.Problem(api.ReasonUpstream, "the message cannot be judged: "+err.Error())}
		}
		return verdict
	}
	relay.Judge = func(ctx context.Context, message []byte, held func()) api.MCPVerdict {
		return settled(c.JudgeMCP(ctx, id, message, held))
	}
	relay.JudgeOutput = func(ctx context.Context, output api.MCPOutput) api.MCPVerdict {
		return settled(c.JudgeMCPOutput(ctx, id, output))
	}
	stderr := relay.Stderr(ctx, os.Stderr)
	defer stderr.Close()
	go func() {
		defer toServer.Close()
		if err := relay.Run(ctx, os.Stdin); err != nil {
			fail(err)
		}
	}()
	return attach(ctx, c, id, server, client.Streams{Stdin: stdin, Stdout: relay.Stdout(ctx), Stderr: stderr}, false, signals)
}
