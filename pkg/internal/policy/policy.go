// Package policy compiles rule files into an immutable value, and decides with
// it. It keeps no state, reads no secret and sends nothing: it must not know of
// sandboxes' lives, connections or the kernel.
package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// Rules is everything that a file, or a folder of files, defines.
type Rules struct {
	// Hash identifies the files' content, however they were saved.
	Hash        string
	Credentials map[string]broker.Credential
	Detectors   *scan.Detectors
	Tests       []*Test
	// Bundle compiles to the same rules in another process.
	Bundle *Bundle

	policies  map[string]*Policy
	upstreams []*Upstream
	lists     map[string]*List
	baselines []*baseline
	vacant    *Policy
	source    *hclfile.Source
	// folder is the path that was loaded, if that is one.
	folder string
	// unusedRulesets has the place of each that nothing uses.
	unusedRulesets map[string]hcl.Range
	// meanings has that of each credential and detector, by its type and name.
	meanings map[[2]string]string
	// Where each credential is defined, for warnings.
	credentialAt map[string]hcl.Range
}

// Names returns the names of the policies, sorted.
func (rs *Rules) Names() []string { return slices.Sorted(maps.Keys(rs.policies)) }

// Policy returns the named policy, or the only one if name is "".
func (rs *Rules) Policy(name string) (*Policy, error) {
	if p := rs.policies[name]; p != nil {
		return p, nil
	}
	names := rs.Names()
	switch {
	case len(names) == 0:
		return nil, errors.New(`the rules define no policy: add a block policy "NAME" { … }`)
	case name != "":
		return nil, fmt.Errorf("there is no policy %q%s", name, hclfile.Suggest(name, names))
	case len(names) > 1:
		return nil, fmt.Errorf("name a policy: the rules define %s", strings.Join(names, ", "))
	}
	return rs.policies[names[0]], nil
}

// Policy is what one sandbox may do.
type Policy struct {
	Name        string
	Credentials []broker.Credential
	Inspect     Inspect
	Reactions   []*Reaction
	Syscalls    api.SyscallPolicy
	// ForbidsSudo says that the policy is for no sandbox that was made with --sudo.
	ForbidsSudo bool

	rules       []*Rule // in the order of their rank
	index       index
	labelBudget int
	// setsSecrets says that the policy's own inspect block overrules the presets.
	setsSecrets bool
	baselines   []*baseline
	// noted has the rules with Notes, by name and place, and times those of all rules.
	noted map[[2]string]*Rule
	times []*times
	where hcl.Range
}

// Rules returns the policy's rules, those of its rulesets included.
func (p *Policy) Rules() []*Rule { return p.rules }

// Budgets returns the budgets among the policy's rules.
func (p *Policy) Budgets() (list []*Budget) {
	for _, r := range p.rules {
		if r.Kind == KindBudget {
			list = append(list, r.budget)
		}
	}
	return list
}

// Mode says what is done about something that inspection finds.
type Mode string

// The modes.
const (
	Deny Mode = "deny"
	// Redact takes a secret out of a body or a message, and refuses it elsewhere.
	Redact Mode = "redact"
	Flag   Mode = "flag"
	Off    Mode = "off"
)

// Inspect holds the settings for inspection.
type Inspect struct {
	Secrets, Unscannable Mode
	// LargeTransfer and MaxTransfer are bytes sent to one host. 0 is no limit.
	LargeTransfer, MaxTransfer int64
	// Except has the detectors that are not applied, and the fingerprints of secrets that may pass.
	Except []string
}

// Protocol is what a rule is about.
type Protocol = protocol.Name

// The protocols.
const (
	HTTP     = protocol.HTTP
	TCP      = protocol.TCP
	UDP      = protocol.UDP
	Postgres = protocol.Postgres
	MySQL    = protocol.MySQL
	Redis    = protocol.Redis
	SSH      = protocol.SSH
)

// The kinds of rule.
const (
	KindAllow  = "allow"
	KindDeny   = "deny"
	KindAsk    = "ask"
	KindBudget = "budget"
	KindReact  = "react"
)

// Rule is one block of a policy.
type Rule struct {
	Kind, Name string
	// At is the rule's file:line.
	At string
	// Timeout is how long an ask waits.
	Timeout time.Duration
	// Monitor makes the rule log what it would have done, and do nothing.
	Monitor bool
	// Baseline names the baseline that the rule is in, if it is in one.
	Baseline string
	Notes

	// What is left out is empty, and means any.
	protocol  Protocol
	hosts     *match.Hosts
	lists     []*List
	times     *times
	ports     ports
	methods   []string
	paths     *match.Paths
	databases []string
	when      *expr.Program
	whenText  string
	// whenMeaning is the same for two conditions only if they are.
	whenMeaning string
	baseline    *baseline

	label       string
	message     string
	passthrough bool
	readOnly    bool
	// specials has its upgrades or its commands, and hostsOf the type of the credentials whose hosts it has.
	specials    []string
	hostsOf     string
	dnsTypes    []uint16
	labelBudget int // -1 leaves it to the policy
	inspect     *inspectBlock
	budget      *Budget

	rank  int // settles which of several matching rules is named
	where hcl.Range
}

// Notes are what a rule says for people, as it is written.
type Notes struct{ Description, Owner, Ticket, Expires string }

// Info describes the rule.
func (r *Rule) Info() api.RuleInfo {
	return api.RuleInfo{
		Kind: r.Kind, Rule: r.Name, RuleAt: r.At, Baseline: r.Baseline,
		Description: r.Description, Owner: r.Owner, Ticket: r.Ticket, Expires: r.Expires, Schedule: r.Schedule(),
	}
}

// String returns the rule's header, as in: allow "charges".
func (r *Rule) String() string { return fmt.Sprintf("%s %q", r.Kind, r.Name) }

// Meter says what a budget counts.
type Meter int

// The meters.
const (
	// ByRequest is an amount known before sending: 1, or one from the request.
	ByRequest Meter = iota
	// ByBytes is the bytes sent.
	ByBytes
	// ByReply is an amount that ReplyAmount finds in the reply.
	ByReply
	// ByTokens is the tokens of model calls, and ByCost their price.
	ByTokens
	ByCost
)

// String returns the value of meter, or "" for a budget that counts an amount.
func (m Meter) String() string {
	return [...]string{ByBytes: "bytes", ByTokens: "tokens", ByCost: "cost"}[m]
}

// Unit is one request, byte or token in a budget's fixed-point amounts.
const Unit = 1_000_000

// Budget is a budget rule. Its name is unique among a policy's budgets.
type Budget struct {
	Rule
	// Limit is in millionths.
	Limit int64
	// Per is the period. 0 is the sandbox's whole life.
	Per time.Duration
	// Shared makes all the sandboxes of a policy draw on one account.
	Shared bool
	Meter  Meter

	amount *expr.Program
	prices []price
	// meaning is that of all but its limit and what it matches.
	meaning string
}

// Reaction answers Count events with one of the Reasons. Its name is unique
// among a policy's reactions.
type Reaction struct {
	Rule
	// Reasons is empty for every refusal and finding.
	Reasons []api.Reason
	// Guesses also counts findings that may be no secret.
	Guesses bool
	Count   int
	// Within is the time in which Count events must fall. 0 is any.
	Within time.Duration
	Label  string
	Revoke []string
	CutOff bool

	meaning string
}

// Hosts returns the rule's patterns. With none, it is about any host.
func (r *Rule) Hosts() []string {
	hosts := r.hosts.Strings()
	for _, l := range r.lists {
		hosts = append(hosts, "list."+l.Name)
	}
	return hosts
}

// Inspected reports whether Weir reads what the rule allows.
func (r *Rule) Inspected() bool { return !r.passthrough && r.protocol != TCP && r.protocol != UDP }
