package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const (
	poolKey   = "sk_live_" + "pool0123456789abcdefGHIJKLMNOPQ"
	poolRules = `
credential "token" "api" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("REAL_KEY")
}
policy "agent" {
  credentials = ["api"]
  allow "api" { hosts = ["api.example.com"] }
  %s
}`
)

// machineIDs lists the sandboxes, spare or not, that have a machine.
func machineIDs(l *lab.Lab) (ids []string) {
	entries, _ := os.ReadDir(l.Path(filepath.Join("state/machines", lab.Driver)))
	for _, e := range entries {
		ids = append(ids, e.Name())
	}
	return ids
}

func TestPool(t *testing.T) {
	l := lab.New(t)
	l.Setenv("REAL_KEY", poolKey)
	l.Rules(fmt.Sprintf(poolRules, ""))
	l.Settings(`sandbox_pool { size = 1 }`)
	origin := l.Origin("api.example.com", nil)
	w := &world{Lab: l, daemon: l.Serve()}
	// create says whether the sandbox's machine was there before it was asked for.
	create := func(flags ...string) (*lab.Sandbox, bool) {
		before := machineIDs(l)
		s := w.daemon.Create(flags...)
		return s, slices.Contains(before, s.ID)
	}
	reaches := func(s *lab.Sandbox) {
		s.Exec(`curl -sSf --cacert /etc/ssl/weir-ca.crt -H "Authorization: Bearer $KEY" https://api.example.com/`).OK()
		equal(t, "the key at the origin", origin.Last().Header.Get("Authorization"), "Bearer "+poolKey)
		l.WaitFlow(api.Event{Kind: api.KindHTTP, Sandbox: s.ID, Verdict: api.VerdictAllow})
	}

	first, spare := create("--env", "WHO=first")
	equal(t, "control: the first was a spare", spare, false)
	l.WaitSpares(1)
	equal(t, "sandboxes that are listed", len(w.sandboxes(t)), 1)
	second, spare := create("--name", "second")
	equal(t, "the second was a spare", spare, true)
	equal(t, "its name and environment", second.Exec(`echo $(cat /proc/sys/kernel/hostname) "[$WHO]"`).OK(), second.ID+" []")
	equal(t, "they share a placeholder", second.Env("KEY") == first.Env("KEY"), false)
	reaches(second)
	l.WaitFlow(api.Event{Kind: api.KindSyscall, Sandbox: second.ID, Syscall: "execve"})
	l.Weir("rm", first.ID).OK()

	l.WaitSpares(1)
	w.crash()
	equal(t, "machines after a crash", fmt.Sprint(machineIDs(l)), fmt.Sprint([]string{second.ID}))
	equal(t, "sandboxes after a crash", len(w.sandboxes(t)), 1)
	reaches(second)
	long(t)

	create()
	l.WaitSpares(1)
	w.upgrade()
	equal(t, "machines after an upgrade", len(machineIDs(l)), 2)

	create()
	l.WaitSpares(1)
	l.Rules(fmt.Sprintf(poolRules, `syscalls { deny = ["mkdir", "mkdirat"] }`))
	l.Weir("rules", "reload").OK()
	stricter, _ := create()
	stricter.Exec(`mkdir /tmp/made`).Fails("not permitted")
	second.Exec(`mkdir /tmp/made`).OK()

	l.WaitSpares(1)
	l.Weir("ca", "rotate").OK()
	rotated, _ := create()
	reaches(rotated)

	l.WaitSpares(1)
	_, spare = create("--memory", "256M")
	equal(t, "a sandbox of another size was a spare", spare, false)
	l.Eventually("its kind to take the pool's one place", func() bool {
		l.WaitSpares(1)
		s, spare := create("--memory", "256M")
		l.Weir("rm", s.ID).OK()
		return spare
	})

	l.WaitSpares(1)
	l.Weir("create", "--driver", lab.Driver, "--image", lab.Image, "--memory", "256M", "--name", "second").Fails("second")
	listed := len(w.sandboxes(t))
	equal(t, "machines after a refusal", len(machineIDs(l)), listed)
	l.Settings("sandbox_pool {\n size = 1\n idle = \"1s\"\n}")
	w.restart()
	s, _ := create()
	l.WaitSpares(1)
	l.Eventually("an unused spare to go", func() bool { return len(machineIDs(l)) == listed+1 })
	l.Weir("rm", s.ID).OK()
	l.NoLeak(poolKey)
}
