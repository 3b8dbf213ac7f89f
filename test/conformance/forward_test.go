package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

func init() { probes["servers"] = runServers }

// runServers serves HTTP on 3000 to 3002, each on another of the guest's addresses. On 4000 it
// echoes, and says "end" after the client's half-close. On 4001 it half-closes first.
func runServers(args []string) {
	for _, address := range []string{"127.0.0.1:3000", args[0] + ":3001", "[::1]:3002"} {
		if l, err := net.Listen("tcp", address); err == nil {
			fmt.Println("listening on", address)
			go func() {
				_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, address) }))
			}()
		}
	}
	for port, serve := range map[string]func(*net.TCPConn){
		"4000": func(c *net.TCPConn) { _, _ = io.Copy(c, struct{ io.Reader }{c}); fmt.Fprint(c, "end") },
		"4001": func(c *net.TCPConn) { _ = c.CloseWrite(); text, _ := io.ReadAll(c); fmt.Printf("heard %s\n", text) },
	} {
		l, _ := net.Listen("tcp", "127.0.0.1:"+port)
		go func() {
			for c, err := l.Accept(); err == nil; c, err = l.Accept() {
				go func() { defer c.Close(); serve(c.(*net.TCPConn)) }()
			}
		}()
	}
	fmt.Println("ready")
	time.Sleep(time.Hour)
}

// forwarder is `weir forward`, with the local address of each of the guest's ports.
type forwarder struct {
	*lab.Process
	at map[string]string
}

func (d desk) forward(ports ...string) forwarder {
	f := forwarder{d.Start(d.command(append([]string{"forward", "dev"}, ports...)...)), map[string]string{}}
	f.WaitOutput(" -> ")
	for _, m := range regexp.MustCompile(`(127\.0\.0\.1:\d+) -> sb-\w+:(\d+)`).FindAllStringSubmatch(f.Stdout.String(), -1) {
		f.at[m[2]] = m[1]
	}
	return f
}

func (w *world) curl(address string) lab.Result {
	w.T.Helper()
	return w.Do(w.Host.Command("curl", "-sS", "http://"+address))
}

// echoes sends data, half-closes, and expects it back with the server's last word.
func echoes(conn net.Conn, data []byte) error {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	go func() {
		_, _ = conn.Write(data)
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	if rest, ended := bytes.CutSuffix(got, []byte("end")); err == nil && (!ended || !bytes.Equal(rest, data)) {
		err = fmt.Errorf("%d bytes came back for %d", len(got), len(data))
	}
	return err
}

func TestForward(t *testing.T) {
	t.Parallel()
	w := newWorld(t, (*lab.Lab).Serve)
	w.box = w.daemon.Create(append(mountProbe(t), "--name", "dev")...)
	c, err := client.New(client.Options{Address: w.Socket()})
	must(t, err)
	defer c.Close()
	box, err := c.Sandbox(t.Context(), "dev")
	must(t, err)
	both := desks(w)
	both[0].detach("-d", "exec /probe probe servers "+box.Address)
	logs := w.Start(w.Command("logs", "dev", "-f"))
	logs.WaitOutput("ready")
	servers := map[string]string{"3000": "127.0.0.1:3000", "3001": box.Address + ":3001"}
	if strings.Contains(logs.Stdout.String(), "[::1]") {
		servers["3002"] = "[::1]:3002"
	}
	// The host has a server on a port where the guest has none, which a forward must not reach.
	onHost := w.Host.Listen("0.0.0.0:5000")
	go func() { _ = http.Serve(onHost, http.NotFoundHandler()) }()
	w.curl("127.0.0.1:5000").Has("404")

	data := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{16}).Read(data)
	var forwarders []forwarder
	for i, d := range both {
		f := d.forward(fmt.Sprint(8080+i, ":3000"), "0:3001", "0:3002", "0:4000", "0:4001", "0:5000")
		forwarders = append(forwarders, f)
		equal(t, "the local address", f.at["3000"], fmt.Sprint("127.0.0.1:", 8080+i))
		for port, want := range servers {
			equal(t, "the server", w.curl(f.at[port]).OK(), want)
		}
		w.curl(fmt.Sprint(lab.HostAddress, ":", 8080+i)).Fails("connect")
		w.curl(f.at["5000"]).Fails()
		f.WaitOutput("nothing listens on port 5000")

		var clients sync.WaitGroup
		for n := range 32 {
			conn, err := w.Host.Dial(t.Context(), "tcp", f.at["4000"])
			must(t, err)
			clients.Go(func() {
				if err := echoes(conn, data[:len(data)>>n]); err != nil {
					t.Error(err)
				}
			})
		}
		clients.Wait()

		conn, err := w.Host.Dial(t.Context(), "tcp", f.at["4001"])
		must(t, err)
		_, err = io.ReadAll(conn)
		fmt.Fprint(conn, "late ", i)
		must(t, err, conn.Close())
		logs.WaitOutput(fmt.Sprint("heard late ", i))
		equal(t, "--stdio", d.piped("text ", "forward", "dev", "--stdio", "4000").OK(), "text end")
	}
	w.WaitFlow(api.Event{Sandbox: box.ID, Action: "forward", Actor: "token:desk", DstPort: 4000, BytesIn: 5, BytesOut: 8})
	w.WaitFlow(api.Event{Action: "forward", DstPort: 5000, Verdict: api.VerdictError})
	w.Weir("forward", "dev", "8080:3000").Fails("address already in use")
	w.Weir("forward", "dev", "8080:example.com:80").Fails("is not PORT or LOCAL:PORT")
	if testing.Short() {
		return
	}
	testForwardFromGo(t, c, w)

	// A restart resets what is open, and the same listeners then serve again.
	var open []net.Conn
	for _, f := range forwarders {
		conn, err := w.Host.Dial(t.Context(), "tcp", f.at["4000"])
		must(t, err, conn.SetDeadline(time.Now().Add(lab.Patience)))
		defer conn.Close()
		fmt.Fprint(conn, "x")
		_, err = conn.Read(make([]byte, 1))
		must(t, err)
		open = append(open, conn)
	}
	w.daemon.Kill()
	waiting := w.Start(w.Host.Command("curl", "-sS", "http://127.0.0.1:8080"))
	for _, conn := range open {
		if _, err := io.ReadAll(conn); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a connection that lost the daemon ended with %v", err)
		}
	}
	w.daemon.Start()
	equal(t, "a request during the outage", waiting.Wait().OK(), servers["3000"])
	equal(t, "over TCP again", w.curl("127.0.0.1:8081").OK(), servers["3000"])
	w.Weir("rm", "dev").OK()
	forwarders[0].Wait().Fails("has ended")
}

func testForwardFromGo(t *testing.T, c *client.Client, w *world) {
	ctx, cancel := context.WithCancel(t.Context())
	conn, err := c.Forward(ctx, "dev", 4000)
	cancel()
	must(t, err, conn.SetReadDeadline(time.Now()))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read past its deadline: %v", err)
	}
	must(t, echoes(conn, []byte("after a timeout")))

	for _, opened := range w.Flows(api.Event{Action: "forward", Open: true}) {
		var records []api.Event
		w.Eventually(fmt.Sprint("a connection to end, to port ", opened.DstPort), func() bool {
			records = w.Flows(api.Event{ID: opened.ID})
			return len(records) == 2
		})
		if records[1].Verdict != api.VerdictAllow {
			t.Log("a connection ended with", records[1].Detail)
		}
	}
	var open []net.Conn
	for err == nil && len(open) <= api.MaxForwards {
		if conn, err = c.Forward(t.Context(), "dev", 4000); err == nil {
			open = append(open, conn)
		}
	}
	equal(t, fmt.Sprint("connections before ", err), len(open), api.MaxForwards)
	equal(t, "the error names the limit", strings.Contains(fmt.Sprint(err), "which is the limit"), true)
	for _, conn := range open {
		must(t, echoes(conn, nil))
	}
}
