// Package api holds Weir's wire types: the flow log's event, the control API's
// requests and replies, and the messages between host and guest. It has no
// behaviour and imports nothing else of Weir.
package api

import "time"

// EventSchema is the version of the flow log's record.
const EventSchema = 1

// Kind says what an event is about.
type Kind string

// The kinds of event.
const (
	KindDNS     Kind = "dns"
	KindConn    Kind = "conn"
	KindHTTP    Kind = "http"
	KindPacket  Kind = "packet"
	KindSQL     Kind = "sql"
	KindSSH     Kind = "ssh"
	KindSyscall Kind = "syscall"
	KindFinding Kind = "finding"
	KindControl Kind = "control"
)

// Verdict says what Weir did.
type Verdict string

// The verdicts.
const (
	VerdictAllow Verdict = "allow"
	VerdictDeny  Verdict = "deny"
	VerdictHold  Verdict = "hold"
	VerdictFlag  Verdict = "flag"
	VerdictError Verdict = "error"
)

// Reason says why traffic was refused, held or flagged.
type Reason string

// The reasons.
const (
	ReasonNoRule            Reason = "no_rule"
	ReasonRule              Reason = "rule"
	ReasonSecret            Reason = "secret"
	ReasonUnscannable       Reason = "unscannable"
	ReasonDoH               Reason = "doh"
	ReasonDNSTunnel         Reason = "dns_tunnel"
	ReasonLargeTransfer     Reason = "large_transfer"
	ReasonCredentialScope   Reason = "credential_scope"
	ReasonForeignCredential Reason = "foreign_credential"
	ReasonBadSignature      Reason = "bad_signature"
	ReasonRevoked           Reason = "revoked"
	ReasonBudget            Reason = "budget"
	ReasonApprovalDenied    Reason = "approval_denied"
	ReasonApprovalTimeout   Reason = "approval_timeout"
	ReasonHostMismatch      Reason = "host_mismatch"
	ReasonPrivateAddress    Reason = "private_address"
	ReasonAmbiguous         Reason = "ambiguous"
	ReasonTooLarge          Reason = "too_large"
	ReasonProtocol          Reason = "protocol"
	ReasonSpoofed           Reason = "spoofed"
	ReasonUpstream          Reason = "upstream"
	// ReasonLimit: the sandbox went past one of its limits on connections or rates.
	ReasonLimit Reason = "limit"
	// ReasonCutOff: a reaction or an operator has cut the sandbox off.
	ReasonCutOff Reason = "cut_off"
	// ReasonNarrowed: the host is outside the sandbox's Narrowing.
	ReasonNarrowed Reason = "narrowed"
	// ReasonInterrupted: Weir ended before it had logged how the flow did.
	ReasonInterrupted Reason = "interrupted"
)

// Severity ranks an event for a SIEM.
type Severity string

// The severities, lowest first.
const (
	SeverityInfo     Severity = "info"
	SeverityLow      Severity = "low"
	SeverityMedium   Severity = "medium"
	SeverityHigh     Severity = "high"
	SeverityCritical Severity = "critical"
)

// Event is one record of the flow log. Fields that do not apply are left out.
type Event struct {
	Schema int       `json:"schema"`
	Time   time.Time `json:"time"`
	// ID names the flow. An exchange that is logged more than once (while it
	// is held or open, and when it ends) keeps its ID.
	ID   string `json:"id"`
	Node string `json:"node"`
	Seq  uint64 `json:"seq"`

	Sandbox string            `json:"sandbox,omitempty"`
	Owner   string            `json:"owner,omitempty"`
	Policy  string            `json:"policy,omitempty"`
	Tags    map[string]string `json:"tags,omitempty"`
	Labels  []string          `json:"labels,omitempty"`

	Kind      Kind    `json:"kind"`
	Verdict   Verdict `json:"verdict"`
	Reason    Reason  `json:"reason,omitempty"`
	Rule      string  `json:"rule,omitempty"`
	RuleAt    string  `json:"rule_at,omitempty"`
	RulesHash string  `json:"rules_hash,omitempty"`
	// These four are the rule's own description, owner, ticket and expires.
	RuleDescription string   `json:"rule_description,omitempty"`
	RuleOwner       string   `json:"rule_owner,omitempty"`
	RuleTicket      string   `json:"rule_ticket,omitempty"`
	RuleExpires     string   `json:"rule_expires,omitempty"`
	Severity        Severity `json:"severity,omitempty"`
	// Detail is one sentence for a person. Programs read Reason.
	Detail string `json:"detail,omitempty"`
	// Flow is, in a finding, the ID of the exchange in which it was made.
	Flow string `json:"flow,omitempty"`
	// Open marks an exchange that is still running, and will be logged again.
	Open bool `json:"open,omitempty"`
	// Uninspected marks bytes that Weir relayed without reading them.
	Uninspected bool `json:"uninspected,omitempty"`

	ConnID   string `json:"conn_id,omitempty"`
	Protocol string `json:"protocol,omitempty"`
	SrcIP    string `json:"src_ip,omitempty"`
	SrcPort  uint16 `json:"src_port,omitempty"`
	DstHost  string `json:"dst_host,omitempty"`
	DstIP    string `json:"dst_ip,omitempty"`
	DstPort  uint16 `json:"dst_port,omitempty"`

	Method      string   `json:"method,omitempty"`
	Path        string   `json:"path,omitempty"`
	Status      int      `json:"status,omitempty"`
	Credentials []string `json:"credentials,omitempty"`
	BytesOut    int64    `json:"bytes_out,omitempty"`
	BytesIn     int64    `json:"bytes_in,omitempty"`
	DurationMS  float64  `json:"duration_ms,omitempty"`

	// Charges says what the flow has cost each budget.
	Charges []Charge `json:"charges,omitempty"`

	QType string `json:"qtype,omitempty"`
	RCode string `json:"rcode,omitempty"`

	Detector    string `json:"detector,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`

	// Redacted lists the secrets that were taken out of the request, each as
	// "DETECTOR:FINGERPRINT".
	Redacted []string `json:"redacted,omitempty"`

	// Model is the language model that was called. InputTokens is all of the
	// input, of which CachedTokens were read from the provider's cache and
	// CacheWriteTokens written to it. For a WebSocket they are sums over its turns.
	Model            string `json:"model,omitempty"`
	InputTokens      int64  `json:"input_tokens,omitempty"`
	OutputTokens     int64  `json:"output_tokens,omitempty"`
	CachedTokens     int64  `json:"cached_tokens,omitempty"`
	CacheWriteTokens int64  `json:"cache_write_tokens,omitempty"`
	// ToolCalls names the tools that the model called, or that an MCP message calls or answers for.
	ToolCalls []string `json:"tool_calls,omitempty"`

	Database string `json:"database,omitempty"`
	// Statement is SQL without its literals.
	Statement string `json:"statement,omitempty"`

	Syscall string   `json:"syscall,omitempty"`
	PID     int      `json:"pid,omitempty"`
	Args    []string `json:"args,omitempty"`
	// Process is the program of the process PID, which opened the connection or made the call.
	// It descends from the command CommandID, whose program is Command. All four are the guest's word.
	Process   string `json:"process,omitempty"`
	Command   string `json:"command,omitempty"`
	CommandID int    `json:"command_id,omitempty"`

	// Checkpoint is the SEQ:HASH of the record that a log.checkpoint signs, and PreviousCheckpoint that of the last.
	Checkpoint         string `json:"checkpoint,omitempty"`
	PreviousCheckpoint string `json:"previous_checkpoint,omitempty"`
	Signature          string `json:"signature,omitempty"`

	Actor  string `json:"actor,omitempty"`
	Action string `json:"action,omitempty"`

	// Count is how many like events this record stands for, when more than one.
	Count int `json:"count,omitempty"`
}

// Charge is what a flow has drawn from one budget.
type Charge struct {
	Budget string  `json:"budget"`
	Amount float64 `json:"amount"`
	// Meter is bytes, tokens or cost, and left out for an amount of the rule's own.
	Meter string `json:"meter,omitempty"`
}

// Problem is the body of an HTTP refusal (RFC 9457).
type Problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Reason Reason `json:"reason"`
	Rule   string `json:"rule"`
	// ID is the flow's id in the log.
	ID string `json:"id"`
}
