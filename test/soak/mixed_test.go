//go:build soak

package soak

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// heapSlack is what a daemon may keep of a soak: the buffers of its log, and
// maps that have grown.
const heapSlack = 8 << 20

// realKey is the secret of the nth sandbox's own credential. All go to one host.
func realKey(n int) string { return fmt.Sprintf("real_%x", sha256.Sum224(fmt.Append(nil, n))) }

func crowdRules(size int, shut bool) string {
	var text strings.Builder
	fmt.Fprintf(&text, `ruleset "common" {
  allow "web" { hosts = ["api.example.com", "slow.example.com"] }
  allow "stream" {
    protocol = "tcp"
    hosts    = ["tcp.example.com"]
    ports    = [7]
  }
  allow "datagram" {
    protocol = "udp"
    hosts    = ["udp.example.com"]
    ports    = [7]
  }
  deny "gate" { paths = ["/%s/**"] }
}
`, map[bool]string{true: "gate", false: "elsewhere"}[shut])
	for n := range size {
		fmt.Fprintf(&text, `credential "token" "key-%[1]d" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("KEY_%[1]d")
}
policy "p%[1]d" {
  use         = ["common"]
  credentials = ["key-%[1]d"]
}
`, n)
	}
	return text.String()
}

// toggle follows a switch that an operator throws while requests are in flight.
// It counts up, through off, going on, on and going off.
type toggle struct{ atomic.Int64 }

func (s *toggle) throw(change func(on bool) error) error {
	defer s.Add(1)
	return change(s.Add(1)%4 == 1)
}

// since says which positions a request may have met, that began at a count.
func (s *toggle) since(began int64) (off, on bool) {
	if s.Load() != began || began%2 == 1 {
		return true, true
	}
	return began%4 == 0, began%4 == 2
}

// crowd is the sandboxes of a soak, and their origin.
type crowd struct {
	*rig
	agents []*agent
	gate   toggle
	fail   func(format string, args ...any)
}

// origin checks the key of each request, whose path is /KIND/SANDBOX/SERIAL,
// and echoes it for Weir to scrub.
func (c *crowd) origin(w http.ResponseWriter, r *http.Request) {
	kind, n, _ := parsePath(r.URL.Path)
	want := "Bearer " + realKey(n)
	if kind == "bare" || kind == "gate" {
		want = ""
	}
	got := r.Header.Get("Authorization")
	if got != want || kind == "stolen" || kind == "leak" {
		c.fail("the origin got %s with %q", r.URL.Path, got)
	}
	size, _ := io.Copy(io.Discard, r.Body)
	fmt.Fprintln(w, r.URL.Path, size, got)
	switch kind {
	case "download":
		_, _ = io.WriteString(w, download)
	case "events":
		for range events {
			_ = http.NewResponseController(w).Flush()
			time.Sleep(20 * time.Millisecond)
			_, _ = io.WriteString(w, event)
		}
	}
}

func parsePath(path string) (kind string, sandbox, serial int) {
	_, _ = fmt.Sscan(strings.ReplaceAll(path, "/", " "), &kind, &sandbox, &serial)
	return kind, sandbox, serial
}

func TestMixedTraffic(t *testing.T) {
	l := lab.New(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	c := &crowd{fail: func(format string, args ...any) { t.Errorf(format, args...); stop() }}
	origin := webServer(l, "api.example.com", c.origin)
	l.Origin("slow.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		<-ctx.Done()
		w.Header().Set("Connection", "close")
		_, _ = io.WriteString(w, "thought")
	}))
	l.TCP("tcp.example.com", 7, nil)
	l.UDP("udp.example.com", 7)
	var keys []string
	for n := range *sandboxes {
		keys = append(keys, realKey(n))
		l.Setenv(fmt.Sprint("KEY_", n), keys[n])
	}
	l.Rules(crowdRules(*sandboxes, false))
	c.rig = serve(l)

	// What is made on first use, such as the image, is part of the beginning.
	first := c.daemon.Create("--policy", "p0")
	first.Exec("curl -sS https://refused.example.com/").Has("no_rule")
	l.Weir("rm", first.ID).OK()
	before := c.usage()

	for n := range *sandboxes {
		c.agents = append(c.agents, newAgent(c, n))
	}
	var running sync.WaitGroup
	for _, a := range c.agents {
		running.Go(func() { every(ctx, 400*time.Millisecond, a.act) })
	}
	// This origin thinks for the whole soak before its first byte.
	for _, version := range []string{"--http1.1", "--http2"} {
		curl := l.Start(c.agents[0].Command("curl", "-fsS", version, "https://slow.example.com/"))
		running.Go(func() { <-ctx.Done(); curl.Wait().Has("thought") })
	}
	var reloads, revocations int
	running.Go(func() { every(ctx, 4*time.Second, func() { c.reload(); reloads++ }) })
	running.Go(func() { every(ctx, 200*time.Millisecond, func() { c.revoke(); revocations++ }) })
	select {
	case <-time.After(*duration):
	case <-ctx.Done():
	}
	during := c.usage()
	stop()
	running.Wait()
	if t.Failed() {
		return
	}

	for _, a := range c.agents {
		check(t, c.control.Remove(t.Context(), a.ID))
	}
	origin.SetKeepAlivesEnabled(false) // as origins do in the end
	after := c.settle(usage{before.heap + heapSlack, before.goroutines, before.descriptors})
	c.daemon.Stop().OK()
	requests := c.checkLog()
	l.Weir("flows", "verify", l.LogPath()).OK()
	l.NoLeak(keys[0], keys[len(keys)-1])
	t.Logf("%d sandboxes for %v: %d requests, %d reloads, %d revocations and restorations\nbefore: %v\nduring: %v\nafter:  %v",
		*sandboxes, *duration, requests, reloads, revocations, before, during, after)
}

// every calls do, after random pauses of up to most, until ctx ends. It stops
// in any case after twice as many calls as a soak has time for.
func every(ctx context.Context, most time.Duration, do func()) {
	for range 4 * *duration / most {
		select {
		case <-time.After(rand.N(most)):
			do()
		case <-ctx.Done():
			return
		}
	}
}

func (c *crowd) reload() {
	err := c.gate.throw(func(shut bool) error {
		c.Rules(crowdRules(len(c.agents), shut))
		_, err := c.control.Reload(c.T.Context())
		return err
	})
	if err != nil {
		c.fail("reload: %v", err)
	}
}

func (c *crowd) revoke() {
	a := c.agents[rand.N(len(c.agents))]
	err := a.revoked.throw(func(on bool) error {
		if on {
			return c.control.Revoke(c.T.Context(), a.ID, a.credential)
		}
		return c.control.Restore(c.T.Context(), a.ID, a.credential)
	})
	if err != nil {
		c.fail("revoke: %v", err)
	}
}

// checkLog finds each request once, under its own sandbox and with the status
// that the sandbox saw.
func (c *crowd) checkLog() (requests int) {
	const found = -1
	relayed := map[string]int{}
	c.eachFlow(func(ev *api.Event) {
		if ev.Kind == api.KindConn && !ev.Open && ev.Uninspected {
			relayed[ev.Sandbox]++
		}
		kind, n, serial := parsePath(ev.Path)
		if ev.Kind != api.KindHTTP || ev.Open || kind == "" {
			return
		}
		a := c.agents[n]
		saw := a.statuses[serial]
		if ev.Sandbox != a.ID || saw != 0 && ev.Status != saw || len(ev.Credentials) > 0 && ev.Credentials[0] != a.credential {
			c.T.Fatalf("%s saw %d, and the log has %+v", a.ID, saw, ev)
		}
		a.statuses[serial] = found
		requests++
	})
	for _, a := range c.agents {
		for serial, status := range a.statuses {
			if status != found {
				c.T.Fatalf("request %d of %s, which ended with %d, is not in the log", serial, a.ID, status)
			}
		}
		if relayed[a.ID] != a.relays {
			c.T.Errorf("%s had %d relayed flows, and the log has %d", a.ID, a.relays, relayed[a.ID])
		}
	}
	return requests
}
