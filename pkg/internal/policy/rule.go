package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/miekg/dns"
	"golang.org/x/net/http/httpguts"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

const (
	// DefaultAskTimeout is how long an ask waits unless it says otherwise.
	DefaultAskTimeout = 5 * time.Minute
	// MaxName is the length of the longest name or label, in bytes.
	MaxName = 128
)

var (
	// DNSTypes can be opted in to. AAAA, HTTPS and SVCB would lead a guest past Weir's addresses and certificates.
	DNSTypes = []string{"CAA", "CNAME", "MX", "NAPTR", "NS", "PTR", "SOA", "SRV", "SSHFP", "TLSA", "TXT"}

	reactsTo = []api.Reason{
		api.ReasonNoRule, api.ReasonRule, api.ReasonSecret, api.ReasonUnscannable, api.ReasonDoH, api.ReasonDNSTunnel,
		api.ReasonLargeTransfer, api.ReasonCredentialScope, api.ReasonForeignCredential, api.ReasonBadSignature,
		api.ReasonRevoked, api.ReasonBudget, api.ReasonApprovalDenied, api.ReasonApprovalTimeout, api.ReasonHostMismatch,
		api.ReasonPrivateAddress, api.ReasonAmbiguous, api.ReasonTooLarge, api.ReasonProtocol, api.ReasonSpoofed, api.ReasonLimit,
	}
)

// checkName keeps names fit for headers, logs and keys in the state.
func checkName(b *hclfile.Reader, attribute, name string) {
	if name == "" || len(name) > MaxName || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		b.Errorf(attribute, "a name has 1 to %d printable characters", MaxName)
	}
}

func label(b *hclfile.Reader) string {
	name := b.StringOr("label", "")
	if b.Has("label") && !b.Failed() {
		checkName(b, "label", name)
	}
	return name
}

func newRule(b *hclfile.Reader) *Rule {
	checkName(b, "", b.Name())
	r := &Rule{Kind: b.Type, Name: b.Name(), At: b.At(), where: b.Range("")}
	notes(b, r)
	return r
}

func (l *loader) rule(b *hclfile.Reader) *Rule {
	r := newRule(b)
	var names []string
	for _, p := range protocol.All {
		names = append(names, string(p.Name))
	}
	r.protocol = Protocol(b.OneOf("protocol", "", names...))
	wrongProtocol := b.Has("protocol") && r.protocol == ""
	l.hosts(b, r)
	r.paths = b.Paths("paths")
	b.Each("ports", func(s string) error {
		span, err := parsePorts(s)
		r.ports = append(r.ports, span)
		return err
	})
	b.Each("methods", func(s string) error {
		method, err := normalMethod(s)
		r.methods = append(r.methods, method)
		return err
	})
	r.paths, r.methods = share(l, r.paths.Strings(), r.paths), share(l, r.methods, r.methods)
	b.Each("databases", func(s string) error {
		r.databases = append(r.databases, s)
		return nil
	})
	if r.when = l.program(b, "when", whenFields, expr.TypeBool); r.when != nil {
		r.whenText = strings.Join(strings.Fields(l.source.Text(b.Range("when"))), " ")
		r.whenMeaning = l.meaning(b.Expr("when"))
	}

	if r.Kind != KindAllow {
		r.Monitor = b.Bool("monitor", false)
	}
	switch r.Kind {
	case KindAllow:
		l.allowRule(b, r)
	case KindDeny:
		r.message = b.String("message")
	case KindAsk:
		if r.Timeout = b.Duration("timeout", DefaultAskTimeout); r.Timeout == 0 {
			b.Errorf("timeout", "a timeout of 0 would refuse at once: write a deny")
		}
	case KindBudget:
		r.budget = l.budget(b, r)
		r.budget.meaning = l.blockMeaning(b, "limit", "protocol", "hosts", "ports", "methods", "paths", "databases", "expires", "days", "hours", "zone")
	}
	if !b.Failed() {
		lintAttributes(b)
	}
	if !wrongProtocol {
		checkProtocol(b, r)
	}
	if r.budget != nil {
		r.budget.Rule = *r
	}
	return r
}

// share returns the first list that was written with these words. Among
// thousands of rules, a decision's time goes on fetching them from memory.
func share[T any](l *loader, words []string, list T) T {
	key := fmt.Sprintf("%T%q", list, words)
	if l.shared[key] == nil {
		l.shared[key] = list
	}
	return l.shared[key].(T)
}

func (l *loader) allowRule(b *hclfile.Reader, r *Rule) {
	r.label, r.inspect = label(b), l.inspect(b)
	r.passthrough, r.readOnly = b.Bool("passthrough", false), b.Bool("read_only", false)
	r.labelBudget = labelBudget(b, -1)
	b.Each("dns_types", func(s string) error {
		if s = strings.ToUpper(s); !slices.Contains(DNSTypes, s) {
			return fmt.Errorf("records of type %q cannot be opted in to; the choices are %s", s, strings.Join(DNSTypes, ", "))
		}
		r.dnsTypes = append(r.dnsTypes, dns.StringToType[s])
		return nil
	})
	if r.protocol == "" {
		r.protocol = HTTP
	}
	r.specials, r.hostsOf = specials(b), b.OneOf("hosts_of", "", broker.Types()...)
	if !b.Has("hosts_of") {
		b.Require("hosts")
	} else if b.Has("hosts") {
		b.Errorf("hosts_of", "give either hosts or hosts_of")
	}
	switch {
	case protocol.Named(r.protocol).Ports == nil:
		b.Require("ports")
	case r.ports != nil:
	case r.passthrough:
		r.ports = ports{{443, 443}}
	default:
		r.ports = defaultPorts(r.protocol)
	}
	for _, name := range []string{"methods", "paths", "upgrades"} {
		if r.passthrough && b.Has(name) {
			b.Errorf(name, "a passthrough is not decrypted, so its %s cannot be checked", name)
		}
	}
	if r.passthrough && r.inspect != nil {
		b.Errorf("passthrough", "a passthrough is not decrypted, so it cannot be inspected")
	}
}

func labelBudget(b *hclfile.Reader, def int) int {
	return int(min(b.Size("label_budget", int64(def)), 1<<30))
}

// checkProtocol refuses what the rule's protocol never has: an allow would not
// match, and worse, neither would a deny.
func checkProtocol(b *hclfile.Reader, r *Rule) {
	if r.databases != nil && (r.methods != nil || r.paths != nil) && r.protocol == "" {
		b.Errorf("databases", "nothing has both a database and a method or path")
	}
	if r.protocol == "" {
		return
	}
	for _, name := range b.Names() {
		want := protocol.Names(func(p *protocol.Protocol) bool { return slices.Contains(p.Attributes, name) })
		if want != nil && !slices.Contains(want, r.protocol) {
			b.Errorf(name, "%s needs protocol = %q, and this rule's is %q", name, want[0], r.protocol)
		}
	}
	programs := map[string]*expr.Program{"when": r.when}
	if r.budget != nil {
		programs["amount"] = r.budget.amount
	}
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		for _, field := range programs[name].Fields() {
			variable, _, _ := strings.Cut(field, ".")
			want := protocol.Names(func(p *protocol.Protocol) bool { return slices.Contains(p.Variables, variable) })
			switch {
			case want == nil || field == "request.host" || field == "request.port":
			case r.passthrough:
				b.Errorf(name, "a passthrough is not decrypted, so %s cannot be checked", field)
			case !slices.Contains(want, r.protocol):
				b.Errorf(name, "%s needs protocol = %q, and this rule's is %q", field, want[0], r.protocol)
			}
		}
	}
}

func normalMethod(s string) (string, error) {
	if s == "*" {
		return "", errors.New("for any method, leave the methods out")
	}
	if !httpguts.ValidHeaderFieldName(s) || strings.Contains(s, "|") {
		return "", fmt.Errorf("%q is not one HTTP method", s)
	}
	return strings.ToUpper(s), nil
}

func (l *loader) reaction(b *hclfile.Reader) *Reaction {
	r := &Reaction{Rule: *newRule(b), Count: b.Int("count", 1), Within: b.Duration("within", 0), Label: label(b), CutOff: b.Bool("cut_off", false)}
	r.Monitor, r.Guesses = b.Bool("monitor", false), b.Bool("guesses", false)
	r.meaning = l.blockMeaning(b)
	b.Each("reasons", func(s string) error {
		r.Reasons = append(r.Reasons, api.Reason(s))
		return oneOf("reason", s, texts(reactsTo))
	})
	b.Each("revoke", func(name string) error {
		r.Revoke = append(r.Revoke, name)
		return l.checkCredential(name)
	})
	if r.Count < 1 || r.Count > MaxReactionCount {
		b.Errorf("count", "count must be from 1 to %d", MaxReactionCount)
	}
	if !b.Has("label") && !b.Has("revoke") && !r.CutOff {
		b.Errorf("", "this reaction does nothing: give it a label, revoke or cut_off = true")
	}
	return r
}

// MaxReactionCount bounds the events that a sandbox remembers for one reaction.
const MaxReactionCount = 10_000

func (l *loader) checkCredential(name string) error {
	if l.broken {
		return nil
	}
	return oneOf("credential", name, slices.Collect(maps.Keys(l.Credentials)))
}

func oneOf(what, name string, choices []string) error {
	if slices.Contains(choices, name) {
		return nil
	}
	return fmt.Errorf("there is no %s %q%s", what, name, hclfile.Suggest(name, choices))
}

func texts[T ~string](list []T) (out []string) {
	for _, s := range list {
		out = append(out, string(s))
	}
	return out
}

// hasAttribute reports whether rules for a protocol can have an attribute that not all have.
func hasAttribute(name Protocol, attribute string) bool {
	p := protocol.Named(name)
	return p != nil && slices.Contains(p.Attributes, attribute)
}
