package enforce

import (
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// The detail of a narrowing's record is one of these, and Replay reads it back.
const (
	toNoHost = "to no host"
	toHosts  = "to the hosts "
)

// Narrow keeps the sandbox to some of the hosts that it may reach now.
func (sb *Sandbox) Narrow(actor string, to api.Narrowing) error {
	v := sb.View()
	next, err := checkNarrowing(&to, v.record, v.Policy)
	if err != nil {
		return err
	}
	detail := toNoHost
	if len(next.Hosts) > 0 {
		detail = toHosts + strings.Join(next.Hosts, " ") + ";"
	}
	defer sb.rejudge() // an earlier call may have narrowed it as far, and not be done
	return sb.restrict(actor, "narrow", detail, func(rec *record) { rec.Narrowed = common(rec.Narrowed, next) })
}

// narrowingOf reads the detail that Narrow wrote. The log cuts a long one, which then lacks its end.
func narrowingOf(detail string) (_ *api.Narrowing, whole bool) {
	list, begins := strings.CutPrefix(detail, toHosts)
	if list, ends := strings.CutSuffix(list, ";"); begins && ends {
		return &api.Narrowing{Hosts: strings.Fields(list)}, true
	}
	return &api.Narrowing{Hosts: []string{}}, detail == toNoHost
}

// checkNarrowing returns the narrowing that a sandbox has once it gets another, which
// may be nil. One that names a host which is out of reach is a mistake: it would not hold.
func checkNarrowing(to *api.Narrowing, rec record, p *policy.Policy) (*api.Narrowing, error) {
	if to == nil {
		return rec.Narrowed, nil
	}
	if len(to.Hosts) > api.MaxNarrowedHosts {
		return nil, invalid("%d hosts are past the limit of %d", len(to.Hosts), api.MaxNarrowedHosts)
	}
	hosts, err := match.ParseHosts(to.Hosts)
	if err != nil {
		return nil, mistake{err, ErrInvalid}
	}
	now, sandbox := hostsOf(rec.Narrowed), policy.Sandbox{Labels: rec.Labels, Tags: rec.Tags}
	for _, h := range hosts.Patterns() {
		_, addresses := h.Prefix()
		granted := slices.ContainsFunc(rec.Grants, func(g api.Grant) bool {
			pattern, err := match.ParseHost(g.Host)
			return err == nil && pattern.Overlaps(h)
		})
		switch {
		case now != nil && !includes(now, h):
			return nil, invalid("the sandbox has been narrowed to hosts that do not include %s, and nothing widens it again", h)
		case !addresses && !h.Wildcard() && !granted && !p.Reach(&sandbox, h.String()).Allowed:
			return nil, invalid("the policy %q does not allow %s, and narrowing cannot add a host", p.Name, h)
		}
	}
	return &api.Narrowing{Hosts: append([]string{}, with(nil, hosts.Strings()...)...)}, nil
}

// hostsOf is nil for a sandbox that has not been narrowed. A list that cannot be read matches nothing.
func hostsOf(n *api.Narrowing) *match.Hosts {
	if n == nil {
		return nil
	}
	hosts, err := match.ParseHosts(n.Hosts)
	if err != nil {
		return &match.Hosts{}
	}
	return hosts
}

func includes(hosts *match.Hosts, h *match.Host) bool {
	return slices.ContainsFunc(hosts.Patterns(), func(own *match.Host) bool { return own.String() == h.String() || own.Includes(h) })
}

// common admits no host that a or b refuses.
func common(a, b *api.Narrowing) *api.Narrowing {
	if a == nil {
		return b
	} else if b == nil {
		return a
	}
	both, lists := []string{}, [2]*match.Hosts{hostsOf(a), hostsOf(b)}
	for i, list := range lists {
		for _, h := range list.Patterns() {
			if includes(lists[1-i], h) {
				both = append(both, h.String())
			}
		}
	}
	slices.Sort(both)
	return &api.Narrowing{Hosts: slices.Compact(both)}
}

func sameNarrowing(a, b *api.Narrowing) bool {
	return a == b || a != nil && b != nil && slices.Equal(a.Hosts, b.Hosts)
}
