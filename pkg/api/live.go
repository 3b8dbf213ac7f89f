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

	// Saw has the values that the conditions of the rules which hold it have looked at.
	Saw []Observation `json:"saw,omitempty"`
	// Description is the rule's own.
	Description string `json:"description,omitempty"`
	// Plaintext says that the request would go without TLS.
	Plaintext bool `json:"plaintext,omitempty"`
	// Refs are those that a git push changes, and Deletes those of them that it deletes. Its pack is not in Body.
	Refs    []string `json:"refs,omitempty"`
	Deletes []string `json:"deletes,omitempty"`
	// SandboxName, Process and Command say who asks. The last two are the guest's word.
	SandboxName string `json:"sandbox_name,omitempty"`
	Process     string `json:"process,omitempty"`
	Command     string `json:"command,omitempty"`
	SrcPort     uint16 `json:"src_port,omitempty"`
}

// Observation is one value that a condition has looked at.
type Observation struct {
	// Name is as the condition has it, such as request.form.amount.
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
	// Absent says that the request has no such value, and Unknown that servers could read it in several ways.
	Absent  bool `json:"absent,omitempty"`
	Unknown bool `json:"unknown,omitempty"`
}

// HoldOutcome says what has become of a held request.
type HoldOutcome struct {
	// State is waiting, approved, denied, timed_out, or ended for one that went unanswered for another reason.
	State string `json:"state"`
	Actor string `json:"actor,omitempty"`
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
	// Meter is bytes, tokens or cost, and left out for an amount of the rule's own.
	Meter string `json:"meter,omitempty"`
}
