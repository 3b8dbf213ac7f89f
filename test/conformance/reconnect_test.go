package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

const (
	apiAddress = "127.0.0.1:8443"
	lostDaemon = "lost the daemon; trying to reconnect for "
)

// TestReconnect takes the daemon away from under commands.
func TestReconnect(t *testing.T) {
	w := newWorld(t, (*lab.Lab).Serve)
	w.box = w.daemon.Create()
	// These are no subtests, since a daemon ends with the test that started it.
	for _, test := range []func(*testing.T, *world){
		testStreamsSurvive, testEndWhileAway, testTerminalSurvives, testLostAnswer,
		testLeaving, testGivingUp, testWhoMayReattach, testPausedSandbox, testCopySurvives,
	} {
		test(t, w)
	}
}

// with adds variables to a command's environment.
func with(cmd *exec.Cmd, env ...string) *exec.Cmd {
	cmd.Env = append(cmd.Env, env...)
	return cmd
}

func (w *world) overTCP(cmd *exec.Cmd, token string) *exec.Cmd {
	return with(cmd, "WEIR_SOCKET=https://"+apiAddress, "WEIR_API_CA="+w.CA.File, "WEIR_TOKEN="+token)
}

// startWithInput returns the writing end of the command's standard input too.
func (w *world) startWithInput(t *testing.T, cmd *exec.Cmd) (*lab.Process, *os.File) {
	r, input, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { input.Close() })
	cmd.Stdin = r
	defer r.Close()
	return w.Start(cmd), input
}

// trapHangUp is a script that makes the file name when it is hung up.
func trapHangUp(name string) string {
	return fmt.Sprintf(`trap 'touch %s; exit' HUP; echo ready; sleep 600 >/dev/null 2>&1 & wait`, name)
}

func (w *world) has(file string) bool { return w.box.Exec(`test -e "$1"`, file).Code == 0 }

func (w *world) crash() {
	w.daemon.Kill()
	w.daemon.Start()
}

func (w *world) restart() {
	w.daemon.Stop().OK()
	w.daemon.Start()
}

func (w *world) upgrade() { w.Weir("upgrade").OK() }

// killFront kills the process that serves the API over TCP, which the daemon starts again.
func (w *world) killFront() {
	gateways := w.daemon.Gateways()
	for _, pid := range w.daemon.Processes()[1:] {
		if !slices.Contains(gateways, pid) && syscall.Kill(pid, syscall.SIGKILL) == nil {
			return
		}
	}
	w.T.Fatal("the daemon has no front process")
}

// testStreamsSurvive restarts the daemon while data is on its way in both directions, over both transports.
func testStreamsSurvive(t *testing.T, w *world) {
	const piece = 1 << 20
	breaks := []func(){w.crash, w.restart, w.upgrade, w.killFront}
	rounds := len(breaks)
	data := make([]byte, (rounds+1)*piece)
	_, _ = rand.NewChaCha8([32]byte{14}).Read(data)
	echo := func() *exec.Cmd { return w.box.Command("sh", "-c", `cat; echo done >&2; exit 7`) }
	token := w.Weir("token", "add", "streams", "--role", "admin").OK()

	var clients []*lab.Process
	var gates []chan struct{}
	for _, cmd := range []*exec.Cmd{echo(), w.overTCP(echo(), token)} {
		p, input := w.startWithInput(t, cmd)
		gate := make(chan struct{}, rounds+1)
		clients, gates = append(clients, p), append(gates, gate)
		go func() {
			defer input.Close()
			for part := range slices.Chunk(data, piece) {
				<-gate
				for small := range slices.Chunk(part, 1000) {
					_, _ = input.Write(small) // a loss shows in the output
				}
			}
		}()
	}
	for round := range rounds + 1 {
		for _, gate := range gates {
			gate <- struct{}{}
		}
		for _, p := range clients {
			p.Until("a piece began to come back", func() bool { return len(p.Stdout.String()) > round*piece })
		}
		if round < rounds {
			breaks[round]()
		}
	}
	for _, p := range clients {
		r := p.Wait()
		equal(t, "the status", r.Code, 7)
		equal(t, "the output is the input", r.Stdout == string(data), true)
		equal(t, "copies of standard error", strings.Count(r.Stderr, "done\n"), 1)
	}
	w.WaitFlow(api.Event{Action: "reattach", Sandbox: w.box.ID})
}

// testEndWhileAway has one command end with no daemon, one fill its log, and one get a signal.
func testEndWhileAway(t *testing.T, w *world) {
	const size = 2 * api.MaxCommandLog
	ending := w.Start(w.box.Command("sh", "-c", `echo ready; sleep 1; echo last; exit 42`))
	filling := w.Start(w.box.Command("sh", "-c", fmt.Sprintf(`echo ready; sleep 1; head -c %d /dev/zero`, size)))
	counting, input := w.startWithInput(t, w.box.Command("sh", "-c", `trap 'echo signal' USR1; echo ready; sleep 600 >/dev/null 2>&1 & wait; cat`))
	for _, p := range []*lab.Process{counting, filling, ending} {
		p.WaitOutput("ready")
	}
	w.daemon.Kill()
	counting.WaitOutput(lostDaemon + "5m0s")
	counting.Signal(syscall.SIGUSR1)
	time.Sleep(time.Second)
	w.daemon.Start()
	counting.WaitOutput("signal")
	counting.WaitOutput("weir: reconnected")

	r := ending.Wait()
	equal(t, "what ended meanwhile", fmt.Sprint(r.Stdout, r.Code), "ready\nlast\n42")
	equal(t, "the output of a command that had to wait", len(filling.Wait().Stdout), len("ready\n")+size)

	w.daemon.Kill()
	fmt.Fprint(input, "input")
	must(t, input.Close())
	w.daemon.Start()
	equal(t, "one signal, then input and its end", counting.Wait().OK(), "ready\nsignal\ninput")
}

// terminal starts a script on a terminal, and returns a function that waits for text on it.
func (w *world) terminal(t *testing.T, script string, env ...string) (p *lab.Process, keyboard *os.File, shows func(string)) {
	keyboard, terminal, err := pty.Open()
	must(t, err, pty.Setsize(keyboard, &pty.Winsize{Rows: 30, Cols: 100}))
	t.Cleanup(func() { keyboard.Close() })
	cmd := with(w.Command("exec", w.box.ID, "-it", "--", "sh", "-c", script), env...)
	cmd.Stdin, cmd.Stdout = terminal, terminal
	p = w.Start(cmd)
	must(t, terminal.Close())
	var screen lab.Buffer
	go func() { _, _ = io.Copy(&screen, keyboard) }()
	return p, keyboard, func(text string) {
		t.Helper()
		p.Until("the terminal showed "+text, func() bool { return strings.Contains(screen.String(), text) })
	}
}

func testTerminalSurvives(t *testing.T, w *world) {
	p, keyboard, shows := w.terminal(t, `echo ready; read a; echo "got $a."; until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; echo resized; read a; exit 3`)
	shows("ready")
	fmt.Fprint(keyboard, "before ")
	shows("before ")
	w.daemon.Kill()
	fmt.Fprint(keyboard, "meanwhile\r")
	must(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 40, Cols: 120}))
	p.Signal(syscall.SIGWINCH)
	w.daemon.Start()
	shows("ready\r\nbefore meanwhile\r\ngot before meanwhile.\r\nresized")
	fmt.Fprint(keyboard, "\r")
	equal(t, "the status on a terminal", p.Wait().Code, 3)
}

// deafConn never hears its answer: once that comes, it calls lose.
type deafConn struct {
	net.Conn
	lose func()
}

func (c deafConn) Read(p []byte) (int, error) {
	_, _ = c.Conn.Read(p)
	c.lose()
	return 0, io.EOF
}

// execWithLostAnswer runs a script whose start is answered by a daemon that is then killed.
func (w *world) execWithLostAnswer(t *testing.T, script string) (string, error) {
	answered, restarted := make(chan struct{}), make(chan struct{})
	var first sync.Once
	c, err := client.New(client.Options{Dial: func(context.Context) (net.Conn, error) {
		conn, err := net.Dial("unix", w.Socket())
		first.Do(func() { conn = deafConn{conn, sync.OnceFunc(func() { close(answered); <-restarted })} })
		return conn, err
	}})
	must(t, err)
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 2*lab.Patience)
	defer cancel()
	var out bytes.Buffer
	done := make(chan error)
	go func() {
		p, err := c.Exec(ctx, w.box.ID, api.GuestCommand{Args: []string{"sh", "-c", script}}, client.Streams{Stdout: &out})
		if err == nil {
			_, err = p.Wait()
		}
		done <- err
	}()
	<-answered
	w.crash()
	close(restarted)
	err = <-done
	return out.String(), err
}

func testLostAnswer(t *testing.T, w *world) {
	out, err := w.execWithLostAnswer(t, `echo ran | tee -a runs`)
	must(t, err)
	equal(t, "the output of a start whose answer was lost", out, "ran\n")
	equal(t, "its runs", w.box.Exec(`cat runs`).OK(), "ran")
}

// testLeaving kills one client while the daemon lives, and another while it does not.
func testLeaving(t *testing.T, w *world) {
	patient := w.Start(w.box.Command("sh", "-c", trapHangUp("patient")))
	orphan := w.Start(with(w.box.Command("sh", "-c", trapHangUp("orphan")), "WEIR_RECONNECT=1s"))
	patient.WaitOutput("ready")
	orphan.WaitOutput("ready")
	before := len(w.Flows(api.Event{Action: "reattach"}))
	w.daemon.Kill()
	orphan.Signal(syscall.SIGKILL)
	w.daemon.Start()
	w.Eventually("the client was back", func() bool { return len(w.Flows(api.Event{Action: "reattach"})) > before })
	w.Eventually("a command whose client is gone was hung up", func() bool { return w.has("orphan") })
	equal(t, "control: one whose client came back was hung up", w.has("patient"), false)
	patient.Signal(syscall.SIGKILL)
	w.Eventually("a command whose client left was hung up", func() bool { return w.has("patient") })
}

func testGivingUp(t *testing.T, w *world) {
	const script, soon = `echo ready; sleep 600`, "WEIR_RECONNECT=20s"
	hasty := w.Start(with(w.box.Command("sh", "-c", script), "WEIR_RECONNECT=1s"))
	interrupted := w.Start(with(w.box.Command("sh", "-c", script), soon))
	typing, keyboard, shows := w.terminal(t, script, soon)
	hasty.WaitOutput("ready")
	interrupted.WaitOutput("ready")
	shows("ready")
	w.daemon.Kill()
	equal(t, "the status after the time to reconnect", hasty.Wait().Fails("it was not back within 1s").Code, 125)
	typing.WaitOutput(lostDaemon)
	fmt.Fprint(keyboard, "\x03\x03\x03")
	equal(t, "the status after three Ctrl-C", typing.Wait().Code, 130)
	interrupted.WaitOutput(lostDaemon)
	w.Eventually("interrupts ended the client", func() bool { interrupted.Signal(syscall.SIGINT); return interrupted.Exited() })
	equal(t, "the status after three interrupts", interrupted.Wait().Code, 130)

	w.box.Exec(`true`).Fails("cannot reach the daemon") // a new command does not wait
	w.Do(with(w.box.Command("true"), "WEIR_RECONNECT=soon")).Fails("WEIR_RECONNECT", "a duration")
	w.daemon.Start()
}

// testWhoMayReattach removes a client's token while it is stopped, and so cannot have come back.
func testWhoMayReattach(t *testing.T, w *world) {
	token := w.Weir("token", "add", "short-lived", "--role", "admin").OK()
	p := w.Start(w.overTCP(w.box.Command("sh", "-c", `echo ready; sleep 600`), token))
	p.WaitOutput("ready")
	p.Signal(syscall.SIGSTOP)
	w.crash()
	w.Weir("token", "rm", "short-lived").OK()
	p.Signal(syscall.SIGCONT)
	equal(t, "the status without a token", p.Wait().Fails("token").Code, 125)
}

func testPausedSandbox(t *testing.T, w *world) {
	p, input := w.startWithInput(t, w.box.Command("sh", "-c", `echo ready; cat`))
	leaving := w.Start(w.box.Command("sh", "-c", trapHangUp("left-paused")))
	p.WaitOutput("ready")
	leaving.WaitOutput("ready")
	w.Weir("pause", w.box.ID).OK()
	leaving.Signal(syscall.SIGKILL)
	w.Weir("resume", w.box.ID).OK()
	w.Eventually("a command whose client left during a pause was hung up", func() bool { return w.has("left-paused") })

	w.Weir("pause", w.box.ID).OK()
	w.crash()
	fmt.Fprint(input, "paused")
	must(t, input.Close())
	time.Sleep(time.Second) // for the client to come back and wait
	w.Weir("resume", w.box.ID).OK()
	equal(t, "a command in a paused sandbox", p.Wait().OK(), "ready\npaused")
}

// testCopySurvives stops the client once the copy has begun, so that it cannot go on to its end.
func testCopySurvives(t *testing.T, w *world) {
	const size = 8 * api.MaxCommandLog
	w.box.Exec(fmt.Sprintf(`head -c %d /dev/zero >/tmp/large`, size)).OK()
	p := w.Start(w.Command("cp", w.box.ID+":/tmp/large", w.Path("large")))
	w.WaitFlow(api.Event{Action: "exec", Detail: api.GuestPack})
	p.Signal(syscall.SIGSTOP)
	w.crash()
	p.Signal(syscall.SIGCONT)
	p.Wait().OK()
	copied, err := os.ReadFile(w.Path("large"))
	must(t, err)
	equal(t, "the copy is whole", bytes.Equal(copied, make([]byte, size)), true)
}

func (w *world) sandboxes(t *testing.T) (list []api.Sandbox) {
	must(t, json.Unmarshal([]byte(w.Weir("ls", "--json").OK()), &list))
	return list
}
