package api

import "time"

// Report sums up what one sandbox has done, as far as the flow log goes back.
type Report struct {
	ID    string `json:"id"`
	Name  string `json:"name,omitempty"`
	Owner string `json:"owner,omitempty"`
	// StartedBy is left out if the log no longer has the sandbox's start.
	StartedBy string    `json:"started_by,omitempty"`
	Started   time.Time `json:"started"`
	// Ended is left out while it runs. Last is the time of its last record.
	Ended    time.Time         `json:"ended,omitzero"`
	EndedWhy string            `json:"ended_why,omitempty"`
	Last     time.Time         `json:"last"`
	Node     string            `json:"node,omitempty"`
	Policies []string          `json:"policies"`
	Tags     map[string]string `json:"tags,omitempty"`
	Labels   []string          `json:"labels,omitempty"`

	Total Usage `json:"total"`
	// The lists have the largest first. Past a thousand entries, the rest are added up under "(others)".
	Hosts       []Usage           `json:"hosts"`
	Processes   []Usage           `json:"processes"`
	Credentials []CredentialUsage `json:"credentials"`
	Models      []ModelUsage      `json:"models"`
	Tools       []Usage           `json:"tools"`
	Charges     []Charge          `json:"charges"`
	// These have the earliest first. Omitted counts the entries for which they had no room.
	Refusals  []Incident `json:"refusals"`
	Findings  []Incident `json:"findings"`
	Approvals []Incident `json:"approvals"`
	Timeline  []Incident `json:"timeline"`
	Omitted   int        `json:"omitted,omitempty"`
	// Activity divides the time from Started on into equal steps.
	Activity []Usage  `json:"activity"`
	Step     Duration `json:"step"`
}

// Usage is what went to one host, came of one program, or the like. A lookup is no flow here.
type Usage struct {
	Name     string `json:"name,omitempty"`
	Flows    int64  `json:"flows"`
	Refused  int64  `json:"refused,omitempty"`
	BytesOut int64  `json:"bytes_out,omitempty"`
	BytesIn  int64  `json:"bytes_in,omitempty"`
}

// CredentialUsage counts the flows with which a real credential went to a host.
type CredentialUsage struct {
	Credential string `json:"credential"`
	Host       string `json:"host"`
	Flows      int64  `json:"flows"`
}

// ModelUsage adds up the calls of one model.
type ModelUsage struct {
	Model        string `json:"model"`
	Calls        int64  `json:"calls"`
	InputTokens  int64  `json:"input_tokens"`
	OutputTokens int64  `json:"output_tokens"`
	CachedTokens int64  `json:"cached_tokens,omitempty"`
}

// Incident is one thing that happened, or several that are alike.
type Incident struct {
	// ID and Time are those of the first.
	ID    string    `json:"id"`
	Time  time.Time `json:"time"`
	Count int64     `json:"count"`
	// What was tried or done.
	What    string `json:"what"`
	Process string `json:"process,omitempty"`
	PID     int    `json:"pid,omitempty"`
	Command string `json:"command,omitempty"`
	// Outcome is a verdict or, for an approval, a HoldOutcome's state.
	Outcome string `json:"outcome"`
	Reason  Reason `json:"reason,omitempty"`
	Rule    string `json:"rule,omitempty"`
	Detail  string `json:"detail,omitempty"`
	Actor   string `json:"actor,omitempty"`
}
