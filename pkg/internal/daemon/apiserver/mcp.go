package apiserver

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

func init() {
	routes = append(routes, route{
		method: "POST", path: "/v1/sandboxes/{id}/mcp", name: "JudgeMCP", scope: ownSandbox,
		summary: "Judge a JSON-RPC message for an MCP server in a sandbox; if it is held, 202 comes at once and the body later",
		inMedia: "application/json", out: bodyType[api.MCPVerdict](), status: http.StatusOK, maxBody: api.MaxMCPMessage, serve: serveMCP,
	})
	routes = append(routes, route{
		method: "POST", path: "/v1/sandboxes/{id}/mcp/output", name: "JudgeMCPOutput", scope: ownSandbox,
		summary: "Scan what an MCP server in a sandbox has written, before its client gets it",
		in:      bodyType[api.MCPOutput](), out: bodyType[api.MCPVerdict](), status: http.StatusOK, maxBody: maxMCPOutput, serve: serveMCPOutput,
	})
}

// maxMCPOutput leaves room for base64, and for the names of tools.
const maxMCPOutput = api.MaxMCPOutput * 3 / 2

func serveMCPOutput(c *call) error {
	var output api.MCPOutput
	if err := c.decode(&output, maxMCPOutput); err != nil {
		return err
	}
	verdict, err := c.node.JudgeMCPOutput(c.ctx, c.id(), output)
	c.Header().Set("Content-Type", "application/json")
	return sendVerdict(c, verdict, err)
}

func serveMCP(c *call) error {
	var message json.RawMessage
	if err := c.decode(&message, api.MaxMCPMessage); err != nil {
		return err
	}
	c.Header().Set("Content-Type", "application/json")
	verdict, err := c.node.JudgeMCP(c.ctx, c.id(), message, func() {
		c.WriteHeader(http.StatusAccepted)
		_ = http.NewResponseController(c).Flush() // if the client has left, c.ctx ends
	})
	return sendVerdict(c, verdict, err)
}

func sendVerdict(c *call, verdict api.MCPVerdict, err error) error {
	if errors.Is(context.Cause(c.ctx), errStopping) && (err != nil || verdict.Refusal != nil) {
		return errStopping // its client asks the next daemon
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(c).Encode(verdict)
}
