package policy

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/match"
)

// hostSpace has all that tells one host from another, in either version of a policy.
type hostSpace struct {
	// domains are the plain names, and what follows each pattern's last wildcard.
	domains   map[string]bool
	wildcards map[string]*match.Host
	networks  []netip.Prefix
	lists     []*List
}

func (s *hostSpace) add(hosts *match.Hosts) {
	for _, h := range hosts.Patterns() {
		if prefix, ok := h.Prefix(); ok {
			s.networks = append(s.networks, prefix)
		} else if s.domains[h.Suffix()] = true; h.Wildcard() {
			s.wildcards[h.String()] = h
		}
	}
}

// eachHost visits at least one member of each class of hosts in which the versions could differ.
func (c *comparison) eachHost(visit func(host string)) {
	s := &hostSpace{domains: map[string]bool{"": true}, wildcards: map[string]*match.Host{}}
	allowsAddresses := false
	for _, widens := range []bool{true, false} {
		this, other := c.sides(widens)
		for _, r := range this.rules {
			before := len(s.networks)
			s.add(r.hosts)
			s.lists = union(s.lists, r.lists)
			c.addEntries(s, r, other)
			allowsAddresses = allowsAddresses || r.Kind == KindAllow &&
				(len(s.networks) > before || slices.ContainsFunc(r.lists, func(l *List) bool { return len(l.Set.Networks()) > 0 }))
		}
		for _, credential := range this.Credentials {
			s.add(credential.Hosts())
		}
		for _, u := range this.all.upstreams {
			s.add(u.hosts)
		}
		for _, base := range this.baselines {
			s.add(base.uninspected)
		}
	}
	valid := func(host string) {
		if normal, err := match.NormalHost(host); err == nil && normal == host {
			visit(host)
		}
	}
	for _, domain := range slices.Sorted(maps.Keys(s.domains)) {
		below := strings.TrimSuffix(s.freshLabel(domain, c.next.all.Hash+c.old.all.Hash)+"."+domain, ".")
		label, _, _ := strings.Cut(below, ".")
		for _, host := range []string{domain, label + "." + below, below} {
			valid(host)
		}
	}
	if !s.eachIntricate(valid) {
		c.report(topic{widens: true, undecided: true, what: "the wildcards in hosts can overlap in too many ways to compare"}, "", Example{})
	}
	if allowsAddresses {
		for _, l := range s.lists {
			s.networks = append(s.networks, l.Set.Networks()...)
		}
	}
	var edges []netip.Addr
	for _, p := range s.networks {
		edges = append(edges, p.Addr(), lastAddress(p).Next())
	}
	slices.SortFunc(edges, netip.Addr.Compare)
	for _, addr := range slices.Compact(edges) {
		if addr.IsValid() {
			valid(addr.String())
		}
	}
}

// addEntries adds the names on a rule's lists, but for those that both versions restrict
// alike: whatever differs on such a host differs on its unlisted neighbour too.
func (c *comparison) addEntries(s *hostSpace, r *Rule, other side) {
	var kept []*List
	if r.Kind != KindAllow && r.lists != nil {
		kept = c.counterparts(r, other)
	}
	for _, l := range r.lists {
		if slices.ContainsFunc(kept, func(k *List) bool { return k.Set.Digest == l.Set.Digest }) {
			continue
		}
		for name := range l.Set.Names() {
			if !slices.ContainsFunc(kept, func(k *List) bool { return k.Set.Name(name) != "" }) {
				s.domains[name] = true
			}
		}
	}
}

// freshLabel returns a label that nothing names below a domain. No rule can know the second choice, which holds the rules' own hash.
func (s *hostSpace) freshLabel(domain, hashes string) string {
	const label = "any"
	one := strings.TrimSuffix(label+"."+domain, ".")
	for _, name := range []string{one, label + "." + one} {
		if s.domains[name] || slices.ContainsFunc(s.lists, func(l *List) bool { return l.Set.Name(name) == name }) {
			return label + "-" + hashes[:12] + hashes[len(hashes)-12:]
		}
	}
	return label
}

// eachIntricate visits the classes below each domain that has a wildcard other than one leading * or **.
func (s *hostSpace) eachIntricate(visit func(host string)) (complete bool) {
	domains := map[string]bool{}
	for text, h := range s.wildcards {
		if start := strings.TrimSuffix(strings.TrimSuffix(text, h.Suffix()), "."); start != "*" && start != "**" {
			domains[h.Suffix()] = true
		}
	}
	complete = true
	for _, domain := range slices.Sorted(maps.Keys(domains)) {
		all, _ := match.ParseHost(strings.TrimSuffix("**."+domain, "."))
		var expressions []string
		for _, h := range s.wildcards {
			if h.Overlaps(all) {
				expressions = append(expressions, h.Regexp())
			}
		}
		for name := range s.domains {
			if all.Match(name) {
				expressions = append(expressions, regexp.QuoteMeta(name))
			}
		}
		for _, l := range s.lists {
			for name := range l.Set.Names() {
				if all.Match(name) && len(expressions) <= maxExpressions {
					expressions = append(expressions, `(?:.+\.)?`+regexp.QuoteMeta(name))
				}
			}
		}
		if len(expressions) > maxExpressions {
			return false
		}
		// Names with a dot come first, and the last label is no number.
		hosts, whole := match.Classes(all.Regexp(), append(expressions, `.*\.[^.0-9][^.]*`))
		for _, host := range hosts {
			visit(host)
		}
		complete = complete && whole
	}
	return complete
}

// maxExpressions is how many patterns are sorted into classes at once.
const maxExpressions = 5000

func lastAddress(p netip.Prefix) netip.Addr {
	b := p.Addr().AsSlice()
	for bit := p.Bits(); bit < 8*len(b); bit++ {
		b[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(b)
	return last
}

// patternFor returns the closest of the patterns that cover a host, or "".
func patternFor(hosts *match.Hosts, host string) (text string) {
	most := -1
	for h := range hosts.Near(host) {
		if h.Covers(host) && closeness(h) > most {
			text, most = h.String(), closeness(h)
		}
	}
	return text
}

// patternFor returns the pattern or the list's entry by which a rule, which may be nil, matches a host.
func (r *Rule) patternFor(host string) string {
	if r == nil {
		return ""
	}
	addr, _ := match.Address(host)
	for _, l := range r.lists {
		if entry := l.entry(host, addr); entry != nil {
			return strings.TrimPrefix(entry.String(), "**.")
		}
	}
	return patternFor(r.hosts, host)
}
