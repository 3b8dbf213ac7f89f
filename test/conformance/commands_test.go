package conformance

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

// desk is a world as one user reaches it: on the socket or, with a token, over TCP.
type desk struct {
	*world
	token string
}

func desks(w *world) []desk {
	return []desk{{w, ""}, {w, w.Weir("token", "add", "desk", "--role", "admin").OK()}}
}

func (d desk) command(args ...string) *exec.Cmd {
	if d.token == "" {
		return d.Command(args...)
	}
	return d.overTCP(d.Command(args...), d.token)
}

func (d desk) weir(args ...string) lab.Result { d.T.Helper(); return d.Do(d.command(args...)) }

func (d desk) piped(input string, args ...string) lab.Result {
	d.T.Helper()
	cmd := d.command(args...)
	cmd.Stdin = strings.NewReader(input)
	return d.Do(cmd)
}

// detach starts a script in the sandbox "dev", and returns the command's id.
func (d desk) detach(flags, script string) string {
	d.T.Helper()
	return d.weir("exec", "dev", flags, "--", "sh", "-c", script).OK()
}

func (d desk) listed(sandbox, id string) (found api.Command) {
	d.T.Helper()
	var all []api.Command
	must(d.T.(*testing.T), json.Unmarshal([]byte(d.weir("ps", sandbox, "--json").OK()), &all))
	for _, c := range all {
		if strconv.Itoa(c.ID) == id {
			found = c
		}
	}
	return found
}

// window is a weir command on a terminal.
type window struct {
	*lab.Process
	keyboard *os.File
	screen   lab.Buffer
}

func (d desk) open(t *testing.T, rows uint16, args ...string) *window {
	keyboard, terminal, err := pty.Open()
	must(t, err, pty.Setsize(keyboard, &pty.Winsize{Rows: rows, Cols: 100}))
	t.Cleanup(func() { keyboard.Close() })
	cmd := d.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	w := &window{Process: d.Start(cmd), keyboard: keyboard}
	must(t, terminal.Close())
	go func() { _, _ = io.Copy(&w.screen, keyboard) }()
	return w
}

func (w *window) press(keys string) { fmt.Fprint(w.keyboard, keys) }

func (d desk) shows(w *window, pattern string) (match []string) {
	d.T.Helper()
	d.Eventually("the terminal to show "+pattern, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(w.screen.String())
		return match != nil
	})
	return match
}

const leaveKeys = "\x10\x11"

func TestDetachedCommands(t *testing.T) {
	t.Parallel()
	w := newWorld(t, (*lab.Lab).Serve)
	w.box = w.daemon.Create("--name", "dev")
	both := desks(w)
	both[0].weir("logs", "dev").Fails("has no command yet")
	for _, d := range both {
		testDetachedInputAndStatus(t, d)
		testLeavingATerminal(t, d)
	}
	testBoundedOutput(t, both[0])
	testKilling(t, both[1])
	if testing.Short() {
		return
	}
	testDetachedSurvives(t, both)
	testDetachedRun(t, both[1])
	w.Weir("ps").Has("NAME", w.box.ID)
	viewer := desk{w, w.Weir("token", "add", "viewer", "--role", "viewer").OK()}
	viewer.weir("logs", "dev").Fails("may not")
	if lab.Driver != "namespace" {
		testDetachedIsSaved(t, both[0])
	}
}

func testDetachedInputAndStatus(t *testing.T, d desk) {
	id := d.detach("-di", `echo out; echo err >&2; cat; exit 7`)
	d.piped("one\n", "input", "dev", id).OK()
	big := strings.Repeat("0123456789abcde\n", 40<<10)
	d.piped(big, "input", "dev", id, "--close").OK()
	equal(t, "the status from join", d.weir("join", "dev", id).Code, 7)
	r := d.weir("logs", "dev")
	equal(t, "the log", fmt.Sprint(r.Stdout == "out\none\n"+big, r.Stderr, r.Code), "trueerr\n0")
	equal(t, "the listed status", d.listed("dev", id).Exit.Code, 7)
	d.piped("late", "input", "dev", id).Fails("has ended, with status 7")
	d.weir("logs", "dev", "9999").Fails("no command 9999", "weir ps dev")
}

func testBoundedOutput(t *testing.T, d desk) {
	// It reads its input, which is empty, and then writes far more than is kept, with nobody reading.
	id := d.detach("-d", `cat; head -c 6000000 /dev/zero; echo last`)
	d.Eventually("its end", func() bool { return d.listed("dev", id).Exit != nil })
	for _, verb := range []string{"logs", "join"} {
		r := d.weir(verb, "dev", id).Has("bytes of output were cut")
		var cut int
		_, _ = fmt.Sscanf(r.Stderr, "weir: %d", &cut)
		equal(t, "cut and kept", cut+len(r.Stdout), 6000005)
		equal(t, "the end is kept, within the bound", strings.HasSuffix(r.Stdout, "last\n") && len(r.Stdout) <= api.MaxDetachedOutput, true)
	}
}

func testKilling(t *testing.T, d desk) {
	first := d.detach("-d", `trap 'echo got USR1' USR1; echo ready; while :; do sleep 600; done`)
	second := d.detach("-d", `exec sleep 600`)
	d.weir("kill", "dev").Fails("2 detached commands running")
	d.weir("kill", "dev", second, "-s", "99").Fails("from 1 to 64")
	d.piped("x", "input", "dev", second).Fails("is closed", "-i")
	d.weir("kill", "dev", second).OK()
	equal(t, "after SIGTERM", d.weir("join", "dev", second).Code, 143)

	joined := d.Start(d.command("join", "dev"))
	joined.WaitOutput("ready")
	d.weir("kill", "dev", "-s", "usr1").OK()
	joined.WaitOutput("got USR1") // so its child got the signal too
	joined.Signal(syscall.SIGHUP)
	joined.Wait()
	d.weir("kill", "dev", first, "-s", "KILL").OK()
	d.weir("logs", "dev", first, "-f").OK()
	d.weir("ps", "dev").Has("137 (SIGKILL)", "143 (SIGTERM)", "exec sleep 600")
	d.WaitFlow(api.Event{Action: "signal", Detail: "command " + first + ", signal 9", Actor: "token:desk"})
}

func testLeavingATerminal(t *testing.T, d desk) {
	first := d.open(t, 30, "exec", "dev", "-t", "--", "sh", "-c",
		`printf '\033[?1049h\033[6nready\n'; while read a; do echo "got $a at $(stty size)."; [ "$a" = end ] && exit 4; done`)
	d.shows(first, `\[6nready`)
	first.press("one\r" + leaveKeys)
	id := d.shows(first, `(?s)\[\?1049l.*weir join dev (\d+)`)[1]
	first.Wait().OK()

	second := d.open(t, 40, "join", "dev")
	d.shows(second, `(?s)\[\?1049hready.*got one at 30 100`)
	second.press("two\r")
	d.shows(second, "got two at 40 100")
	second.Signal(syscall.SIGKILL)
	second.Wait()

	third := d.open(t, 50, "join", "dev", id)
	d.shows(third, "got two")
	third.press("end\r")
	equal(t, "the status on the third terminal", third.Wait().Code, 4)
}

func testDetachedSurvives(t *testing.T, both []desk) {
	d := both[0]
	id := d.detach("-di", `echo 0; cat`)
	joined, input := d.startWithInput(t, d.command("join", "dev", id))
	readers := []*lab.Process{joined, d.Start(d.command("logs", "dev", "-f")), d.Start(both[1].command("logs", "dev", "-f"))}
	want := "0\n"
	for i, lose := range []func(){d.crash, d.restart, d.killFront} {
		for _, p := range readers {
			p.WaitOutput(want)
		}
		lose()
		want += fmt.Sprintln(i + 1)
		fmt.Fprintln(input, i+1)
	}
	joined.WaitOutput(want)
	d.piped("", "input", "dev", "--close").OK()
	for _, p := range readers {
		equal(t, "what a reader saw", p.Wait().OK()+"\n", want)
	}
}

func testDetachedRun(t *testing.T, d desk) {
	run := []string{"run", "--driver", lab.Driver, "--image", lab.Image}
	id := d.weir(append(run, "-d", "--name", "job", "--", "sh", "-c", "echo result; exit 3")...).OK()
	left := d.open(t, 30, append(run, "-t", "--name", "shell", "--", "sh", "-c", "echo ready; read a; exit $a")...)
	d.shows(left, "ready")
	left.press(leaveKeys)
	left.Wait().OK()
	d.crash()
	equal(t, "the output of run -d", d.weir("logs", "job", "-f").OK(), "result")
	equal(t, "its status", d.listed(id, "1").Exit.Code, 3)
	equal(t, "the status of the run that was left", d.piped("5\n", "join", "shell").Code, 5)
	d.weir("rm", "job", "shell").OK()
	d.Do(d.RunCommand("-d", "--", "true")).Fails("needs a daemon")
}

func testDetachedIsSaved(t *testing.T, d desk) {
	id := d.detach("-di", `echo before; read a; echo "$a"`)
	d.weir("fork", "dev", "--name", "twin", "--idle", "1s").OK()
	d.weir("sleep", "dev").OK()
	equal(t, "records of the idle twin's sleep", len(d.Flows(api.Event{Action: "sleep", Actor: "weir"})), 0)
	for _, name := range []string{"dev", "twin"} {
		equal(t, name, d.piped(name+"\n", "join", name, id).OK(), "before\n"+name)
	}
	d.WaitFlow(api.Event{Action: "sleep", Actor: "weir"})
	equal(t, "the log of a sleeper", d.weir("logs", "twin").OK(), "before\ntwin")
}

func TestTheTerminalIsWarnedOfTheTTL(t *testing.T) {
	long(t)
	t.Parallel()
	w := newWorld(t, (*lab.Lab).Serve)
	c, err := client.New(client.Options{Address: w.Socket()})
	must(t, err)
	defer c.Close()
	box, err := c.Create(t.Context(), api.SandboxSpec{Name: "dev", Driver: lab.Driver, Image: lab.Image, Workspace: &api.WorkspaceSpec{Size: 64 << 20}})
	must(t, err)
	both := desks(w)
	both[0].detach("-d", "echo ready; sleep 600")
	clients := []*lab.Process{w.Start(both[1].command("logs", "dev", "-f"))}
	for _, d := range both {
		clients = append(clients, w.Start(d.command("exec", "dev", "--", "sh", "-c", "echo ready; sleep 600")))
	}
	for _, p := range clients {
		p.WaitOutput("ready")
		equal(t, "an hour before the end", p.Stderr.String(), "")
	}
	const warning = "for more time, run `weir extend dev 1h`"
	// The second warning shows that the first extension moved it. A slow host needs longer to extend in time.
	ttls := []string{"12s", "5s"}
	if lab.Driver != "namespace" {
		ttls = []string{"36s", "20s"}
	}
	for round, ttl := range ttls {
		w.Weir("extend", "dev", "--ttl", ttl).OK()
		for _, p := range clients {
			p.Until("a warning", func() bool { return strings.Count(p.Stderr.String(), warning) > round })
		}
	}
	why := []string{"its time to live ran out", "its work is kept", "weir diff " + box.Workspace, "--ttl"}
	for _, p := range clients {
		p.Wait().Fails(why...)
	}
	w.Weir("logs", "dev").Fails(why...)
}

func TestAnOldGuestSaysWhatItCannotDo(t *testing.T) {
	long(t)
	t.Parallel()
	w := newWorld(t, (*lab.Lab).ServeRelease)
	old := w.daemon.Create()
	w.daemon.Stop().OK()
	w.Install(lab.Binary(t, "weir"))
	w.daemon.Start()
	for _, args := range []string{"exec ID -d -- true", "ps ID", "forward ID --stdio 80"} {
		w.Weir(strings.Fields(strings.Replace(args, "ID", old.ID, 1))...).Fails("from an earlier release", "start a new one")
	}
	p := desk{world: w}.program(t)
	refused(t, second(p.Run(t.Context(), old.ID, script("true", api.RunRequest{}))), http.StatusConflict, "from an earlier release")
	refused(t, second(p.StatFile(t.Context(), old.ID, at("/"))), http.StatusConflict, "from an earlier release")
}
