package api

// MaxMCPMessage bounds a message to an MCP server.
const MaxMCPMessage = 16 << 20

// MCPVerdict is the rules' answer to a message for an MCP server in a sandbox.
type MCPVerdict struct {
	// Refusal is left out if the message may be passed on.
	Refusal *Problem `json:"refusal,omitempty"`
}
