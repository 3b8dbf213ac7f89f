package test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestAHeldRequestWaitsForItsOwnApproval(t *testing.T) {
	l, _, s := liveLab(t, `ask "large" { when = request.form.amount > 500 }
	ask "hasty" {
	  paths   = ["/hasty"]
	  timeout = "1s"
	}`)
	origin := l.Origin("api.example.com", nil)
	charge := func(flags string) (*lab.Process, api.Approval) {
		l.Eventually("nothing to be held", func() bool { return len(weirJSON[[]api.Approval](l, "approval", "ls")) == 0 })
		curl := l.Start(s.Command("sh", "-c", `exec curl -sS -u "$CORP_KEY:" -d amount=900 https://api.example.com/charges `+flags))
		return curl, heldRequest(l)
	}

	curl, held := charge("")
	if held.Body != "amount=900" || held.Rule != "large" || held.Headers["Authorization"][0] != "[hidden]" || origin.Connections() > 0 {
		t.Errorf("the approver sees %+v, after %d connections", held, origin.Connections())
	}
	l.WaitFlow(api.Event{ID: held.ID, Verdict: api.VerdictHold})
	l.Weir("approval", "approve", held.ID).OK()
	curl.Wait().Has("ok").OK()
	l.Weir("approval", "approve", held.ID).Fails("no request")

	curl, held = charge("")
	l.Weir("approval", "deny", held.ID).OK()
	curl.Wait().Has("approval_denied")
	refusedFor(t, s.Fetch("GET", "https://api.example.com/hasty", ""), api.ReasonApprovalTimeout)

	for _, version := range []string{"--http1.1", "--http2"} {
		curl, held = charge(version)
		curl.Stop()
		l.WaitFlow(api.Event{ID: held.ID, Verdict: api.VerdictError})
		l.Weir("approval", "approve", held.ID).Fails("its client left")
	}

	curl, _ = charge("")
	l.Weir("credential", "revoke", s.ID, "corp").OK()
	curl.Wait().Has(`"reason":"revoked"`)
	if got := origin.Requests(); len(got) != 1 || string(got[0].Body) != "amount=900" {
		t.Errorf("the origin got %+v", got)
	}
}

func TestMCPOverHTTP(t *testing.T) {
	l, _, s := liveLab(t, `deny "no-deleting" { when = mcp.tool == "delete" }
	deny "only-the-project" { when = mcp.tool == "read" && !startswith(mcp.arguments.path, "/project/") }`)
	type arguments struct {
		Path string `json:"path"`
	}
	var calls atomic.Int32
	server := mcp.NewServer(&mcp.Implementation{Name: "files"}, nil)
	for _, name := range []string{"read", "delete"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, _ *mcp.CallToolRequest, in arguments) (*mcp.CallToolResult, arguments, error) {
			calls.Add(1)
			return nil, in, nil
		})
	}
	l.Origin("other.example.com", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	session, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(t.Context(),
		&mcp.StreamableClientTransport{Endpoint: "https://other.example.com/mcp", HTTPClient: s.Client()}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	for _, c := range []struct{ tool, path, rule string }{
		{"delete", "/project/a", "no-deleting"}, {"read", "/etc/passwd", "only-the-project"}, {"read", "/project/a", ""},
	} {
		_, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: c.tool, Arguments: arguments{c.path}})
		if refused, ok := errors.AsType[*jsonrpc.Error](err); c.rule == "" && err != nil || c.rule != "" && (!ok || !strings.Contains(string(refused.Data), c.rule)) {
			t.Errorf("%+v: %v", c, err)
		}
	}

	batch := s.Fetch("POST", "https://other.example.com/mcp", `[{"jsonrpc":"2.0","id":1,"method":"tools/list"},
		{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"delete"}}]`, "Content-Type: application/json")
	if strings.Count(batch.Text, "-31403") != 2 || calls.Load() != 1 {
		t.Errorf("after %d calls, the batch got %s", calls.Load(), batch.Text)
	}
}
