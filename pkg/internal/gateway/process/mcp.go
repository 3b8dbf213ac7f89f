package process

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
	"github.com/weirproject/weir/pkg/internal/wire/mcp"
)

// mcpCopies is about how many times a message is in memory: as the daemon sent it, decoded, changed, and in the answer.
const mcpCopies = 5

// judgeMCP takes a message for an MCP server in a sandbox through its rules.
func (g *gateway) judgeMCP(ctx context.Context, m link.MCPMessage) (api.MCPVerdict, error) {
	sb, err := g.registry.Find(m.Sandbox)
	if err != nil {
		return api.MCPVerdict{}, err
	}
	message, q := m.Message, policy.Stdio(m.Message)
	flow, refused := sb.Open(ctx, q, api.Event{Kind: api.KindHTTP, Protocol: "mcp", DstHost: q.Host, Method: q.HTTP.Method, Path: "/"})
	err = flow.Protect(func() error {
		summary, err := flow.ReadMCP(message)
		flow.Note(func(ev *api.Event) { ev.Path += summary.Name })
		if refused != nil {
			return refused
		} else if err != nil {
			return err
		}
		_, err = flow.Admit(nil, func() (err error) {
			if err := flow.Memory().Take(mcpCopies * len(message)); err != nil {
				return err
			}
			// The server is a guest, and gets no real secret whatever the policy says.
			message = flow.Scrubber().Bytes(message, flow.Scrubbed)
			if message, err = inspectMCP(flow, message); err == nil && len(flow.Decision().Asks) > 0 {
				_ = tell(g.daemon, link.HeldMCP, m.Call) // the client only hears of it later
			}
			return err
		})
		if err != nil {
			return err
		}
		return flow.Received(len(message))
	})
	return closeMCP(flow, err, m.Message, message)
}

// judgeMCPOutput scans what such a server has written, as it would a request.
func (g *gateway) judgeMCPOutput(ctx context.Context, m link.MCPOutput) (api.MCPVerdict, error) {
	sb, err := g.registry.Find(m.Sandbox)
	if err != nil {
		return api.MCPVerdict{}, err
	}
	data, q := m.Data, policy.StdioOutput()
	ev := api.Event{Kind: api.KindHTTP, Protocol: "mcp", DstHost: q.Host, Method: http.MethodGet, Path: "/stdout"}
	if m.Stderr {
		ev.Path = "/stderr"
	}
	flow, _ := sb.Open(ctx, q, ev) // Admit returns its refusal
	err = flow.Protect(func() error {
		flow.NoteTools(m.Tools)
		admitted, err := flow.Admit(nil, func() (err error) {
			if err = flow.Memory().Take(mcpCopies * len(data)); err != nil {
				return err
			}
			if shown, err := flow.HideTools(data, q.HTTP.Path); err != nil {
				return err
			} else if shown != nil {
				data = shown
			}
			data, err = inspectMCP(flow, data)
			return err
		})
		if err != nil {
			return err
		}
		if err := admitted.Expect(int64(len(data))); err != nil {
			return err
		}
		return admitted.Send(len(data))
	})
	return closeMCP(flow, err, m.Data, data)
}

// inspectMCP scans a message, and returns it as it may be passed on.
func inspectMCP(flow *enforce.Flow, message []byte) ([]byte, error) {
	if !flow.Redacts() {
		return message, flow.ScanText(message)
	}
	redaction := flow.Redaction(flow.Watch(nil), false)
	defer redaction.Close()
	err := flow.Scan(func(s *scan.Scanner) error {
		header := http.Header{"Content-Type": {"text/plain"}}
		if json.Valid(message) {
			header.Set("Content-Type", "application/json")
		}
		clean, err := redaction.Scan(s, message, header)
		if clean != nil {
			message = clean
		}
		return err
	})
	return message, err
}

// closeMCP logs a message, which err refused if it is not nil, and returns its verdict.
func closeMCP(flow *enforce.Flow, err error, given, passed []byte) (verdict api.MCPVerdict, _ error) {
	refused := flow.Close(err)
	switch {
	case refused != nil:
		verdict.Refusal, err = mcp.Problem(refused.Reason, refused.Detail), nil
		verdict.Refusal.Rule, verdict.Refusal.ID = refused.Rule, flow.ID()
	case err == nil && !bytes.Equal(given, passed):
		verdict.Replacement = passed
	}
	return verdict, err
}
