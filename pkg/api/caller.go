package api

// Caller is who the control API takes a client for.
type Caller struct {
	// Actor is the name under which the flow log records what it does.
	Actor string `json:"actor"`
	Role  Role   `json:"role"`
	// Allowance is a developer's, with every limit filled in.
	Allowance *Allowance `json:"allowance,omitempty"`
}
