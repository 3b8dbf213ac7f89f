//go:build kvm

package microvm

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// e2bPython is where tools/interop/e2b.sh installs E2B's SDK.
const e2bPython = "/var/cache/weir-dev/e2b/python/bin/python"

func TestE2BPausesForksAndSnapshots(t *testing.T) {
	if lab.Driver != "firecracker" {
		t.Skip("missing: Firecracker; run `make test-kvm`")
	}
	l := lab.New(t)
	l.Setenv("REAL_KEY", realKey)
	l.Rules(strings.Replace(rules, `allow "api" { hosts = [`, `allow "api" { hosts = ["other.example.com", `, 1))
	l.Settings(`e2b {
	  listen = "127.0.0.1:8300"
	  template "prepared" { snapshot = "ready" }
	  template "base" {
	    image   = "debian"
	    memory  = "192MiB"
	    scratch = "16MiB"
	  }
	}`)
	origin := l.Origin("api.example.com", nil)
	prepared := l.Serve().Create("--image", "debian", "--memory", "192M", "--scratch", "16M")
	prepared.Exec(`printf "the operator's" >/tmp/note`).OK()
	l.Weir("snapshot", prepared.ID, "--name", "ready").OK()
	l.Weir("rm", prepared.ID).OK()
	token := func(name string) string {
		return strings.TrimSpace(l.Weir("token", "add", name, "--role", "developer", "--policy", "agent", "--snapshot", "ready").OK())
	}

	script, _ := filepath.Abs("testdata/e2b_saving.py")
	cmd := l.Host.Command(lab.Need(t, e2bPython), script, token("other"))
	cmd.Env = append(cmd.Env, "E2B_API_KEY="+token("app"), "E2B_API_URL=http://127.0.0.1:8300", "E2B_SANDBOX_URL=http://127.0.0.1:8300")
	program := l.Start(cmd)
	for step := range 3 { // each has the lab's whole patience
		program.Until("another sandbox was checked", func() bool { return strings.Count(program.Stdout.String(), "\n") > step })
	}
	ids, got := strings.Fields(program.Wait().OK()), origin.Requests()
	if len(ids) != 3 || len(got) != 3 {
		t.Fatalf("%q made the requests %v", ids, got)
	}
	for i, id := range ids {
		if got[i].URI != "/"+id || got[i].Header.Get("Authorization") != "Bearer "+realKey {
			t.Errorf("the origin got %s with %q", got[i].URI, got[i].Header.Get("Authorization"))
		}
	}
	l.WaitFlow(api.Event{Sandbox: ids[1], Action: "sleep", Actor: "token:app"})
	l.WaitFlow(api.Event{Sandbox: ids[2], Action: "sleep"})
}
