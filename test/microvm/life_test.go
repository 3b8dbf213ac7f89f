//go:build kvm

// Package microvm tries what only the firecracker driver can do. `make test-kvm`
// runs it, and imports the image "debian" for it from the recipe in vm/base.
package microvm

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const realKey = "sk_live_" + "microvm0123456789abcdefGHIJKLMN"

const rules = `
credential "token" "api" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("REAL_KEY")
}
policy "agent" {
  credentials = ["api"]
  allow "api" { hosts = ["api.example.com"] }
}`

// call trusts Weir's CA alone: reading every public root is slow under emulation.
const call = `curl -sS --cacert /etc/ssl/weir-ca.crt -H "Authorization: Bearer $KEY" https://api.example.com/`

// life is one sandbox and its descendants, since a boot is slow under emulation.
type life struct {
	*lab.Lab
	origin *lab.Origin
	daemon *lab.Daemon
	box    *lab.Sandbox
	// sleeper is a process that the sandbox started when it was new.
	sleeper string
}

// newLife starts a daemon with these rules, and their origin.
func newLife(t *testing.T) *life {
	needFirecracker(t)
	l := &life{Lab: lab.New(t)}
	l.Setenv("REAL_KEY", realKey)
	l.Rules(rules)
	l.origin = l.Origin("api.example.com", nil)
	l.daemon = l.Serve()
	return l
}

func TestLife(t *testing.T) {
	l := newLife(t)
	l.box = l.daemon.Create("--image", "debian", "--memory", "192M", "--scratch", "16M")
	l.sleeper = l.box.Exec(`echo kept >/tmp/note; setsid sleep 9999 </dev/null >/dev/null 2>&1 & echo $!`).OK()

	l.step("an imported Debian image boots", func(*testing.T) {
		l.box.Exec(`cat /etc/os-release; command -v apt-get`).Has("ID=debian", "/usr/bin/apt-get")
		l.reaches(l.box)
	})
	l.step("pause and resume", l.pause)
	l.step("a fork runs beside its parent", l.fork)
	l.step("a sleeping sandbox wakes with its processes", l.sleep)

	pid := l.show(l.box).PID
	l.daemon.Kill()
	l.daemon.Start()
	l.step("a killed daemon adopts its VM", func(t *testing.T) {
		if now := l.show(l.box).PID; now != pid {
			t.Errorf("the VMM was process %d, and is now %d", pid, now)
		}
		l.intact(l.box)
		l.reaches(l.box)
	})
	l.step("a template starts, idles and stays revoked", l.template)
	l.step("a corrupt snapshot is refused", l.corrupt)
	l.step("a dead VMM is cleared away", func(t *testing.T) {
		l.must(syscall.Kill(l.show(l.box).PID, syscall.SIGKILL))
		l.Eventually("the sandbox was removed", func() bool { return len(l.files(l.box.ID)) == 0 && l.Weir("show", l.box.ID).Code != 0 })
		l.daemon.WaitOutput("the VMM ended")
	})
	l.NoLeak(realKey)
}

func (l *life) step(name string, f func(*testing.T)) {
	parent := l.T.(*testing.T)
	parent.Run(name, func(t *testing.T) {
		l.T = t
		f(t)
	})
	l.T = parent
}

func (l *life) must(err error) {
	if l.T.Helper(); err != nil {
		l.T.Fatal(err)
	}
}

func (l *life) show(box *lab.Sandbox) (about api.Sandbox) {
	l.T.Helper()
	l.must(json.Unmarshal([]byte(l.Weir("show", "--json", box.ID).OK()), &about))
	return about
}

// reaches demands that a request of the sandbox's arrives with the real key.
func (l *life) reaches(box *lab.Sandbox) {
	l.T.Helper()
	path := fmt.Sprint(len(l.origin.Requests()))
	box.Exec(call + path).OK()
	if got := l.origin.Last(); got.URI != "/"+path || got.Header.Get("Authorization") != "Bearer "+realKey {
		l.T.Errorf("the origin got %s with %q", got.URI, got.Header.Get("Authorization"))
	}
	l.WaitFlow(api.Event{Sandbox: box.ID, Path: "/" + path, Verdict: api.VerdictAllow})
}

// intact demands the process and the file of the first boot, and the right time.
func (l *life) intact(box *lab.Sandbox) {
	l.T.Helper()
	before := time.Now().Unix()
	said := strings.Fields(box.Exec(`cat /proc/$1/comm /tmp/note; date +%s`, l.sleeper).OK())
	if clock, _ := strconv.ParseInt(said[2], 10, 64); said[0] != "sleep" || said[1] != "kept" || clock < before-5 {
		l.T.Errorf("the guest said %q at %d", said, before)
	}
}

// files lists what the state folder holds with a text in its path.
func (l *life) files(text string) (paths []string) {
	_ = filepath.WalkDir(l.Path("state"), func(path string, _ fs.DirEntry, _ error) error {
		if strings.Contains(path, text) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func (l *life) pause(t *testing.T) {
	l.Weir("pause", l.box.ID).OK()
	l.box.Exec("true").Fails("paused")
	l.Weir("resume", l.box.ID).OK()
	l.intact(l.box)
}

func (l *life) fork(t *testing.T) {
	fork := l.Sandbox(l.Weir("fork", l.box.ID).OK())
	l.intact(fork)
	l.reaches(fork)
	const identity = `echo $KEY; cat /proc/sys/kernel/random/uuid; hostname -I`
	ours, theirs := strings.Fields(l.box.Exec(identity).OK()), strings.Fields(fork.Exec(identity+`; echo changed >/tmp/note`).OK())
	if ours[0] != theirs[0] || ours[1] == theirs[1] || ours[2] == theirs[2] {
		t.Errorf("want one placeholder, two random numbers and two addresses, got %q and %q", ours, theirs)
	}
	l.intact(l.box)
	l.reaches(l.box)
	l.Weir("rm", fork.ID).OK()
	if left := l.files(fork.ID); len(left) > 0 {
		t.Errorf("the fork left %q", left)
	}
}

func (l *life) sleep(t *testing.T) {
	pid := l.show(l.box).PID
	l.Weir("sleep", l.box.ID).OK()
	if state, err := l.show(l.box).State, syscall.Kill(pid, 0); state != api.StateAsleep || err != syscall.ESRCH {
		t.Errorf("it is %s, and a look for its VMM gave %v", state, err)
	}
	l.intact(l.box)
	l.reaches(l.box)
}

func (l *life) template(t *testing.T) {
	l.Weir("snapshot", l.box.ID, "--name", "template").OK()
	l.Weir("label", "add", l.box.ID, "later").OK()
	l.Weir("credential", "revoke", l.box.ID, "api").OK()
	restored := l.Sandbox(l.Weir("create", "--from", "template", "--idle", "5s").OK())
	l.Eventually("it fell asleep", func() bool { return l.show(restored).State == api.StateAsleep })
	restored.Exec(`cat /tmp/note; `+call).Has("kept", `"revoked"`)
	if labels := l.show(restored).Labels; !slices.Contains(labels, "later") {
		t.Errorf("a restore rolled its labels back to %q", labels)
	}
	l.Weir("rm", restored.ID).OK()
}

func (l *life) corrupt(t *testing.T) {
	for _, path := range l.files("/snapshots/") {
		if filepath.Base(path) == "state" {
			l.must(os.Truncate(path, 100))
		}
	}
	l.Weir("create", "--from", "template").Fails("is corrupt")
	l.Weir("snapshot", "rm", "template").OK()
	if left := l.files("/snapshots/"); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
	l.intact(l.box)
}
