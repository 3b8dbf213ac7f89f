package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const systemsRules = `
credential "kubernetes" "prod" {
  hosts      = ["k8s.example"]
  kubeconfig = "absent"
}
policy "p" {
  use         = ["kubernetes-read"]
  credentials = ["prod"]
  allow "shop" {
    protocol  = "mysql"
    hosts     = ["my.example"]
    databases = ["shop"]
  }
  allow "any" {
    protocol = "mysql"
    hosts    = ["open.example"]
  }
  deny "hr" { databases = ["hr"] }
  allow "cache" {
    protocol  = "redis"
    hosts     = ["redis.example"]
    read_only = true
    commands  = ["config get", "EVAL_RO"]
  }
  allow "web" {
    hosts    = ["web.example"]
    upgrades = ["spdy/3.1"]
  }
}
`

func TestRulesForSystems(t *testing.T) {
	const cluster = "https://k8s.example:6443"
	text := systemsRules
	for want, samples := range map[string][][2]string{
		KindAllow: {
			{cluster + "/api/v1/pods?watch=1"}, {cluster + "/api/v1/namespaces/a/pods/b/log"}, {cluster + "/apis/apps/v1"},
			{"POST " + cluster + "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"},
			{"mysql://my.example/shop", `sql = "delete from shop.t"`}, {"mysql://open.example", `sql = "select 1 from other.t"`},
			{"redis://redis.example", `command = "CONFIG GET x"`}, {"redis://redis.example", `command = "eval_ro x 0"`},
			{"https://web.example", `headers = { upgrade = "SPDY/3.1" }`},
		},
		KindDeny: {
			{cluster + "/api/v1/secrets"}, {cluster + "/api/v1/namespaces/a/pods/b/exec"}, {"DELETE " + cluster + "/api/v1/pods"}, {cluster + "/logs/"},
			{"POST " + cluster + "/api/v1/namespaces/a/serviceaccounts/b/token"}, {cluster + "/api/v1/pods", `headers = { impersonate-user = "a" }`},
			{"https://other.example/api/v1/pods"},
			{"mysql://my.example/shop", `sql = "select 1 from other.t"`}, {"mysql://my.example/shop", `sql = "execute a"`},
			{"mysql://open.example", `sql = "select 1 from hr.t"`}, {"mysql://open.example", `sql = "not sql"`},
			{"redis://redis.example", `command = "CONFIG SET x y"`}, {"redis://redis.example", `command = "SET x y"`}, {"redis://redis.example", `command = "MONITOR"`},
			{"https://web.example", `headers = { upgrade = "tcp" }`},
		},
	} {
		for i, s := range samples {
			text += fmt.Sprintf("test \"%s %d\" {\nrequest = %q\n%s\nexpect = %[1]q\n}\n", want, i, s[0], s[1])
		}
	}
	runTests(t, must(Parse("rules.hcl", []byte(text))))
}

func TestABaselineSeesThroughNoUpgrade(t *testing.T) {
	p := must(must(Parse("rules.hcl", []byte(systemsRules+"baseline \"b\" {\ninspect { secrets = \"deny\" }\n}"))).Policy("p"))
	for upgrade, refused := range map[string]bool{"SPDY/3.1": true, "": false} {
		q := must(Sample{Request: "https://web.example", Header: map[string][]string{"Upgrade": {upgrade}}}.Query())
		if d := p.Decide(&Sandbox{}, q); (d.Refusal != nil) != refused {
			t.Errorf("%q: %v", upgrade, d.Refusal)
		}
	}
}

func TestNamingMoreWidensTheRules(t *testing.T) {
	for was, example := range map[string]string{`upgrades = ["spdy/3.1"]`: "SPDY/3.1", `, "EVAL_RO"`: "EVAL_RO"} {
		old := must(Parse("rules.hcl", []byte(strings.Replace(systemsRules, was, "", 1))))
		if got := fmt.Sprintf("%+v", Compare(old, must(Parse("rules.hcl", []byte(systemsRules))), time.Now())); !strings.Contains(got, "newly allowed") || !strings.Contains(got, example) {
			t.Errorf("%s: %s", was, got)
		}
	}
}
