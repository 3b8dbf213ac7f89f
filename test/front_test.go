package test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

const frontAddress = "127.0.0.1:8443"

// frontLab is a daemon with the API on TCP.
type frontLab struct {
	*lab.Lab
	daemon    *lab.Daemon
	admin     string
	cert, key string
}

func newFrontLab(t *testing.T) *frontLab {
	f := &frontLab{Lab: closedLab(t)}
	f.cert, f.key = f.CA.IssueFiles("127.0.0.1")
	f.Settings(fmt.Sprintf("api {\n listen = %q\n cert_file = %q\n key_file = %q\n}", frontAddress, f.cert, f.key))
	f.daemon = f.Serve()
	f.admin = f.Weir("token", "add", "ops", "--role", "admin").OK()
	return f
}

func (f *frontLab) pid() int {
	f.T.Helper()
	gateways := f.daemon.Gateways()
	fronts := slices.DeleteFunc(f.daemon.Processes()[1:], func(pid int) bool { return slices.Contains(gateways, pid) })
	if len(fronts) != 1 {
		f.T.Fatalf("the daemon's fronts are %v", fronts)
	}
	return fronts[0]
}

func (f *frontLab) dial(ctx context.Context) (net.Conn, error) {
	return f.Host.Dial(ctx, "tcp", frontAddress)
}

func (f *frontLab) connect() *tls.Conn {
	f.T.Helper()
	plain, err := f.dial(f.T.Context())
	if err != nil {
		f.T.Fatal(err)
	}
	conn := tls.Client(plain, &tls.Config{RootCAs: f.CA.Pool, ServerName: "127.0.0.1"})
	if err := conn.Handshake(); err != nil {
		f.T.Fatal(err)
	}
	f.T.Cleanup(func() { _ = conn.Close() })
	return conn
}

// ask sends an admin's request as it is written, and returns when the reply has begun.
func (f *frontLab) ask(line, body string) *http.Response {
	f.T.Helper()
	conn := f.connect()
	go fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: weir\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s", line, f.admin, len(body), body)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		f.T.Fatal(err)
	}
	return reply
}

func (f *frontLab) remote(args ...string) *lab.Process {
	cmd := f.Command(args...)
	cmd.Env = append(cmd.Env, "WEIR_SOCKET=https://"+frontAddress, "WEIR_TOKEN="+f.admin)
	return f.Start(cmd)
}

// wantConfined checks a helper process from outside.
func wantConfined(t testing.TB, pid int) {
	t.Helper()
	proc := fmt.Sprint("/proc/", pid)
	status, _ := os.ReadFile(proc + "/status")
	for _, want := range []string{"CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} {
		if !bytes.Contains(status, []byte(want)) || bytes.Contains(status, []byte("Uid:\t0\t")) {
			t.Errorf("it is root, or its status lacks %q:\n%s", want, status)
		}
	}
	environment, _ := os.ReadFile(proc + "/environ")
	if root, err := os.ReadDir(proc + "/root"); err != nil || len(root)+len(environment) > 0 {
		t.Errorf("it has the environment %q and the root %v, %v", environment, root, err)
	}
}

func TestTheFrontIsConfinedAndReplaced(t *testing.T) {
	f := newFrontLab(t)
	first := f.pid()
	wantConfined(t, first)

	// While it stands still nobody answers, so the daemon does not read the address too.
	_ = syscall.Kill(first, syscall.SIGSTOP)
	f.Eventually("the front to stop", func() bool { return lab.Stat(first)[3] == "T" })
	waiting := f.remote("ls")
	f.Weir("ls").OK()
	if waiting.Exited() {
		t.Error("something else answered on TCP")
	}
	_ = syscall.Kill(first, syscall.SIGKILL)
	waiting.Wait().OK()
	f.daemon.WaitOutput("the front process has ended")
	second := f.pid()
	wantConfined(t, second)

	f.daemon.Kill()
	f.Eventually("the front to end with the daemon", func() bool { stat := lab.Stat(second); return stat == nil || stat[3] == "Z" })
	f.daemon.Start()
	f.remote("ls").Wait().OK()
}

func TestACommandOutlivesTheFront(t *testing.T) {
	f := newFrontLab(t)
	sandbox := f.daemon.Create()
	command := f.remote("exec", sandbox.ID, "--", "sh", "-c", "echo begun; until [ -e /tmp/go ]; do sleep 0.1; done; echo ended; exit 3")
	command.WaitOutput("begun")
	_ = syscall.Kill(f.pid(), syscall.SIGKILL)
	f.daemon.WaitOutput("the front process has ended")
	sandbox.Exec("sleep 0.5; touch /tmp/go").OK()
	if r := command.Wait().Has("begun\nended"); r.Code != 3 {
		t.Error(r)
	}
}

func TestTheFrontRefusesBadCallsAsTheDaemonDoes(t *testing.T) {
	f := newFrontLab(t)
	for _, c := range []struct {
		line, body string
		status     int
		text       string
	}{
		{"POST /v1/tokens", `{ "name": "a", "role": "viewer" }`, 201, `"viewer"`},
		{"POST /v1/tokens", `{"nam":"a"}`, 400, "unknown field"},
		{"POST /v1/tokens", `{} {}`, 400, "more after"},
		{"POST /v1/tokens", `{"name":"` + strings.Repeat("a", api.MaxControlBody) + `"}`, 413, "1 MiB"},
		{"GET /v1/sandboxes/a%20HTTP%2F1.1%0D%0A%3F", "", 404, `a HTTP/1.1`},
		{"GET /v1/sandboxes/%2E%2E", "", 404, ".."},
		{"GET /v1/flows?last=x", "", 400, `x`},
		{"GET /v1/whoami", "GET /v1/tokens HTTP/1.1\r\n\r\n", 200, "token:ops"},
		{"POST /v1/sandboxes/x/exec", "{}", 400, "Upgrade"},
		{"PUT /v1/tokens", "", 405, "does not take"},
		{"GET /v1/nothing", "", 404, "openapi.json"},
	} {
		reply := f.ask(c.line, c.body)
		text, _ := io.ReadAll(reply.Body)
		if _ = reply.Body.Close(); reply.StatusCode != c.status || !strings.Contains(string(text), c.text) {
			t.Errorf("%s: %d %.200s", c.line, reply.StatusCode, text)
		}
	}
}

func TestStreamsPassThroughTheFront(t *testing.T) {
	f := newFrontLab(t)
	sandbox := f.daemon.Create()
	c := daemonClient(f.Lab, client.Options{Address: "https://" + frontAddress, Token: f.admin, TLS: &tls.Config{RootCAs: f.CA.Pool}, Dial: f.dial})
	frames, err := c.Capture(t.Context(), sandbox.ID, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer frames.Close()
	following := f.remote("flows", "--follow")
	sandbox.Exec("curl -s http://streamed.example.net/")
	following.WaitOutput("streamed.example.net")
	if _, err := io.ReadFull(frames, make([]byte, 200)); err != nil {
		t.Error("the capture:", err)
	}

	cmd := f.Command("exec", "-i", sandbox.ID, "--", "wc", "-c")
	cmd.Env, cmd.Stdin = append(cmd.Env, "WEIR_SOCKET=https://"+frontAddress, "WEIR_TOKEN="+f.admin), bytes.NewReader(make([]byte, 5_000_000))
	f.Do(cmd).Has("5000000")

	lease := f.ask("POST /v1/leases", `{"driver": "namespace", "image": "host"}`)
	defer lease.Body.Close()
	count := func() int { return len(weirJSON[[]api.Sandbox](f.Lab, "ls")) }
	if lease.StatusCode != http.StatusCreated || count() != 2 {
		t.Fatalf("the lease: %s", lease.Status)
	}
	f.Weir("token", "rm", "ops").OK()
	following.Wait()
	_, _ = io.Copy(io.Discard, frames) // it returns, since the stream has ended
	f.Eventually("the lease to end", func() bool { return count() == 1 })
}

func TestTheFrontTakesUpARenewedCertificate(t *testing.T) {
	f := newFrontLab(t)
	served := func() []byte {
		conn := f.connect()
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0].Raw
	}
	before := served()
	cert, key := f.CA.IssueFiles("127.0.0.1", "renewed.example")
	if os.Rename(cert, f.cert) != nil || os.Rename(key, f.key) != nil {
		t.Fatal("cannot replace the pair")
	}
	f.Eventually("the new certificate", func() bool { return !bytes.Equal(served(), before) })
}
