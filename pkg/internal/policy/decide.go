package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/policy/expr"
)

// Decide judges a query. It changes nothing, though it may Peek at a body.
//
// A request is judged as it is written, and again in every other way that a
// server might read its path and method. All the verdicts must agree.
func (p *Policy) Decide(s *Sandbox, q *Query) Decision {
	if refused := s.Outside(q.Host); refused != nil && !q.stdio {
		return Decision{Refusal: refused, Inspect: p.Inspect}
	}
	v := &view{facts: &facts{policy: p, sandbox: s, query: q}}
	groups := p.index.resolved(p.index.groups(make([]*hostGroup, 0, 8), q.Host), q.Resolved)
	if q.stdio {
		groups = stdioGroups(groups)
	}
	if q.output {
		return p.passOutput(groups)
	}
	if q.HTTP == nil {
		return p.judgeMessages(groups, v)
	}

	paths, methods := []string{q.HTTP.Path}, []string{q.HTTP.Method}
	if len(s.Grants) > 0 || slices.ContainsFunc(groups, func(s *hostGroup) bool { return s.paths }) {
		var ok bool
		if paths, ok = match.Readings(q.HTTP.Path); !ok {
			return p.refuse(api.ReasonAmbiguous, "the path can be read in too many ways; %s", plainPath)
		}
	}
	v.method, v.path = methods[0], paths[0]
	d := p.judgeMessages(groups, v)
	if d.Refusal == nil && (len(s.Grants) > 0 || slices.ContainsFunc(groups, func(s *hostGroup) bool { return s.methods })) {
		if methods = v.methods(); len(methods) > maxMethods {
			return p.refuse(api.ReasonAmbiguous, "the request names too many methods; %s", plainMethod)
		}
	}
	for i, method := range methods {
		for j, path := range paths {
			if i == 0 && j == 0 {
				continue
			}
			other := p.judgeMessages(groups, &view{facts: v.facts, method: method, path: path})
			if other.Verdict() != d.Verdict() {
				return p.ambiguous(d, other, i > 0)
			}
			d.merge(other, func(a, b int64) int64 { return max(a, b) })
		}
	}
	return d
}

// Verdict returns allow, hold or deny.
func (d Decision) Verdict() api.Verdict {
	switch {
	case d.Refusal != nil:
		return api.VerdictDeny
	case len(d.Asks) > 0:
		return api.VerdictHold
	}
	return api.VerdictAllow
}

// judgeMessages judges each message of an MCP batch by itself. One that is
// refused refuses them all, and their charges add up.
func (p *Policy) judgeMessages(groups []*hostGroup, v *view) Decision {
	d := p.judge(groups, v)
	if d.Refusal != nil || v.batch == nil {
		return d
	}
	for v.message++; v.message < len(v.messages()); v.message++ {
		next := p.judge(groups, v)
		if next.Refusal != nil {
			return next
		}
		next.Charges = slices.DeleteFunc(next.Charges, func(c Charge) bool { return !c.Budget.uses("mcp.") })
		d.merge(next, saturatingAdd)
	}
	return d
}

// judge applies the rules to one view of a query. They come by rank: denies,
// allows, asks, budgets.
func (p *Policy) judge(groups []*hostGroup, v *view) Decision {
	d := Decision{Inspect: p.Inspect, Passthrough: v.unread()}
	rules := candidates(make([]*Rule, 0, 16), groups, v)
	take := func(kind string) []*Rule {
		n := 0
		for n < len(rules) && rules[n].Kind == kind {
			n++
		}
		taken := rules[:n]
		rules = rules[n:]
		return taken
	}

	for _, r := range take(KindDeny) {
		switch applies := d.note(r, r.mayApply(v)); {
		case !acts(applies):
		case r.Monitor:
			d.Monitored = append(d.Monitored, r)
		default:
			d.Rule, d.Refusal = r, r.refusal(applies, v)
			return d
		}
	}

	allows := take(KindAllow)
	unsettled := p.allow(&d, allows, v)
	if openStdio(groups, v.query) {
		d.Rule = stdioAllow
	}
	if d.Rule == nil {
		if d.Grant = p.granted(groups, v); d.Grant == nil {
			return Decision{Refusal: cmp.Or(unnamed(allows, v), p.noRule(groups, v, unsettled)), Inspect: p.Inspect, Monitored: d.Monitored}
		}
	}

	if p.baselines != nil && v.opaque() {
		if p.refuseEvasion(&d, groups, v); d.Refusal != nil {
			return d
		}
	}
	if d.ReadOnly && v.query.SQL != nil && !v.query.SQL.ReadOnly {
		d.Refusal = &refusal.Error{Reason: api.ReasonRule, Detail: "the rule allows only reads", Rule: d.Rule.Name, RuleAt: d.Rule.At}
		return d
	}

	for _, r := range take(KindAsk) {
		switch {
		case v.prelude(r) || !acts(d.note(r, r.mayApply(v))):
		case r.Monitor:
			d.Monitored = append(d.Monitored, r)
		default:
			d.Asks = append(d.Asks, r)
		}
	}
	for _, r := range take(KindBudget) {
		if (r.budget.Meter == ByBytes || !v.prelude(r)) && r.budget.covers(v) && acts(r.mayApply(v)) {
			d.Charges = append(d.Charges, r.budget.charge(v))
		}
	}
	return d
}

// allow enters into d what the allows that match say. It returns one whose
// condition could not be settled, if there is one.
func (p *Policy) allow(d *Decision, rules []*Rule, v *view) (unsettled *Rule) {
	sure := false
	var unsure []*Rule
	blocks := make([]*inspectBlock, 0, 4)
	for _, r := range rules {
		// A label restricts, so it is set on what another allow passes and
		// this one might have.
		if r.label != "" && !slices.Contains(d.Labels, r.label) && acts(r.mayApply(v)) {
			d.Labels = append(d.Labels, r.label)
		}
		outcome := r.allows(v)
		if outcome == expr.Unknown {
			unsettled = cmp.Or(unsettled, r)
		}
		if outcome != true && outcome != expr.Later {
			continue
		}
		if sure = sure || outcome == true; !sure {
			unsure = append(unsure, r)
		}
		d.ReadOnly = r.readOnly && (d.ReadOnly || d.Rule == nil)
		d.Rule = cmp.Or(d.Rule, r)
		if r.inspect != nil {
			blocks = append(blocks, r.inspect)
		}
	}
	d.Inspect = p.inspectUnder(blocks)
	if !sure {
		d.Pending = append(d.Pending, unsure...)
	}
	return unsettled
}

// note records a rule that has yet to be settled, and returns its outcome.
func (d *Decision) note(r *Rule, outcome expr.Value) expr.Value {
	if outcome == expr.Later && !r.Monitor {
		d.Pending = append(d.Pending, r)
	}
	return outcome
}

// acts reports whether a rule that restricts acts on an outcome.
func acts(outcome expr.Value) bool { return outcome == true || outcome == expr.Unknown }

// allows is the narrow match of an allow: true, false or undecided.
func (r *Rule) allows(v *view) expr.Value {
	if !r.fits(v) {
		return false
	}
	return r.holds(v)
}

// fits is allows without the condition. The index has checked the host, except that it lets `**` cover addresses.
func (r *Rule) fits(v *view) bool {
	q := v.query
	return r.reaches(q) && r.passthrough == v.unread() && r.namesSpecial(q) && r.names(q.Host) && v.inTime(r) &&
		(r.methods == nil || slices.Contains(r.methods, v.method)) && (r.paths == nil || r.paths.MatchReading(v.path))
}

// names reports whether a rule that the index found for a host matches it as an allow does.
func (r *Rule) names(host string) bool {
	_, isAddress := match.Address(host)
	return !isAddress || r.hosts.Match(host) || r.listsHost(host)
}

// mayApply is the broad match of rules that restrict: true, false or undecided.
func (r *Rule) mayApply(v *view) expr.Value {
	if !r.mayFit(v) {
		return false
	}
	outcome := r.holds(v)
	if outcome != false && v.unread() && (r.methods != nil || r.paths != nil) {
		return expr.Unknown
	}
	return outcome
}

// mayFit is mayApply without the condition.
func (r *Rule) mayFit(v *view) bool {
	q := v.query
	switch {
	case !r.reaches(q) || !v.inTime(r) || r.waived(v):
		return false
	case r.methods == nil && r.paths == nil || v.unread():
		return true
	}
	return q.HTTP != nil && (r.methods == nil || slices.Contains(r.methods, strings.ToUpper(v.method))) && (r.paths == nil || r.paths.Covers(v.path))
}

func (r *Rule) reaches(q *Query) bool {
	return (r.protocol == "" || r.protocol == q.Protocol) && r.ports.has(q.Port) && r.hasDatabase(q)
}

// hasDatabase demands of an allow every database that the query reaches, and of another rule any.
func (r *Rule) hasDatabase(q *Query) bool {
	if r.databases == nil || !hasAttribute(q.Protocol, "databases") {
		return r.databases == nil
	}
	has := func(name string) bool {
		return slices.ContainsFunc(r.databases, func(d string) bool { return match.Glob(d, name) })
	}
	switch s := cmp.Or(q.SQL, &SQL{}); {
	case r.Kind != KindAllow:
		return has(q.Database) || s.Anywhere || slices.ContainsFunc(s.Databases, has)
	case s.Anywhere:
		return slices.Contains(r.databases, "*")
	default:
		return has(q.Database) && !slices.ContainsFunc(s.Databases, func(name string) bool { return !has(name) })
	}
}

func (r *Rule) holds(facts expr.Facts) expr.Value {
	if r.when == nil {
		return true
	}
	return expr.Truth(r.when.Eval(facts))
}

// merge adds what another view of the same query leads to.
func (d *Decision) merge(other Decision, combine func(a, b int64) int64) {
	d.Grant = cmp.Or(d.Grant, other.Grant)
	d.Labels = union(d.Labels, other.Labels)
	d.Asks = union(d.Asks, other.Asks)
	d.Monitored = union(d.Monitored, other.Monitored)
	d.Pending = union(d.Pending, other.Pending)
	d.Inspect = d.Inspect.stricter(other.Inspect)
	for _, c := range other.Charges {
		i := slices.IndexFunc(d.Charges, func(have Charge) bool { return have.Budget == c.Budget })
		if i < 0 {
			d.Charges = append(d.Charges, c)
			continue
		}
		d.Charges[i].Amount = combine(d.Charges[i].Amount, c.Amount)
		d.Charges[i].Err = cmp.Or(d.Charges[i].Err, c.Err)
	}
}

func union[T comparable](list, more []T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// The wording of refusals. They reach the flow log, so they quote only the
// rules, and nothing that the guest wrote.

const (
	plainPath   = "send it without dot segments, doubled slashes, backslashes, ;parameters or needless escapes"
	plainMethod = "send the real method in upper case, with no override header or _method field"
	// maxOffered is how many allows a refusal lists.
	maxOffered = 5
)

func (p *Policy) refuse(reason api.Reason, format string, args ...any) Decision {
	return Decision{Refusal: refusal.New(reason, format, args...), Inspect: p.Inspect}
}

func (p *Policy) ambiguous(a, b Decision, byMethod bool) Decision {
	what, remedy := "path", plainPath
	if byMethod {
		what, remedy = "method", plainMethod
	}
	d := p.refuse(api.ReasonAmbiguous, "the %s can be read in two ways, which the rules judge differently; %s", what, remedy)
	for _, each := range []Decision{a, b} {
		if each.Refusal != nil && each.Rule != nil {
			d.Rule, d.Refusal.Rule, d.Refusal.RuleAt = each.Rule, each.Rule.Name, each.Rule.At
		}
	}
	return d
}

// ByAddress is in the detail of a refusal for the address that a name resolves to.
const ByAddress = ", since the host resolves to an address on its list"

func (r *Rule) refusal(outcome expr.Value, v *view) *refusal.Error {
	detail := fmt.Sprintf("the rule %q forbids this", r.Name)
	if host := v.query.Host; v.query.Resolved != nil && r.lists != nil && !r.hosts.Covers(host) && !r.listsHost(host) {
		detail += ByAddress
	}
	switch {
	case outcome == true:
	case v.unread():
		detail += ", since it cannot be checked on a connection that is passed through unread"
	default:
		detail += ", since what it checks could not be read: " + v.whyUnknown()
	}
	if r.message != "" {
		detail += ": " + r.message
	}
	return &refusal.Error{Reason: api.ReasonRule, Detail: detail, Rule: r.Name, RuleAt: r.At}
}

const unreadable = "it is malformed, too large, given twice or of another type"

func (p *Policy) noRule(groups []*hostGroup, v *view, unsettled *Rule) *refusal.Error {
	if unsettled != nil && v.tooLarge != "" {
		return &refusal.Error{
			Reason: api.ReasonTooLarge, Rule: unsettled.Name, RuleAt: unsettled.At,
			Detail: fmt.Sprintf("the rule %q might allow this, but %s", unsettled.Name, v.tooLarge),
		}
	}
	var offered []*Rule
	for _, s := range groups {
		if s.host != nil && s.host.Match(v.query.Host) {
			offered = union(offered, s.allows[:min(len(s.allows), maxOffered+1)])
		}
	}
	if len(offered) == 0 {
		return refusal.New(api.ReasonNoRule, "no rule of the policy %q allows this host", p.Name)
	}
	slices.SortFunc(offered, func(a, b *Rule) int { return a.rank - b.rank })
	var words []string
	for _, r := range offered[:min(len(offered), maxOffered)] {
		if words = append(words, r.summary()); !v.inTime(r) {
			words[len(words)-1] += fmt.Sprintf(", but not now, since %q %s", r.Name, r.outOfTime(v.now()))
		}
	}
	if len(offered) > maxOffered {
		words = append(words, "and more")
	}
	return refusal.New(api.ReasonNoRule, "no rule of the policy %q allows this; here it allows only: %s", p.Name, strings.Join(words, "; "))
}

// summary says in a few words what an allow admits.
func (r *Rule) summary() string {
	some := func(list []string) string {
		if len(list) > maxOffered {
			return strings.Join(list[:maxOffered], ", ") + ", …"
		}
		return strings.Join(list, ", ")
	}
	words := []string{some(r.methods), some(r.paths.Strings()), some(r.databases)}
	if r.methods == nil && r.paths == nil {
		words[0] = string(r.protocol)
	}
	if !slices.Equal(r.ports, defaultPorts(r.protocol)) {
		words = append(words, "on port "+r.ports.String())
	}
	if r.when != nil {
		words = append(words, fmt.Sprintf("if the condition of %q holds", r.Name))
	}
	return strings.Join(slices.DeleteFunc(words, func(s string) bool { return s == "" }), " ")
}
