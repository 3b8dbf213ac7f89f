package policy

import (
	"net/netip"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/git"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// Sandbox is the sandbox that asks, as it stands at this moment.
type Sandbox struct {
	ID     string
	Labels []string
	Tags   map[string]string
	// Grants are those that have neither expired nor been used up.
	Grants []*Grant
	// Only, unless it is nil, has the hosts that the sandbox has been narrowed to.
	Only *match.Hosts
	// Now is the time by which rules are in force. Zero is the clock's.
	Now time.Time
}

// Outside refuses a host that the sandbox's narrowing leaves out, whatever the rules say.
func (s *Sandbox) Outside(host string) *refusal.Error {
	switch {
	case s.Only == nil || s.Only.Covers(host):
		return nil
	case len(s.Only.Patterns()) == 0:
		return refusal.New(api.ReasonNarrowed, "this sandbox's access to the network has been switched off")
	}
	return refusal.New(api.ReasonNarrowed, "this sandbox has been narrowed to a list of hosts, and this is not one of them")
}

// Query is something that a sandbox wants to send.
type Query struct {
	Protocol Protocol
	// Host is in the form that match.NormalHost gives.
	Host string
	Port uint16
	// Resolved has the addresses that Host has turned out to have, for the lists of denies.
	Resolved []netip.Addr
	// HTTP is the request. With protocol HTTP, nil asks about a TLS connection
	// that is to be passed through unread.
	HTTP *request.Request
	// Message is one message on the WebSocket that HTTP opened, if that leads to a model.
	Message  []byte
	Database string
	// Special is, in upper case, the upgrade or the command of Redis that an allow has to name.
	Special string
	// SQL is nil when a database connection is being opened.
	SQL *SQL
	// Git is nil when an SSH connection is being opened. For HTTP it is derived.
	Git *git.Facts

	// logged says that it comes from the flow log, which has no query, headers or body.
	logged bool
	// stdio says that it was made by Stdio.
	stdio bool
	// output says that it was made by StdioOutput.
	output bool
	// anyCallOf makes it stand for every call of that MCP tool.
	anyCallOf *string
}

// SQL describes one statement, or one command of Redis.
type SQL struct {
	// Command is the statement's verb in upper case. Commands has the nested ones too.
	Command  string
	Commands []string
	// Tables are without their schema, and in lower case unless quoted.
	Tables, Functions []string
	// Text is the statement without its literals.
	Text     string
	ReadOnly bool
	// Opaque says that Commands, Tables and Functions cannot be known.
	Opaque bool
	// Databases are those that it names beside the query's. Anywhere says that it may name any.
	Databases []string
	Anywhere  bool
	// Keys are a Redis command's, unless it is Opaque.
	Keys []string
	// Shown gives an approver the statement with its values. It may be nil.
	Shown func() string
}

// Decision is the rules' answer to a Query.
type Decision struct {
	// Refusal is nil if the query is allowed, subject to Asks and Charges.
	Refusal *refusal.Error
	// Rule is the deny that refused it, or else the allow that passed it.
	Rule *Rule
	// Grant is set when only a grant passes it.
	Grant *Grant
	// Labels are to be set on the sandbox before the reply is delivered.
	Labels []string
	// Asks must all be approved first.
	Asks []*Rule
	// Charges has one entry for each budget that applies, monitored ones too.
	Charges []Charge
	// Monitored are the deny and ask rules that would have acted.
	Monitored []*Rule
	// Pending are the rules that could still change the verdict, once there is
	// a statement or a push for their conditions to look at.
	Pending []*Rule
	Inspect Inspect
	// Passthrough says that the connection is relayed unread.
	Passthrough bool
	// ReadOnly says that every allow that matches is read_only.
	ReadOnly bool
}

// Charge is what a query costs a budget.
type Charge struct {
	Budget *Budget
	// Amount is in millionths. It is 0 unless the budget's Meter is ByRequest.
	Amount int64
	// Err says why the amount cannot be told, which the budget refuses.
	Err error
}

// Reach says whether a name may be looked up, or named in a TLS handshake.
type Reach struct {
	Allowed bool
	// Rule is an allow that admits the name, or the deny that shuts it off.
	Rule *Rule
	// Wildcard and Labels are set when only a wildcard admits the name: the
	// pattern, and the part of the name that the guest chose.
	Wildcard, Labels string
	// LabelBudget is the bytes of new labels that a sandbox may use under Wildcard.
	LabelBudget int
	// Nameless says that a rule for another protocol than HTTP covers the name.
	Nameless bool
	// Types are the DNS types beside A that a rule opts in to.
	Types []uint16
}

// Route says how a new TCP connection is to be served.
type Route struct {
	// Protocol is "" if no allow or grant covers the host and port.
	Protocol    Protocol
	Passthrough bool
}
