package policy

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

var comparedAt = time.Date(2027, 3, 2, 12, 0, 0, 0, time.UTC)

func compareText(old, next *Rules) (text string) {
	for _, d := range Compare(old, next, comparedAt) {
		text += fmt.Sprintf("%s%s %s", map[bool]string{true: "maybe "}[d.Undecided], either(d.Widens, "wider", "narrower"), d.What)
		for _, e := range d.Examples {
			text += " | " + strings.TrimSpace(e.Request+" "+strings.Join(e.Credentials, " "))
		}
		text += "\n"
	}
	return text
}

func TestCompare(t *testing.T) {
	allow := func(lines string) string { return inPolicy(`allow "a" {; hosts = ["a.example"]; ` + lines + `; }`) }
	const key = `credential "token" "key" {; env = "KEY"; hosts = [%s]; secret = env("K"); }; policy "p" {; credentials = ["key"]; allow "a" { hosts = [%s] }; }`
	for _, c := range [][3]string{
		{allow(`paths = ["/a/**", "/b"]`), inPolicy(`allow "x" {; hosts = ["a.example"]; paths = ["/b"]; }; allow "y" {; hosts = ["A.example"]; paths = ["/a/**"]; owner = "o"; }`), ""},
		{allow(`paths = ["/a/*"]`), allow(`paths = ["/a/*", "/b/*.tgz"]`), `wider newly allowed by allow "a" | GET https://a.example/b/.tgz`},
		{allow(`methods = ["GET"]`), allow(`methods = ["GET", "PUT"]`), `wider newly allowed by allow "a" | PUT https://a.example/`},
		{inPolicy(`allow "a" { hosts = ["*.example"] }`), inPolicy(`allow "a" { hosts = ["**.example"] }`), `wider newly allowed by allow "a" | GET https://any.any.example/`},
		{inPolicy(open + `deny "d" { paths = ["/a"] }`), inPolicy(open), `wider no longer refused by deny "d", which is gone or changed | GET https://a.example/a`},
		{inPolicy(open + `ask "k" {}`), inPolicy(open + `ask "k" { monitor = true }`), `wider no longer held by ask "k", which is gone or changed | GET https://a.example/`},
		{allow(`when = request.json.n < 5`), allow(`when = request.json.n<5 # the same`), ""},
		{allow(`when = request.json.n < 5`), allow(""), `wider newly allowed by allow "a" | GET https://a.example/`},
		{`locals { n = 5 }; ` + allow(`when = request.json.n < local.n`), `locals { n = 4 }; ` + allow(`when = request.json.n < local.n`),
			"maybe wider newly allowed by allow \"a\" | GET https://a.example/\nmaybe narrower no longer allowed by allow \"a\", which is gone or changed | GET https://a.example/"},
		{allow(`expires = "2027-04-01"`), allow(`expires = "2027-05-01"`), `wider newly allowed by allow "a" | GET https://a.example/`},
		{allow(`expires = "2027-01-01"`), inPolicy(""), ""},
		{allow(""), allow(`inspect { secrets = "flag" }`), `wider inspection under allow "a" is looser in secrets | GET https://a.example/`},
		{allow(`ports = [443]`), inPolicy(`allow "a" {; hosts = ["a.example"]; ports = [443]; }; allow "raw" {; hosts = ["a.example"]; passthrough = true; }`),
			`wider newly passed through unread by allow "raw" | GET https://a.example/`},
		{allow(`label = "pii"`), allow(""), `wider allow "a" no longer sets its label | GET https://a.example/`},
		{allow(`protocol = "postgres"; read_only = true`), allow(`protocol = "postgres"`), `wider newly allowed by allow "a" | postgres://a.example:5432/x`},
		{inPolicy(open + `budget "b" { limit = 1 }`), inPolicy(open + `budget "b" { limit = 2 }`), `wider budget "b" is gone, larger or changed | GET https://a.example/`},
		{inPolicy(`sudo = false`), inPolicy(""), "wider --sudo is no longer forbidden"},
		{inPolicy(open), `upstream "u" {; hosts = ["**"]; networks = ["10.0.0.0/8"]; }; ` + inPolicy(open), "wider private networks are newly open | a.example"},
		{fmt.Sprintf(key, `"a.example"`, `"a.example"`), fmt.Sprintf(key, `"a.example", "b.example"`, `"a.example", "b.example"`),
			"wider newly allowed by allow \"a\" | GET https://b.example/ key\nwider the credential \"key\" can go to new hosts | b.example"},
	} {
		old, next := must(parse(c[0])), must(parse(c[1]))
		if got := strings.TrimSpace(compareText(old, next)); got != c[2] {
			t.Errorf("%s\n%s\ngot  %s\nwant %s", c[0], c[1], got, c[2])
		}
		if back := compareText(next, old); !strings.Contains(c[2], "maybe") && strings.Contains(back, "wider") {
			t.Errorf("%s\n%s\nthe way back: %s", c[0], c[1], back)
		}
	}
}

func TestCompareLists(t *testing.T) {
	load := func(entries string) *Rules {
		return must(Load(folder(t, "l.txt", entries, "r.hcl", `list "l" { file = "l.txt" }; `+inPolicy(`allow "a" { hosts = ["**"] }; deny "d" { hosts = list.l }`))))
	}
	got := compareText(load("a.example; b.example; 192.0.2.1"), load("b.example; c.example"))
	for _, want := range []string{"wider no longer refused by deny \"d\", which is gone or changed | GET https://a.example/\n", "resolve to some addresses | 192.0.2.1/32", "newly refused by deny \"d\" | GET https://c.example/\n"} {
		if !strings.Contains(got, want) {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

// TestCompareAgainstRandomRequests edits random rules. Whenever a random request shows that
// an edit widens or narrows, Compare must say so, and each example that it is sure of must hold.
func TestCompareAgainstRandomRequests(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	sometimes := func(choices ...string) string { return pick("", "", pick(choices...)) }
	hosts := func() string {
		return pick(`["a.example"]`, `["*.example"]`, `["**.example"]`, `[".b.example"]`, `["a*.example"]`, `["*.*.example", "b.example"]`, `["a.**"]`, `["**"]`, `["192.0.2.0/25"]`, `list.l`)
	}
	rule := func(n int) string {
		kind := pick(KindAllow, KindAllow, KindDeny, KindAsk)
		lines := []string{sometimes(`when = request.json.n > 1`, `when = request.json.n > 2`, `when = contains(sandbox.labels, "l")`),
			sometimes(`methods = ["GET"]`, `methods = ["POST", "PUT"]`),
			sometimes(`paths = ["/a/**"]`, `paths = ["/a/*"]`, `paths = ["/*/b", "/A"]`, `paths = ["/**/b*"]`, `paths = ["/a/"]`)}
		if kind == KindAllow && random.IntN(6) == 0 {
			lines = []string{pick(`passthrough = true`, `protocol = "udp"; ports = [443]`), sometimes(`when = contains(sandbox.labels, "l")`)}
		} else {
			lines = append(lines, sometimes(`ports = [443]`, `ports = ["80-8080"]`))
		}
		if kind == KindAllow || random.IntN(2) == 0 {
			lines = append(lines, "hosts = "+hosts())
		}
		lines = append(lines, sometimes("", `expires = "2027-03-10"`, `days = "mon-wed"; zone = "UTC"`))
		return fmt.Sprintf("%s \"r%d\" {; %s; }; ", kind, n, strings.Join(lines, "; "))
	}
	list := folder(t, "l.txt", "ab.example; a.b.example; 192.0.2.64/26") + "/l.txt"
	build := func(rules []string, floor string) *Rules {
		return must(parse(fmt.Sprintf(`list "l" { file = %q }; baseline "b" {; %s; }; `, list, floor) + inPolicy(strings.Join(rules, ""))))
	}
	level := func(rules *Rules, s *Sandbox, q *Query) int {
		outcome, _ := rules.policies["p"].Try(s, q).Outcome()
		return slices.Index([]string{KindDeny, KindAsk, KindAllow}, outcome)
	}
	shown, silent := 0, 0
	for range 300 {
		before := []string{rule(0), rule(1), rule(2), rule(3)}
		after := slices.Clone(before)
		after[random.IntN(4)] = pick("", rule(4), rule(4))
		floor := sometimes(`deny "f" { paths = ["/a/b"] }`, `inspect { secrets = "deny" }`)
		old, next := build(before, floor), build(after, pick(floor, floor, floor, ""))
		said := map[bool]bool{}
		for _, d := range Compare(old, next, comparedAt) {
			said[d.Widens] = true
			for _, e := range d.Examples {
				s := &Sandbox{Now: comparedAt}
				if !e.Time.IsZero() {
					s.Now = e.Time
				}
				if verdicts := strings.Contains(d.What, "allowed") || strings.Contains(d.What, "refused") || strings.Contains(d.What, "held"); verdicts && !d.Undecided {
					if change := level(next, s, query(e.Request)) - level(old, s, query(e.Request)); change == 0 || change > 0 != d.Widens {
						t.Fatalf("%v\n%v\n%+v does not hold", before, after, d)
					}
				}
			}
		}
		if !said[true] {
			silent++
		}
		for range 300 {
			host := pick("a.example", "b.example", "ab.example", "c.example", "a.b.example", "c.b.example", "c.c.c.example", "a.test", "example", "192.0.2.1", "192.0.2.70", "192.0.2.200")
			text := fmt.Sprintf("%s %s%s%s%s | %s", pick("GET", "POST", "DELETE"), pick("https://", "https://", "http://"), host, pick("", "", ":8000"),
				pick("/", "/a", "/A", "/a/", "/a/b", "/A/B/", "/a/c/bb", "/c/b", "/c"), pick("", `{"n": 1}`, `{"n": 2}`, `{"n": 3}`, `{"n": []}`))
			q, s := query(pick(text, text, text, "udp://"+host+":443")), &Sandbox{Labels: []string{pick("l", "m")}, Now: comparedAt.AddDate(0, 0, random.IntN(14))}
			if change := level(next, s, q) - level(old, s, q); change != 0 {
				if shown++; !said[change > 0] {
					t.Fatalf("%v\n%v\n%s at %v changes by %d, and Compare says:\n%s", before, after, Describe(q), s.Now, change, compareText(old, next))
				}
			}
		}
	}
	if shown < 1000 || silent < 100 {
		t.Errorf("only %d requests changed, and %d edits were found not to widen", shown, silent)
	}
}
