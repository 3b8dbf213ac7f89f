package api

import "time"

// Kinds, Verdicts, Reasons and Severities list the values of an event's fields.
var (
	Kinds    = []Kind{KindDNS, KindConn, KindHTTP, KindPacket, KindSQL, KindSSH, KindSyscall, KindFinding, KindControl}
	Verdicts = []Verdict{VerdictAllow, VerdictDeny, VerdictHold, VerdictFlag, VerdictError}
	Reasons  = []Reason{
		ReasonNoRule, ReasonRule, ReasonSecret, ReasonUnscannable, ReasonDoH, ReasonDNSTunnel, ReasonLargeTransfer,
		ReasonCredentialScope, ReasonForeignCredential, ReasonBadSignature, ReasonRevoked, ReasonBudget,
		ReasonApprovalDenied, ReasonApprovalTimeout, ReasonHostMismatch, ReasonPrivateAddress, ReasonAmbiguous,
		ReasonTooLarge, ReasonProtocol, ReasonSpoofed, ReasonUpstream, ReasonLimit, ReasonCutOff, ReasonInterrupted,
		ReasonNarrowed,
	}
	Severities = []Severity{SeverityInfo, SeverityLow, SeverityMedium, SeverityHigh, SeverityCritical}
)

// FlowFilter selects events. An event must pass each member that is set, and
// passes a list by matching any of its elements.
type FlowFilter struct {
	Sandboxes []string
	// Owner selects the events of one owner's sandboxes. A developer is given no others.
	Owner    string
	Kinds    []string
	Verdicts []string
	Reasons  []string
	Rules    []string
	// Hosts are patterns, as in rules.
	Hosts []string
	// Severity is the lowest that passes.
	Severity string
	// ID selects one flow, and the findings made in it.
	ID    string
	Since time.Time
	// Until leaves out the events from that time on.
	Until time.Time
	// Credentials are names, and Tags each a key or KEY=VALUE.
	Credentials, Tags []string
	// Processes are programs, each by its path or by its last element.
	Processes []string
	// Text has words that must all occur, in any case, in a field or in the host and path together.
	Text string
}

// FlowQuery asks for part of the flow log.
type FlowQuery struct {
	FlowFilter
	// After leaves out the records up to this seq.
	After uint64
	// Before, if above zero, leaves out those from this seq on.
	Before uint64
	// Last, if above zero, leaves out all but so many of the records that are there already.
	Last int
	// Follow waits for new records.
	Follow bool
}

// FlowProof describes an unbroken chain of records.
type FlowProof struct {
	// First and Last are the seq at its ends, and zero if there is no record.
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
	// Hash is the last record's.
	Hash string `json:"hash"`
	// Torn says that the last line is incomplete, as during a write or after a crash.
	Torn bool `json:"torn,omitempty"`
	// Signed is the last record that a checkpoint vouches for, if a key was given.
	Signed uint64 `json:"signed,omitempty"`
	// GapCount is how often the log says that records were lost. Gaps has the last hundred.
	GapCount int       `json:"gap_count,omitempty"`
	Gaps     []FlowGap `json:"gaps,omitempty"`
}

// FlowGap is a record which says that others are missing before it.
type FlowGap struct {
	Seq  uint64    `json:"seq"`
	Time time.Time `json:"time"`
	// Count is the most records that are missing, or zero if that is not known.
	Count  int    `json:"count,omitempty"`
	Detail string `json:"detail"`
}
