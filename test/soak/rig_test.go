package soak

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

// rig is a lab with a daemon.
type rig struct {
	*lab.Lab
	daemon  *lab.Daemon
	control *client.Client
}

func serve(l *lab.Lab) *rig {
	l.T.Helper()
	l.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0")
	r := &rig{Lab: l, daemon: l.Serve("--profiling"), control: must(client.New(client.Options{Address: l.Socket()}))(l.T)}
	l.T.Cleanup(r.control.Close)
	// The daemon replaces a gateway that dies, and GORACE does not reach one, which would hide both faults.
	l.T.Cleanup(func() {
		if _, race, found := strings.Cut(r.daemon.Stderr.String(), "DATA RACE"); found {
			l.T.Errorf("a data race: %.4000s", race)
		}
		log, _ := os.Open(l.LogPath())
		defer log.Close()
		for lines := bufio.NewScanner(log); lines.Scan(); {
			if bytes.Contains(lines.Bytes(), []byte(`"action":"gateway.restart"`)) {
				l.T.Errorf("the gateway died: %s", lines.Bytes())
			}
		}
	})
	return r
}

// webServer is lab.Origin without its record of requests, which would outgrow
// a long test.
func webServer(l *lab.Lab, name string, handler http.HandlerFunc) *http.Server {
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	serveTLS(l, name, server)
	return server
}

func serveTLS(l *lab.Lab, name string, server *http.Server) netip.Addr {
	server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{l.CA.Issue(name)}, NextProtos: []string{"h2", "http/1.1"}}
	address := l.Address(name)
	listener := l.Internet.Listen(netip.AddrPortFrom(address, 443).String())
	go func() { _ = server.ServeTLS(listener, "", "") }()
	l.T.Cleanup(func() { _ = server.Close() })
	return address
}

// outcome is how a request ended. Its status is 0 if there was no whole reply.
type outcome struct {
	status int
	reason api.Reason
	text   string
}

func (o outcome) String() string { return fmt.Sprintf("%d %s %.300q", o.status, o.reason, o.text) }

// send makes a request with a bearer token, if key is not empty.
func send(ctx context.Context, c *http.Client, method, target, key, body string) outcome {
	req, err := http.NewRequestWithContext(ctx, method, target, strings.NewReader(body))
	if err != nil {
		return outcome{text: err.Error()}
	}
	if key != "" {
		req.Header.Set("Authorization", "Bearer "+key)
	}
	resp, err := c.Do(req)
	if err != nil {
		return outcome{text: err.Error()}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return outcome{text: err.Error()}
	}
	var problem api.Problem
	if resp.Header.Get("Content-Type") == "application/problem+json" {
		_ = json.Unmarshal(text, &problem)
	}
	return outcome{resp.StatusCode, problem.Reason, string(text)}
}

func (r *rig) get(c *http.Client, target, key string) outcome {
	return send(r.T.Context(), c, http.MethodGet, target, key, "")
}

func (r *rig) mustPass(c *http.Client, target, key string) {
	r.T.Helper()
	if got := r.get(c, target, key); got.status != http.StatusOK {
		r.T.Fatalf("%s: %v", target, got)
	}
}

func (r *rig) waitToPass(c *http.Client, target, key string) {
	r.T.Helper()
	r.Eventually(target+" to pass", func() bool { return r.get(c, target, key).status == http.StatusOK })
}

// eachFlow reads the log, which may be too large to hold, and checks that its
// numbers have no gap.
func (r *rig) eachFlow(visit func(*api.Event)) {
	r.T.Helper()
	file := must(os.Open(r.LogPath()))(r.T)
	defer file.Close()
	for lines, seq := bufio.NewReader(file), uint64(1); ; seq++ {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		var ev api.Event
		if err := json.Unmarshal(line, &ev); err != nil || ev.Seq != seq {
			r.T.Fatalf("record %d of the log is %q: %v", seq, line, err)
		}
		visit(&ev)
	}
}

// usage is what the daemon and its gateway hold together.
type usage struct{ heap, goroutines, descriptors int }

func (u usage) String() string {
	return fmt.Sprintf("%.1f MiB of heap, %d goroutines, %d descriptors", mib(u.heap), u.goroutines, u.descriptors)
}

func mib(bytes int) float64 { return float64(bytes) / (1 << 20) }

func (r *rig) usage() usage {
	r.T.Helper()
	now := must(r.control.Runtime(r.T.Context()))(r.T)
	return usage{int(now.HeapBytes), now.Goroutines, now.Descriptors}
}

// describe shows where the daemon's goroutines wait, and what holds its heap.
func (r *rig) describe() {
	for _, name := range []string{"goroutine", "heap", "daemon-heap"} {
		if profile, err := r.control.Profile(r.T.Context(), name, 0); err == nil {
			top, _ := exec.Command("go", "tool", "pprof", "-top", "-cum", "-nodecount=40", r.Write(name+".pprof", string(profile))).Output()
			r.T.Logf("%s", top)
		}
	}
}

// settle waits until the daemon holds no more than limit.
func (r *rig) settle(limit usage) (now usage) {
	r.T.Helper()
	settled := false
	defer func() {
		if !settled {
			r.T.Log("the daemon holds", now)
			r.describe()
		}
	}()
	r.Eventually(fmt.Sprint("the daemon to hold at most ", limit), func() bool {
		now = r.usage()
		settled = now.heap <= limit.heap && now.goroutines <= limit.goroutines && now.descriptors <= limit.descriptors
		return settled
	})
	return now
}

func http1Client(s *lab.Sandbox) *http.Client {
	transport := s.Transport()
	transport.ForceAttemptHTTP2 = false
	return &http.Client{Transport: transport, Timeout: lab.Patience}
}
