package lab

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"github.com/weirproject/weir/pkg/api"
)

// LogPath is the flow log of Run and Serve.
func (l *Lab) LogPath() string { return l.Path("flows.jsonl") }

// Socket is where Serve's daemon listens.
func (l *Lab) Socket() string { return l.Path("weir.sock") }

// Command returns a weir command on the Host, which finds the lab's daemon.
func (l *Lab) Command(args ...string) *exec.Cmd {
	l.T.Helper()
	cmd := l.Host.Command(Binary(l.T, "weir"), args...)
	for _, v := range os.Environ() {
		if strings.HasPrefix(v, "WEIR_") || strings.HasPrefix(v, "GORACE=") {
			cmd.Env = append(cmd.Env, v)
		}
	}
	cmd.Env = append(cmd.Env, "WEIR_SOCKET="+l.Socket(), "SSL_CERT_FILE="+l.CA.File, "SSL_CERT_DIR="+l.Path("no-certs"))
	if l.Build != "" {
		cmd.Args[2], cmd.Env = filepath.Join(l.Build, "weir"), append(cmd.Env, "WEIR_INIT=")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	cmd.Env = append(cmd.Env, l.env...)
	return cmd
}

func isWeir(cmd *exec.Cmd) bool {
	return cmd.Args[0] == enterName && filepath.Base(cmd.Args[2]) == "weir"
}

// Weir runs a weir command to its end.
func (l *Lab) Weir(args ...string) Result {
	l.T.Helper()
	return l.Do(l.Command(args...))
}

// nodeFlags point run and serve at the lab's files.
func (l *Lab) nodeFlags() []string {
	return []string{"--rules", l.Path("rules.hcl"), "--config", l.Path("weir.hcl"), "--log", l.LogPath()}
}

func sandboxFlags() []string {
	if Image != "" {
		return []string{"--driver", Driver, "--image", Image}
	}
	return []string{"--driver", Driver}
}

// RunCommand returns `weir run` with the lab's flags, then args: more flags, "--" and a command.
func (l *Lab) RunCommand(args ...string) *exec.Cmd {
	l.T.Helper()
	return l.Command(slices.Concat([]string{"run"}, l.nodeFlags(), sandboxFlags(), args)...)
}

// Run runs a shell script in a sandbox of its own, without a daemon.
func (l *Lab) Run(script string, flags ...string) Result {
	l.T.Helper()
	return l.Do(l.RunCommand(slices.Concat(flags, []string{"--", "sh", "-c", script})...))
}

// Daemon is `weir serve`. Lab.Weir's commands go to it.
type Daemon struct {
	*Process
	flags []string
}

// Serve starts the daemon. When the test ends, its sandboxes are removed.
func (l *Lab) Serve(flags ...string) *Daemon {
	l.T.Helper()
	d := &Daemon{Process: &Process{lab: l}, flags: flags}
	d.Start()
	return d
}

// Start starts the daemon again, on the same state, after Stop or Kill.
func (d *Daemon) Start() {
	l := d.lab
	l.T.Helper()
	d.launch()
	l.T.Cleanup(func() {
		if d.flags == nil {
			return
		}
		// Sandboxes outlive a daemon, so it takes one to be rid of them.
		if d.Exited() {
			if l.T.Failed() {
				l.T.Log(d.result())
			}
			l.Rules(`policy "none" {}`)
			_ = os.Remove(l.Installed())
			d.launch()
		}
		d.flags = nil
		var sandboxes []struct{ ID string }
		l.check(json.Unmarshal([]byte(l.Weir("ls", "--json").OK()), &sandboxes))
		for _, s := range sandboxes {
			if r := l.Weir("rm", s.ID); r.Code != 0 {
				l.T.Log(r)
			}
		}
	})
}

func (d *Daemon) launch() {
	l := d.lab
	l.T.Helper()
	d.flags = append([]string{}, d.flags...) // nil means swept
	cmd := l.Command(slices.Concat([]string{"serve", "--socket", l.Socket()}, l.nodeFlags(), d.flags)...)
	if _, err := os.Lstat(l.Installed()); err == nil {
		cmd.Args[2] = l.Installed()
		cmd.Env = append(cmd.Env, "WEIR_INIT=") // each build has its own
	}
	d.Process = l.Start(cmd)
	d.Until("the daemon listened", func() bool {
		c, err := net.Dial("unix", l.Socket())
		return err == nil && c.Close() == nil
	})
}

// Kill ends the daemon with SIGKILL.
func (d *Daemon) Kill() {
	d.Signal(syscall.SIGKILL)
	d.Wait()
}

// Flows returns the logged events that have each field that is set in like.
func (l *Lab) Flows(like api.Event) (events []api.Event) {
	l.T.Helper()
	log, _ := os.ReadFile(l.LogPath())
	for line := range strings.Lines(string(log)) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		var ev api.Event
		if err := json.Unmarshal([]byte(line), &ev); err != nil {
			l.T.Fatalf("flow log: %v: %q", err, line)
		}
		if resembles(ev, like) {
			events = append(events, ev)
		}
	}
	return events
}

func resembles(ev, like api.Event) bool {
	got, want := reflect.ValueOf(ev), reflect.ValueOf(like)
	for i := range want.NumField() {
		if !want.Field(i).IsZero() && !reflect.DeepEqual(got.Field(i).Interface(), want.Field(i).Interface()) {
			return false
		}
	}
	return true
}

// WaitFlow waits for an event that has each field that is set in like, and
// returns the latest. Unless like is Open or a hold, open exchanges do not count.
func (l *Lab) WaitFlow(like api.Event) (found api.Event) {
	l.T.Helper()
	wanted, _ := json.Marshal(like)
	l.Eventually(fmt.Sprintf("a flow like %s", wanted), func() bool {
		for _, ev := range l.Flows(like) {
			if like.Open || like.Verdict == api.VerdictHold || !ev.Open {
				found = ev
			}
		}
		return found.Seq != 0
	})
	return found
}
