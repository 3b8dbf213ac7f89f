package test

import (
	"compress/gzip"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/weirproject/weir/pkg/api"
)

// TestDeniedToolsLeaveTheList has the official client list and call the official server's tools, by each transport.
func TestDeniedToolsLeaveTheList(t *testing.T) {
	l, _, s := liveLab(t, `allow "tools" { hosts = ["mcp.example.com"] }
	deny "no-deleting" {
	  hosts = ["mcp.example.com"]
	  paths = ["/json", "/stream", "/older", "/batch"]
	  when  = startswith(mcp.tool, "delete")
	}
	deny "only-the-project" {
	  hosts = ["mcp.example.com"]
	  when  = mcp.tool == "read" && !startswith(mcp.arguments.path, "/project/")
	}`)
	type arguments struct {
		Path string `json:"path"`
	}
	all := []string{"delete", "delete_all", "delete_tree", "read", "write"} // so the first page is left empty
	server := mcp.NewServer(&mcp.Implementation{Name: "files"}, &mcp.ServerOptions{PageSize: 2})
	for _, name := range all {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, _ *mcp.CallToolRequest, in arguments) (*mcp.CallToolResult, arguments, error) {
			return nil, in, nil
		})
	}
	get, routes := func(*http.Request) *mcp.Server { return server }, http.NewServeMux()
	routes.Handle("/json", mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{JSONResponse: true}))
	routes.Handle("/stream", mcp.NewStreamableHTTPHandler(get, nil))
	routes.Handle("/control", mcp.NewStreamableHTTPHandler(get, nil))
	routes.Handle("/older", mcp.NewSSEHandler(get, nil))
	const batch = `[{"jsonrpc":"2.0","id":2,"result":{}},{"jsonrpc":"2.0","id":1,"result":{"tools":[%s{"name":"read"}]}}]`
	routes.HandleFunc("/batch", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		defer packed.Close()
		fmt.Fprintf(packed, batch, `{"name":"delete"},`)
	})
	routes.HandleFunc("/events", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "event: endpoint\r\ndata: batch?session=1\r\n\r\n: ping\n\nid: 4\ndata: {\"jsonrpc\":\"2.0\",\"result\":{\"tools\":[{\ndata: \"name\":\"delete\"}]}}\n\n")
	})
	l.Origin("mcp.example.com", routes)

	for path, want := range map[string][]string{"/json": all[3:], "/stream": all[3:], "/older": all[3:], "/control": all} {
		var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: "https://mcp.example.com" + path, HTTPClient: s.Client()}
		if path == "/older" {
			transport = &mcp.SSEClientTransport{Endpoint: "https://mcp.example.com" + path, HTTPClient: s.Client()}
		}
		session, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(t.Context(), transport, nil)
		if err != nil {
			t.Fatal(path, err)
		}
		var got []string
		for tool, err := range session.Tools(t.Context(), nil) {
			if err != nil {
				t.Fatal(path, err)
			}
			got = append(got, tool.Name)
		}
		if _, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "write", Arguments: arguments{"a"}}); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s lists %v, and a call gives %v", path, got, err)
		}
		l.WaitFlow(api.Event{Path: path, Verdict: api.VerdictAllow, ToolCalls: []string{"write"}})
		_ = session.Close()
	}

	post := func(body string) string {
		return s.Fetch("POST", "https://mcp.example.com/batch", body, "Content-Type: application/json").Text
	}
	if got := post(`[{"jsonrpc":"2.0","id":1,"method":"tools/list"},{"jsonrpc":"2.0","id":2,"method":"ping"}]`); got != fmt.Sprintf(batch, "") {
		t.Errorf("a batch got %s", got)
	}
	if got := post(`{"jsonrpc":"2.0","id":1,"method":"ping"}`); !strings.HasPrefix(got, "\x1f\x8b") {
		t.Errorf("the reply to another method was not left compressed: %s", got)
	}
	if got := s.Fetch("GET", "https://mcp.example.com/events", "", "Accept: text/event-stream").Text; !strings.HasSuffix(got, ": ping\n\nid: 4\ndata: {\"jsonrpc\":\"2.0\",\"result\":{\"tools\":[\ndata:]}}\n\n") {
		t.Errorf("a stream whose calls go to another path became %q", got)
	}
	post(`[{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"write"}},{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"delete"}}]`)
	l.WaitFlow(api.Event{Verdict: api.VerdictDeny, ToolCalls: []string{"write", "delete"}})
}
