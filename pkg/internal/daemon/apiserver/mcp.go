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
	if errors.Is(context.Cause(c.ctx), errStopping) && (err != nil || verdict.Refusal != nil) {
		return errStopping // its client asks the next daemon
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(c).Encode(verdict)
}
