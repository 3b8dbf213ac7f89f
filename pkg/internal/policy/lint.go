package policy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

// Warnings looks for rules that compile but are probably mistakes. It is not
// safe for concurrent use.
func (rs *Rules) Warnings() hclfile.Problems {
	given := map[string]bool{}
	for _, name := range rs.Names() {
		p := rs.policies[name]
		for _, r := range p.rules {
			if !strings.HasPrefix(r.At, presetPrefix) {
				rs.checkRule(p, r)
			}
		}
		for _, c := range p.Credentials {
			given[c.Name()] = true
			if hosts := c.Hosts(); hosts != nil && !p.letsOut(hosts) {
				rs.source.Warnf(p.where, "no rule of policy %q lets credential %q out: nothing that Weir can read is allowed to %s", name, c.Name(), hosts)
			}
		}
		for _, r := range p.Reactions {
			for _, revoked := range r.Revoke {
				if !slices.Contains(p.Credentials, rs.Credentials[revoked]) {
					rs.source.Warnf(r.where, "policy %q does not have credential %q, which this revokes", name, revoked)
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rs.Credentials)) {
		if !given[name] {
			rs.source.Warnf(rs.credentialAt[name], "no rule lets credential %q out: no policy lists it in credentials", name)
		}
		for _, host := range rs.Credentials[name].Hosts().Patterns() {
			if shared(host) {
				rs.source.Warnf(rs.credentialAt[name], "strangers can have names under the wildcard %s, and would be sent the real secret", host)
			}
		}
	}
	return rs.source.Warnings()
}

func (rs *Rules) checkRule(p *Policy, r *Rule) {
	if r.when != nil && len(r.when.Fields()) == 0 && r.holds(nil) == false {
		rs.source.Warnf(r.where, "%s can never match: its condition is always false", r)
		return
	}
	if slices.Contains(r.hosts.Strings(), "*") {
		rs.source.Warnf(r.where, `the wildcard "*" is one label, so it matches no name with a dot: "**" is any host`)
	}
	if r.Kind == KindDeny {
		return // one that no allow meets still holds against grants
	}
	if deny := p.shadow(r); deny != nil {
		rs.source.Warnf(r.where, "%s can never match: %s (%s) refuses all that it covers", r, deny, deny.At)
	}
	if r.Kind != KindAllow {
		if !slices.ContainsFunc(p.rules, r.meets) {
			rs.source.Warnf(r.where, "%s can never match in policy %q: it acts only on what an allow or a grant passes, and no allow covers it", r, p.Name)
		}
		return
	}
	for _, host := range r.hosts.Patterns() {
		if shared(host) {
			rs.source.Warnf(r.where, "strangers can have names under the wildcard %s, so the agent can send data to anyone: name the hosts you mean", host)
		}
		if prefix, ok := host.Prefix(); ok && prefix.Addr().IsPrivate() {
			if u := rs.Upstream(prefix.Addr().String()); u == nil || u.Proxy == nil && !slices.ContainsFunc(u.Networks, func(n netip.Prefix) bool { return n.Overlaps(prefix) }) {
				rs.source.Warnf(r.where, "%s is not public, so it is refused until an upstream block has it in hosts and networks", host)
			}
		}
	}
}

// shadow returns a deny that refuses everything that r covers.
func (p *Policy) shadow(r *Rule) *Rule {
	for _, deny := range p.rules {
		if deny.Kind != KindDeny {
			break
		}
		if !deny.Monitor && (deny.when == nil || deny.whenText == r.whenText) &&
			(deny.protocol == "" || deny.protocol == r.protocol) &&
			(deny.ports == nil || r.ports != nil && len(r.ports.without(deny.ports)) == 0) &&
			includes(deny.hosts.Patterns(), r.hosts.Patterns(), (*match.Host).Includes) &&
			includes(deny.methods, r.methods, strings.EqualFold) &&
			includes(deny.databases, r.databases, match.Glob) &&
			(includes(deny.paths.Patterns(), r.paths.Patterns(), (*match.Path).Includes) || r.protocol == HTTP && slices.Contains(deny.paths.Strings(), "/**")) {
			return deny
		}
	}
	return nil
}

// includes and intersects compare lists in which empty means any.
func includes[T any](wide, narrow []T, has func(a, b T) bool) bool {
	return wide == nil || narrow != nil && !slices.ContainsFunc(narrow, func(b T) bool {
		return !slices.ContainsFunc(wide, func(a T) bool { return has(a, b) })
	})
}

func intersects[T any](as, bs []T, meet func(a, b T) bool) bool {
	return as == nil || bs == nil || slices.ContainsFunc(as, func(a T) bool {
		return slices.ContainsFunc(bs, func(b T) bool { return meet(a, b) })
	})
}

// meets reports whether allow may pass something that r covers.
func (r *Rule) meets(allow *Rule) bool {
	return allow.Kind == KindAllow && (r.protocol == "" || r.protocol == allow.protocol) && r.ports.meets(allow.ports) &&
		(r.methods == nil && r.paths == nil || allow.protocol == HTTP) && (r.databases == nil || hasAttribute(allow.protocol, "databases")) &&
		intersects(r.hosts.Patterns(), allow.hosts.Patterns(), func(a, b *match.Host) bool { return a.Overlaps(b) || a.Includes(b) }) &&
		intersects(r.methods, allow.methods, strings.EqualFold) &&
		intersects(r.paths.Patterns(), allow.paths.Patterns(), (*match.Path).MayOverlap)
}

func (p *Policy) letsOut(hosts *match.Hosts) bool {
	return slices.ContainsFunc(p.rules, func(r *Rule) bool {
		return r.Kind == KindAllow && !r.passthrough && !protocol.Named(r.protocol).Unread && overlap(r.hosts, hosts) && p.shadow(r) == nil
	})
}

// tenantDomains give customers names under them, but are not themselves in the
// Public Suffix List.
var tenantDomains = []string{
	"amazonaws.com", "atlassian.net", "auth0.com", "azure.com", "azure.net", "cloudflarestorage.com", "digitaloceanspaces.com",
	"firebaseio.com", "googleusercontent.com", "jfrog.io", "myshopify.com", "ngrok.com", "okta.com", "r2.cloudflarestorage.com",
	"sentry.io", "service-now.com", "sharepoint.com", "slack.com", "storage.googleapis.com", "substack.com", "windows.net",
	"wordpress.com", "zendesk.com",
}

// shared reports whether a wildcard admits names that anyone can register.
func shared(h *match.Host) bool {
	if !h.Wildcard() {
		return false
	}
	// A fixed first label, as in reports.s3.*.amazonaws.com, is the customer's own.
	first, _, _ := strings.Cut(h.String(), ".")
	if h.Suffix() == "" || !strings.Contains(first, "*") {
		return h.Suffix() == "" && h.String() != "*"
	}
	if slices.Contains(tenantDomains, h.Suffix()) {
		return true
	}
	name := strings.ReplaceAll(h.String(), "*", "x")
	suffix, icann := publicsuffix.PublicSuffix(name)
	// An unlisted last label, such as .internal, is not open to the public.
	return (icann || strings.Contains(suffix, ".")) && len(suffix) >= len(h.Suffix())
}
