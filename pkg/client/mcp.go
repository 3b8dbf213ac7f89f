package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"

	"github.com/weirproject/weir/pkg/api"
)

// JudgeMCP has a sandbox's rules judge, charge and log one JSON-RPC message, which
// the caller passes to a server there. It calls held before it waits for an approver.
// If this client leases the sandbox, a message whose verdict is lost with the daemon is
// judged, and so charged, again by the next one.
func (c *Client) JudgeMCP(ctx context.Context, id string, message []byte, held func()) (verdict api.MCPVerdict, err error) {
	held = sync.OnceFunc(held)
	err = persist(ctx, c.patienceFor(id), true, nil, func() error {
		verdict, err = c.judgeMCP(ctx, id, message, held)
		return err
	})
	return verdict, err
}

func (c *Client) judgeMCP(ctx context.Context, id string, message []byte, held func()) (verdict api.MCPVerdict, err error) {
	header := http.Header{"Content-Type": {"application/json"}}
	resp, err := c.send(ctx, http.MethodPost, route("sandboxes", id, "mcp"), header, bytes.NewReader(message))
	if err != nil {
		return verdict, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusAccepted {
		held()
	}
	if err := json.NewDecoder(resp.Body).Decode(&verdict); err != nil {
		return verdict, fmt.Errorf("cannot read the reply from %s: %w", c.address, err)
	}
	return verdict, nil
}

// JudgeMCPOutput has what an MCP server in a sandbox wrote scanned and logged, before the
// caller passes it to the server's client. Like JudgeMCP, it outlasts a restart of the daemon.
func (c *Client) JudgeMCPOutput(ctx context.Context, id string, output api.MCPOutput) (verdict api.MCPVerdict, err error) {
	err = persist(ctx, c.patienceFor(id), true, nil, func() error {
		verdict, err = call[api.MCPVerdict](ctx, c, http.MethodPost, route("sandboxes", id, "mcp", "output"), output)
		return err
	})
	return verdict, err
}
