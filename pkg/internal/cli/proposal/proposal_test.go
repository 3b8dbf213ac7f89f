package proposal

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/policy"
)

const sound = `locals { host = "api.example.com" }
credential "token" "k" {
  env    = "KEY"
  hosts  = [local.host]
  secret = env("API_KEY") # é
}
policy "app" {
  credentials = ["k"]
  allow "api" { hosts = [local.host] }
  allow "db" {
    protocol = "tcp"
    hosts    = ["db.example.com"]
    ports    = [6379]
  }
}
upstream "inner" {
  hosts    = ["db.example.com"]
  networks = ["10.0.0.0/8"]
}
`

func TestTheSummaryHasTheWholeReachAndSecretsMoveToFiles(t *testing.T) {
	for _, text := range []string{sound, "\xef\xbb\xbf" + strings.ReplaceAll(sound, "\n", "\r\n")} {
		p, err := Review("app.hcl", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		want := `[[sends env("API_KEY") to api.example.com] [reaches api.example.com] [reaches WITHOUT INSPECTION: db.example.com] ` +
			`[opens the networks [10.0.0.0/8] to db.example.com, FOR EVERY POLICY that allows those hosts]]`
		if got := fmt.Sprint(p.Summary); got != want || p.Policy != "app" || fmt.Sprint(p.Secrets()) != "[API_KEY]" {
			t.Errorf("policy %s, secrets %v, summary %s", p.Policy, p.Secrets(), got)
		}
		installed, err := policy.Parse("app.hcl", p.Text("/k/${a}"))
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(installed.Credentials["k"].Sources()); got != `[file("/k/${a}/API_KEY")]` {
			t.Errorf("it is installed with %s", got)
		}
	}
}

func TestWhatReachesFurtherIsRefused(t *testing.T) {
	for _, c := range [][3]string{
		{`env("API_KEY")`, `exec("true")`, "only as env"},
		{`env("API_KEY")`, `file("key")`, "only as env"},
		{`env("API_KEY")`, `env(local.host)`, "only as env"},
		{`env("API_KEY")`, `env("../other/KEY")`, "only as env"},
		{`env("API_KEY")`, `env(["A"]...)`, "only as env"},
		{`locals {`, "locals { s = [for x in [1] : vault(\"a\", \"b\")] }\nlocals {", "only as env"},
		{`"token"`, `"aws"`, "type token only"},
		{`networks =`, "proxy = \"http://proxy.example.com\"\nnetworks =", "only hosts and networks"},
		{`upstream "inner"`, `ruleset "npm"`, "no ruleset block"},
		{`upstream "inner"`, `detector "d"`, "no detector block"},
		{`["k"]`, `["k", "the-operators"]`, "the-operators"},
		{`locals {`, "policy \"second\" {}\nlocals {", "one policy"},
		{`locals {`, "test \"t\" {\nrequest = \"GET https://other.example.com/\"\nexpect = \"allow\"\n}\nlocals {", "fails"},
	} {
		if _, err := Review("app.hcl", []byte(strings.Replace(sound, c[0], c[1], 1))); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("with %s: %v", c[1], err)
		}
	}
}
