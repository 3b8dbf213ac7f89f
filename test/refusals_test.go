package test

import (
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const getOnlyRules = `policy "p" {
  allow "api" {
    hosts   = ["api.example.com"]
    methods = ["GET"]
  }
}`

func TestAFailedCommandListsItsRefusals(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Origin("api.example.com", nil)
	rules := l.Rules(getOnlyRules)
	const silent = `echo out; for i in 1 2 3; do curl -fs -X PUT "https://api.example.com/$(printf 'a\342\200\256')$i"; done
		curl -fs https://other.example.com; getent hosts unknown.example.com >/dev/null; echo hello | curl -s telnet://api.example.com:25; `

	r := l.Run(silent + "exit 7")
	put := l.WaitFlow(api.Event{Method: "PUT"})
	r.Has("PUT api.example.com/a", "3 and 2 like it: "+put.Detail+" (no_rule, flow "+put.ID+")",
		"GET other.example.com/: ", "lookup unknown.example.com", "tcp api.example.com:25: ")
	if r.Code != 7 || r.Stdout != "out\n" || strings.Contains(r.Stderr, "\u202e") {
		t.Error(r)
	}
	if r := l.Run(silent + "exit 0"); r.Stderr != "" {
		t.Error("a command that succeeded:", r)
	}
	l.Do(l.Command("run", "--config", l.Path("weir.hcl"), "--rules", rules, "--driver", lab.Driver, "--", "curl", "-fs", "-X", "PUT", "https://api.example.com/unlogged")).
		Fails("PUT api.example.com/unlogged", "no_rule")

	d := l.Serve()
	s, neighbour := d.Create(), d.Create()
	s.Exec(silent + "exit 1").Fails("other.example.com")
	waiting := l.Start(s.Command("sh", "-c", "echo started; until [ -e /tmp/go ]; do sleep 0.05; done; exit 1"))
	waiting.WaitOutput("started")
	neighbour.Exec(silent + "exit 1").Fails("other.example.com")
	s.Exec("touch /tmp/go").OK()
	if r := waiting.Wait(); r.Stderr != "" {
		t.Error("an earlier command's refusals, or a neighbour's:", r)
	}

	r = s.Exec(`for i in $(seq 25); do curl -fs https://h$i.example.com; done`).Fails("earlier, not shown", "h25.example.com")
	if n := strings.Count(r.Stderr, "\n"); n != api.MaxExecRefusals+2 {
		t.Errorf("%d lines: %s", n, r)
	}
}
