package test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const stateRules = `
credential "token" "pay" {
  env    = "PAY_KEY"
  hosts  = ["api.example.com"]
  secret = env("PAY_KEY")
}
policy "p" {
  credentials = ["pay"]
  allow "api" { hosts = ["api.example.com"] }
}`

func stateLab(t *testing.T) *lab.Lab {
	t.Parallel()
	l := lab.New(t)
	l.Origin("api.example.com", nil)
	l.Setenv("PAY_KEY", "pay-7Hq2Lm9Xc4Vb8Nz1Rt6Yp3Ws5Kd0Fg")
	l.Rules(stateRules)
	return l
}

// withState runs a command that is given the daemon's files.
func withState(l *lab.Lab, args ...string) lab.Result {
	l.T.Helper()
	return l.Weir(append(args, "--config", "weir.hcl", "--rules", "rules.hcl", "--log", l.LogPath())...)
}

func payFrom(s *lab.Sandbox) lab.Result {
	return s.Exec(`curl -sS --fail-with-body -H "Authorization: Bearer $PAY_KEY" https://api.example.com/`)
}

func stateOf(l *lab.Lab, id string) (sb api.Sandbox) {
	l.T.Helper()
	mustDo(l, json.Unmarshal([]byte(l.Weir("show", "--json", id).OK()), &sb))
	return sb
}

func mustDo(l *lab.Lab, err error) {
	if l.T.Helper(); err != nil {
		l.T.Fatal(err)
	}
}

// stateFiles has the content of the state folder's files, but for its machines'.
func stateFiles(l *lab.Lab) map[string]string {
	files := map[string]string{}
	_ = filepath.WalkDir(l.Path("state"), func(path string, e fs.DirEntry, err error) error {
		if err == nil && e.Name() == "machines" {
			return fs.SkipDir
		} else if err == nil && e.Type().IsRegular() {
			text, _ := os.ReadFile(path)
			files[path] = string(text)
		}
		return nil
	})
	return files
}

func TestDamagedStateIsNamedAndNothingIsDestroyed(t *testing.T) {
	l := stateLab(t)
	d := l.Serve()
	s := d.Create()
	s.Exec("echo work >~/note").OK()
	payFrom(s).OK()
	l.Weir("credential", "revoke", s.ID, "pay").OK()
	d.Stop().OK()

	for _, name := range []string{"state.db", "ca/authority.pem", "secrets.key"} {
		path := l.Path("state/" + name)
		sound, err := os.ReadFile(path)
		mustDo(l, err)
		for kind, content := range map[string][]byte{
			"missing": nil, "empty": {}, "cut short": sound[:min(len(sound)/2, 3*os.Getpagesize())], "garbage": bytes.Repeat([]byte("x"), len(sound)),
		} {
			if mustDo(l, os.Remove(path)); content != nil {
				mustDo(l, os.WriteFile(path, content, 0o600))
			}
			before := stateFiles(l)
			if r := withState(l, "serve").Fails(path, "weir restore"); strings.Contains(r.Stderr, "goroutine") {
				t.Errorf("%s is %s: %v", name, kind, r)
			}
			if kind == "missing" {
				withState(l, "doctor", "--driver", lab.Driver).Fails(path, "weir restore")
			}
			if !maps.Equal(before, stateFiles(l)) {
				t.Errorf("%s is %s, and the state folder was changed", name, kind)
			}
			mustDo(l, os.WriteFile(path, sound, 0o600))
		}
	}

	// The control: with its files back, the node is as it was.
	withState(l, "doctor", "--driver", lab.Driver).Has("the state file and the keys are sound")
	d.Start()
	s.Exec("cat ~/note").Has("work").OK()
	payFrom(s).Fails("revoked")
}

func TestASandboxWithADamagedMachineRecordIsKept(t *testing.T) {
	l := stateLab(t)
	d := l.Serve()
	s, other := d.Create(), d.Create()
	d.Stop().OK()
	records, _ := filepath.Glob(l.Path("state/machines/*/" + s.ID + "/*.json"))
	sound, err := os.ReadFile(records[0])
	mustDo(l, err)
	mustDo(l, os.WriteFile(records[0], nil, 0o600))
	withState(l, "doctor", "--driver", lab.Driver).Has(records[0])
	d.Start()
	d.WaitOutput(records[0] + " is damaged")
	if payFrom(other).OK(); stateOf(l, s.ID).State != api.StateFailed {
		t.Errorf("it is %s", stateOf(l, s.ID).State)
	}
	mustDo(l, os.WriteFile(records[0], sound, 0o600))
	l.Eventually("its adoption", func() bool { return stateOf(l, s.ID).State == api.StateRunning })
	payFrom(s).OK()
}

func TestAFirstStartThatWasKilledIsTakenUpAgain(t *testing.T) {
	l := stateLab(t)
	l.Write("state/state.db", "half a header")
	d := l.Serve()
	// Each round leaves what a start has made one step earlier.
	for _, name := range []string{"started.json", "secrets.key", "ca", "state.db"} {
		d.Stop().OK()
		for _, later := range []string{"started.json", "secrets.key", "ca", "state.db"} {
			if mustDo(l, os.RemoveAll(l.Path("state/"+later))); later == name {
				break
			}
		}
		d.Start()
	}
	payFrom(d.Create()).OK()
}
