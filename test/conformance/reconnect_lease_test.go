package conformance

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func newWorld(t *testing.T, serve func(*lab.Lab, ...string) *lab.Daemon) *world {
	l := lab.New(t)
	l.Rules(`policy "open" {}`)
	cert, key := l.CA.IssueFiles("127.0.0.1")
	l.Settings(fmt.Sprintf("api {\n listen = %q\n cert_file = %q\n key_file = %q\n}", apiAddress, cert, key))
	return &world{Lab: l, daemon: serve(l)}
}

// leased returns `weir run` or `weir mcp` of a script, on the daemon.
func (w *world) leased(verb, script string) *exec.Cmd {
	return w.Command(verb, "--driver", lab.Driver, "--image", lab.Image, "--", "sh", "-c", script)
}

func TestALeaseOutlivesTheDaemon(t *testing.T) {
	w := newWorld(t, (*lab.Lab).Serve)
	run, input := w.startWithInput(t, w.leased("run", `echo ready; cat; exit 5`))
	run.WaitOutput("ready")
	server, messages := w.startWithInput(t, w.leased("mcp", `echo ready >&2; cat`))
	server.WaitOutput("ready")
	orphan := w.Start(with(w.leased("run", `echo ready; sleep 600`), "WEIR_RECONNECT=1s"))
	orphan.WaitOutput("ready")

	const ping = `{"jsonrpc":"2.0","id":%d,"method":"ping"}` + "\n"
	w.daemon.Stop().OK()
	orphan.Signal(syscall.SIGKILL)
	fmt.Fprint(input, "stopped ")
	fmt.Fprintf(messages, ping, 1)
	w.daemon.Start()
	run.WaitOutput("stopped")
	server.WaitOutput(`"id":1`)
	w.daemon.Kill()
	fmt.Fprint(input, "killed")
	fmt.Fprintf(messages, ping, 2)
	w.daemon.Start()
	server.WaitOutput(`"id":2`)
	follower := w.Start(w.Command("flows", "--follow", "--json", "--kind", "control"))
	follower.WaitOutput("adopt")
	w.upgrade()
	fmt.Fprintf(messages, ping, 3)
	server.WaitOutput(`"id":3`)
	equal(t, "the messages that the server got", server.Stdout.String(), fmt.Sprintf(ping+ping+ping, 1, 2, 3))

	w.WaitFlow(api.Event{Action: "remove", Detail: "its client did not come back"})
	w.Eventually("only the sandboxes with clients were left", func() bool { return len(w.sandboxes(t)) == 2 })
	server.Signal(syscall.SIGKILL)
	w.WaitFlow(api.Event{Action: "remove", Detail: "its client left"})
	follower.WaitOutput("its client left")
	equal(t, "creations that a follower of the log saw", strings.Count(follower.Stdout.String(), `"action":"create"`), 3)
	must(t, input.Close())
	r := run.Wait()
	equal(t, "weir run", fmt.Sprint(r.Stdout, r.Code), "ready\nstopped killed5")
	equal(t, "sandboxes", len(w.sandboxes(t)), 0)

	if lab.Driver == "namespace" { // the rest does not depend on the driver, and would cost a boot
		token := w.Weir("token", "add", "remote", "--role", "admin").OK()
		remote := w.Start(with(w.overTCP(w.leased("run", `echo ready; sleep 600`), token), "WEIR_RECONNECT=1s"))
		remote.WaitOutput("ready")
		remote.Signal(syscall.SIGSTOP)
		w.killFront()
		w.Eventually("a lease that was lost with the front ended", func() bool { return len(w.sandboxes(t)) == 0 })
		w.WaitFlow(api.Event{Action: "remove", Detail: "its client did not come back", Owner: "admin:remote"})
		equal(t, "leases that ran out", len(w.Flows(api.Event{Action: "remove", Detail: "its client did not come back"})), 2)
		remote.Signal(syscall.SIGCONT)
		remote.Wait().Fails("there is no sandbox")
	}
}

// TestADetachedCommandIsInUse needs a driver with snapshots.
func TestADetachedCommandIsInUse(t *testing.T) {
	if lab.Driver == "namespace" {
		t.Skip("the namespace driver has no snapshots; Firecracker has")
	}
	w := newWorld(t, (*lab.Lab).Serve)
	w.box = w.daemon.Create("--idle", "3s")
	p, input := w.startWithInput(t, w.box.Command("sh", "-c", `trap 'touch hung-up' HUP; echo ready; cat; sleep 600`))
	p.WaitOutput("ready")
	slept := len(w.Flows(api.Event{Action: "sleep"}))
	p.Signal(syscall.SIGSTOP)
	w.crash()
	w.Weir("snapshot", w.box.ID).Fails("under way")
	time.Sleep(5 * time.Second)
	equal(t, "sleeps while the client was away", len(w.Flows(api.Event{Action: "sleep"})), slept)

	// A paused guest cannot be asked, so it can be copied with its command.
	w.Weir("pause", w.box.ID).OK()
	w.crash()
	fork := w.Sandbox(w.Weir("fork", w.box.ID).OK())
	w.Eventually("the fork hung its copy up", func() bool { return fork.Exec(`test -e hung-up`).Code == 0 })
	w.Weir("rm", fork.ID).OK()
	p.Signal(syscall.SIGCONT)
	w.Weir("resume", w.box.ID).OK()
	fmt.Fprint(input, "back")
	p.WaitOutput("back")
	equal(t, "the original was hung up", w.has("hung-up"), false)

	p.Signal(syscall.SIGKILL)
	w.Eventually("control: with no command it slept", func() bool { return len(w.Flows(api.Event{Action: "sleep", Sandbox: w.box.ID})) > slept })
}

// released has a command of the lab's run by the last release.
func released(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	cmd.Args[2] = lab.Release(t, "weir")
	return cmd
}

func TestCommandsWorkWithTheLastRelease(t *testing.T) {
	w := newWorld(t, (*lab.Lab).ServeRelease)
	input := strings.Repeat("0123456789abcdef", 1<<16)
	echoes := func(what string, cmd *exec.Cmd) {
		t.Helper()
		cmd.Stdin = strings.NewReader(input)
		r := w.Do(cmd)
		equal(t, what, fmt.Sprint(r.Stdout == input, r.Stderr, r.Code), "trueerror\n9")
	}
	const script = `cat; echo error >&2; exit 9`
	old := w.daemon.Create()
	echoes("a new client of the old daemon", old.Command("sh", "-c", script))
	echoes("a lease from the old daemon", w.leased("run", script))

	w.daemon.Stop().OK()
	w.Install(lab.Binary(t, "weir"))
	w.daemon.Start()
	fresh := w.daemon.Create()
	echoes("a new client and an old guest", old.Command("sh", "-c", script))
	echoes("an old client and an old guest", released(t, old.Command("sh", "-c", script)))
	echoes("an old client and a new guest", released(t, fresh.Command("sh", "-c", script)))
	echoes("an old client's lease", released(t, w.leased("run", script)))

	// With an old part at either end, a command still ends with the daemon, and says so.
	clients := map[*lab.Sandbox]*lab.Process{
		old:   w.Start(old.Command("sh", "-c", trapHangUp("hung-up"))),
		fresh: w.Start(released(t, fresh.Command("sh", "-c", trapHangUp("hung-up")))),
	}
	for _, p := range clients {
		p.WaitOutput("ready")
	}
	w.crash()
	for sb, p := range clients {
		equal(t, "the status", p.Wait().Fails("lost the daemon").Code, 125)
		w.Eventually("the command was hung up", func() bool { return sb.Exec(`test -e hung-up`).Code == 0 })
	}

	w.box = old
	if _, err := w.execWithLostAnswer(t, `echo ran >>runs`); err == nil || !strings.Contains(err.Error(), "it may have run") {
		t.Errorf("a lost answer from an old guest: %v", err)
	}
	equal(t, "it ran twice", strings.Count(old.Exec(`cat runs`).Stdout, "ran") > 1, false)
}
