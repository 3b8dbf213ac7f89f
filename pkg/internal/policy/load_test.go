package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func parse(src string) (*Rules, error) {
	return Parse("t.hcl", []byte(strings.ReplaceAll(src, "; ", "\n")))
}

func inPolicy(body string) string { return `policy "p" {; ` + body + `; }` }

const token = `credential "token" "key" {; env = "KEY"; hosts = ["a.example"]; secret = env("NOT_SET"); }; `

func TestErrors(t *testing.T) {
	allow := func(lines string) string { return inPolicy(`allow "a" {; hosts = ["a.example"]; ` + lines + `; }`) }
	for src, want := range map[string]string{
		allow(`method = ["GET"]`):                       `did you mean "methods"?`,
		allow(`methods = []`):                           "would match nothing",
		allow(`methods = ["GET, POST"]`):                "not one HTTP method",
		allow(`methods = "GET"`):                        "must be a list",
		allow(`ports = [0]`):                            "from 1 to 65535",
		allow(`protocol = "postgress"`):                 `did you mean "postgres"?`,
		allow(`protocol = "tcp"`):                       `needs "ports"`,
		allow(`read_only = true`):                       `needs protocol = "postgres"`,
		allow(`protocol = "ssh"; paths = ["/a"]`):       `needs protocol = "http"`,
		allow(`when = sql.command == "SELECT"`):         `needs protocol = "postgres"`,
		allow(`when = request.header.x == "1"`):         `did you mean "headers"?`,
		allow(`when = reply.json.x == 1`):               `unknown variable "reply"`,
		allow(`when = "request.size > 1"`):              "true or false is needed",
		allow(`when = env("X") == "1"`):                 `unknown function "env"`,
		allow(`passthrough = true; paths = ["/a"]`):     "not decrypted",
		allow(`passthrough = true; when = mcp.params`):  "not decrypted",
		allow(`monitor = true`):                         `unknown attribute "monitor"`,
		allow(`dns_types = ["HTTPS"]`):                  "cannot be opted in",
		allow(`inspect { except = ["nope"] }`):          `no detector "nope"`,
		inPolicy(`allow "a" {}`):                        `needs "hosts"`,
		inPolicy(`deny "a" { hosts = [] }`):             "would match nothing",
		inPolicy(`deny "a" { hosts = null }`):           "cannot be null",
		inPolicy(open + open):                           "already defined, at t.hcl:2",
		inPolicy(`use = ["nmp"]`):                       `no ruleset "nmp"`,
		inPolicy(`use = ["../presets/npm"]`):            "no ruleset",
		token + inPolicy(`credentials = ["keys"]`):      `did you mean "key"?`,
		inPolicy(`budget "b" {}`):                       `needs "limit"`,
		inPolicy(`budget "b" { limit = "1MiB" }`):       `meter = "bytes"`,
		inPolicy(`budget "b" { limit = 1e18 }`):         "at most",
		inPolicy(`react "r" { count = 2 }`):             "does nothing",
		inPolicy(`react "r" { reasons = ["secrets"] }`): `did you mean "secret"?`,
		inPolicy(`syscalls { deny = ["ptrac"] }`):       `did you mean "ptrace"?`,

		inPolicy(`budget "b" {; limit = 1; amount = reply.json.a + request.size; }`):                       "not from both",
		inPolicy(open + `allow "t" {; protocol = "tcp"; hosts = ["*.example"]; ports = ["400-500"]; }`):    `where allow "open" (t.hcl:2) speaks http`,
		`ruleset "s" {; budget "b" { limit = 1 }; }; ` + inPolicy(`use = ["s"]; budget "b" { limit = 1 }`): `has another budget "b"`,
		token + strings.Replace(token, `"key"`, `"two"`, 1) + inPolicy(`credentials = ["key", "two"]`):     "both set KEY",

		`ruleset "unused" { use = ["nope"] }`:                                     "no ruleset",
		`locals {; a = local.b; b = local.a; }`:                                   "refers to itself",
		`locals { a = requst.host }`:                                              `did you mean "request"?`,
		`locals { h = request.host }; ` + allow(`label = local.h`):                "cannot be worked out",
		`locals { s = env("X") }; ` + allow(`when = local.s == "x"`):              "is a secret",
		`upstream "u" {; hosts = ["a"]; networks = ["corp"]; }`:                   "not an address or a CIDR",
		`upstream "u" {; hosts = ["a"]; ca_file = "missing.pem"; }`:               "missing.pem",
		`upstream "u" {; hosts = ["a"]; proxy = "http://u:p@x"; }`:                "proxy_auth",
		`upstream "u" {; hosts = ["a"]; client_key = env("K"); }`:                 `needs "client_cert"`,
		`upstream "u" { hosts = ["a"] }; upstream "v" { hosts = ["A"] }`:          "only one block applies",
		inPolicy("") + `; test "t" {; request = "GET /x"; expect = "allow"; }`:    "write a request as",
		`test "t" {; policy = "q"; request = "https://a.test"; expect = "ask"; }`: "no policy",
	} {
		if _, err := parse(src); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v\nwant %s", src, err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	wild := func(host string) string { return inPolicy(fmt.Sprintf(`allow "a" { hosts = [%q] }`, host)) }
	const strangers = "strangers can have names"
	for src, want := range map[string]string{
		inPolicy(open + `deny "d" { hosts = ["**.example"] }`):                          `deny "d" (t.hcl:5) refuses all`,
		inPolicy(open + `deny "d" { paths = ["/a/**"] }; ask "k" { paths = ["/a/*"] }`): `ask "k" can never match`,
		inPolicy(open + `ask "k" { hosts = ["b.example"] }`):                            "no allow covers it",
		inPolicy(open + `deny "d" { when = 1 > 2 }`):                                    "always false",
		inPolicy(open + `deny "d" { hosts = ["*"] }`):                                   "is one label",
		inPolicy(open + `deny "d" { methods = ["PUT"] }; budget "b" { limit = 1 }`):     "",
		inPolicy(open + `deny "d" { monitor = true }`):                                  "",
		token + inPolicy(open):                                                          "no policy lists it",
		token + inPolicy(`credentials = ["key"]`):                                       `lets credential "key" out`,
		token + inPolicy(open+`credentials = ["key"]`):                                  "",
		inPolicy(`use = ["s3", "apt", "github-write"]`):                                 "",
		wild("10.1.2.3"): "until an upstream block",

		wild("*.github.io"): strangers, wild("**.amazonaws.com"): strangers, wild("*.s3.amazonaws.com"): strangers, wild("*.s3.*.amazonaws.com"): strangers,
		wild("**"): strangers, wild("*.com"): strangers, wild("*.co.uk"): strangers, wild("acme-*.herokuapp.com"): strangers, wild("*.blob.core.windows.net"): strangers,
		wild("*.stripe.com"): "", wild("**.corp.example"): "", wild("*.internal"): "", wild("reports.s3.*.amazonaws.com"): "", wild("acme.github.io"): "",
	} {
		if got := must(parse(src)).Warnings().Error(); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s\ngot %s\nwant %q", src, got, want)
		}
	}
}

func TestFolder(t *testing.T) {
	dir := t.TempDir()
	write := func(name, src string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(src, "; ", "\n")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := Load(dir); err == nil {
		t.Error("an empty folder is no set of rules")
	}
	first := inPolicy(`use = ["mine", "npm"]; deny "d" { when = anytrue([for x in [1] : local.large]) }`)
	write("a.hcl", first)
	write("b.HCL", `ruleset "mine" {; use = ["mine"]; allow "a" { hosts = local.hosts }; }; ruleset "npm" {}`)
	write("c.hcl", `locals {; hosts = [for n in ["a"] : "${n}.${local.domain}"]; domain = "example"; large = anytrue([for y in [0] : request.size > y + local.most]); most = 3; }`)
	write(".#a.hcl", "junk")
	write("a.hcl~", "junk")
	rules := must(Load(dir))
	p := must(rules.Policy("p"))
	expect(t, p, nobody, "allow", "https://a.example/ | abc")
	expect(t, p, nobody, "rule", "https://a.example/ | abcd")
	expect(t, p, nobody, "no_rule", "https://registry.npmjs.org/x")

	if write("a.hcl", "\ufeff"+strings.ReplaceAll(first, "; ", "\r\n")); must(Load(dir)).Hash != rules.Hash {
		t.Error("line ends change the hash")
	}
	if write("a.hcl", inPolicy("")); must(Load(dir)).Hash == rules.Hash {
		t.Error("a change leaves the hash")
	}
	write("a.hcl", inPolicy(`use = ["mine"]; oops = 1`))
	write("b.HCL", `ruleset "mine" {`)
	if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), "oops") || !strings.Contains(err.Error(), "b.HCL:1") || strings.Contains(err.Error(), "no ruleset") {
		t.Errorf("want the problems of both files, and none that follow from them: %v", err)
	}
}

func TestUpstream(t *testing.T) {
	rules := must(parse(`
		upstream "all" {; hosts = ["**"]; proxy = "http://proxy.example:3128"; proxy_auth = env("AUTH"); }
		upstream "corp" {; hosts = ["**.corp.example", "10.0.0.0/8"]; networks = ["10.0.0.0/8", "fd00::1"]; }
		upstream "db" {; hosts = ["db.corp.example"]; client_cert = file("c"); client_key = file("k"); }`))
	for host, want := range map[string]string{"a.test": "all", "192.0.2.1": "all", "a.corp.example": "corp", "10.1.1.1": "corp", "db.corp.example": "db"} {
		if u := rules.Upstream(host); u.Name != want {
			t.Errorf("%s goes by %s, want %s", host, u.Name, want)
		}
	}
	if all, db := rules.Upstream("a.test"), rules.Upstream("db.corp.example"); all.Proxies[0].Port() != "3128" || all.ProxyAuth == nil || db.ClientKey == nil || db.Proxied() {
		t.Errorf("%+v %+v", all, db)
	}
}

func runTests(t *testing.T, rules *Rules) {
	t.Helper()
	for _, test := range rules.Tests {
		if err := test.Run(); err != nil {
			t.Errorf("%s: %s: %v", test.At, test.Name, err)
		}
	}
}

func TestPresets(t *testing.T) {
	for _, name := range Presets() {
		rules := must(Parse(name, must(Preset(name))))
		runTests(t, rules)
		for _, expect := range []string{KindAllow, KindDeny} {
			// One that takes its hosts from credentials has its tests in systems_test.go.
			if name != "kubernetes-read" && !slices.ContainsFunc(rules.Tests, func(t *Test) bool { return t.expect == expect && t.policy.Name == name }) {
				t.Errorf("%s has no test that expects %s", name, expect)
			}
		}
	}
	compile(t, `use = ["`+strings.Join(Presets(), `", "`)+`"]`)
}

func TestExamples(t *testing.T) {
	for _, path := range append(must(Files("../../../rules/examples")), "../../../rules/examples/company") {
		rules := must(Load(path))
		if runTests(t, rules); len(rules.Tests) == 0 || len(rules.WarningsAt(comparedAt)) > 0 {
			t.Errorf("%s: %d tests, and warnings: %v", path, len(rules.Tests), rules.Warnings())
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(must(Preset("s3")))
	f.Add(must(os.ReadFile("../../../rules/examples/billing-agent.hcl")))
	f.Add(must(os.ReadFile("../../../rules/examples/coding-agent.hcl")))
	f.Fuzz(func(_ *testing.T, src []byte) {
		if rules, err := Parse("t.hcl", src); err == nil {
			_ = rules.Warnings()
			for _, test := range rules.Tests {
				_ = test.Run()
			}
		}
	})
}
