package test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

const echoRules = `policy "p" {
  allow "api" { hosts = ["api.example.com"] }
}`

// upgradeLab has a daemon that started from l.Installed, and a function that
// fails unless a stream that was opened at the start still flows.
func upgradeLab(t *testing.T, settings func(*lab.Lab) string) (*lab.Lab, *lab.Daemon, *lab.Sandbox, func()) {
	t.Parallel()
	l := lab.New(t)
	l.Rules(echoRules)
	if settings != nil {
		l.Settings(settings(l))
	}
	more := make(chan struct{}, 1)
	l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for r.URL.Path == "/stream" {
			_, _ = io.WriteString(w, "more\n")
			_ = http.NewResponseController(w).Flush()
			select {
			case <-more:
			case <-r.Context().Done():
				return
			}
		}
	}))
	l.Install(lab.Binary(t, "weir"))
	d := l.Serve()
	s := d.Create()
	resp, err := (&http.Client{Transport: s.Transport()}).Get("https://api.example.com/stream")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { resp.Body.Close() })
	lines := bufio.NewReader(resp.Body)
	read := func() {
		t.Helper()
		if line, err := lines.ReadString('\n'); line != "more\n" {
			t.Fatalf("the stream gave %q, %v", line, err)
		}
	}
	read()
	return l, d, s, func() { t.Helper(); more <- struct{}{}; read() }
}

func installScript(l *lab.Lab, mode os.FileMode, text string) {
	path := l.Write("candidate/weir", text)
	if err := os.Chmod(path, mode); err != nil {
		l.T.Fatal(err)
	}
	// The copy is made by another process, so that no fork of this one holds it open.
	l.Do(l.Host.Command("cp", "-p", "--remove-destination", path, l.Installed())).OK()
}

func TestABinaryThatCannotStartLeavesTheOldOneServing(t *testing.T) {
	l, d, s, flows := upgradeLab(t, nil)
	weir := lab.Binary(t, "weir")
	script := func(text string) func() { return func() { installScript(l, 0o755, "#!/bin/sh\n"+text) } }
	// passing answers the check as Weir does, and then does something else.
	passing := func(text string) func() {
		return script(`case $* in *--handover-check) exec echo '{"weir_version": "next"}';; esac; ` + text + "; exec " + weir + ` "$@"`)
	}
	whole, err := os.ReadFile(weir)
	if err != nil {
		t.Fatal(err)
	}
	taken := l.Host.Listen("127.0.0.1:9477")
	defer taken.Close()
	gateways := d.Gateways()
	cases := []struct {
		name    string
		install func()
		says    string
		flags   []string
	}{
		{name: "missing", install: func() { _ = os.Remove(l.Installed()) }, says: "no such file"},
		{name: "not executable", install: func() { installScript(l, 0o644, "#!/bin/sh\n") }, says: "permission denied"},
		{name: "no program", install: func() { installScript(l, 0o755, "\x00\x01") }, says: "exec format error"},
		{name: "cut short", install: func() { installScript(l, 0o755, string(whole[:1<<20])) }, says: "failed its check"},
		{name: "fails", install: script("echo out of order >&2; exit 1"), says: "out of order"},
		{name: "does nothing", install: script("exit 0"), says: "does not answer as Weir does"},
		{name: "hangs", install: script("sleep 600"), says: "within 200ms", flags: []string{"--timeout", "200ms"}},
		{name: "broken settings", install: func() { l.Settings("colour = 1") }, says: "weir.hcl:"},
		{name: "broken rules", install: func() { l.Rules("policy {") }, says: "rules.hcl:"},
		{name: "another state folder", install: func() { l.Write("weir.hcl", `state_dir = "elsewhere"`) }, says: "takes a restart"},
		{name: "a broken weir-init", install: func() { l.Write("bin/weir-init", "half") }, says: "weir-init is not a whole program"},

		// These fail only after the execve.
		{name: "a port in use", install: func() { l.Settings(`metrics { listen = "127.0.0.1:9477" }`) }, says: "address already in use"},
		{name: "rules that break late", install: passing("echo 'policy {' >rules.hcl"), says: "did not start"},
		{name: "settings that break late", install: passing("echo 'colour = 1' >weir.hcl"), says: "did not start"},
		{name: "a start that hangs", install: passing("rm weir.hcl; mkfifo weir.hcl"), says: "not ready within 3s", flags: []string{"--timeout", "3s"}},
	}
	for _, c := range cases {
		t.Log(c.name)
		c.install()
		l.Weir(append([]string{"upgrade"}, c.flags...)...).Fails(c.says, "carries on")
		flows()
		if r := s.Fetch("GET", "https://api.example.com/", ""); r.StatusCode != http.StatusOK {
			t.Fatalf("%s: a new request got %s", c.name, r.Status)
		}
		if now := d.Gateways(); !slices.Equal(now, gateways) {
			t.Fatalf("%s: the gateways were %v, and are %v", c.name, gateways, now)
		}
		l.Install(weir)
		l.Settings("")
		l.Rules(echoRules)
	}
	if got := len(l.Flows(api.Event{Action: "node.upgrade", Verdict: api.VerdictError})); got != len(cases) {
		t.Errorf("%d failures are logged, of %d", got, len(cases))
	}

	l.Settings(`upgrade_deadline = "1h"`)
	l.Weir("upgrade").Has("Upgraded from", "1h0m0s").OK()
	flows()
	// A gateway that is draining outlasts a failure too.
	passing("echo 'policy {' >rules.hcl")()
	l.Weir("upgrade").Fails("did not start")
	flows()
	l.Install(lab.Release(t, "weir"))
	l.Weir("upgrade").Fails("an older release")
	flows()
}

// descriptors describes what a process has open.
func descriptors(pid int) (all []string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range paths {
		if target, err := os.Readlink(path); err == nil {
			all = append(all, target)
		}
	}
	return all
}

func TestAnUpgradeLeavesNothingBehind(t *testing.T) {
	l, d, s, _ := upgradeLab(t, nil)
	pid := d.Cmd.Process.Pid
	init := weirJSON[[]api.Sandbox](l, "ls")[0].PID
	settled := func() {
		l.Weir("upgrade", "--deadline", "0").OK()
		l.Eventually("one gateway", func() bool { return len(d.Gateways()) == 1 })
	}
	first := d.Gateways()[0]
	settled()
	before := descriptors(pid)
	for range 3 {
		settled()
	}
	l.Eventually(fmt.Sprint("no more descriptors than ", before), func() bool { return len(descriptors(pid)) <= len(before) })

	// A child, here one that reads a secret, gets none of what the daemon inherited.
	l.Rules(`credential "token" "key" {
	  env    = "KEY"
	  hosts  = ["api.example.com"]
	  secret = exec("sh", "-c", "ls -l /proc/self/fd/ >` + l.Path("seen") + `; env >>` + l.Path("seen") + `; echo a-made-up-secret-0123456789")
	}
	policy "p" { credentials = ["key"] }`)
	settled()
	l.Weir("rules", "reload").OK()
	seen, _ := os.ReadFile(l.Path("seen"))
	if text := string(seen); !strings.Contains(text, "->") || strings.Contains(text, "socket:") || strings.Contains(text, "HANDOVER") || strings.Contains(text, "bin/weir") {
		t.Errorf("a child saw:\n%s", text)
	}

	// Children from before the execve are reaped, whoever ends them.
	if lab.Stat(init)[4] != strconv.Itoa(pid) {
		t.Fatal("control: the sandbox is not the daemon's child")
	}
	if err := syscall.Kill(init, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	l.Eventually("no zombie", func() bool { return lab.Stat(init) == nil && lab.Stat(first) == nil })
	l.Eventually("the sandbox to go", func() bool { return !strings.Contains(l.Weir("ls").OK(), s.ID) })
	if r := d.Stop(); r.Code != 0 {
		t.Error(r)
	}
	if _, err := os.Stat(l.Socket()); err == nil {
		t.Error("the socket is left after a stop")
	}
}

func TestNoAPICallFailsDuringUpgrades(t *testing.T) {
	l, _, s, flows := upgradeLab(t, func(l *lab.Lab) string {
		cert, key := l.CA.IssueFiles("127.0.0.1")
		return fmt.Sprintf("api {\nlisten = \"127.0.0.1:8443\"\ncert_file = %q\nkey_file = %q\n}", cert, key)
	})
	l.Setenv("WEIR_API_CA", l.CA.File)
	token := func(role string) string { return l.Weir("token", "add", role, "--role", role).OK() }
	admin, viewer := token("admin"), token("viewer")
	startOverTCP := func(token string, args ...string) *lab.Process {
		cmd := l.Command(append([]string{"--socket", "https://127.0.0.1:8443"}, args...)...)
		cmd.Env = append(cmd.Env, "WEIR_TOKEN="+token)
		return l.Start(cmd)
	}
	overTCP := func(token string, args ...string) lab.Result { return startOverTCP(token, args...).Wait() }
	overTCP(viewer, "upgrade").Fails("may not")
	l.Weir("upgrade", "--deadline", "-1s").Fails("negative")

	run := []string{"run", "--driver", lab.Driver, "--", "sh", "-c",
		`echo begun; until curl -fsS https://late.example.com/ 2>/dev/null; do sleep 0.3; done; exit 7`}
	runs := []*lab.Process{l.Start(l.Command(run...)), startOverTCP(admin, run...)}
	for _, p := range runs {
		p.WaitOutput("begun")
	}

	var callers sync.WaitGroup
	var stop atomic.Bool
	defer callers.Wait()
	defer stop.Store(true)
	local := daemonClient(l, client.Options{})
	for name, call := range map[string]func() error{
		"a change on a kept connection": func() error { return local.Reconnect(t.Context(), s.ID) },
		"a new sandbox": func() error {
			made, err := local.Create(t.Context(), api.SandboxSpec{Driver: lab.Driver})
			if err != nil {
				return err
			}
			return local.Remove(t.Context(), made.ID)
		},
		"a change over TCP": func() error {
			if r := overTCP(admin, "reconnect", s.ID); r.Code != 0 {
				return fmt.Errorf("%v", r)
			}
			return nil
		},
	} {
		callers.Go(func() {
			for i := 0; !stop.Load() && i < 5000; i++ {
				time.Sleep(5 * time.Millisecond)
				if err := call(); err != nil {
					t.Errorf("%s: %v", name, err)
					return
				}
			}
		})
	}
	for range 2 {
		l.Weir("upgrade").OK()
		overTCP(admin, "upgrade").OK()
	}
	flows()

	first, err := local.StartUpgrade(t.Context(), api.UpgradeSpec{})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := local.StartUpgrade(t.Context(), api.UpgradeSpec{}); err == nil || !strings.Contains(err.Error(), "under way") {
		t.Errorf("a second upgrade at once: %v", err)
	}
	if u, err := local.WaitUpgrade(t.Context(), first.ID); err != nil || u.State != api.UpgradeDone {
		t.Errorf("%+v, %v", u, err)
	}

	l.Origin("late.example.com", nil)
	l.Rules(strings.Replace(echoRules, "api.example.com", "late.example.com", 1))
	l.Weir("rules", "reload").OK()
	for _, p := range runs {
		if r := p.Wait(); r.Code != 7 || r.Stdout != "begun\nok\n" {
			t.Error(r)
		}
	}
}

func TestASupervisorKeepsItsHoldThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Rules(echoRules)
	notices, err := net.ListenPacket("unixgram", l.Path("notify"))
	if err != nil {
		t.Fatal(err)
	}
	defer notices.Close()
	_ = notices.SetDeadline(time.Now().Add(lab.Patience))
	hears := func(states ...string) {
		t.Helper()
		for _, state := range states {
			buf := make([]byte, 200)
			if n, _, err := notices.ReadFrom(buf); err != nil || !strings.HasPrefix(string(buf[:n]), state) {
				t.Fatalf("the supervisor heard %q, %v, in place of %s", buf[:n], err, state)
			}
		}
	}
	// The daemon starts through a link, which is then pointed elsewhere.
	link := func(to string) { l.Do(l.Host.Command("ln", "-sfn", to, l.Path("current"))).OK() }
	link(filepath.Dir(lab.Binary(t, "weir")))
	cmd := l.Host.Command("sh", "-c", `"$@" & echo $!; wait`, "sh", lab.Need(t, "setpriv"), "--pdeathsig", "TERM",
		"current/weir", "serve", "--socket", l.Socket(), "--config", "weir.hcl", "--rules", "rules.hcl")
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+l.Path("notify"))
	supervisor := l.Start(cmd)
	hears("READY=1")
	supervisor.WaitOutput("\n")
	pid, _ := strconv.Atoi(strings.TrimSpace(supervisor.Stdout.String()))

	l.Install(lab.Binary(t, "weir"))
	link(filepath.Dir(l.Installed()))
	l.Weir("upgrade").OK()
	hears("RELOADING=1", "READY=1")
	if running, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); running != l.Installed() {
		t.Fatalf("the daemon runs %s", running)
	}
	_ = syscall.Kill(pid, syscall.SIGHUP)
	hears("RELOADING=1", "READY=1")
	supervisor.Signal(syscall.SIGKILL)
	hears("STOPPING=1")
	l.Eventually("the daemon to end", func() bool { stat := lab.Stat(pid); return stat == nil || stat[3] == "Z" })
}
