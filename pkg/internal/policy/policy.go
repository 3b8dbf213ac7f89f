// Package policy compiles rule files into an immutable value, and decides with
// it. It keeps no state, reads no secret and sends nothing: it must not know of
// sandboxes' lives, connections or the kernel.
package policy

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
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
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// Rules is everything that a file, or a folder of files, defines.
type Rules struct {
	// Hash identifies the files' content, however they were saved.
	Hash        string
	Credentials map[string]broker.Credential
	Detectors   *scan.Detectors
	Tests       []*Test
	// Included are the other files that were read, by their absolute paths.
	Included []string
	// Bundle compiles to the same rules in another process.
	Bundle *Bundle

	policies  map[string]*Policy
	upstreams []*Upstream
	source    *hclfile.Source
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

// Upstream says how some hosts are reached. It allows nothing.
type Upstream struct {
	Name string
	// Networks are the non-public addresses that the hosts may resolve to.
	Networks []netip.Prefix
	// CA is the PEM of ca_file, which is trusted beside the system's roots, or nil.
	CA []byte
	// Proxy is an http or https proxy. ProxyAuth holds its "user:password".
	Proxy     *url.URL
	ProxyAuth *source.Ref
	// ClientCert and ClientKey hold PEM, for mutual TLS.
	ClientCert, ClientKey *source.Ref

	hosts *match.Hosts
}

// Hosts returns the patterns that the block applies to.
func (u *Upstream) Hosts() []string { return u.hosts.Strings() }

// Upstreams returns the upstream blocks, by name.
func (rs *Rules) Upstreams() []*Upstream { return rs.upstreams }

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
	where       hcl.Range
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

	// What is left out is empty, and means any.
	protocol  Protocol
	hosts     *match.Hosts
	ports     ports
	methods   []string
	paths     *match.Paths
	databases []string
	when      *expr.Program
	whenText  string

	label       string
	message     string
	passthrough bool
	readOnly    bool
	dnsTypes    []uint16
	labelBudget int // -1 leaves it to the policy
	inspect     *inspectBlock
	budget      *Budget

	rank  int // settles which of several matching rules is named
	where hcl.Range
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
}

// Hosts returns the rule's patterns. With none, it is about any host.
func (r *Rule) Hosts() []string { return r.hosts.Strings() }

// Inspected reports whether Weir reads what the rule allows.
func (r *Rule) Inspected() bool { return !r.passthrough && r.protocol != TCP && r.protocol != UDP }
