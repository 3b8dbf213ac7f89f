package test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

func memoryLab(t *testing.T, settings string) (*lab.Lab, *lab.Daemon) {
	t.Parallel()
	l := lab.New(t)
	l.Settings("memory {\n" + settings + "\n}")
	l.Rules(`policy "p" {
	  allow "web" { hosts = ["*.example.com"] }
	}`)
	return l, l.Serve()
}

// poolUsed returns the metric of the pool's use, in MiB.
func poolUsed(l *lab.Lab) float64 {
	l.T.Helper()
	text, err := daemonClient(l, client.Options{}).Metrics(l.T.Context())
	found := regexp.MustCompile(`(?m)^weir_memory_pool_used_bytes (.*)`).FindSubmatch(text)
	if found == nil {
		l.T.Fatalf("there is no metric of the pool: %v", err)
	}
	used, _ := strconv.ParseFloat(string(found[1]), 64)
	return used / (1 << 20)
}

// pauseZstd starts an upload whose few bytes ask for a window of 8 MiB, and leaves
// it open. It returns the refusal, if there is one.
func pauseZstd(t *testing.T, l *lab.Lab, s *lab.Sandbox) (conn io.Closer, refusal string) {
	var body bytes.Buffer
	w, _ := zstd.NewWriter(&body, zstd.WithWindowSize(8<<20))
	_, _ = w.Write(bytes.Repeat([]byte("some words. "), 50_000))
	_ = w.Flush()
	before, guest := poolUsed(l), dialGuest(t, s, "up.example.com:80", nil)
	fmt.Fprintf(guest, "POST / HTTP/1.1\r\nHost: up.example.com\r\nContent-Encoding: zstd\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", body.Len(), body.Bytes())
	answer := make(chan string, 1)
	go func() {
		if resp, err := http.ReadResponse(bufio.NewReader(guest), nil); err == nil {
			text, _ := io.ReadAll(resp.Body)
			answer <- fmt.Sprint(resp.StatusCode, " ", string(text))
		}
	}()
	l.Eventually("the upload to be counted or refused", func() bool { return len(answer) > 0 || poolUsed(l) > before+7 })
	if len(answer) > 0 {
		refusal = <-answer
	}
	return guest, refusal
}

func TestGreedySandboxesLeaveMemoryForANeighbour(t *testing.T) {
	l, d := memoryLab(t, "pool = \"64MiB\"\nsandbox_quota = \"32MiB\"")
	l.Origin("up.example.com", nil)
	var open []io.Closer
	// Three windows fit a quota, and five the part of the pool that all may use.
	for _, want := range []struct {
		uploads int
		refusal string
	}{{3, "limit of 32 MiB"}, {2, "node's 64 MiB"}} {
		s := d.Create()
		for i := range want.uploads + 1 {
			conn, refusal := pauseZstd(t, l, s)
			if open = append(open, conn); i < want.uploads && refusal != "" || i == want.uploads && !strings.Contains(refusal, want.refusal) {
				t.Fatalf("upload %d of a sandbox that has room for %d: %q", i+1, want.uploads, refusal)
			}
		}
		l.WaitFlow(api.Event{Sandbox: s.ID, Verdict: api.VerdictDeny, Reason: api.ReasonLimit})
	}

	neighbour := d.Create()
	wantPassed(t, neighbour.Fetch("GET", "https://up.example.com/", ""))
	wantPassed(t, neighbour.Fetch("PUT", "http://up.example.com/", strings.Repeat("more than its share. ", 1<<20)))

	for _, conn := range open {
		_ = conn.Close()
	}
	l.Eventually("the pool to be given back", func() bool { return poolUsed(l) < 1 })
	if _, refusal := pauseZstd(t, l, neighbour); refusal != "" {
		t.Errorf("with the pool free: %s", refusal)
	}
	wantMetric(l, "weir_memory_refusals_total 2")
}

func TestUnreadRepliesCountAgainstTheirSandbox(t *testing.T) {
	l, d := memoryLab(t, `sandbox_quota = "8MiB"`)
	l.Origin("big.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 256<<10)) }))
	transport := d.Create().Transport()
	transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 10}
	get := func() *http.Response {
		req, _ := http.NewRequestWithContext(t.Context(), "GET", "https://big.example.com/", nil)
		resp, err := transport.RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		return resp
	}
	var unread []*http.Response
	for len(unread) == 0 || unread[len(unread)-1].StatusCode == http.StatusOK {
		if unread = append(unread, get()); len(unread) > 64 {
			t.Fatal("more unread replies than their windows have room for")
		}
	}
	l.WaitFlow(api.Event{Kind: api.KindHTTP, Reason: api.ReasonLimit})
	if n, err := io.Copy(io.Discard, unread[len(unread)-2].Body); len(unread) < 16 || n != 256<<10 {
		t.Errorf("there was room for %d, and the last had %d bytes: %v", len(unread)-1, n, err)
	}
	for _, resp := range unread {
		_ = resp.Body.Close()
	}
	l.Eventually("the windows to be given back", func() bool { return poolUsed(l) < 2 })
	if resp := get(); resp.StatusCode != http.StatusOK {
		t.Errorf("afterwards: %s", resp.Status)
	}
}

// memoryGroup returns the folder of a process's control group, and the name of its limit's file.
func memoryGroup(t *testing.T, pid int) (dir, limit string) {
	table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	found := regexp.MustCompile(`(?m)^\d+:(memory|):(.*/weir-limit-.*)`).FindStringSubmatch(string(table))
	if found == nil {
		t.Fatalf("the gateway has no group of its own:\n%s", table)
	}
	return filepath.Join("/sys/fs/cgroup", found[1], found[2]), map[string]string{"memory": "memory.limit_in_bytes", "": "memory.max"}[found[1]]
}

func TestTheLogSaysWhenItsLimitKillsTheGateway(t *testing.T) {
	l, d := memoryLab(t, `gateway_limit = "256MiB"`)
	l.Origin("up.example.com", nil)
	s := d.Create()
	first := d.Gateways()[0]
	dir, file := memoryGroup(t, first)
	if limit, err := os.ReadFile(filepath.Join(dir, file)); string(limit) != fmt.Sprintln(256<<20) {
		t.Fatalf("the limit is %s: %v", limit, err)
	}
	// The gateway may die at any step of an upload, and would take a lookup with it.
	address, err := s.Lookup(t.Context(), "up.example.com")
	if err != nil {
		t.Fatal(err)
	}
	upload := func() {
		conn, err := s.Network().Dial(t.Context(), "tcp", address.String()+":443")
		if err != nil {
			return
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(lab.Patience))
		conn = tls.Client(conn, &tls.Config{ServerName: "up.example.com", RootCAs: s.Roots()})
		fmt.Fprintf(conn, "PUT / HTTP/1.1\r\nHost: up.example.com\r\nContent-Length: %d\r\n\r\n%s", 1<<20, make([]byte, 1<<20-1))
	}

	// No guest can reach the limit, so it is brought down to the gateway.
	for mib := 1; os.WriteFile(filepath.Join(dir, file), fmt.Appendln(nil, mib<<20), 0) != nil; mib++ {
		if mib > 128 {
			t.Fatal("the limit cannot be lowered")
		}
	}
	for i := 0; i < 128 && !isGone(first); i++ {
		upload()
	}
	if ev := l.WaitFlow(api.Event{Action: "gateway.restart"}); !strings.Contains(ev.Detail, "at its memory limit") {
		t.Errorf("the record says: %s", ev.Detail)
	}
	wantPassed(t, s.Fetch("GET", "https://up.example.com/", ""))

	next, _ := memoryGroup(t, d.Gateways()[0])
	d.Stop()
	for _, dir := range []string{dir, next} {
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s is left", dir)
		}
	}
}

func TestASandboxThatTheHostHasNoMemoryForIsRefused(t *testing.T) {
	l, d := memoryLab(t, `sandbox_estimate = "100000GiB"`)
	l.Weir("create", "--driver", "namespace", "--memory", "100000G").Fails("the host has no memory for this sandbox", "memory block")
	if ids := listed(l); len(ids) > 0 {
		t.Errorf("it left %v", ids)
	}
	d.Create("--memory", "64M").Exec("true").OK()
}
