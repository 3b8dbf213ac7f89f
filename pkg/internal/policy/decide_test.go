package policy

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/weirproject/weir/pkg/internal/wire/git"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// compile makes a policy of the blocks in body.
func compile(t testing.TB, body string) *Policy {
	t.Helper()
	rules, err := Parse("t.hcl", []byte("policy \"p\" {\n"+strings.ReplaceAll(body, "; ", "\n")+"\n}"))
	if err != nil {
		t.Fatal(err)
	}
	return must(rules.Policy(""))
}

// query parses "METHOD URL | body | Header: value | ...".
func query(text string) *Query {
	parts := append(strings.Split(text, " | "), "")
	s := Sample{Request: parts[0], Body: parts[1], Header: http.Header{}}
	for _, header := range parts[2:] {
		if name, value, ok := strings.Cut(header, ": "); ok {
			s.Header.Add(name, value)
		}
	}
	if strings.HasPrefix(text, "postgres") {
		s.SQL, s.Body = s.Body, ""
	}
	if refs, ok := strings.CutPrefix(s.Body, "push "); ok {
		s.Push = strings.Fields(refs)
	}
	return must(s.Query())
}

// word is allow, ask, or the reason of the refusal.
func word(d Decision) string {
	if d.Refusal != nil {
		return string(d.Refusal.Reason)
	}
	outcome, _ := d.Outcome()
	return outcome
}

func expect(t *testing.T, p *Policy, s *Sandbox, want string, queries ...string) {
	t.Helper()
	for _, text := range queries {
		if d := p.Try(s, query(text)); word(d) != want {
			t.Errorf("%.200q: got %s (%v), want %s", text, word(d), d.Refusal, want)
		}
	}
}

var nobody = &Sandbox{}

const open = `allow "open" {; hosts = ["a.example"]; }; `

func TestAllowIsNarrowAndDenyIsBroad(t *testing.T) {
	p := compile(t, `
		allow "web" {; hosts = ["**"]; }
		allow "net" {; hosts = ["192.0.2.0/24"]; ports = [443, "8000-8099"]; }
		allow "raw" {; protocol = "tcp"; hosts = ["a.example", "bad.example"]; ports = [9000]; }
		deny "bad" {; hosts = ["bad.example", "192.0.2.66"]; }
		deny "delete" {; methods = ["delete"]; }`)
	expect(t, p, nobody, "allow", "http://a.example/", "https://A.EXAMPLE./", "https://192.0.2.1/", "http://192.0.2.1:8050/", "tcp://a.example:9000")
	expect(t, p, nobody, "no_rule", "https://a.example:8443/", "https://198.51.100.1/", "http://192.0.2.1/", "tcp://a.example:443", "udp://a.example:9000", "ssh://a.example/x")
	expect(t, p, nobody, "rule", "https://bad.example/", "tcp://bad.example:9000", "https://192.0.2.66/", "DELETE https://a.example/")
	expect(t, compile(t, `allow "ip" {; hosts = ["192.0.2.1"]; }; deny "all" {; hosts = ["**"]; }`), nobody, "rule", "https://192.0.2.1/")
	expect(t, compile(t, ""), nobody, "no_rule", "https://a.example/")
}

func TestAsksGrantsAndMonitors(t *testing.T) {
	p := compile(t, `
		allow "get" {; hosts = ["a.example"]; ports = [443, 8443]; methods = ["GET"]; }
		ask "risky" {; paths = ["/risky/**"]; }
		deny "never" {; paths = ["/risky/never"]; }
		deny "soon" {; paths = ["/soon"]; monitor = true; }
		ask "later" {; paths = ["/soon"]; monitor = true; }`)
	expect(t, p, nobody, "ask", "https://a.example/risky")
	expect(t, p, nobody, "no_rule", "POST https://a.example/risky", "https://b.example/risky")
	if d := p.Decide(nobody, query("https://a.example/soon")); word(d) != "allow" || len(d.Monitored) != 2 {
		t.Errorf("monitors: %+v", d)
	}
	granted := &Sandbox{Grants: []*Grant{must(NewGrant("g", "A.example", "post", "/risky/**")), must(NewGrant("h", "b.example:81", "", ""))}}
	expect(t, p, granted, "ask", "POST https://a.example/risky/x", "POST https://a.example:8443/risky/x")
	expect(t, p, granted, "rule", "POST https://a.example/risky/never")
	expect(t, p, granted, "allow", "PUT http://b.example:81/")
	expect(t, p, granted, "no_rule", "PUT https://a.example/risky", "POST https://a.example/", "https://b.example/", "POST https://a.example:9/risky", "tcp://b.example:81")
	expect(t, p, granted, "ambiguous", "POST https://a.example/risky/../x")
	if only, both := p.Decide(granted, query("POST https://a.example/risky")), p.Decide(granted, query("https://a.example/risky")); only.Grant.ID != "g" || both.Grant != nil {
		t.Error("a grant is used only when no allow passes the request")
	}
}

func TestPathsThatCanBeReadTwoWays(t *testing.T) {
	var tricks []string
	for path := range strings.FieldsSeq(`/pub/../admin /pub/%2e%2e/admin /pub/..%2fadmin /pub/..\admin /pub/..;/admin /pub/%252e%252e/admin /pub/a%2fb/../../admin`) {
		tricks = append(tricks, "https://a.example"+path)
	}
	expect(t, compile(t, open), nobody, "allow", tricks...)
	expect(t, compile(t, `allow "pub" {; hosts = ["a.example"]; paths = ["/pub/**"]; }`), nobody, "ambiguous", tricks...)
	for _, rule := range []string{`deny "d" {; paths = ["/admin/**"]; }`, `ask "d" {; paths = ["/admin"]; }`, `deny "d" {; when = request.path == "/admin"; }`} {
		p := compile(t, open+rule)
		expect(t, p, nobody, "ambiguous", append(tricks, "https://a.example//admin", "https://a.example/admin;v=1", "https://a.example/%61dmin")...)
		expect(t, p, nobody, "allow", "https://a.example/@scope%2fname", "https://a.example/a//b/../c;v=1")
	}
	p := compile(t, `
		allow "all" {; hosts = ["a.example"]; }
		allow "pii" {; hosts = ["a.example"]; paths = ["/users/**"]; label = "pii"; }
		budget "b" {; paths = ["/users/*"]; limit = 5; }`)
	for _, path := range []string{"/users/1", "/Users/1/", "/x/../users/1", "//users/%31"} {
		if d := p.Decide(nobody, query("https://a.example"+path)); len(d.Labels) != 1 || len(d.Charges) != 1 || d.Charges[0].Amount != Unit {
			t.Errorf("%s escapes its label or is not charged once: %+v", path, d)
		}
	}
}

func TestMethodOverrides(t *testing.T) {
	const post = "POST https://a.example/"
	tricks := []string{
		post + " |  | X-HTTP-Method-Override: DELETE", post + " |  | X-Http-Method: delete", post + " |  | X_Method_Override: POST, DELETE",
		post + "?a=1&_method=DELETE", post + "?%5Fmethod=DELETE", post + " | a=1&_method=DEL%45TE", post + ` | {"_method":"DELETE"}`, post + ` | {"_m\u0065thod":"DELETE"}`,
		post + " | --b\r\nContent-Disposition: form-data; name=_method\r\n\r\nDELETE\r\n--b-- | Content-Type: multipart/form-data; boundary=b",
	}
	expect(t, compile(t, open), nobody, "allow", tricks...)
	for _, rules := range []string{open + `deny "d" {; methods = ["DELETE"]; }`, open + `deny "d" {; when = request.method == "DELETE"; }`, `allow "a" {; hosts = ["a.example"]; methods = ["POST"]; }`} {
		p := compile(t, rules)
		expect(t, p, nobody, "ambiguous", tricks...)
		expect(t, p, nobody, "allow", post+" | payment_method=DELETE", post+` | {"payment_method":"DELETE"}`, post+" |  | X-HTTP-Method-Override: POST")
		lower := query(post)
		if lower.HTTP.Method = "delete"; p.Decide(nobody, lower).Refusal == nil {
			t.Errorf("a lower-case method passes %s", rules)
		}
	}
}

func gzipped(s string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	must(io.WriteString(w, s))
	w.Close()
	return b.String()
}

func TestAbsentAndUnreadable(t *testing.T) {
	const post, asJSON = "POST https://a.example/", " | Content-Type: application/json"
	for _, c := range []struct {
		field                               string
		small, large, absent, unknown, huge []string
	}{
		{
			field: "request.form.amount", small: []string{" | amount=9", " | a=1;b=2&%61mount=9"}, large: []string{" | amount=100"}, absent: []string{"", " | amounts=100"},
			unknown: []string{
				" | amount=1&amount=100", " | amount=1&amount[]=100", " | Amount=100", " | [amount]=100", " | +amount=100", " | a=1;amount=100", " | amount=%zz", " | %zz=1",
				"?amount=100", "?amount=100 | amount=1", " | amount=0x64", " | amount=", " | amount=100e-2", ` | {"amount":1}`, " | amount=1 | Content-Type: text/plain",
				" | amount=1 | Content-Type: " + formType + "; charset=utf-16", " | amount=1 | Content-Type: " + formType + asJSON,
				" | " + gzipped("amount=1") + " | Content-Encoding: gzip",
			},
			huge: []string{" | amount=1&x=" + strings.Repeat("x", request.PeekLimit)},
		},
		{
			field: "request.json.amount", absent: []string{"", ` | {"amount":null}`},
			small: []string{` | {"amount":9}`, ` | {"amount":"9"} | Content-Type: application/vnd.api+json; charset=UTF-8`},
			large: []string{` | {"amount":1e2}`, " | " + gzipped(`{"amount":100}`) + asJSON + " | Content-Encoding: gzip"},
			unknown: []string{
				` | {"amount":1,"amount":100}`, ` | {"amount":1,"AMOUNT":100}`, ` | [{"amount":100}]`, ` | {"amount":[100]}`, " | amount=1", ` | {"amount":1,}` + asJSON,
				` | {"amount":1}{"amount":100}` + asJSON, " | \ufeff{}" + asJSON, ` | {"amount":1} | Content-Encoding: br`, ` | {"amount":1} | Content-Encoding: gzip`,
			},
			huge: []string{
				` | {"amount":1,"x":[` + strings.Repeat("0,", 500_000) + `0]}`,
				" | " + gzipped(`{"amount":1}`+strings.Repeat(" ", request.PeekLimit)) + asJSON + " | Content-Encoding: gzip",
			},
		},
		{field: "request.query.amount", small: []string{"?amount=9"}, large: []string{"?amount=100"}, absent: []string{"?a=1"}, unknown: []string{"?amount=1&amount=100", "?amount=1 | amount=100"}},
		{field: `request.headers["X-Amount"]`, small: []string{" |  | x-amount: 9"}, large: []string{" |  | X-Amount: 100"}, absent: []string{""}, unknown: []string{" |  | X-Amount: 1 | X-Amount: 100", " |  | X_Amount: 100"}},
	} {
		allow := compile(t, fmt.Sprintf(`allow "a" {; hosts = ["a.example"]; when = %s <= 10; }`, c.field))
		deny := compile(t, open+fmt.Sprintf(`deny "d" {; when = try(%s > 10, false); }`, c.field))
		budget := compile(t, open+fmt.Sprintf(`budget "b" {; amount = %s; limit = 10; }`, c.field))
		for i, cases := range [][]string{c.small, c.large, c.absent, c.unknown, c.huge} {
			for _, rest := range cases {
				expect(t, allow, nobody, []string{"allow", "no_rule", "no_rule", "no_rule", "too_large"}[i], post+rest)
				expect(t, deny, nobody, []string{"allow", "rule", "allow", "rule", "rule"}[i], post+rest)
				expect(t, budget, nobody, []string{"allow", "budget", "budget", "budget", "budget"}[i], post+rest)
			}
		}
	}
}

func TestTheBodyIsReadOnlyWhenNeeded(t *testing.T) {
	p := compile(t, `allow "a" {; hosts = ["a.example"]; methods = ["POST"]; }; deny "d" {; paths = ["/rpc"]; when = request.json.x == 1; }`)
	for url, read := range map[string]bool{"POST https://a.example/stream | {}": false, "POST https://a.example/rpc | {}": true} {
		q := query(url)
		q.HTTP.Body = request.Stream(iotest.ErrReader(io.ErrUnexpectedEOF), -1)
		if d := p.Decide(nobody, q); (q.HTTP.Body.Err() != nil) != read || (d.Refusal != nil) != read {
			t.Errorf("%s: %v, %v", url, q.HTTP.Body.Err(), d.Refusal)
		}
	}
}

func TestBudgetAmounts(t *testing.T) {
	p := compile(t, open+`
		budget "money" {; amount = request.json.x; limit = 0.5; per = "1d"; shared = true; }
		budget "sent" {; meter = "bytes"; limit = "1KiB"; }
		budget "tokens" {; amount = reply.json.usage.in + reply.json.usage.out; limit = 9; }`)
	charges := func(x string) []Charge { return p.Decide(nobody, query(`https://a.example/ | {"x":`+x+`}`)).Charges }
	for x, want := range map[string]int64{"0.1": Unit / 10, "0": 0, "1e-30": 1, "1e300": MaxLimit*Unit + 1, "-0.01": -1} {
		if c := charges(x)[0]; (c.Err != nil) != (want < 0) || c.Amount != max(want, 0) {
			t.Errorf("%s costs %d, %v", x, c.Amount, c.Err)
		}
	}
	all := charges("1")
	money, sent, tokens := all[0].Budget, all[1].Budget, all[2].Budget
	if money.Limit != Unit/2 || !money.Shared || money.Per.Hours() != 24 || sent.Meter != ByBytes || sent.Limit != 1024*Unit || tokens.Meter != ByReply {
		t.Errorf("%+v %+v %+v", money, sent, tokens)
	}
	for doc, want := range map[string]int64{`{"usage":{"in":2,"out":3}}`: 5 * Unit, `{"usage":null}`: 0, `[DONE]`: 0} {
		if n, ok := tokens.ReplyAmount([]byte(doc)); n != want || ok != (want > 0) {
			t.Errorf("%s: %d, %v", doc, n, ok)
		}
	}
}

func TestMCPBatches(t *testing.T) {
	p := compile(t, `
		allow "a" {; hosts = ["a.example"]; when = mcp.tool == null || contains(["read", "pay"], mcp.tool); }
		ask "large" {; when = mcp.arguments.sum > 5; }
		budget "paid" {; when = mcp.tool == "pay"; amount = mcp.arguments.sum; limit = 9; }
		budget "posts" {; limit = 1; }`)
	call := func(tool string, sum int) string {
		return fmt.Sprintf(`{"method":"tools/call","params":{"name":%q,"arguments":{"sum":%d}}}`, tool, sum)
	}
	batch := func(messages ...string) string { return "https://a.example/ | [" + strings.Join(messages, ",") + "]" }
	expect(t, p, nobody, "allow", "https://a.example/", `https://a.example/ | {"method":"initialize"}`, batch(call("read", 0), call("pay", 5), call("pay", 4)))
	expect(t, p, nobody, "no_rule", batch(call("read", 0), call("wipe", 0)), "https://a.example/ | "+call("wipe", 0)+" | Content-Type: text/plain")
	expect(t, p, nobody, "ask", batch(call("read", 0), call("pay", 6)))
	expect(t, p, nobody, "budget", batch(call("pay", 5), call("pay", 5)))
}

func TestGitOverBothProtocols(t *testing.T) {
	const when = `when = git.repo == "acme/app" && (git.operation == "fetch" || git.refs == ["refs/heads/agent"]); }; `
	p := compile(t, `allow "h" {; hosts = ["g.example"]; `+when+`allow "s" {; protocol = "ssh"; hosts = ["g.example"]; `+when+`ask "push" {; when = git.operation == "push"; }`)
	for _, scheme := range []string{"https", "ssh"} {
		expect(t, p, nobody, "ask", scheme+"://g.example/Acme/app.git | push refs/heads/agent")
		expect(t, p, nobody, "no_rule", scheme+"://g.example/acme/app | push refs/heads/agent refs/heads/main", scheme+"://g.example/acme/other | push refs/heads/agent")
	}
	const receive = "POST https://g.example/acme/app.git/git-receive-pack | "
	expect(t, p, nobody, "allow", "ssh://g.example/acme/app", "https://g.example/acme/app.git/info/refs?service=git-receive-pack", receive+"0000")
	expect(t, p, nobody, "no_rule", receive+"junk", "https://g.example/acme/app")
	for _, facts := range []*git.Facts{nil, {Repo: "acme/app", Operation: git.Push, Pending: true}} {
		if got := word(p.Decide(nobody, &Query{Protocol: SSH, Host: "g.example", Port: 22, Git: facts})); got != "allow" {
			t.Errorf("opening with %+v: %s", facts, got)
		}
	}
}

func TestSQL(t *testing.T) {
	p := compile(t, `
		allow "reads" {; protocol = "postgres"; hosts = ["db.example"]; databases = ["crm*"]; read_only = true; }
		allow "notes" {; protocol = "postgres"; hosts = ["db.example"]; databases = ["crm"]; when = sql.tables == ["notes"]; }
		deny "cards" {; when = contains(sql.tables, "cards"); }`)
	const db = "postgres://db.example/crm"
	expect(t, p, nobody, "allow", db, db+"2 | select * from users", db+" | insert into notes values (1)")
	expect(t, p, nobody, "rule", db+" | delete from users", db+" | select * from cards", db+" | do $$ begin end $$")
	expect(t, p, nobody, "no_rule", "postgres://db.example/hr")
}

func TestAWS(t *testing.T) {
	p := compile(t, `allow "a" {; hosts = ["*.s3.amazonaws.com"]; when = aws.bucket == "mine" && aws.action == "PutObject" && startswith(aws.key, "out/"); }`)
	expect(t, p, nobody, "allow", "PUT https://mine.s3.amazonaws.com/out/a")
	expect(t, p, nobody, "no_rule", "PUT https://theirs.s3.amazonaws.com/out/a", "PUT https://mine.s3.amazonaws.com/out/a?acl", "PUT https://mine.s3.amazonaws.com/in/a")
}

func TestPassthrough(t *testing.T) {
	const pinned = `allow "all" {; hosts = ["*.example"]; }; allow "pinned" {; hosts = ["a.example"]; passthrough = true; }; `
	p := compile(t, pinned)
	if !p.Route(nobody, "a.example", 443).Passthrough || p.Route(nobody, "b.example", 443).Passthrough || p.Route(nobody, "a.example", 80).Passthrough {
		t.Error("only the named host and port are passed through")
	}
	if d := p.Try(nobody, query("https://a.example/")); !d.Passthrough || d.Rule.Name != "pinned" {
		t.Errorf("%+v", d)
	}
	if p.Decide(nobody, &Query{Protocol: HTTP, Host: "b.example", Port: 443}).Refusal == nil {
		t.Error("a plain allow passes a connection unread")
	}
	for _, deny := range []string{`paths = ["/admin/x"]`, `methods = ["DELETE"]`, `when = request.json.x == 1`} {
		expect(t, compile(t, pinned+`deny "d" {; `+deny+`; }`), nobody, "rule", "https://a.example/")
	}
}

func TestInspectSettings(t *testing.T) {
	p := compile(t, open+`
		inspect {; max_transfer = "1MB"; }
		allow "loose" {; hosts = ["a.example"]; paths = ["/x/**"]; inspect {; secrets = "off"; max_transfer = 0; }; }
		allow "less" {; hosts = ["a.example"]; paths = ["/x/y"]; inspect {; secrets = "flag"; }; }`)
	for path, want := range map[string]string{"/": "deny 1000000", "/x": "off 0", "/x/y": "flag 1000000", "/x/../z": "deny 1000000"} {
		if in := p.Decide(nobody, query("https://a.example"+path)).Inspect; fmt.Sprint(in.Secrets, " ", in.MaxTransfer) != want || in.Unscannable != Flag || in.LargeTransfer != 100<<20 {
			t.Errorf("%s: %+v, want %s", path, in, want)
		}
	}
}

func TestReachAndRoute(t *testing.T) {
	p := compile(t, `
		allow "wild" {; hosts = ["**.cdn.example", "www.cdn.example"]; when = request.path != "/"; }
		allow "roomy" {; hosts = ["*.big.example"]; label_budget = "4KiB"; dns_types = ["txt"]; }
		allow "db" {; protocol = "postgres"; hosts = ["db.cdn.example"]; }
		allow "trusted" {; hosts = ["t.example"]; when = contains(sandbox.labels, "trusted"); }
		deny "pii" {; hosts = ["*.big.example"]; when = contains(sandbox.labels, "pii"); }
		deny "half" {; hosts = ["half.cdn.example", "both.cdn.example"]; ports = [80]; }
		deny "rest" {; hosts = ["both.cdn.example"]; ports = ["400-500"]; }
		deny "d" {; hosts = ["deny.example", "www.cdn.example"]; when = request.json.x == 1; }
		ask "a" {; hosts = ["ask.example"]; }
		budget "b" {; hosts = ["budget.example"]; limit = 1; }`)
	marked := &Sandbox{Labels: []string{"pii", "trusted"}, Grants: []*Grant{must(NewGrant("g", "*.g.example", "", "")), must(NewGrant("h", "a.big.example", "", ""))}}
	for _, c := range []struct {
		s          *Sandbox
		host, want string
	}{
		{nobody, "a.b.cdn.example", "**.cdn.example a.b 1000 false []"}, {nobody, "www.cdn.example", "  0 false []"}, {nobody, "db.cdn.example", "  0 true []"},
		{nobody, "a.big.example", "*.big.example a 4096 false [16]"}, {nobody, "half.cdn.example", "**.cdn.example half 1000 false []"},
		{marked, "t.example", "  0 false []"}, {marked, "x.g.example", "*.g.example x 1000 false []"},
		{nobody, "both.cdn.example", ""}, {nobody, "t.example", ""}, {marked, "a.big.example", ""}, {nobody, "cdn.example", ""},
		{nobody, "deny.example", ""}, {nobody, "ask.example", ""}, {nobody, "budget.example", ""},
	} {
		r := p.Reach(c.s, c.host)
		if got := fmt.Sprintf("%s %s %d %v %v", r.Wildcard, r.Labels, r.LabelBudget, r.Nameless, r.Types); r.Allowed != (c.want != "") || r.Allowed && got != c.want {
			t.Errorf("%s: %+v, want %q", c.host, r, c.want)
		}
	}
	for port, want := range map[uint16]Protocol{443: HTTP, 5432: Postgres, 22: ""} {
		if got := p.Route(nobody, "db.cdn.example", port).Protocol; got != want {
			t.Errorf("port %d speaks %q", port, got)
		}
	}
}

func TestRefusalsQuoteNothingOfTheGuest(t *testing.T) {
	p := compile(t, `allow "a" {; hosts = ["*.example"]; methods = ["GET"]; paths = ["/v1/**"]; }`)
	d := p.Decide(nobody, query("HUSH https://hush.example/hush"))
	if text := d.Refusal.Error(); strings.Contains(strings.ToLower(text), "hush") || !strings.Contains(text, "GET /v1/**") {
		t.Error(text)
	}
}

func FuzzDecide(f *testing.F) {
	p := compile(f, open+`
		deny "path" {; paths = ["/admin/**"]; }
		deny "body" {; methods = ["PUT"]; when = request.form.a > 1 || request.query.a > 1 || mcp.tool == "x" || strcontains(request.body, "x"); }
		budget "b" {; amount = request.json.a; limit = 1; }`)
	f.Add("/a/..;/%2e", "a=1&_method=PUT", "application/json", "gzip", gzipped(`{"a":1}`))
	f.Add("/admin", "a[]=;", formType, "", "a=2&_method=PUT")
	f.Fuzz(func(t *testing.T, path, params, typ, encoding, body string) {
		q := query("POST https://a.example/")
		q.HTTP.Path, q.HTTP.Query, q.HTTP.Body = path, params, request.Bytes([]byte(body))
		q.HTTP.Header = http.Header{"Content-Type": {typ}, "Content-Encoding": {encoding}}
		d := p.Decide(nobody, q)
		if d.Refusal == nil && (strings.HasPrefix(path, "/admin/") || len(d.Charges) != 1 || d.Charges[0].Amount < 0) {
			t.Fatalf("%+v", d)
		}
	})
}

func TestOwnInspectionWinsOverAPresets(t *testing.T) {
	const own = `allow "own" {; hosts = ["api.anthropic.com"]; inspect {; %s; }; }`
	for rules, want := range map[string]Mode{
		"":                                   Redact,
		`inspect { unscannable = "deny" }`:   Redact,
		`inspect { secrets = "deny" }`:       Deny,
		`inspect { secrets = "off" }`:        Off,
		fmt.Sprintf(own, `secrets = "flag"`): Flag,
		fmt.Sprintf(own, `except = ["0123456789ABCDEF"]`): Redact,
	} {
		p := compile(t, `use = ["anthropic", "npm"]; `+rules)
		got := p.Decide(nobody, query("POST https://api.anthropic.com/v1/messages | {}")).Inspect
		if got.Secrets != want || strings.Contains(rules, "except") != slices.Contains(got.Except, "0123456789abcdef") {
			t.Errorf("%s: %+v", rules, got)
		}
		if other := p.Decide(nobody, query("https://registry.npmjs.org/a")).Inspect; other.Secrets == Redact {
			t.Errorf("%s: npm's secrets are redacted too", rules)
		}
	}
}
