package api

import "time"

// Grant lets one sandbox make requests that its policy has no rule for. It
// never beats a deny.
type Grant struct {
	ID      string `json:"id"`
	Sandbox string `json:"sandbox"`
	Host    string `json:"host"`
	Method  string `json:"method,omitempty"`
	Path    string `json:"path,omitempty"`
	// Expires is zero for a grant that lasts as long as its sandbox.
	Expires time.Time `json:"expires,omitzero"`
	// Uses is zero for no limit.
	Uses  int    `json:"uses,omitempty"`
	Used  int    `json:"used"`
	Actor string `json:"actor,omitempty"`
}

// Approval is a request that an ask rule holds, unsent. Secrets in it are
// masked. Its text comes from the guest.
type Approval struct {
	// ID is also the flow's id in the log.
	ID      string    `json:"id"`
	Sandbox string    `json:"sandbox"`
	Owner   string    `json:"owner,omitempty"`
	Policy  string    `json:"policy"`
	Rule    string    `json:"rule"`
	RuleAt  string    `json:"rule_at"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`

	Protocol string `json:"protocol"`
	Host     string `json:"host"`
	Port     uint16 `json:"port"`
	// Summary says in one line what would be done.
	Summary string              `json:"summary"`
	Method  string              `json:"method,omitempty"`
	Path    string              `json:"path,omitempty"`
	Query   string              `json:"query,omitempty"`
	Headers map[string][]string `json:"headers,omitempty"`
	// Body is the start of the body, or the statement.
	Body string `json:"body,omitempty"`
	// Truncated says that Body is not all that would be sent.
	Truncated   bool     `json:"truncated,omitempty"`
	Credentials []string `json:"credentials,omitempty"`
}

// Budget is the state of one budget rule, as one sandbox meets it.
type Budget struct {
	// ID is the rule's name.
	ID    string  `json:"id"`
	Limit float64 `json:"limit"`
	Spent float64 `json:"spent"`
	// Per is the sliding window, such as "24h0m0s". Empty: the whole life.
	Per    string `json:"per,omitempty"`
	Shared bool   `json:"shared,omitempty"`
}
