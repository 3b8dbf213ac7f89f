package conformance

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func (w *world) syscalls(name string, verdict api.Verdict) []api.Event {
	return w.Flows(api.Event{Kind: api.KindSyscall, Sandbox: w.box.ID, Syscall: name, Verdict: verdict})
}

// waitExec waits for the event of a program that was run with this last argument.
func (w *world) waitExec(last string) (found api.Event) {
	w.T.Helper()
	w.Eventually("the exec with "+last+" was logged", func() bool {
		events := w.syscalls("execve", api.VerdictAllow)
		i := slices.IndexFunc(events, func(ev api.Event) bool { return len(ev.Args) > 0 && ev.Args[len(ev.Args)-1] == last })
		if i >= 0 {
			found = events[i]
		}
		return i >= 0
	})
	return found
}

func testNotableSyscalls(t *testing.T, w *world) {
	// The policy allows setns, which so gets as far as its bad argument, and denies getpgid.
	equal(t, "the errors", w.probe("calls").OK(), "bpf=EPERM io_uring_setup=EPERM mount=EPERM unshare=EPERM vsock=EPERM setns=EBADF getpgid=EPERM")
	for _, name := range []string{"bpf", "io_uring_setup", "mount", "unshare", "socket", "getpgid"} {
		w.WaitFlow(api.Event{Kind: api.KindSyscall, Syscall: name, Verdict: api.VerdictDeny, Reason: api.ReasonRule})
	}
	w.WaitFlow(api.Event{Syscall: "setns", Verdict: api.VerdictAllow})

	w.box.Exec(`curl -s http://127.0.0.1:9/?q=private; /bin/true "two words" marker`).OK()
	equal(t, "the arguments", strings.Join(w.waitExec("marker").Args, "|"), "/bin/true|/bin/true|two words|marker")
	w.WaitFlow(api.Event{Syscall: "connect", Args: []string{"127.0.0.1:9"}})
	w.waitExec("http://127.0.0.1:9/?…")
	equal(t, "ordinary calls in the log", len(w.syscalls("read", "")), 0)

	// Even a secret that the guest has come by in some other way stays out of the log.
	w.box.Exec(`/bin/true "$1" masked`, stripeKey).OK()
	w.waitExec("masked")
	w.NoLeak(stripeKey)
}

func testSyscallLogHolds(t *testing.T, w *world) {
	equal(t, "a listener of its own", w.probe("listen").OK(), "EBUSY")
	w.exec("--user root", `for s in KILL STOP TERM QUIT SEGV; do kill -$s 1; done; /bin/true signalled`).OK()
	w.waitExec("signalled")
	w.exec("--user root", `cat /proc/1/mem`).Fails("Permission denied")
	w.exec("--user root", `readlink -v /proc/1/fd/0`).Fails("Permission denied")
	equal(t, "gaps", len(w.Flows(api.Event{Action: "gap"})), 0)
}

// testSyscallGap floods the log while the daemon is down. In a VM, how much of
// the flood falls into that time is open, but every call must be accounted for.
func testSyscallGap(t *testing.T, w *world) {
	var box api.Sandbox
	must(t, json.Unmarshal([]byte(w.Weir("show", "--json", w.box.ID).OK()), &box))
	cmd := w.box.Command("sh", "-c", `trap '/probe probe flood; touch /tmp/flooded' HUP; echo ready; sleep 600 >/dev/null & wait`)
	cmd.Env = append(cmd.Env, "WEIR_RECONNECT=0") // so that the daemon's end is the flood's start
	p := w.Start(cmd)
	p.WaitOutput("ready")
	w.daemon.Kill()
	p.Wait()
	if lab.Driver == "namespace" {
		w.Eventually("the flood was over", func() bool {
			_, err := os.Stat(fmt.Sprintf("/proc/%d/root/tmp/flooded", box.PID))
			return err == nil
		})
	}
	w.daemon.Start()
	w.WaitFlow(api.Event{Syscall: "bpf", Args: []string{"12999"}})
	logged, lost := map[string]bool{}, 0
	for _, ev := range w.syscalls("bpf", api.VerdictDeny) {
		if len(ev.Args[0]) == len("10000") {
			logged[ev.Args[0]] = true
		}
	}
	for _, ev := range w.Flows(api.Event{Kind: api.KindSyscall, Action: "gap"}) {
		lost += ev.Count
	}
	t.Logf("of 3000 calls around a killed daemon, %d were logged, and gaps stand for %d records", len(logged), lost)
	equal(t, "all calls are accounted for", len(logged)+lost >= 3000, true)
}
