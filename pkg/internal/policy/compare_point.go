package policy

import (
	"cmp"
	"fmt"
	"slices"
)

// maxGuesses is how many conditions' outcomes are tried in every combination.
const maxGuesses = 8

// standing is the rules of one version that match a point if their conditions hold.
type standing struct {
	side
	unread bool
	of     map[string][]*Rule // by kind
}

// standings returns one for each way in which the version may serve the point: read, or passed through.
func (s side) standings(host string, p point, rules []*Rule) (list []standing, ways []string) {
	unread := []bool{false}
	for _, r := range rules {
		if r.passthrough && p.tls && r.ports.has(p.port) && r.InForce(p.at) {
			ways = union(ways, []string{r.whenMeaning})
		}
	}
	if slices.Sort(ways); slices.Contains(ways, "") {
		unread, ways = []bool{true}, ways[:1]
	} else if ways != nil {
		unread = []bool{false, true}
	}
	for _, unread := range unread {
		q := p.query(host)
		if unread {
			q.HTTP = nil
		}
		v := &view{facts: &facts{policy: s.Policy, sandbox: &Sandbox{Now: p.at}, query: q}, method: p.method, path: p.path}
		st := standing{s, unread, map[string][]*Rule{}}
		for _, r := range rules {
			if r.Kind == KindAllow && r.fits(v) && (!r.readOnly || !p.write) || r.Kind != KindAllow && r.mayFit(v) {
				if unread && r.when != nil && r.readsContent() {
					r = r.onOtherTerms("unread")
				}
				st.of[r.Kind] = append(st.of[r.Kind], r)
			}
		}
		if v.opaque() {
			for _, r := range s.evaded(rules, v) {
				st.of[KindDeny] = append(st.of[KindDeny], r.onOtherTerms("evaded"))
			}
		}
		list = append(list, st)
	}
	return list, ways
}

// onOtherTerms returns a copy of the rule for a case in which its condition need not come out as it otherwise does.
func (r *Rule) onOtherTerms(name string) *Rule {
	other := *r
	if r.when != nil {
		other.whenMeaning += name
	}
	return &other
}

// has reports whether a rule of a kind acts whenever one with that condition does.
func (s standing) has(kind, condition string) bool {
	return slices.ContainsFunc(s.of[kind], func(r *Rule) bool { return r.whenMeaning == "" || r.whenMeaning == condition })
}

func (s standing) mayPass() bool { return s.of[KindAllow] != nil && !s.has(KindDeny, "") }

// first returns the first rule of a kind that passes a test, and for choice one without a condition.
func (s standing) first(kind string, test func(*Rule) bool) (found *Rule) {
	for _, r := range s.of[kind] {
		if test(r) && (found == nil || found.when != nil && r.when == nil) {
			found = r
		}
	}
	return found
}

func (c *comparison) comparePoint(host string, p point, old, next []*Rule) (found []finding) {
	before, oldWays := c.old.standings(host, p, old)
	after, nextWays := c.next.standings(host, p, next)
	for _, a := range before {
		for _, b := range after {
			if a.unread != b.unread && slices.Equal(oldWays, nextWays) {
				continue
			}
			for _, f := range slices.Concat(gains(a, b, true), gains(b, a, false)) {
				f.point = p
				found = append(found, f)
			}
		}
	}
	return found
}

// gains lists the ways in which loose may let through what tight does not.
func gains(tight, loose standing, widens bool) (found []finding) {
	if !loose.mayPass() {
		return nil
	}
	allow := loose.first(KindAllow, func(*Rule) bool { return true })
	add := func(by *Rule, verdicts bool, wider, narrower string) {
		undecided := by.when != nil || allow.when != nil || tight.of[KindDeny] != nil
		found = append(found, finding{topic: topic{widens, undecided, fmt.Sprintf(either(widens, wider, narrower), by), by.At}, by: by, allow: allow, verdicts: verdicts})
	}
	if r := loose.first(KindAllow, func(r *Rule) bool { return !tight.has(KindAllow, r.whenMeaning) }); r != nil {
		allow = r
		add(r, true, "newly allowed by %s", "no longer allowed by %s, which is gone or changed")
	} else if r := tight.first(KindDeny, func(r *Rule) bool { return !loose.has(KindDeny, r.whenMeaning) }); r != nil {
		add(r, true, "no longer refused by %s, which is gone or changed", "newly refused by %s")
	}
	if !tight.mayPass() {
		return found
	}
	lost := func(kind string) func(*Rule) bool {
		return func(r *Rule) bool { return !loose.has(kind, r.whenMeaning) && !loose.has(KindDeny, r.whenMeaning) }
	}
	if r := tight.first(KindAsk, lost(KindAsk)); r != nil {
		add(r, true, "no longer held by %s, which is gone or changed", "newly held by %s")
	}
	if r := tight.first(KindBudget, func(r *Rule) bool {
		return loose.first(KindBudget, func(other *Rule) bool {
			return other.budget.meaning == r.budget.meaning && other.budget.Limit <= r.budget.Limit
		}) == nil
	}); r != nil {
		add(r, false, "%s is gone, larger or changed", "%s is new, smaller or changed")
	}
	if r := tight.first(KindAllow, func(r *Rule) bool {
		return r.label != "" && loose.first(KindAllow, func(other *Rule) bool {
			return other.label == r.label && (other.when == nil || other.whenMeaning == r.whenMeaning)
		}) == nil
	}); r != nil {
		add(r, false, "%s no longer sets its label", "%s newly sets its label")
	}
	if loose.unread && !tight.unread {
		add(allow, false, "newly passed through unread by %s", "no longer passed through unread by %s")
	} else if what := looserInspection(tight, loose); what != "" {
		add(allow, false, "inspection under %s is looser in "+what, "inspection under %s is stricter in "+what)
	}
	return found
}

// looserInspection tries every outcome of the conditions that decide which inspect blocks apply.
func looserInspection(tight, loose standing) string {
	var guesses []string
	for _, r := range slices.Concat(tight.of[KindAllow], loose.of[KindAllow]) {
		if r.inspect != nil && r.when != nil {
			guesses = union(guesses, []string{r.whenMeaning})
		}
	}
	if loose.unread || !loose.of[KindAllow][0].Inspected() {
		return ""
	} else if len(guesses) > maxGuesses {
		return "ways that cannot be told"
	}
	what := ""
	for holding := range 1 << len(guesses) {
		under := func(s standing) (_ Inspect, passes bool) {
			var blocks []*inspectBlock
			for _, r := range s.of[KindAllow] {
				if i := slices.Index(guesses, r.whenMeaning); i < 0 || holding&(1<<i) != 0 {
					if passes = true; r.inspect != nil {
						blocks = append(blocks, r.inspect)
					}
				}
			}
			return s.inspectUnder(blocks), passes
		}
		was, passed := under(tight)
		if now, passes := under(loose); passed && passes {
			what = cmp.Or(what, now.looser(was))
		}
	}
	return what
}
