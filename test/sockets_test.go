package test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func kernelLimits(l *lab.Lab, s *lab.Sandbox) (count int) {
	for _, ev := range l.Flows(api.Event{Sandbox: s.ID, Kind: api.KindConn, Reason: api.ReasonLimit}) {
		if strings.Contains(ev.Detail, "kernel") {
			count++
		}
	}
	return count
}

func TestUnreadRepliesAreBoundedInTheKernel(t *testing.T) {
	t.Parallel()
	const size = 4 << 20
	l := lab.New(t)
	page := []byte(strings.Repeat("word ", size/5))
	l.Origin("files.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) }))
	l.Rules(`policy "p" {
  allow "files" { hosts = ["files.example.com"] }
}`)
	l.Settings(`memory { pool = "64MiB" }`)
	daemon := l.Serve()
	ask := func(s *lab.Sandbox, times int) (conn net.Conn) {
		for range times {
			opened, err := s.Dial(t.Context(), "tcp", "files.example.com:80")
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = opened.Close() })
			conn = opened
			fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: files.example.com\r\nConnection: close\r\n\r\n")
		}
		return conn
	}
	modest, greedy := daemon.Create(), daemon.Create()
	waiting := ask(modest, 1)
	ask(greedy, 40)
	l.Eventually("the fullest connections to be reset", func() bool { return kernelLimits(l, greedy) > 0 })
	if got, err := io.Copy(io.Discard, waiting); got < int64(len(page)) || err != nil || kernelLimits(l, modest) > 0 {
		t.Errorf("a sandbox within its share got %d bytes, %v", got, err)
	}
}

func TestAGuestsOwnSocketsAreBounded(t *testing.T) {
	t.Parallel()
	if lab.Driver != "namespace" {
		t.Skip("a microVM's sockets are in its own memory")
	}
	l := lab.New(t)
	l.Rules(`policy "p" {}`)
	daemon := l.Serve()
	// It leaves 40 MiB unread, and then says how many of its connections were reset.
	const hoard = `import socket, sys
family, address = (socket.AF_INET6, "::1") if sys.argv[1] == "6" else (socket.AF_INET, "127.0.0.1")
server = socket.create_server((address, 0), family=family)
held = [socket.create_connection(server.getsockname()[:2]) for _ in range(40)]
reset = 0
for conn in held:
    try:
        conn.send(bytes(1 << 20), socket.MSG_DONTWAIT)
    except ConnectionResetError:
        reset += 1
print("filled", flush=True)
sys.stdin.read()
print(reset + sum(conn.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) != 0 for conn in held) > 0)`
	fill := func(s *lab.Sandbox, family string) (wasReset func() string) {
		cmd := l.Command("exec", "-i", s.ID, "--", "python3", "-c", hoard, family)
		stdin, _ := cmd.StdinPipe()
		p := l.Start(cmd)
		p.WaitOutput("filled")
		return func() string {
			_ = stdin.Close()
			return strings.TrimPrefix(p.Wait().OK(), "filled\n")
		}
	}
	control := fill(daemon.Create(), "4")
	for _, family := range []string{"4", "6"} {
		small := daemon.Create("--memory", "96M")
		wasReset := fill(small, family)
		l.Eventually("the fullest connections to be reset", func() bool { return kernelLimits(l, small) > 0 })
		if got := wasReset(); got != "True" {
			t.Errorf("IPv%s: reset: %s", family, got)
		}
	}
	// No control group counts a connection that was reset before it was accepted.
	const abandon = `import socket, struct, time
server = socket.create_server(("127.0.0.1", 0), backlog=4096)
try:
    for _ in range(2000):
        with socket.create_connection(server.getsockname()) as conn:
            conn.send(bytes(60000))
            conn.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    while server.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
        time.sleep(0.05)
except ConnectionError:
    pass`
	small := daemon.Create("--memory", "96M")
	l.Weir("exec", small.ID, "--", "python3", "-c", abandon).OK()
	l.Eventually("the listener's end to be logged", func() bool { return kernelLimits(l, small) > 0 })
	if got := control(); got != "False" {
		t.Errorf("a sandbox within its share: reset: %s", got)
	}
}
