package policy

import (
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/match"
)

// index finds the few rules that could match a request, by host and then by
// the fixed start of the path, so that the number of other rules does not matter.
type index struct {
	anyHost  *hostGroup
	names    map[string][]*hostGroup // by the labels after the last wildcard
	networks map[netip.Prefix]*hostGroup
	lengths  []int // of the networks
	lists    []*listGroup
}

// listGroup holds the rules that share one list.
type listGroup struct {
	*List
	// denies also hold for a name that resolves to an address on the list.
	all, denies hostGroup
}

// hostGroup holds the rules that share one host pattern.
type hostGroup struct {
	host   *match.Host // nil for any
	plain  bool        // the host is a name without wildcards
	rules  []*Rule
	byStem map[string][]*Rule
	depth  int // of the longest stem
	allows []*Rule
	// connAllows has one allow for each kind of connection that they admit.
	connAllows []*Rule
	// connDenies are the denies that may refuse connections whole.
	connDenies []*Rule
	// What some rule here looks at.
	paths, methods, mcp bool
}

func newIndex(rules []*Rule) index {
	x := index{anyHost: &hostGroup{}, names: map[string][]*hostGroup{}, networks: map[netip.Prefix]*hostGroup{}}
	groups := map[string]*hostGroup{}
	for _, r := range rules {
		if r.anyHost() {
			x.anyHost.add(r)
		}
		for _, list := range r.lists {
			i := slices.IndexFunc(x.lists, func(s *listGroup) bool { return s.List == list })
			if i < 0 {
				i, x.lists = len(x.lists), append(x.lists, &listGroup{List: list})
			}
			if x.lists[i].all.add(r); r.Kind == KindDeny {
				x.lists[i].denies.add(r)
			}
		}
		for _, host := range r.hosts.Patterns() {
			key := host.String()
			prefix, isNetwork := host.Prefix()
			if isNetwork {
				key = prefix.String()
			}
			if groups[key] == nil {
				s := &hostGroup{host: host, plain: !host.Wildcard()}
				groups[key] = s
				if isNetwork {
					x.networks[prefix], x.lengths = s, append(x.lengths, prefix.Bits())
				} else {
					x.names[host.Suffix()] = append(x.names[host.Suffix()], s)
				}
			}
			groups[key].add(r)
		}
	}
	slices.Sort(x.lengths)
	x.lengths = slices.Compact(x.lengths)
	return x
}

// fewRules are tried sooner than they are looked up by path.
const fewRules = 4

func (s *hostGroup) add(r *Rule) {
	s.rules = append(s.rules, r)
	switch {
	case len(s.rules) == fewRules+1:
		s.byStem = map[string][]*Rule{}
		for _, r := range s.rules {
			s.addByStem(r)
		}
	case len(s.rules) > fewRules:
		s.addByStem(r)
	}
	s.paths = s.paths || r.paths != nil || r.uses("request.path") || r.uses("git.") || r.uses("graphql.") || r.uses("llm.") || r.budget != nil && r.budget.CountsTokens()
	s.mcp = s.mcp || r.uses("mcp.")
	s.methods = s.methods || r.methods != nil || r.uses("request.method")
	switch {
	case r.Kind == KindAllow:
		s.allows = append(s.allows, r)
		if r.when != nil || !slices.ContainsFunc(s.connAllows, r.sameGate) {
			s.connAllows = append(s.connAllows, r)
		}
	case r.Kind == KindDeny && !r.Monitor && r.methods == nil && r.paths == nil && r.databases == nil:
		s.connDenies = append(s.connDenies, r)
	}
}

func (s *hostGroup) addByStem(r *Rule) {
	if r.paths == nil {
		s.byStem[""] = append(s.byStem[""], r)
	}
	for _, path := range r.paths.Patterns() {
		stem := path.Stem()
		key := strings.Join(slices.Concat([]string{""}, stem), "/")
		s.byStem[key], s.depth = append(s.byStem[key], r), max(s.depth, len(stem))
	}
}

func (r *Rule) sameGate(other *Rule) bool {
	return other.when == nil && other.times == nil && r.protocol == other.protocol && r.passthrough == other.passthrough && r.labelBudget == other.labelBudget &&
		slices.Equal(r.ports, other.ports) && slices.Equal(r.dnsTypes, other.dnsTypes)
}

func (r *Rule) uses(prefix string) bool {
	return r.when.Uses(prefix) || r.budget != nil && r.budget.amount.Uses(prefix)
}

// groups appends those whose pattern covers a host.
func (x *index) groups(list []*hostGroup, host string) []*hostGroup {
	list = append(list, x.anyHost)
	addr, isAddress := match.Address(host)
	for _, s := range x.lists {
		if entry := s.entry(host, addr); entry != nil {
			found := s.all
			found.host = entry
			list = append(list, &found)
		}
	}
	if isAddress {
		for _, bits := range x.lengths {
			if prefix, err := addr.Prefix(bits); err == nil && x.networks[prefix] != nil {
				list = append(list, x.networks[prefix])
			}
		}
	}
	for suffix, more := host, true; ; _, suffix, more = strings.Cut(suffix, ".") {
		for _, s := range x.names[suffix] {
			if s.plain && len(suffix) == len(host) || !s.plain && s.host.Covers(host) {
				list = append(list, s)
			}
		}
		if !more {
			return list
		}
	}
}

// resolved appends the denies whose lists have one of a host's addresses.
func (x *index) resolved(list []*hostGroup, addrs []netip.Addr) []*hostGroup {
	for _, addr := range addrs {
		for _, s := range x.lists {
			if _, listed := s.Set.Network(addr); listed && s.denies.rules != nil {
				list = append(list, &s.denies)
			}
		}
	}
	return list
}

// Lists reports whether one of some addresses is on a deny's list.
func (p *Policy) Lists(addrs ...netip.Addr) bool { return p.index.resolved(nil, addrs) != nil }

// rulesOf returns all the rules in some groups, by rank.
func rulesOf(groups []*hostGroup) (list []*Rule) {
	for _, s := range groups {
		list = append(list, s.rules...)
	}
	slices.SortFunc(list, func(a, b *Rule) int { return a.rank - b.rank })
	return slices.Compact(list)
}

// stems yields the lists of rules whose paths could cover a loose path.
func (s *hostGroup) stems(loose string) iter.Seq[[]*Rule] {
	return func(yield func([]*Rule) bool) {
		if !yield(s.byStem[""]) {
			return
		}
		for end, depth := 1, 0; end <= len(loose) && depth < s.depth; end++ {
			if end == len(loose) || loose[end] == '/' {
				if depth++; !yield(s.byStem[loose[:end]]) {
					return
				}
			}
		}
	}
}

// candidates appends, by rank, the rules in some groups that could match.
func candidates(list []*Rule, groups []*hostGroup, v *view) []*Rule {
	loose := match.Loose(v.path)
	for _, s := range groups {
		if v.unread() || len(s.rules) <= fewRules {
			list = append(list, s.rules...)
			continue
		}
		for rules := range s.stems(loose) {
			list = append(list, rules...)
		}
	}
	slices.SortFunc(list, func(a, b *Rule) int { return a.rank - b.rank })
	return slices.Compact(list)
}
