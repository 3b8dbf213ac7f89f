package process

import (
	"context"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/printable"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/mcp"
)

// maxMCPName bounds a message's name in the flow log, in characters.
const maxMCPName = 200

// judgeMCP takes a message for an MCP server in a sandbox through its rules.
func (g *gateway) judgeMCP(ctx context.Context, m link.MCPMessage) (api.MCPVerdict, error) {
	sb, err := g.registry.Find(m.Sandbox)
	if err != nil {
		return api.MCPVerdict{}, err
	}
	q := policy.Stdio(m.Message)
	name := printable.Text(sb.Scanner().Mask(mcp.Name(m.Message)), maxMCPName)
	flow, err := sb.Open(ctx, q, api.Event{Kind: api.KindHTTP, Protocol: "mcp", DstHost: q.Host, Method: q.HTTP.Method, Path: "/" + name})
	if err == nil {
		if len(flow.Decision().Asks) > 0 {
			_ = tell(g.daemon, link.HeldMCP, m.Call) // the client only hears of it later
		}
		_, err = flow.Admit(nil, nil)
	}
	refused := flow.Close(err)
	if refused == nil {
		return api.MCPVerdict{}, err
	}
	problem := mcp.Problem(refused.Reason, refused.Detail)
	problem.Rule, problem.ID = refused.Rule, flow.ID()
	return api.MCPVerdict{Refusal: problem}, nil
}
