package policy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"

	"golang.org/x/net/publicsuffix"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

// ExpiryWarning is how long before a rule expires check begins to say so.
const ExpiryWarning = 14 * 24 * time.Hour

const expiring hclfile.Code = "expires"

// Warnings looks for rules that compile but are probably mistakes. It is not
// safe for concurrent use.
func (rs *Rules) Warnings() hclfile.Problems { return rs.WarningsAt(time.Now()) }

// WarningsAt is Warnings as of some time.
func (rs *Rules) WarningsAt(now time.Time) hclfile.Problems {
	given, redundant := map[string]bool{}, map[hcl.Range][]*Rule{}
	for _, name := range rs.Names() {
		p := rs.policies[name]
		for _, r := range p.rules {
			if r.Baseline == "" && !strings.HasPrefix(r.At, presetPrefix) {
				rs.checkRule(p, r, now)
				rs.checkRuleIn(p, r)
			}
			if r.Kind == KindAllow {
				rs.checkEvasion(p, r)
				redundant[r.where] = append(redundant[r.where], r, p.wider(r))
			}
		}
		for _, c := range p.Credentials {
			given[c.Name()] = true
			if hosts := c.Hosts(); hosts != nil && !p.letsOut(hosts) {
				rs.source.Warnf(p.where, "unused-credential", "no rule of policy %q lets credential %q out: nothing that Weir can read is allowed to %s", name, c.Name(), hosts)
			}
		}
		for _, r := range p.Reactions {
			rs.checkExpiry(&r.Rule, now)
			for _, revoked := range r.Revoke {
				if r.Baseline == "" && !slices.Contains(p.Credentials, rs.Credentials[revoked]) {
					rs.source.Warnf(r.where, "unused-credential", "policy %q does not have credential %q, which this revokes", name, revoked)
				}
			}
		}
	}
	for at, pairs := range redundant {
		// A ruleset's allow may be needed in one policy and not in another.
		if r := pairs[0]; !slices.Contains(pairs, nil) && !strings.HasPrefix(r.At, presetPrefix) {
			rs.source.Warnf(at, "redundant", "%s is redundant: %s (%s) allows all that it does", r, pairs[1], pairs[1].At)
		}
	}
	for _, r := range rs.vacant.rules {
		rs.checkRule(rs.vacant, r, now)
	}
	for _, name := range slices.Sorted(maps.Keys(rs.Credentials)) {
		if !given[name] {
			rs.source.Warnf(rs.credentialAt[name], "unused-credential", "no rule lets credential %q out: no policy lists it in credentials", name)
		}
		for _, host := range rs.Credentials[name].Hosts().Patterns() {
			if shared(host) {
				rs.source.Warnf(rs.credentialAt[name], "shared-domain", "strangers can have names under the wildcard %s, and would be sent the real secret", host)
			}
		}
	}
	rs.checkFiles()
	for _, u := range rs.upstreams {
		rs.checkUpstream(u)
	}
	return rs.source.Warnings(expiring, "empty-list")
}

// checkFiles is about the rules as a whole.
func (rs *Rules) checkFiles() {
	if rs.folder != "" {
		rs.warnOfSubfolders(rs.folder)
	}
	if len(rs.policies) == 0 {
		rs.source.Warnf(hcl.Range{Filename: rs.Bundle.Files[0].Path, Start: hcl.InitialPos, End: hcl.InitialPos}, "no-policy",
			"the rules define no policy, so no sandbox can run under them")
	}
	for name, at := range rs.unusedRulesets {
		rs.source.Warnf(at, "unused-ruleset", "no policy uses the ruleset %q, so none of its rules apply", name)
	}
	for _, l := range rs.lists {
		switch {
		case !l.used:
			rs.source.Warnf(l.where, "unused-list", "no rule has hosts = list.%s", l.Name)
		case l.Set.Len() == 0 && l.File != "":
			rs.source.Warnf(l.where, "empty-list", "the list %q has no entry", l.Name)
		}
	}
}

// checkUpstream warns of a block that adds only certificates, and so drops the rest of a wider one.
func (rs *Rules) checkUpstream(u *Upstream) {
	for _, host := range u.hosts.Patterns() {
		var wider *Upstream
		most := -1
		for _, other := range rs.upstreams {
			for pattern := range other.hosts.Near(host.Suffix()) {
				if c := closeness(pattern); other != u && pattern.Includes(host) && c > most && c < closeness(host) {
					wider, most = other, c
				}
			}
		}
		var lost []string
		if wider.Proxied() && !u.Proxied() && u.Networks == nil && u.Resolvers == nil {
			lost = append(lost, "proxy")
		}
		if wider.NameServers() != nil && !wider.Proxied() && !u.Proxied() && u.Resolvers == nil {
			lost = append(lost, "resolvers")
		}
		if wider != nil && wider.Networks != nil && !u.Proxied() && u.Networks == nil && u.Resolvers == nil {
			lost = append(lost, "networks")
		}
		if lost != nil {
			rs.source.Warnf(u.where, "upstream-override", "this takes %s off the %s of upstream %q (%s), since blocks are not merged: repeat that here",
				host, strings.Join(lost, " and "), wider.Name, wider.At)
			return
		}
	}
}

func (rs *Rules) checkExpiry(r *Rule, now time.Time) {
	whose := ""
	if r.Owner != "" {
		whose = "; its owner is " + r.Owner
	}
	if r.times.expired(now) {
		rs.source.Warnf(r.where, expiring, "%s has expired, on %s, and matches nothing%s", r, r.Expires, whose)
	} else if r.times.expired(now.Add(ExpiryWarning)) {
		rs.source.Warnf(r.where, expiring, "%s expires on %s%s", r, r.Expires, whose)
	}
}

// checkRule finds what is wrong with a rule in whichever policy.
func (rs *Rules) checkRule(p *Policy, r *Rule, now time.Time) {
	rs.checkExpiry(r, now)
	if r.when != nil {
		if len(r.when.Fields()) == 0 && r.holds(nil) == false {
			rs.source.Warnf(r.where, neverMatches, "%s can never match: its condition is always false", r)
		}
		for _, c := range r.when.Comparisons {
			if why := rs.wrongComparison(c); why != "" {
				rs.source.Warnf(c.At, neverMatches, "%q will not match what was meant: %s", c.Text, why)
			}
		}
	}
	if r.Kind != KindAllow {
		return
	}
	if r.inspect != nil {
		rs.lintFloor(p, r.inspect, r.where)
	}
	for _, host := range r.hosts.Patterns() {
		if shared(host) {
			rs.source.Warnf(r.where, "shared-domain", "strangers can have names under the wildcard %s, so the agent can send data to anyone: name the hosts you mean", host)
		}
		if prefix, ok := host.Prefix(); ok && prefix.Addr().IsPrivate() {
			if u := rs.Upstream(prefix.Addr().String()); u == nil || !u.Proxied() && !slices.ContainsFunc(u.Networks, func(n netip.Prefix) bool { return n.Overlaps(prefix) }) {
				rs.source.Warnf(r.where, "private-address", "%s is not public, so it is refused until an upstream block has it in hosts and networks", host)
			}
		}
	}
}

// checkRuleIn finds what the policy's other rules do to one.
func (rs *Rules) checkRuleIn(p *Policy, r *Rule) {
	if r.Kind == KindDeny {
		return // one that no allow meets still holds against grants
	}
	if deny := p.shadow(r); deny != nil {
		rs.source.Warnf(r.where, "shadowed", "%s can never match: %s (%s) refuses all that it covers", r, deny, deny.At)
	}
	if r.Kind != KindAllow && !slices.ContainsFunc(p.rules, r.meets) {
		rs.source.Warnf(r.where, "no-allow", "%s can never match in policy %q: it acts only on what an allow or a grant passes, and no allow covers it", r, p.Name)
	}
}

// checkEvasion warns of an allow that a baseline will refuse for being unread.
func (rs *Rules) checkEvasion(p *Policy, allow *Rule) {
	for _, base := range p.baselines {
		if allow.Inspected() || allow.lists == nil && !slices.ContainsFunc(allow.hosts.Patterns(), func(h *match.Host) bool { return !base.uninspected.Includes(h) }) {
			continue
		}
		i := slices.IndexFunc(base.rules, func(r *Rule) bool {
			return r.evadedBy(allow.protocol) && r.ports.meets(allow.ports) && r.sharesHost(allow)
		})
		what := "inspect block"
		if i >= 0 {
			what = base.rules[i].String()
		} else if !base.inspects() {
			continue
		}
		rs.source.Warnf(allow.where, "uninspected", "%s is relayed unread, which would step around the %s of baseline %q (%s): it is refused until that has the host in uninspected",
			allow, what, base.self.Name, base.self.At)
	}
}

// lintFloor warns of settings that a baseline overrules.
func (rs *Rules) lintFloor(p *Policy, own *inspectBlock, at hcl.Range) {
	wanted := own.applyTo(p.Inspect)
	if !own.preset && wanted.looser(p.floor(wanted)) != "" {
		rs.source.Warnf(at, "below-baseline", "a baseline's inspect block overrules this one's %s", wanted.looser(p.floor(wanted)))
	}
}

// neighbours returns the rules that could cover all that r does.
func (p *Policy) neighbours(r *Rule) []*Rule {
	if r.hosts == nil {
		return p.rules
	}
	first := r.hosts.Patterns()[0]
	host := strings.ReplaceAll(first.String(), "*", "x")
	if prefix, ok := first.Prefix(); ok {
		host = prefix.Addr().String()
	}
	groups := p.index.groups(nil, host)
	if r.paths == nil {
		return rulesOf(groups)
	}
	return candidates(nil, groups, &view{facts: &facts{query: &Query{}}, path: r.paths.Strings()[0]})
}

// shadow returns a deny that refuses everything that r covers.
func (p *Policy) shadow(r *Rule) *Rule {
	for _, deny := range p.neighbours(r) {
		if deny.Kind == KindDeny && !deny.Monitor && deny.spans(r) &&
			(includes(deny.paths.Patterns(), r.paths.Patterns(), (*match.Path).Includes) || r.protocol == HTTP && slices.Contains(deny.paths.Strings(), "/**")) {
			return deny
		}
	}
	return nil
}

// wider returns another allow that makes r needless.
func (p *Policy) wider(r *Rule) *Rule {
	// An allow is more than its match if it sets something.
	plain := func(r *Rule) bool {
		return r.label == "" && r.inspect == nil && r.dnsTypes == nil && r.specials == nil && r.labelBudget < 0
	}
	exactly := func(a, b *match.Path) bool { return a.Includes(b) && a.MatchReading(b.String()) }
	within := func(r, other *Rule) bool {
		return other.passthrough == r.passthrough && (!other.readOnly || r.readOnly) && other.spans(r) && includes(other.paths.Patterns(), r.paths.Patterns(), exactly)
	}
	if !plain(r) {
		return nil
	}
	for _, other := range p.neighbours(r) {
		if other.Kind == KindAllow && other != r && other.label == "" && within(r, other) && (other.rank < r.rank || !plain(other) || !within(other, r)) {
			return other
		}
	}
	return nil
}

// spans reports whether the rule matches all that another does, paths aside.
func (r *Rule) spans(other *Rule) bool {
	hasHost := func(h *match.Host) bool {
		prefix, isAddress := h.Prefix()
		if isAddress && r.Kind == KindAllow && !r.hosts.Match(prefix.Addr().String()) {
			return false
		}
		return r.hosts.Includes(h) || !isAddress && r.listsHost(h.Suffix())
	}
	return r.times == nil && (r.when == nil || r.whenMeaning == other.whenMeaning) && (r.protocol == "" || r.protocol == other.protocol) &&
		(r.ports == nil || other.ports != nil && len(other.ports.without(r.ports)) == 0) &&
		includes(r.methods, other.methods, strings.EqualFold) && includes(r.databases, other.databases, match.Glob) &&
		(r.anyHost() || !other.anyHost() && !slices.ContainsFunc(other.hosts.Patterns(), func(h *match.Host) bool { return !hasHost(h) }) &&
			!slices.ContainsFunc(other.lists, func(l *List) bool { return !slices.Contains(r.lists, l) }))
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
		r.sharesHost(allow) &&
		intersects(r.methods, allow.methods, strings.EqualFold) &&
		intersects(r.paths.Patterns(), allow.paths.Patterns(), (*match.Path).MayOverlap)
}

func (p *Policy) letsOut(hosts *match.Hosts) bool {
	return slices.ContainsFunc(p.rules, func(r *Rule) bool {
		return r.Kind == KindAllow && !r.passthrough && !protocol.Named(r.protocol).Unread && r.meetsHosts(hosts) && p.shadow(r) == nil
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
