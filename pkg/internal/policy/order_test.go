package policy

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/internal/policy/expr"
)

func pick(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

func randomRule(r *rand.Rand, n int) string {
	kind := pick(r, "allow", "allow", "allow", "deny", "ask", "budget")
	host := func() string {
		return pick(r, "a.example", "b.example", "x.a.example", "*.example", "**.example", "x.*.example", "**", "192.0.2.0/24", "192.0.2.1")
	}
	path := func() string {
		return pick(r, "/", "/a", "/a/", "/A/b", "/a/*", "/a/**", "/*/b", "/**/b", "/b/**", "/a%2Fb")
	}
	text := fmt.Sprintf("%s \"r%d\" {; ", kind, n)
	maybe := func(always bool, line string) {
		if always || r.IntN(2) == 0 {
			text += line + "; "
		}
	}
	maybe(kind == "allow", fmt.Sprintf("hosts = [%q, %q]", host(), host()))
	maybe(false, fmt.Sprintf("paths = [%q, %q]", path(), path()))
	maybe(false, pick(r, `methods = ["GET"]`, `methods = ["POST"]`, ""))
	maybe(false, pick(r, `ports = [443]`, `ports = [80, 81]`, ""))
	maybe(false, pick(r, `when = request.form.n > 5`, `when = contains(sandbox.labels, "l")`, ""))
	switch kind {
	case "allow":
		maybe(false, pick(r, `label = "x"`, `label = "y"`, `inspect { secrets = "off" }`, `inspect { max_transfer = 5 }`, "label_budget = 9"))
	case "budget":
		maybe(true, "limit = 5")
	default:
		maybe(false, "monitor = true")
	}
	return text + "}"
}

func randomQuery(r *rand.Rand, odd bool) *Query {
	path := pick(r, "/", "/a", "/a/", "/a/b", "/A/b", "/b", "/b/a/b")
	if odd {
		path = pick(r, path, "/b/../a", "/a%2fb", "//a")
	}
	return query(fmt.Sprintf("%s http://%s:%s%s | %s", pick(r, "GET", "POST"), pick(r, "a.example", "b.example", "x.a.example", "c.test", "192.0.2.1"),
		pick(r, "80", "81", "443"), path, pick(r, "", "n=1", "n=9", "n=1&n=9")))
}

func randomPolicies(t *testing.T, each func(r *rand.Rand, rules []string, p *Policy, s *Sandbox)) {
	r := rand.New(rand.NewPCG(5, 5))
	for range 200 {
		rules := make([]string, 1+r.IntN(12))
		for i := range rules {
			rules[i] = randomRule(r, i)
		}
		each(r, rules, compile(t, strings.Join(rules, "\n")), &Sandbox{Labels: []string{pick(r, "l", "m")}})
	}
}

func TestOrderNeverChangesAVerdict(t *testing.T) {
	all := func(p *Policy, s *Sandbox, q *Query) string {
		d, reach := p.Decide(s, q), p.Reach(s, q.Host)
		text := fmt.Sprint(word(d), d.Rule, d.Labels, d.Asks, d.Monitored, d.Inspect, reach, p.Route(s, q.Host, q.Port), reach.Rule)
		for _, c := range d.Charges {
			text += fmt.Sprint(c.Budget.Name, c.Amount)
		}
		return text
	}
	seen := map[string]int{}
	randomPolicies(t, func(r *rand.Rand, rules []string, p *Policy, s *Sandbox) {
		r.Shuffle(len(rules), func(i, j int) { rules[i], rules[j] = rules[j], rules[i] })
		shuffled := compile(t, strings.Join(rules, "\n"))
		for range 50 {
			q := randomQuery(r, true)
			seen[word(p.Decide(s, q))]++
			if a, b := all(p, s, q), all(shuffled, s, q); a != b {
				t.Fatalf("%+v:\n%s\n%s\nunder %s", q.HTTP, a, b, rules)
			}
		}
	})
	if len(seen) != 5 {
		t.Fatalf("not every outcome came up: %v", seen)
	}
}

// slowWord judges a plain request by going through all the rules.
func slowWord(p *Policy, s *Sandbox, q *Query) string {
	v := &view{facts: &facts{policy: p, sandbox: s, query: q}, method: q.HTTP.Method, path: q.HTTP.Path}
	matches := func(kind string) bool {
		return slices.ContainsFunc(p.rules, func(r *Rule) bool {
			if r.Kind != kind || r.Monitor || !r.ports.has(q.Port) || r.methods != nil && !slices.Contains(r.methods, v.method) {
				return false
			}
			if kind == KindAllow {
				return r.hosts.Match(q.Host) && (r.paths == nil || r.paths.MatchReading(v.path)) && r.holds(v) == true
			}
			return (r.hosts == nil || r.hosts.Covers(q.Host)) && (r.paths == nil || r.paths.Covers(v.path)) && (r.holds(v) == true || r.holds(v) == expr.Unknown)
		})
	}
	switch {
	case matches(KindDeny):
		return "rule"
	case !matches(KindAllow):
		return "no_rule"
	case matches(KindAsk):
		return "ask"
	}
	return "allow"
}

func TestIndexAgainstTwin(t *testing.T) {
	randomPolicies(t, func(r *rand.Rand, rules []string, p *Policy, s *Sandbox) {
		for range 100 {
			q := randomQuery(r, false)
			d := p.Decide(s, q)
			if got, want := word(d), slowWord(p, s, q); got != want {
				t.Fatalf("%+v: got %s, want %s under %s", q.HTTP, got, want, rules)
			}
			if d.Refusal == nil && (!p.Reach(s, q.Host).Allowed || p.Route(s, q.Host, q.Port).Protocol != HTTP) {
				t.Fatalf("%+v is allowed but cannot be reached under %s", q.HTTP, rules)
			}
		}
	})
}

// BenchmarkDecide compares 10 rules with 10,000, spread over hosts, over
// wildcards, or over the paths of one host. Requests go to all the rules in
// turn. The two policies alternate, so that both meet the same noise.
func BenchmarkDecide(b *testing.B) {
	const most = 10_000
	for _, shape := range []struct{ name, host, path string }{
		{"hosts", "api#.example", "/v1/things/**"}, {"wildcards", "*.d#.example", "/v1/things/**"}, {"paths", "api.example", "/v1/things#/**"},
	} {
		// among returns a function that times a round of decisions among n rules.
		among := func(b *testing.B, n int) func() time.Duration {
			var rules strings.Builder
			var queries []*Query
			for i := range n {
				number := strings.NewReplacer("#", fmt.Sprint(i))
				host, path := number.Replace(shape.host), number.Replace(shape.path)
				fmt.Fprintf(&rules, "allow \"r%d\" {; hosts = [%q]; methods = [\"GET\"]; paths = [%q]; }\n", i, host, path)
			}
			for i := range most { // as many either way, so that only the rules differ
				queries = append(queries, query(strings.NewReplacer("#", fmt.Sprint(i%n), "*", "x").Replace("https://"+shape.host+shape.path)))
			}
			p := compile(b, rules.String())
			return func() time.Duration {
				start := time.Now()
				for _, q := range queries {
					if p.Decide(nobody, q).Refusal != nil {
						b.Fatal("refused")
					}
				}
				return time.Since(start)
			}
		}
		b.Run(shape.name, func(b *testing.B) {
			few, many := among(b, 10), among(b, most)
			var fewTook, manyTook time.Duration
			for b.Loop() {
				fewTook, manyTook = fewTook+few(), manyTook+many()
			}
			b.ReportMetric(float64(manyTook)/float64(b.N*most), "ns/op")
			b.ReportMetric(float64(manyTook)/float64(fewTook), "x-of-10")
		})
	}
}
