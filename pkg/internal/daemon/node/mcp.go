package node

import (
	"context"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/mcp"
)

// maxMCPName bounds a message's name in the flow log, in characters.
const maxMCPName = 200

// JudgeMCP takes a message for an MCP server in a sandbox through its rules. It
// calls held before it waits for an approver.
func (n *Node) JudgeMCP(ctx context.Context, id string, message []byte, held func()) (api.MCPVerdict, error) {
	sb, err := n.find(id)
	if err != nil {
		return api.MCPVerdict{}, err
	}
	q := policy.Stdio(message)
	name := initclient.Printable(sb.enforced.Scanner().Mask(mcp.Name(message)), maxMCPName)
	flow, err := sb.enforced.Open(ctx, q, api.Event{Kind: api.KindHTTP, Protocol: "mcp", DstHost: q.Host, Method: q.HTTP.Method, Path: "/" + name})
	if err == nil {
		if len(flow.Decision().Asks) > 0 {
			held()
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
