package policy

import (
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// folder writes files, given as names and texts, and returns their folder.
func folder(t testing.TB, files ...string) string {
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(dir, files[i])
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(files[i+1], "; ", "\n")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func only(src string) *Policy { return must(must(parse(src)).Policy("")) }

func TestNothingLoosensABaseline(t *testing.T) {
	const base = `baseline "b" {; deny "banned" { hosts = [".banned.example"] }; deny "admin" {; hosts = ["a.example"]; paths = ["/admin/**"]; }
		ask "deletes" { methods = ["DELETE"] }; budget "few" {; methods = ["PUT"]; limit = 0; }; inspect {; secrets = "redact"; max_transfer = 10; except = ["jwt"]; }; }; `
	team := inPolicy(`allow "all" {; hosts = ["**"]; inspect {; secrets = "off"; max_transfer = 0; except = ["jwt", "private-key"]; }; }; inspect { secrets = "flag" }`)
	for want, text := range map[string]string{
		"rule": "https://x.banned.example/", "ask": "DELETE https://a.example/", "budget": "PUT https://a.example/", "allow": "https://a.example/",
	} {
		expect(t, only(team), nobody, "allow", text)
		expect(t, only(base+team), nobody, want, text)
	}
	if got := only(base+team).Try(nobody, query("https://a.example/")).Inspect; got.Secrets != Redact || got.MaxTransfer != 10 || strings.Join(got.Except, "") != "jwt" {
		t.Errorf("%+v", got)
	}
	granted := &Sandbox{Grants: []*Grant{must(NewGrant("g", "**.example", "", ""))}}
	for _, p := range []*Policy{only(base + inPolicy("")), must(parse(base)).Vacant("gone")} {
		expect(t, p, granted, "allow", "https://a.example/")
		expect(t, p, granted, "rule", "https://banned.example/", "https://a.example/admin")
	}
}

func TestAnUnreadConnectionCannotStepAroundABaseline(t *testing.T) {
	for allow, request := range map[string]string{
		`passthrough = true`: "https://a.example/", `protocol = "tcp"; ports = [443]`: "tcp://a.example:443", `protocol = "udp"; ports = [443]`: "udp://a.example:443",
	} {
		team := inPolicy(`allow "raw" {; hosts = ["a.example"]; ` + allow + `; }`)
		for floor, refuses := range map[string]bool{
			`deny "d" { paths = ["/admin"] }`: true, `ask "k" { when = request.json.amount > 1 }`: true, `inspect { secrets = "flag" }`: true,
			`budget "b" {; meter = "tokens"; limit = 1; }`: true, `deny "d" { protocol = "ssh" }`: true,
			`deny "d" {; hosts = ["b.example"]; paths = ["/admin"]; }`: false, `deny "d" {; ports = [80]; paths = ["/admin"]; }`: false,
			`budget "b" {; meter = "bytes"; limit = 1; }`: false, `inspect { max_transfer = 1 }`: false, `deny "d" {; monitor = true; paths = ["/a"]; }`: false,
		} {
			rules := must(parse(`baseline "b" {; ` + floor + `; }; ` + team))
			expect(t, must(rules.Policy("")), nobody, map[bool]string{true: "rule", false: "allow"}[refuses], request)
			if got := rules.Warnings().Error(); strings.Contains(got, "[uninspected]") != refuses {
				t.Errorf("%s under %s: %s", allow, floor, got)
			}
			expect(t, only(`baseline "b" {; uninspected = ["a.example"]; `+floor+`; }; `+team), nobody, "allow", request)
		}
		expect(t, only(`baseline "b" {; uninspected = ["a.example"]; deny "d" { hosts = ["a.example"] }; }; `+team), nobody, "rule", request)
	}
}

func TestLists(t *testing.T) {
	const blocks = `list "bad" { file = "bad.txt" }; list "good" { file = "good.txt" }; `
	load := func(good, body string) (*Rules, error) {
		return Load(folder(t, "r.hcl", blocks+inPolicy(body), "bad.txt", "evil.example; no good; 192.0.2.0/25; x.partner.example", "good.txt", good))
	}
	const body = `allow "partners" { hosts = concat(list.good, ["a.example"]) }; deny "feed" { hosts = list.bad }`
	rules := must(load("partner.example; 192.0.2.0/24", body))
	p := must(rules.Policy(""))
	expect(t, p, nobody, "allow", "https://partner.example/", "https://a.b.partner.example/", "https://a.example/", "https://192.0.2.200/")
	expect(t, p, nobody, "rule", "https://evil.example/", "https://a.b.evil.example/", "https://y.x.partner.example/", "tcp://192.0.2.1:22")
	expect(t, p, nobody, "no_rule", "https://notevil.example/", "https://xpartner.example/", "https://198.51.100.1/")
	if r := p.Reach(nobody, "a.b.partner.example"); r.Labels != "a.b" || r.LabelBudget != DefaultLabelBudget || p.Reach(nobody, "partner.example").Wildcard != "" {
		t.Errorf("names below an entry are the guest's choice: %+v", r)
	}
	if r := p.Reach(nobody, "beacon.evil.example"); r.Allowed || r.Rule == nil || r.Rule.Name != "feed" {
		t.Errorf("a lookup that no allow covers: %+v", r)
	}
	for address, want := range map[string]string{"192.0.2.1": "rule", "192.0.2.200": "allow"} {
		q := query("https://a.example/")
		if q.Resolved = []netip.Addr{netip.MustParseAddr(address)}; word(p.Decide(nobody, q)) != want || p.Reach(nobody, q.Host, q.Resolved...).Allowed != (want == "allow") {
			t.Errorf("a name at %s: want %s", address, want)
		}
	}
	if bad := rules.Lists()[0].Set; bad.Bad != 1 || bad.BadLines[0].Number != 2 {
		t.Errorf("%+v", bad.BadLines)
	}
	if must(load("partner.example", body)).Hash == rules.Hash {
		t.Error("a list's entries leave the hash")
	}
	for want, c := range map[string][2]string{
		"line 2":          {"partner.example; oh no", body},
		"speaks tcp":      {"partner.example", body + `; allow "t" {; protocol = "tcp"; hosts = ["*.partner.example"]; ports = [443]; }`},
		"Unsupported att": {"", `deny "d" { hosts = list.bda }`},
	} {
		if _, err := load(c[0], c[1]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTimes(t *testing.T) {
	for attributes, times := range map[string]map[string]bool{
		`expires = "2027-01-31"`:                           {"2027-01-31 23:59:59": true, "2027-02-01": false},
		`expires = "2027-01-31"; zone = "Asia/Tokyo"`:      {"2027-01-31 14:59": true, "2027-01-31 15:00": false},
		`expires = "2027-01-31T12:00:00+01:00"`:            {"2027-01-31 10:59": true, "2027-01-31 11:00": false},
		`days = ["Fri-Mon"]; zone = "UTC"`:                 {"2027-03-05": true, "2027-03-08 23:59": true, "2027-03-09": false},
		`hours = "09:00-17:00"; zone = "Europe/Berlin"`:    {"2027-01-04 08:00": true, "2027-01-04 07:59": false, "2027-07-05 07:00": true, "2027-07-05 15:00": false},
		`days = "fri"; hours = "22:00-6:00"; zone = "UTC"`: {"2027-03-05 22:00": true, "2027-03-06 05:59": true, "2027-03-05 05:00": false, "2027-03-06 22:00": false},
	} {
		allow, deny := compile(t, `allow "a" {; hosts = ["a.example"]; `+attributes+`; }`), compile(t, open+`deny "d" {; `+attributes+`; }`)
		for at, holds := range times {
			s := &Sandbox{Now: must(ParseTime(at, time.UTC))}
			expect(t, allow, s, map[bool]string{true: "allow", false: "no_rule"}[holds], "https://a.example/")
			expect(t, deny, s, map[bool]string{true: "rule", false: "allow"}[holds], "https://a.example/")
			if allow.Reach(s, "a.example").Allowed != holds || deny.Reach(s, "a.example").Allowed == holds {
				t.Errorf("%s at %s: a lookup differs", attributes, at)
			}
		}
	}
}

func TestNoRuleChangesBeforeNextChange(t *testing.T) {
	p := compile(t, `deny "d" {; days = "sat-sun"; hours = ["01:30-02:30", "23:00-00:15"]; zone = "Europe/Berlin"; expires = "2027-10-31 03:10"; }`)
	random := rand.New(rand.NewPCG(3, 4))
	for _, shift := range []string{"2027-03-27", "2027-10-30"} {
		for range 200 {
			from := must(ParseTime(shift, time.UTC)).Add(time.Duration(random.Int64N(int64(26 * time.Hour))))
			next := p.NextChange(from)
			for at := from; at.Before(next); at = at.Add(time.Minute) {
				if p.rules[0].InForce(at) != p.rules[0].InForce(from) {
					t.Fatalf("from %v it changes at %v, before %v", from, at, next)
				}
			}
			if !next.After(from) {
				t.Fatalf("after %v comes %v", from, next)
			}
		}
	}
}

func TestNotesReachTheRecord(t *testing.T) {
	p := compile(t, `allow "a" {; hosts = ["a.example"]; description = "d"; owner = "o"; ticket = 12; expires = "2027-01-31"; }`)
	ev := api.Event{Rule: "a", RuleAt: "t.hcl:2"}
	if p.Annotate(&ev); ev.RuleDescription+ev.RuleOwner+ev.RuleTicket+ev.RuleExpires != "do122027-01-31" {
		t.Errorf("%+v", ev)
	}
}

func TestIncludes(t *testing.T) {
	dir := folder(t, "main.hcl", `include = ["teams/*", "main.hcl"]`, "teams/a/a.hcl", `policy "a" {}; include = "../../shared"`, "teams/b.hcl", `policy "b" { use = ["s"] }`,
		"teams/README.md", "junk", "shared/s.hcl", `ruleset "s" {}`, "teams/a/old/x.hcl", "junk", "_drafts/x.hcl", "junk", ".git/x.hcl", "junk")
	rules := must(Load(dir))
	if warnings := rules.Warnings(); len(rules.Names()) != 2 || len(warnings) != 1 || !strings.Contains(warnings.Error(), `include = ["teams/a/old"]`) {
		t.Errorf("%v, and %v", rules.Names(), warnings)
	}
	if again := must(rules.Bundle.Compile(FromFile)); again.Hash != rules.Hash {
		t.Error("the bundle compiles to other rules")
	}
	if _, err := Load(folder(t, "main.hcl", `include = ["taems"]`)); err == nil || !strings.Contains(err.Error(), "no rule file at") {
		t.Error(err)
	}
}

func TestWhatCanNeverMatchIsReported(t *testing.T) {
	for attribute, want := range map[string]string{
		`methods = ["DELET"]`: `did you mean "DELETE"`, `methods = ["ANY"]`: "leave the methods out", `methods = ["propfind"]`: "",
		`hosts = ["“evil.example”"]`: "smart quote", `hosts = ["evil–site.example"]`: "dash", `hosts = ["any"]`: `"**" is any host`, `hosts = ["ru"]`: `".ru"`,
		`hosts = ["0.0.0.0"]`: "one address", `hosts = ["evil.con"]`: `".com"`, `hosts = ["*.evil.example"]`: "misses deeper names",
		`hosts = ["*.evil.example", "**.evil.example", "a.corp", ".zip", "bücher.example", "localhost"]`: "",
		`paths = ["/secret "]`: "ends with a space", "paths = [\"/a\u00a0b\"]": "no-break space", `paths = ["/admin/.*"]`: "only * and **", `paths = ["/a, /b"]`: "of its own",
		`paths = ["/users/:id"]`: "as it stands", `paths = ["/(a|b)"]`: "as it stands", `paths = ["/a/*.tgz", "/v1/m:generate", "/.env", "/my files", "/**/id_rsa.*", "/**/.*"]`: "",
		`databases = ["crm "]`: "space",

		`when = request.method == "delete"`: "upper case", `when = contains(["GET", "DELET"], request.method)`: `"DELETE"`, `when = request.host == "https://a.example"`: "bare name",
		`when = request.host == "*.a.example"`: "only in glob()", `when = startswith(request.path, "admin")`: "begins with a slash", `when = request.path == "/secret "`: "space",
		`when = request.port == 70000`: "65535", `when = sandbox.policy == "q"`: "never that", `when = git.operation == "pull"`: "never that",
		`when = contains(git.refs, "main")`: "refs/heads/main", `when = git.repo == "Acme/App"`: "lower case", `when = sql.command == "drop"`: "upper case",
		`when = sql.command == "DROP TABLE"`: "first word", `when = contains(sql.tables, "public.users")`: "schema", `when = aws.action == "s3:DeleteObject"`: "no service",
		`when = mcp.method == "tool/call"`: "tools/call", `when = lower(request.headers.x) == "Yes"`: "other case", `when = request.json.role == "“admin”"`: "smart quote",
		`when = graphql.operation == "Mutation"`: "never that",
		`when = lower(request.method) == "delete" && glob("*.example", request.host) && strcontains(request.body, " a ") && request.json.x == "*" && sql.command == "DROP"`: "",
	} {
		got := must(parse(inPolicy(open + `deny "d" {; ports = [1]; ` + attribute + `; }`))).Warnings().Error()
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s\ngot %s\nwant %q", attribute, got, want)
		}
	}
}

func TestMoreWarnings(t *testing.T) {
	const proxied = `upstream "all" {; hosts = ["**"]; proxy = ["http://a.example:1", "http://b.example:1"]; }; `
	const typo = `deny "d" { methods = ["DELET"] }`
	for src, want := range map[string]string{
		``: "no-policy", `ruleset "s" {}; ` + inPolicy(""): "unused-ruleset",
		inPolicy(open + `allow "part" {; hosts = ["a.example"]; paths = ["/a"]; }`):                                              "redundant",
		inPolicy(open + `allow "same" { hosts = ["A.example"] }`):                                                                "redundant",
		inPolicy(open + `allow "part" {; hosts = ["a.example"]; label = "l"; }`):                                                 "",
		inPolicy(`allow "a" {; hosts = ["a.example"]; paths = ["/a"]; }; allow "b" {; hosts = ["a.example"]; paths = ["/A"]; }`): "",
		inPolicy(`deny "d" { expires = "2027-01-14" }`):                                                                          "expires",
		inPolicy(`deny "d" { expires = "2026-12-01" }`):                                                                          "expires",
		inPolicy(`deny "d" { expires = "2027-01-16" } # weir:accept expires`):                                                    "",
		proxied + `upstream "ca" {; hosts = ["a.example"]; client_cert = env("C"); client_key = env("K"); }; ` + inPolicy(""):    "upstream-override",
		proxied + `upstream "in" {; hosts = ["a.example"]; networks = ["10.0.0.0/8"]; }; ` + inPolicy(""):                        "",
		`baseline "b" {; inspect { secrets = "deny" }; }; ` + inPolicy(`inspect { secrets = "off" }`):                            "below-baseline",
		inPolicy(typo + ` # weir:accept never-matches`):                                                                          "",
		inPolicy(`// weir:accept never-matches, since; # it is ours; ` + typo):                                                   "",
		inPolicy(`# weir:accept never-matches; ` + typo + `; ` + strings.Replace(typo, `"d"`, `"e"`, 1)):                         "never-matches",
		inPolicy(`# weir:accept redundant; deny "d" {}`):                                                                         "needless-accept",
	} {
		var codes []string
		for _, w := range must(parse(src)).WarningsAt(must(ParseTime("2027-01-01 12:00", time.UTC))) {
			codes = append(codes, string(w.Code))
		}
		if got := strings.Join(codes, " "); got != want {
			t.Errorf("%s\ngot %q, want %q", src, got, want)
		}
	}
}

func TestAdviceKeepsWhatWasMeant(t *testing.T) {
	deny := func(attribute string) string { return inPolicy(`deny "d" {; ` + attribute + `; }`) }
	for src, want := range map[string]string{
		deny(`hosts = ["10.0.0.0/255.0.0.0"]`): `"10.0.0.0/8"`, deny(`hosts = ["10.1.0.0 0.0.255.255"]`): `"10.1.0.0/16"`, deny(`hosts = ["10/8"]`): "as a CIDR",
		deny(`hosts = ["10.0.0.0/33"]`): "as a CIDR", deny(`hosts = ["10.0.0.1-10.0.0.9"]`): "as a CIDR", deny(`hosts = ["10.0.0.0/255.0.255.0"]`): "no one CIDR",
		`upstream "u" {; hosts = ["a"]; networks = ["10.0.0.0/255.0.0.0"]; }`: `"10.0.0.0/8"`,
		deny("hosts\u00a0= [\"a.example\"]"):                                  "no-break space", deny("hosts = [\"a\u00a0b.example\"]"): "no-break space",
		deny(`hosts = [“a.example”]`): "smart quote", deny(`expires = "31.01.2027"`): "2027-01-31", deny(`hours = "9-17"`): "09:00-17:30", deny(`days = "mon"`): "need a zone",
		deny(`days = "mon"; zone = "CEST"`): "not a time zone", `baseline "b" {; ` + open + `}`: "only restricts",
		`list "l" {}`: "a file or a url", `list "l" { url = "https://u:p@a.example" }`: "authorization", `upstream "u" {; hosts = ["a"]; resolvers = ["ns1"]; }`: "not an address",
	} {
		if _, err := parse(src); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v\nwant %s", src, err, want)
		}
	}
	if _, err := NewGrant("g", ".example.com", "", ""); err == nil || !strings.Contains(err.Error(), `"example.com" and "**.example.com"`) {
		t.Error(err)
	}
}
