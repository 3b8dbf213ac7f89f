package api

const (
	// MaxMCPMessage bounds a message to an MCP server.
	MaxMCPMessage = 16 << 20
	// MaxMCPOutput bounds a message from one.
	MaxMCPOutput = 32 << 20
)

// MCPOutput is what an MCP server in a sandbox has written.
type MCPOutput struct {
	// Data is one line of its standard output, without the line end, or any of its standard error.
	Data   []byte `json:"data,omitempty"`
	Stderr bool   `json:"stderr,omitempty"`
	// Tools names, for the record, the tools whose calls it answers.
	Tools []string `json:"tools,omitempty"`
}

// MCPVerdict is the rules' answer to a message for or from an MCP server in a sandbox.
type MCPVerdict struct {
	// Refusal is left out if the message may be passed on.
	Refusal *Problem `json:"refusal,omitempty"`
	// Replacement, unless it is left out, is to be passed on in its place: the
	// message without its secrets, or without the tools that are always denied.
	Replacement []byte `json:"replacement,omitempty"`
}
