package conformance

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/creack/pty"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// They are made at run time, since this binary is mounted in the guest as its probe.
var (
	stripeKey = "sk_live_" + strings.ToLower("CONFORMANCE0123456789abcdef") + "GHIJ"
	awsID     = "AKIA" + strings.ToUpper("conformance23456")
	awsSecret = strings.ToLower("CONFORMANCE/0123456789abcdefghij") + "KLMNOPQR"
)

const rules = `
credential "token" "stripe" {
  env    = "STRIPE_KEY"
  hosts  = ["api.stripe.com"]
  secret = env("REAL_STRIPE_KEY")
}
credential "aws" "reports" {
  hosts             = ["sqs.us-east-1.amazonaws.com"]
  access_key_id     = env("REAL_AWS_ID")
  secret_access_key = env("REAL_AWS_SECRET")
}
policy "agent" {
  credentials = ["stripe", "reports"]
  allow "apis" {
    hosts = ["api.stripe.com", "sqs.us-east-1.amazonaws.com", "docs.example.com"]
  }
  deny "refunds" {
    paths = ["/v1/refunds"]
  }
  syscalls {
    allow = ["setns"]
    deny  = ["getpgid"]
  }
}`

// TestSandbox takes one sandbox with the usual settings through its life.
func TestSandbox(t *testing.T) {
	w := &world{Lab: lab.New(t)}
	w.Setenv("REAL_STRIPE_KEY", stripeKey)
	w.Setenv("REAL_AWS_ID", awsID)
	w.Setenv("REAL_AWS_SECRET", awsSecret)
	w.Rules(rules)
	stripe := w.Origin("api.stripe.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, _, _ := r.BasicAuth()
		fmt.Fprint(w, "your key is ", key)
	}))
	sqs, docs, other := w.Origin("sqs.us-east-1.amazonaws.com", nil), w.Origin("docs.example.com", nil), w.Origin("other.example.com", nil)
	source := w.Path("source")
	must(t, os.Mkdir(source, 0o700), os.WriteFile(source+"/private", []byte("mounted"), 0o600))
	w.daemon = w.Serve()
	w.box = w.daemon.Create(append(mountProbe(t), "--mount", source+":/src", "--env", "GIVEN=at creation")...)

	w.step("swap", func(t *testing.T, w *world) {
		placeholder := w.box.Exec(`echo "$STRIPE_KEY"`).Has("sk_live_PLACEHOLDER").OK()
		equal(t, "the echo", w.box.Exec(`curl -sS -u "$STRIPE_KEY:" https://api.stripe.com/v1/charges`).OK(), "your key is "+placeholder)
		key, _, _ := (&http.Request{Header: stripe.Last().Header}).BasicAuth()
		equal(t, "the key at the origin", key, stripeKey)
		w.WaitFlow(api.Event{Sandbox: w.box.ID, Path: "/v1/charges", Verdict: api.VerdictAllow, Credentials: []string{"stripe"}})
		t.Logf("the guest sent %s, and the origin got %s", placeholder, key)
	})
	w.step("re-signing", func(t *testing.T, w *world) {
		const call = `curl -sS --aws-sigv4 aws:amz:us-east-1:sqs -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY$1" https://sqs.us-east-1.amazonaws.com/queue`
		equal(t, "the reply", w.box.Exec(call).OK(), "ok")
		equal(t, "the signature", sqs.Last().Header.Get("Authorization"), signature(t, sqs.Last()))
		w.box.Exec(call, "wrong").Has(`"bad_signature"`)
		equal(t, "requests at the origin", len(sqs.Requests()), 1)
		t.Logf("the origin got %s", sqs.Last().Header.Get("Authorization"))
	})
	w.step("refusals", func(t *testing.T, w *world) {
		equal(t, "an allowed request, by Go's client", w.probe("get", "https://docs.example.com/").OK(), "ok")
		for reason, args := range map[api.Reason]string{
			api.ReasonNoRule:          `https://other.example.com/`,
			api.ReasonRule:            `https://docs.example.com/v1/refunds`,
			api.ReasonCredentialScope: `-u "$STRIPE_KEY:" https://docs.example.com/`,
			api.ReasonHostMismatch:    `-H "Host: other.example.com" https://docs.example.com/`,
		} {
			t.Log(w.box.Exec(`curl -sS ` + args).Has(`"` + string(reason) + `"`).OK())
			w.WaitFlow(api.Event{Sandbox: w.box.ID, Verdict: api.VerdictDeny, Reason: reason})
		}
		equal(t, "requests at the allowed origin", len(docs.Requests()), 1)
		equal(t, "connections at the other", other.Connections(), 0)
		equal(t, "its name was looked up", w.DNS.Asked("other.example.com"), false)
	})
	w.step("the key never entered", func(t *testing.T, w *world) {
		search := func(text string) lab.Result {
			return w.exec("--user root", "/probe probe search "+hex.EncodeToString([]byte(text)))
		}
		search("sk_live_PLACEHOLDER").Has("environ")
		equal(t, "files with a secret", search(stripeKey).OK()+search(awsSecret).OK(), "")
		w.NoLeak(stripeKey, awsSecret)
	})
	w.step("streams", testStreams)
	w.step("exit status", testExitStatus)
	w.step("signals", testSignals)
	w.step("terminal", testTerminal)
	w.step("user and environment", testUser)
	w.step("mounts", func(t *testing.T, w *world) {
		equal(t, "a private file", w.box.Exec(`cat /src/private`).OK(), "mounted")
		w.exec("--user root", `echo x >/src/new || { grep ' /src ' /proc/mounts; exit 1; }`).Fails(" ro,")
		w.box.Exec(`echo x >/src/private`).Fails("Read-only")
		w.box.Exec(`echo x >/tmp/new && echo x >"$HOME/new"`).OK()
	})
	w.step("a socket holds a whole HTTP/2 window", func(t *testing.T, w *world) {
		equal(t, "the send buffer", w.box.Exec(`cut -f2 /proc/sys/net/ipv4/tcp_wmem`).OK(), "2097152")
	})
	w.step("orphans", func(t *testing.T, w *world) {
		pid := w.box.Exec(`sleep 600 & echo $!`).OK()
		w.box.Exec(`grep -q '^PPid:.1$' /proc/$1/status && kill $1`, pid).OK()
		w.Eventually("the orphan was reaped", func() bool { return w.box.Exec(`test -e /proc/$1`, pid).Code == 1 })
	})
	w.step("copy in and out", testCopy)
	w.step("copy out of a hostile guest", testHostileCopy)
	w.step("notable syscalls", testNotableSyscalls)
	w.step("the syscall log cannot be stopped", testSyscallLogHolds)
	testSyscallGap(t, w) // no step, since the daemon that it starts has to outlive it
}

// signature is what AWS's own signer makes of a request, with the real key.
func signature(t *testing.T, got lab.Request) string {
	req, err := http.NewRequest(got.Method, "https://"+got.Host+got.URI, nil)
	must(t, err)
	_, signed, _ := strings.Cut(got.Header.Get("Authorization"), "SignedHeaders=")
	signed, _, _ = strings.Cut(signed, ",")
	for name := range strings.SplitSeq(signed, ";") {
		if name != "host" {
			req.Header.Set(name, got.Header.Get(name))
		}
	}
	when, err := time.Parse("20060102T150405Z", got.Header.Get("X-Amz-Date"))
	key := aws.Credentials{AccessKeyID: awsID, SecretAccessKey: awsSecret}
	must(t, err, v4.NewSigner().SignHTTP(t.Context(), key, req, fmt.Sprintf("%x", sha256.Sum256(got.Body)), "sqs", "us-east-1", when))
	return req.Header.Get("Authorization")
}

func testStreams(t *testing.T, w *world) {
	data := make([]byte, 2<<20)
	_, _ = rand.Read(data)
	cmd := w.box.Command("sh", "-c", `cat >/dev/stdout; printf %s "$1" >&2`, "sh", "not UTF-8: \xff")
	cmd.Stdin = bytes.NewReader(data)
	r := w.Do(cmd)
	equal(t, "2 MiB came back unchanged", r.Stdout == string(data), true)
	equal(t, "standard error", r.Stderr, "not UTF-8: \xff")

	// Neither side waits for the other to end.
	input, typed, err := os.Pipe()
	must(t, err)
	defer typed.Close()
	cmd = w.box.Command("sh", "-c", `read a; echo "got $a"; read b`)
	cmd.Stdin = input
	p := w.Start(cmd)
	must(t, input.Close())
	fmt.Fprintln(typed, "one")
	p.WaitOutput("got one")
	fmt.Fprintln(typed, "two")
	p.Wait().OK()
}

func testExitStatus(t *testing.T, w *world) {
	equal(t, "exit 42", w.box.Exec(`exit 42`).Code, 42)
	equal(t, "killed", w.box.Exec(`kill -KILL $$`).Code, 128+9)
	equal(t, "not found", w.Do(w.box.Command("no-such-program")).Has("not found").Code, 127)
	equal(t, "not executable", w.Do(w.box.Command("/etc/passwd")).Has("permission denied").Code, 126)
	equal(t, "no such user", w.exec("--user ghost", "true").Has(`no user "ghost"`).Code, 125)
	equal(t, "no such folder", w.exec("--workdir /nowhere", "true").Has("/nowhere").Code, 125)
}

func testSignals(t *testing.T, w *world) {
	// A signal gets through although input has piled up.
	cmd := w.box.Command("sh", "-c", `trap 'exit 7' TERM; echo ready; sleep 600 >/dev/null 2>&1 & wait`)
	cmd.Stdin = bytes.NewReader(make([]byte, 4<<20))
	p := w.Start(cmd)
	p.WaitOutput("ready")
	p.Signal(syscall.SIGTERM)
	equal(t, "a caught SIGTERM", p.Wait().Code, 7)

	p = w.Start(w.box.Command("sh", "-c", `echo ready; exec sleep 600`))
	p.WaitOutput("ready")
	p.Signal(syscall.SIGINT)
	equal(t, "SIGINT", p.Wait().Code, 128+2)

	p = w.Start(w.box.Command("sh", "-c", `trap 'touch hung-up' HUP; echo ready; sleep 600 & wait`))
	p.WaitOutput("ready")
	p.Signal(syscall.SIGKILL)
	w.Eventually("the command was hung up on", func() bool { return w.box.Exec(`test -e hung-up`).Code == 0 })
}

func testTerminal(t *testing.T, w *world) {
	keyboard, terminal, err := pty.Open()
	must(t, err, pty.Setsize(keyboard, &pty.Winsize{Rows: 30, Cols: 100}))
	defer keyboard.Close()
	cmd := w.Command("exec", w.box.ID, "-it", "--", "sh", "-c",
		`tty; stty size </dev/tty; read a; echo "got $a"; until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; echo resized; exec sleep 600`)
	cmd.Stdin, cmd.Stdout = terminal, terminal
	p := w.Start(cmd)
	must(t, terminal.Close())
	var screen lab.Buffer
	go func() { _, _ = io.Copy(&screen, keyboard) }()
	shows := func(text string) {
		t.Helper()
		p.Until("the terminal showed "+text, func() bool { return strings.Contains(screen.String(), text) })
	}
	shows("/dev/pts/")
	shows("30 100\r\n")
	fmt.Fprint(keyboard, "typed\r")
	shows("got typed")
	must(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 40, Cols: 120}))
	p.Signal(syscall.SIGWINCH)
	shows("resized")
	fmt.Fprint(keyboard, "\x03")
	equal(t, "Ctrl-C", p.Wait().Code, 128+2)
}

func testUser(t *testing.T, w *world) {
	equal(t, "the user", w.box.Exec(`id -un`).OK(), "agent")
	w.box.Exec(`cat /proc/self/status`).Has("CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1")
	equal(t, "flags of exec", w.exec("--user 0 --workdir /etc --env MORE=now", `echo $(id -u) $PWD $GIVEN $MORE`).OK(), "0 /etc at creation now")
	equal(t, "the host's variables", w.box.Exec(`echo "$WEIR_SOCKET$REAL_AWS_ID"`).OK(), "")
}
