package policy

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	// maxTimeSteps bounds the search for the times at which different rules are in force.
	maxTimeSteps = 100_000
	// plainPaths are those that every server reads alike, and so make the better examples.
	plainPaths = `(?:/[^/.][^/]*)*/?`
)

// point is one member of a class of requests, on some host.
type point struct {
	protocol               Protocol
	port                   uint16
	tls, write             bool
	method, path, database string
	special                string
	at                     time.Time
}

// finding is a difference at a point. It holds on every host that has the same rules.
type finding struct {
	point
	topic
	// by is the rule that makes the difference, and allow one that the point meets.
	by, allow *Rule
	// verdicts says that it is one of verdicts, which the example can be tried for.
	verdicts bool
}

func (s side) rulesOn(host string) []*Rule {
	return slices.DeleteFunc(rulesOf(s.index.groups(nil, host)), func(r *Rule) bool { return r.Monitor || r.Kind == KindAllow && !r.names(host) })
}

func (c *comparison) compareRequests(host string) {
	if !c.old.mayAllow(host) && !c.next.mayAllow(host) {
		return
	}
	old, next := c.old.rulesOn(host), c.next.rulesOn(host)
	key := fmt.Sprint(ranks(old), ranks(next), c.old.exemptions(host), c.next.exemptions(host))
	if _, done := c.known[key]; !done {
		c.known[key] = c.search(host, old, next)
	}
	var findings []finding
	for _, f := range c.known[key] {
		if f.verdicts {
			f.undecided = !c.confirms(f, host)
		}
		findings = append(findings, f)
	}
	for _, undecided := range []bool{false, true} {
		for _, f := range findings {
			pattern := cmp.Or(f.by.patternFor(host), f.allow.patternFor(host)) + f.detail()
			if f.undecided == undecided && !c.shown[topic{f.widens, false, f.what, f.topic.at}][pattern] {
				c.report(f.topic, pattern, c.example(f, host))
			}
		}
	}
}

func ranks(rules []*Rule) (list []int) {
	for _, r := range rules {
		list = append(list, r.rank)
	}
	return list
}

func (s side) exemptions(host string) (list []bool) {
	for _, base := range s.baselines {
		list = append(list, base.uninspected.Covers(host))
	}
	return list
}

// detail tells the examples apart that a person would count as two.
func (f finding) detail() string {
	r, text := f.by, fmt.Sprint(" ", f.protocol, f.special)
	if r.methods != nil {
		text += f.method
	}
	if r.ports != nil && !slices.Equal(r.ports, defaultPorts(r.protocol)) {
		text += fmt.Sprint(slices.IndexFunc(r.ports, func(s portSpan) bool { return ports{s}.has(f.port) }))
	}
	return text + fmt.Sprint(slices.IndexFunc(r.paths.Patterns(), func(p *match.Path) bool { return p.Covers(f.path) }),
		slices.IndexFunc(r.databases, func(d string) bool { return match.Glob(d, f.database) }))
}

func (p point) query(host string) *Query {
	q := &Query{Protocol: p.protocol, Host: host, Port: p.port, Database: p.database, Special: p.special}
	if p.protocol == HTTP {
		q.HTTP = &request.Request{Method: p.method, TLS: p.tls, Host: host, Port: p.port, Authority: host, Path: p.path, Header: http.Header{}, Body: request.Bytes(nil)}
	}
	return q
}

func (c *comparison) example(f finding, host string) Example {
	e := Example{Request: Describe(f.query(host))}
	if !f.point.at.Equal(c.now) {
		e.Time = f.point.at.UTC()
	}
	switch {
	case f.protocol == HTTP:
		e.Upgrade = f.special
	case f.special != "":
		e.SQL = f.special
	case f.write && f.protocol == Redis:
		e.SQL = "DEL key"
	case f.write:
		e.SQL = "DELETE FROM t"
	}
	for _, credential := range c.next.Credentials {
		if f.widens && f.verdicts && credential.Hosts().Match(host) {
			e.Credentials = append(e.Credentials, credential.Name())
		}
	}
	return e
}

// confirms puts a finding's example to both versions, as a test would.
func (c *comparison) confirms(f finding, host string) bool {
	e := c.example(f, host)
	q, err := Sample{Request: e.Request, SQL: e.SQL, Header: http.Header{"Upgrade": {e.Upgrade}}}.Query()
	if err != nil {
		return false
	}
	level := func(s side) int {
		d := s.Decide(&Sandbox{Now: f.point.at}, s.routed(&Sandbox{Now: f.point.at}, q))
		outcome, _ := d.Outcome()
		return slices.Index([]string{KindDeny, KindAsk, KindAllow}, outcome)
	}
	tight, loose := c.sides(f.widens)
	return level(loose) > level(tight)
}

// Describe writes a query in the form that a test block takes.
func Describe(q *Query) string {
	authority := net.JoinHostPort(q.Host, strconv.Itoa(int(q.Port)))
	switch {
	case q.HTTP == nil && q.Protocol == HTTP:
		return "https://" + strings.TrimSuffix(authority, ":443")
	case q.HTTP == nil:
		return strings.TrimSuffix(fmt.Sprintf("%s://%s/%s", q.Protocol, authority, q.Database), "/")
	case q.HTTP.TLS:
		return q.HTTP.Method + " https://" + strings.TrimSuffix(authority, ":443") + q.HTTP.Path
	}
	return q.HTTP.Method + " http://" + strings.TrimSuffix(authority, ":80") + q.HTTP.Path
}

// changed returns the rules that only one version has, or all if the settings around them differ.
func (c *comparison) changed(host string, old, next []*Rule) (list []*Rule) {
	settings := func(s side) string {
		text := fmt.Sprint(s.Inspect, s.setsSecrets, s.exemptions(host))
		for _, base := range s.baselines {
			text += fmt.Sprint(base.self.Name, base.least)
		}
		return text
	}
	if settings(c.old) != settings(c.next) {
		return slices.Concat(old, next)
	}
	for _, pair := range [][2][]*Rule{{old, next}, {next, old}} {
		has := map[string]bool{}
		for _, r := range pair[1] {
			has[r.Baseline+c.signature(r)] = true
		}
		list = append(list, slices.DeleteFunc(slices.Clone(pair[0]), func(r *Rule) bool { return has[r.Baseline+c.signature(r)] })...)
	}
	return list
}

// search tries one point of each class on a host that has these rules.
func (c *comparison) search(host string, old, next []*Rule) (found []finding) {
	changed := c.changed(host, old, next)
	if changed == nil {
		return nil
	}
	// A rule that meets no changed path cannot take part in a difference, unless it makes a connection unread.
	if !slices.ContainsFunc(slices.Concat(old, next), func(r *Rule) bool { return !r.Inspected() }) {
		apart := func(r *Rule) bool {
			return !slices.ContainsFunc(changed, func(d *Rule) bool { return intersects(r.paths.Patterns(), d.paths.Patterns(), mayMeet) })
		}
		old, next = slices.DeleteFunc(old, apart), slices.DeleteFunc(next, apart)
	}
	points, complete := pointsOf(slices.Concat(old, next), c.now)
	if !complete {
		c.report(topic{widens: true, undecided: true, what: "paths or times can overlap in too many ways to compare"}, host, Example{Request: host})
	}
	seen := map[string]bool{}
	for _, p := range points {
		for _, f := range c.comparePoint(host, p, old, next) {
			// A few of a kind are enough for one of them to be confirmed.
			if key := fmt.Sprint(f.topic, f.detail(), f.allow.rank, p.tls, p.write, strings.Contains(p.path, "//") || strings.Contains(p.path, "/.")); !seen[key] {
				seen[key], found = true, append(found, f)
			}
		}
	}
	return found
}

// mayMeet reports false only if no reading of a path is covered by both patterns.
func mayMeet(a, b *match.Path) bool {
	x, y := a.Stem(), b.Stem()
	n := min(len(x), len(y))
	return slices.Equal(x[:n], y[:n])
}

// pointsOf returns a member of each class of requests that some allow among the rules may pass.
func pointsOf(rules []*Rule, now time.Time) (points []point, complete bool) {
	times, complete := timesOf(rules, now)
	methods, edges := []string{http.MethodGet}, []uint16{443, 80}
	expressions, names := []string{plainPaths}, []string{`.+`}
	for _, r := range rules {
		methods = union(methods, r.methods)
		for _, s := range r.ports {
			edges = union(edges, []uint16{s.from, max(s.to, s.to+1)})
		}
		for _, p := range r.paths.Patterns() {
			expressions = append(expressions, p.Regexps(r.Kind != KindAllow)...)
		}
		for _, d := range r.databases {
			names = append(names, match.GlobRegexp(d, "."))
		}
	}
	other := http.MethodPost
	for i := 0; slices.Contains(methods, other); i++ {
		if other = fmt.Sprint("OTHER", i); i < 3 {
			other = []string{http.MethodPut, http.MethodDelete, http.MethodPatch}[i]
		}
	}
	paths, allPaths := match.Classes("/.*", expressions)
	databases, allDatabases := match.Classes(".*", names)
	slices.Reverse(databases) // the empty name makes the worst example
	for _, kind := range protocol.All {
		for _, port := range edges {
			if !slices.ContainsFunc(rules, func(r *Rule) bool { return r.Kind == KindAllow && r.protocol == kind.Name && r.ports.has(port) }) {
				continue
			}
			for _, at := range times {
				p := point{protocol: kind.Name, port: port, at: at}
				switch {
				case kind.Name == HTTP:
					for _, p.tls = range []bool{port != 80, port == 80} {
						for _, p.method = range append(slices.Clip(methods), other) {
							for _, p.path = range paths {
								points = append(points, p)
							}
						}
					}
				case hasAttribute(kind.Name, "read_only"):
					for _, p.write = range []bool{false, true} {
						for _, p.database = range databases {
							points = append(points, p)
						}
					}
				default:
					points = append(points, p)
				}
			}
		}
	}
	for _, p := range points {
		var specials []string
		for _, r := range rules {
			if r.protocol == p.protocol {
				specials = union(specials, r.specials)
			}
		}
		for _, p.special = range specials {
			points = append(points, p)
		}
	}
	return points, complete && allPaths && allDatabases
}

// timesOf returns a time for each set of the rules that are in force together, up to a year past the last expiry.
func timesOf(rules []*Rule, now time.Time) (list []time.Time, complete bool) {
	timed, last := &Policy{}, now
	for _, r := range rules {
		if timed.takeNotes(r); r.ExpiresAt().After(last) {
			last = r.ExpiresAt()
		}
	}
	seen := map[string]bool{}
	for at, steps := now, 0; !at.IsZero() && at.Before(last.AddDate(1, 0, 8)); at, steps = timed.NextChange(at), steps+1 {
		if steps == maxTimeSteps {
			return list, false
		}
		var key []byte
		for _, t := range timed.times {
			key = strconv.AppendBool(key, t.include(at))
		}
		if !seen[string(key)] {
			seen[string(key)], list = true, append(list, at)
		}
	}
	return list, true
}
