package conformance

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

func TestContainment(t *testing.T) {
	l := lab.New(t)
	doctor := func(flags ...string) (faults string, ids []string, code int) {
		r := l.Weir(append([]string{"doctor", "--containment", "--json", "--config", l.Path("weir.hcl"), "--driver", lab.Driver, "--image", lab.Image}, flags...)...)
		var checks []struct{ ID, Group, Status string }
		if err := json.Unmarshal([]byte(r.Stdout), &checks); err != nil {
			t.Fatal(r)
		}
		for _, c := range checks {
			if ids = append(ids, c.ID); c.Status != "ok" {
				t.Log(r)
				faults += fmt.Sprintf("%s/%s: %s. ", c.Group, c.ID, c.Status)
			}
		}
		return faults, ids, r.Code
	}

	faults, ids, code := doctor("--workspace-size", "16M", "--volume", "home:~:16M")
	t.Log("checked:", ids)
	equal(t, "the status", code, 0)
	if lab.Driver != "namespace" {
		equal(t, "faults", faults, "")
		equal(t, "the VMM was checked", strings.Contains(fmt.Sprint(ids), "vmm-jail vmm-seccomp"), true)
		return
	}
	equal(t, "faults", faults, "kernel/own-kernel: warn. ")

	// The control: it does see what is there.
	faults, _, code = doctor("--user", "root", "--mount", l.Write("token", "x")+":/run/secrets/token")
	equal(t, "faults", faults, "orchestration/tokens: fail. runtime/user: fail. kernel/own-kernel: warn. ")
	equal(t, "the status", code, 1)
}
