package policy

// Two versions of a policy are compared without any traffic. All hosts fall into
// classes that no rule tells apart, and so do ports, methods, paths, databases and
// times. One member of each class is put to both versions. A condition is not looked
// into: two that read the same have the same outcome, and any other may have any.

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

// MaxExamples is how many examples one Difference lists.
const MaxExamples = 1000

// Difference is one way in which a policy's new version lets more through, or less.
type Difference struct {
	Policy string `json:"policy"`
	Widens bool   `json:"widens"`
	// Undecided says that it rests on a condition, or that Weir could not settle it.
	Undecided bool   `json:"undecided,omitempty"`
	What      string `json:"what"`
	// RuleAt is in the new rules, unless What says that the rule is gone.
	RuleAt string `json:"rule_at,omitempty"`
	// Examples are requests or hosts, one for each pattern that is concerned. Count says how many there are.
	Examples []Example `json:"examples,omitempty"`
	Count    int       `json:"count,omitempty"`
}

// Example is a request, as a test block has it.
type Example struct {
	Request string `json:"request"`
	SQL     string `json:"sql,omitempty"`
	Upgrade string `json:"upgrade,omitempty"`
	// Time is set if the example does not hold at present.
	Time time.Time `json:"time,omitzero"`
	// Credentials are those that the request could carry.
	Credentials []string `json:"credentials,omitempty"`
}

// side is one version of a policy.
type side struct {
	*Policy
	all *Rules
}

// comparison is that of one policy's two versions.
type comparison struct {
	old, next side
	now       time.Time
	found     map[topic]*Difference
	// shown has the patterns of which a topic has an example.
	shown      map[topic]map[string]bool
	signatures map[*Rule]string
	known      map[string][]finding
}

// topic is what the examples of a Difference have in common.
type topic struct {
	widens, undecided bool
	what, at          string
}

// Compare lists the differences of each policy from now on, widenings first.
func Compare(old, next *Rules, now time.Time) (list []Difference) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(old.Names(), next.Names())))) {
		c := &comparison{
			old: side{cmp.Or(old.policies[name], old.Vacant(name)), old}, next: side{cmp.Or(next.policies[name], next.Vacant(name)), next}, now: now,
			found: map[topic]*Difference{}, shown: map[topic]map[string]bool{}, signatures: map[*Rule]string{}, known: map[string][]finding{},
		}
		c.eachHost(c.compareHost)
		for _, widens := range []bool{true, false} {
			c.compareAddresses(widens)
			if old.policies[name] != nil && next.policies[name] != nil {
				c.compareSettings(widens)
			}
		}
		for _, t := range slices.SortedFunc(maps.Keys(c.found), topic.compare) {
			list = append(list, *c.found[t])
		}
	}
	return list
}

func (t topic) compare(other topic) int {
	order := func(t topic) string { return fmt.Sprint(!t.widens, t.undecided, t.what, t.at) }
	return cmp.Compare(order(t), order(other))
}

// sides returns the version that lets less through, if the difference is so, and the other.
func (c *comparison) sides(widens bool) (tight, loose side) {
	if widens {
		return c.old, c.next
	}
	return c.next, c.old
}

// report adds a difference, with an example unless that pattern has one.
func (c *comparison) report(t topic, pattern string, example Example) {
	if c.found[t] == nil {
		c.found[t], c.shown[t] = &Difference{Policy: c.next.Name, Widens: t.widens, Undecided: t.undecided, What: t.what, RuleAt: t.at}, map[string]bool{}
	}
	if d := c.found[t]; example.Request != "" && !c.shown[t][pattern] {
		if c.shown[t][pattern], d.Count = true, d.Count+1; d.Count <= MaxExamples {
			d.Examples = append(d.Examples, example)
		}
	}
}

func either(widens bool, wider, narrower string) string {
	if widens {
		return wider
	}
	return narrower
}

// compareHost compares all that concerns one host. Pattern names its class for people.
func (c *comparison) compareHost(host string) {
	c.compareRequests(host)
	reach := map[bool]Reach{true: c.next.Reach(&Sandbox{Now: c.now}, host), false: c.old.Reach(&Sandbox{Now: c.now}, host)}
	for _, widens := range []bool{true, false} {
		tight, loose := c.sides(widens)
		for _, credential := range loose.Credentials {
			before := slices.IndexFunc(tight.Credentials, func(had broker.Credential) bool {
				return had.Name() == credential.Name() && had.Hosts().Match(host)
			})
			if before < 0 && credential.Hosts().Match(host) {
				what := fmt.Sprintf("the credential %q %s", credential.Name(), either(widens, "can go to new hosts", "no longer goes to some hosts"))
				c.report(topic{widens: widens, what: what}, patternFor(credential.Hosts(), host), Example{Request: host})
			}
		}
		if more, less := reach[widens], reach[!widens]; more.Allowed && less.Allowed {
			pattern := more.Rule.patternFor(host)
			if slices.ContainsFunc(more.Types, func(t uint16) bool { return !slices.Contains(less.Types, t) }) {
				c.report(topic{widens: widens, what: either(widens, "more", "fewer") + " types of DNS record are answered"}, pattern, Example{Request: host})
			}
			if more.Wildcard != "" && less.Wildcard != "" && more.LabelBudget > less.LabelBudget {
				c.report(topic{widens: widens, what: "the label budget is " + either(widens, "larger", "smaller")}, pattern, Example{Request: host})
			}
		}
	}
	if c.next.mayAllow(host) {
		c.compareRoute(host)
	}
}

func (s side) mayAllow(host string) bool {
	return slices.ContainsFunc(s.index.groups(nil, host), func(g *hostGroup) bool { return g.allows != nil })
}

func (c *comparison) compareRoute(host string) {
	was, now := cmp.Or(c.old.all.Upstream(host), &Upstream{}), cmp.Or(c.next.all.Upstream(host), &Upstream{})
	pattern := cmp.Or(patternFor(now.hosts, host), patternFor(was.hosts, host))
	beyond := func(more, less []netip.Prefix) bool {
		return slices.ContainsFunc(more, func(p netip.Prefix) bool {
			return !slices.ContainsFunc(less, func(q netip.Prefix) bool { return q.Bits() <= p.Bits() && q.Contains(p.Addr()) })
		})
	}
	if beyond(now.Networks, was.Networks) {
		c.report(topic{widens: true, what: "private networks are newly open", at: now.At}, pattern, Example{Request: host})
	}
	if beyond(was.Networks, now.Networks) {
		c.report(topic{what: "private networks are no longer open", at: now.At}, pattern, Example{Request: host})
	}
	route := func(u *Upstream) string {
		text := fmt.Sprint(u.Resolvers, string(u.CA), u.ProxyAuth, u.ClientCert, u.ClientKey)
		for _, p := range u.Proxies {
			text += fmt.Sprint(p.URL, p.Resolvers)
		}
		return text
	}
	if c.old.mayAllow(host) && route(was) != route(now) {
		c.report(topic{widens: true, undecided: true, what: "the resolver, proxy or certificates are others", at: now.At}, pattern, Example{Request: host})
	}
}

// compareAddresses finds the addresses to which a name may newly resolve, or no longer may.
func (c *comparison) compareAddresses(widens bool) {
	tight, loose := c.sides(widens)
	if !slices.ContainsFunc(loose.rules, func(r *Rule) bool { return r.Kind == KindAllow }) {
		return
	}
	for _, r := range tight.rules {
		if r.Kind != KindDeny || r.Monitor || r.lists == nil || r.times.expired(c.now) {
			continue
		}
		kept := c.counterparts(r, loose)
		for _, list := range r.lists {
			for _, network := range list.Set.Networks() {
				if !slices.ContainsFunc(kept, func(l *List) bool {
					wider, found := l.Set.Network(network.Addr())
					return found && wider.Bits() <= network.Bits()
				}) {
					what := fmt.Sprintf("%s %s names that resolve to some addresses", r, either(widens, "no longer refuses", "now refuses"))
					c.report(topic{widens, true, what, r.At}, network.String(), Example{Request: network.String()})
				}
			}
		}
	}
}

// counterparts returns the lists of the rules that differ from r only in their hosts.
func (c *comparison) counterparts(r *Rule, in side) (lists []*List) {
	for _, other := range in.rules {
		if other.lists != nil && c.signature(other) == c.signature(r) {
			lists = append(lists, other.lists...)
		}
	}
	return lists
}

// compareSettings is about what does not depend on the host.
func (c *comparison) compareSettings(widens bool) {
	tight, loose := c.sides(widens)
	say := func(undecided bool, at, format string, args ...any) {
		c.report(topic{widens, undecided, fmt.Sprintf(format, args...), at}, "", Example{})
	}
	if tight.ForbidsSudo && !loose.ForbidsSudo {
		say(false, "", "--sudo is %s", either(widens, "no longer forbidden", "now forbidden"))
	}
	if looserSyscalls(loose.Syscalls, tight.Syscalls) {
		say(false, "", "%s system calls are refused or logged", either(widens, "fewer", "more"))
	}
	for _, r := range tight.Reactions {
		if !r.Monitor && !r.times.expired(c.now) && !slices.ContainsFunc(loose.Reactions, func(other *Reaction) bool { return other.meaning == r.meaning }) {
			say(true, r.At, "%s is %s", &r.Rule, either(widens, "gone or changed", "new or changed"))
		}
	}
	for key, meaning := range tight.all.meanings {
		switch other, still := loose.all.meanings[key]; {
		case key[0] == "detector" && other != meaning:
			say(true, "", "the detector %q is %s", key[1], either(widens, "gone or changed", "new or changed"))
		case key[0] == "credential" && widens && still && other != meaning && slices.Contains(loose.Credentials, loose.all.Credentials[key[1]]):
			say(true, "", "the credential %q has another secret or other settings", key[1])
		}
	}
	// One with the name of a built-in detector replaces that.
	for key := range loose.all.meanings {
		if _, had := tight.all.meanings[key]; widens && !had && key[0] == "detector" && slices.Contains(tight.all.Detectors.Names(), key[1]) {
			say(true, "", "the detector %q replaces the built-in one", key[1])
		}
	}
}

func looserSyscalls(a, b api.SyscallPolicy) bool {
	beyond := func(more, less []string) bool {
		return slices.ContainsFunc(more, func(name string) bool { return !slices.Contains(less, name) })
	}
	level := func(m api.SyscallMode) int {
		return slices.Index([]api.SyscallMode{api.SyscallsOff, api.SyscallsNotable, api.SyscallsAll}, cmp.Or(m, api.SyscallsNotable))
	}
	return beyond(a.Allow, b.Allow) || beyond(b.Deny, a.Deny) || beyond(b.Log, a.Log) || level(a.Mode) < level(b.Mode)
}

// signature is the same for two rules that do the same on a host that both match.
func (c *comparison) signature(r *Rule) string {
	if c.signatures[r] == "" {
		parts := []any{r.Kind, r.Monitor, r.baseline != nil, r.protocol, r.ports, r.methods, r.paths.Strings(), r.databases, r.whenMeaning, r.label, r.passthrough, r.readOnly, r.inspect, r.specials}
		if r.times != nil {
			parts = append(parts, r.times.expires.Unix(), r.times.zone.String(), r.times.days, r.times.hours)
		}
		if r.budget != nil {
			parts = append(parts, r.budget.meaning, r.budget.Limit)
		}
		c.signatures[r] = strings.TrimSpace(fmt.Sprintf("%#v", parts[:12]) + fmt.Sprintln(parts[12:]...))
	}
	return c.signatures[r]
}
