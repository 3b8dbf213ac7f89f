package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const mcpRules = `
credential "token" "stripe" {
  env    = "STRIPE_KEY"
  hosts  = ["api.stripe.com"]
  secret = env("REAL_STRIPE_KEY")
}
policy "tools" {
  credentials = ["stripe"]
  allow "stripe" { hosts = ["api.stripe.com"] }
  deny "no-writes" { methods = ["POST"] }
  deny "no-erasing" { when = mcp.tool == "erase" }
  ask "mail" { when = mcp.tool == "mail" }
  budget "fetches" {
    when  = mcp.tool == "fetch"
    limit = 2
  }
}
policy "open" {}`

type toolInput struct {
	Text string `json:"text"`
}

// serveMCP is a server made with the official SDK. It says on standard error which tools ran.
func serveMCP([]string) {
	server := mcp.NewServer(&mcp.Implementation{Name: "probe", Version: "1"}, nil)
	for _, name := range []string{"echo", "erase", "mail", "fetch", "read", "write"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, _ *mcp.CallToolRequest, in toolInput) (_ *mcp.CallToolResult, _ any, err error) {
			fmt.Fprintf(os.Stderr, "ran %s %.20s\n", name, in.Text)
			switch name {
			case "fetch":
				in.Text, err = fetchWithKey(in.Text)
			case "read":
				var content []byte
				content, err = os.ReadFile(in.Text)
				in.Text = string(content)
				fmt.Fprintln(os.Stderr, in.Text)
			case "write":
				in.Text, err = "done", os.WriteFile("written", []byte(in.Text), 0o644)
			}
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: in.Text}}}, nil, err
		})
	}
	_ = server.Run(context.Background(), &mcp.StdioTransport{})
}

func fetchWithKey(url string) (string, error) {
	req, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+os.Getenv("STRIPE_KEY"))
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// mcpCommand returns `weir mcp` for a server, with its own node or on the daemon.
func mcpCommand(t *testing.T, l *lab.Lab, daemon bool, policy string, server ...string) *exec.Cmd {
	args := append([]string{"mcp", "--policy", policy, "--driver", lab.Driver, "--image", lab.Image}, mountProbe(t)...)
	if !daemon {
		args = append(args, "--rules", l.Path("rules.hcl"), "--config", l.Path("weir.hcl"), "--log", l.LogPath(), "--socket", l.Socket())
	}
	return l.Command(slices.Concat(args, []string{"--"}, server)...)
}

// TestMCP has the official client talk to a server in a sandbox.
func TestMCP(t *testing.T) {
	t.Run("on a daemon", func(t *testing.T) { testMCP(t, true) })
	if lab.Driver == "namespace" { // the rest does not depend on the driver, and would cost boots
		t.Run("without one", func(t *testing.T) { testMCP(t, false) })
		t.Run("bad input", testMCPBadInput)
	}
}

func testMCP(t *testing.T, daemon bool) {
	l := lab.New(t)
	l.Setenv("REAL_STRIPE_KEY", stripeKey)
	l.Rules(mcpRules)
	stripe := l.Origin("api.stripe.com", nil)
	if daemon {
		l.Serve()
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*lab.Patience)
	defer cancel()
	var stderr lab.Buffer
	cmd := mcpCommand(t, l, daemon, "tools", "/probe", "probe", "mcp")
	cmd.Stderr = &stderr
	transport := &mcp.CommandTransport{Command: cmd, TerminateDuration: lab.Patience}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(ctx, transport, nil)
	if err != nil {
		t.Fatal(err, stderr.String())
	}
	defer session.Close()
	// call returns a tool's text, or the reason and the rule of its refusal.
	call := func(ctx context.Context, tool, text string) string {
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: toolInput{text}})
		var problem api.Problem
		if refused, ok := errors.AsType[*jsonrpc.Error](err); ok && json.Unmarshal(refused.Data, &problem) == nil {
			return fmt.Sprint(problem.Reason, " ", problem.Rule)
		} else if err != nil {
			return err.Error()
		}
		return result.Content[0].(*mcp.TextContent).Text
	}

	tools, err := session.ListTools(ctx, nil)
	must(t, err)
	equal(t, "tools but the denied one", len(tools.Tools), 5)
	large := strings.Repeat("größe\u2028\n", 1<<15)
	equal(t, "a large text came back unchanged", call(ctx, "echo", large) == large, true)
	equal(t, "a denied tool", call(ctx, "erase", "all"), "rule no-erasing")
	l.WaitFlow(api.Event{Protocol: "mcp", Path: "/tools/call/erase", Verdict: api.VerdictDeny, Rule: "no-erasing"})

	equal(t, "a tool that uses its placeholder", call(ctx, "fetch", "https://api.stripe.com/v1/balance"), "ok\n")
	equal(t, "the key at the origin", stripe.Last().Header.Get("Authorization"), "Bearer "+stripeKey)
	equal(t, "it is refused elsewhere", strings.Contains(call(ctx, "fetch", "https://other.example.com/"), `"no_rule"`), true)
	equal(t, "a tool past its budget", call(ctx, "fetch", "https://api.stripe.com/"), "budget fetches")

	held := func(n int) (list []api.Approval) {
		l.Eventually(fmt.Sprint(n, " calls were held"), func() bool {
			must(t, json.Unmarshal([]byte(l.Weir("approval", "ls", "--json").OK()), &list))
			return len(list) == n
		})
		return list
	}
	for answer, want := range map[string]string{"approve": "approve", "deny": "approval_denied mail", "cancel": "context canceled"} {
		waiting, giveUp := context.WithCancel(ctx)
		result := make(chan string, 1)
		go func() { result <- call(waiting, "mail", answer) }()
		id := held(1)[0].ID
		equal(t, "a call beside a held one", call(ctx, "echo", "beside"), "beside")
		if answer == "cancel" {
			giveUp()
		} else {
			l.Weir("approval", answer, id).OK()
		}
		if got := <-result; !strings.Contains(got, want) {
			t.Errorf("%s: got %q", answer, got)
		}
		giveUp()
		held(0)
	}

	must(t, session.Close())
	for tool, runs := range map[string]int{"erase": 0, "mail": 1, "fetch": 2} {
		equal(t, "runs of "+tool, strings.Count(stderr.String(), "ran "+tool), runs)
	}
	if daemon {
		equal(t, "sandboxes left", l.Weir("ls", "--json").OK(), "[]")
	}
	l.NoLeak(stripeKey)
}

// testMCPBadInput has cat stand in for the server, to show what reaches it.
func testMCPBadInput(t *testing.T) {
	l := lab.New(t)
	l.Setenv("REAL_STRIPE_KEY", stripeKey)
	l.Rules(mcpRules)
	send := func(policy, input string) lab.Result {
		cmd := mcpCommand(t, l, false, policy, "sh", "-c", "cat >&2; exit 3")
		cmd.Stdin = strings.NewReader(input)
		return l.Do(cmd)
	}
	const (
		ping  = `{"jsonrpc":"2.0","id":1,"method":"ping"}` + "\n"
		erase = `[{"jsonrpc":"2.0","id":2,"method":"ping"},{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"erase"}}]
{"jsonrpc":"2.0","id":4,"method":"tools/call","params":{"name":"echo","name":"erase"}}
{"jsonrpc":"2.0","id":5,"method":"tools/call","params":{"name":"\u0065rase"}}
{"jsonrpc":"2.0","id":6,"Method":"tools/call","Params":{"Name":"erase"}}
`
	)
	equal(t, "what passes without the rule", send("open", erase+ping).Stderr, erase+ping)
	r := send("tools", erase+"not JSON\n"+ping).Has(`"id":3,"error"`, `"id":4,"error"`, `"id":5,"error"`, "-32700")
	equal(t, "what passes with it", r.Stderr, ping)
	equal(t, "the server's status", r.Code, 3)
	equal(t, "a line past the limit", send("open", strings.Repeat("x", api.MaxMCPMessage+1)).Has("more than 16 MiB").Code, 125)
	equal(t, "a missing policy", send("tool", ping).Has(`"tool"`).Code, 125)
}
