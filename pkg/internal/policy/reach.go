package policy

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
	"github.com/weirproject/weir/pkg/internal/policy/expr"
)

// DefaultLabelBudget is how many bytes of new labels a sandbox may use under
// one wildcard, unless label_budget says otherwise.
const DefaultLabelBudget = 1000

// prospect is what is known before any request: the sandbox and the host.
type prospect struct{ *facts }

func (f prospect) Fact(field string) expr.Value {
	if v, ok := f.standing(field); ok {
		return v
	}
	return expr.Later
}

// Reach says whether anything could be sent to a host. Only an allow or a grant
// makes it so, and a deny that would refuse all of it undoes that.
func (p *Policy) Reach(s *Sandbox, host string, resolved ...netip.Addr) Reach {
	if s.Outside(host) != nil {
		return Reach{}
	}
	f := prospect{&facts{policy: p, sandbox: s, query: &Query{Host: host}}}
	groups := p.index.resolved(p.index.groups(make([]*hostGroup, 0, 8), host), resolved)
	var connDenies []*Rule
	for _, group := range groups {
		for _, r := range group.connDenies {
			if f.inTime(r) && acts(r.holds(f)) {
				connDenies = append(connDenies, r)
			}
		}
	}
	slices.SortFunc(connDenies, func(a, b *Rule) int { return a.rank - b.rank })

	var reach Reach
	var deny *Rule
	var widest *match.Host
	named := false
	admit := func(r *Rule, pattern *match.Host, name Protocol, open ports, budget int) bool {
		if shut := deniedBy(connDenies, name, open); shut != nil {
			deny = cmp.Or(deny, shut)
			return false
		}
		reach.Allowed, named = true, named || !pattern.Wildcard()
		if reach.Rule == nil || r != nil && r.rank < reach.Rule.rank {
			reach.Rule = r
		}
		// The most generous budget counts, and then the closest pattern.
		if widest == nil || cmp.Or(budget-reach.LabelBudget, len(pattern.String())-len(widest.String()), cmp.Compare(widest.String(), pattern.String())) > 0 {
			widest, reach.LabelBudget = pattern, budget
		}
		return true
	}
	for _, group := range groups {
		if group.host == nil || !group.host.Match(host) {
			continue
		}
		for _, r := range group.connAllows {
			budget := r.labelBudget
			if budget < 0 {
				budget = p.labelBudget
			}
			if r.mayHold(f) && admit(r, group.host, r.protocol, r.ports, budget) {
				reach.Nameless = reach.Nameless || r.protocol != HTTP
				reach.Types = union(reach.Types, r.dnsTypes)
			}
		}
	}
	for _, g := range s.Grants {
		if g.host.Match(host) {
			admit(nil, g.host, HTTP, g.ports(), p.labelBudget)
		}
	}
	switch {
	case !reach.Allowed:
		// With no allow to overrule, a deny is still what an alert looks for.
		if i := slices.IndexFunc(connDenies, func(r *Rule) bool { return !r.anyHost() || r.protocol == "" && r.ports == nil }); i >= 0 {
			deny = cmp.Or(deny, connDenies[i])
		}
		reach.Rule = deny
	case named:
		reach.LabelBudget = 0
	default:
		reach.Wildcard, reach.Labels = widest.String(), widest.Chosen(host)
	}
	slices.Sort(reach.Types)
	return reach
}

func (r *Rule) mayHold(f prospect) bool {
	outcome := r.holds(f)
	return f.inTime(r) && (outcome == true || outcome == expr.Later)
}

// deniedBy returns one of the denies that together refuse a protocol on all of
// some ports, or nil.
func deniedBy(connDenies []*Rule, name Protocol, open ports) (first *Rule) {
	for _, r := range connDenies {
		if r.protocol != "" && r.protocol != name || !r.ports.meets(open) {
			continue
		}
		first = cmp.Or(first, r)
		if open = open.without(r.ports); len(open) == 0 {
			return first
		}
	}
	return nil
}

// Route says which protocol is spoken on a host's TCP port. Denies play no
// part, so that their refusals can be given in that protocol.
func (p *Policy) Route(s *Sandbox, host string, port uint16) (route Route) {
	f := prospect{&facts{policy: p, sandbox: s, query: &Query{Host: host, Port: port}}}
	for r := range connAllowsAt(p.index.groups(make([]*hostGroup, 0, 8), host), host, port) {
		if !protocol.Named(r.protocol).Datagram {
			route.Protocol = r.protocol
			route.Passthrough = route.Passthrough || r.passthrough && r.mayHold(f)
		}
	}
	if route.Protocol == "" && slices.ContainsFunc(s.Grants, func(g *Grant) bool { return g.host.Match(host) && g.ports().has(port) }) {
		route.Protocol = HTTP
	}
	return route
}

func connAllowsAt(groups []*hostGroup, host string, port uint16) func(func(*Rule) bool) {
	return func(yield func(*Rule) bool) {
		for _, group := range groups {
			if group.host == nil || !group.host.Match(host) {
				continue
			}
			for _, r := range group.connAllows {
				if r.ports.has(port) && !yield(r) {
					return
				}
			}
		}
	}
}
