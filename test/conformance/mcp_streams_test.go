package conformance

import (
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// TestMCPStreamsAreScanned has a server read a key from its workspace, and its client send keys, in each mode.
func TestMCPStreamsAreScanned(t *testing.T) {
	l := lab.New(t)
	l.Setenv("REAL_STRIPE_KEY", stripeKey)
	l.Rules(mcpRules + `
policy "redact" {
  allow "streams" {
    hosts = ["stdio.invalid"]
    inspect { secrets = "redact" }
  }
}
policy "off" {
  credentials = ["stripe"]
  inspect { secrets = "off" }
}`)
	_, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	secret := strings.Split(key, "\n")[1]
	must(t, os.Mkdir(l.Path("project"), 0o755))
	l.Write("project/key.pem", key)
	l.Write("project/notes", "plain")
	l.Serve()

	for _, policy := range []string{"tools", "redact", "off"} {
		ctx, cancel := context.WithTimeout(t.Context(), 3*lab.Patience)
		defer cancel()
		var stderr lab.Buffer
		cmd := mcpCommand(t, l, true, policy, "/probe", "probe", "mcp")
		cmd.Args = slices.Insert(cmd.Args, slices.Index(cmd.Args, "--"), "--workspace", l.Path("project"), "--name", policy)
		cmd.Stderr = &stderr
		session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(ctx, &mcp.CommandTransport{Command: cmd, TerminateDuration: lab.Patience}, nil)
		if err != nil {
			t.Fatal(err, stderr.String())
		}
		call := func(tool, text string) string {
			result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: toolInput{text}})
			if err != nil {
				return err.Error()
			}
			return result.Content[0].(*mcp.TextContent).Text
		}
		out, in := call("read", "key.pem"), call("write", "key:"+key)
		equal(t, "the session goes on", call("read", "notes"), "plain")
		held := call("echo", stripeKey)
		tools, err := session.ListTools(ctx, nil)
		must(t, err)
		must(t, session.Close())
		diff := l.Weir("diff", policy).OK()
		l.Weir("workspace", "rm", policy).OK() // or NoLeak reads its whole disk

		passes := policy == "off"
		equal(t, policy+": the key reached the client", strings.Contains(out, secret), passes)
		equal(t, policy+": the key reached the client's log", strings.Contains(stderr.String(), secret), passes)
		equal(t, policy+": the key reached the server", strings.Contains(diff, secret), passes)
		equal(t, policy+": the server wrote a file", strings.Contains(diff, "+key:"), policy != "tools")
		equal(t, policy+": erase is listed", slices.ContainsFunc(tools.Tools, func(tool *mcp.Tool) bool { return tool.Name == "erase" }), policy != "tools")
		for _, text := range []string{out, in} {
			equal(t, policy+" refused "+text, strings.Contains(text, "refused by Weir"), policy == "tools")
		}
		if strings.Contains(held, stripeKey) || policy != "redact" && !strings.Contains(held, "PLACEHOLDER") {
			t.Errorf("%s: for the real key, the server got %q", policy, held)
		}
	}
	l.WaitFlow(api.Event{Protocol: "mcp", Path: "/stdout", Reason: api.ReasonSecret, ToolCalls: []string{"read"}})
	l.WaitFlow(api.Event{Protocol: "mcp", Path: "/tools/call/write", Reason: api.ReasonSecret, ToolCalls: []string{"write"}})
	l.NoLeak(stripeKey)
}
