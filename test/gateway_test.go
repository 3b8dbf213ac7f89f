package test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

func gatewayClient(l *lab.Lab) *client.Client {
	return daemonClient(l, client.Options{Address: l.Socket()})
}

func onlyGateway(l *lab.Lab, d *lab.Daemon) (pid int) {
	l.T.Helper()
	l.Eventually("one gateway", func() bool {
		pids := d.Gateways()
		if len(pids) == 1 {
			pid = pids[0]
		}
		return pid != 0
	})
	return pid
}

func isGone(pid int) bool {
	stat := lab.Stat(pid)
	return stat == nil || stat[3] == "Z"
}

// passesWithin reports whether a request on a new connection is answered by its origin.
func passesWithin(s *lab.Sandbox, limit time.Duration, url, key string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, "GET", url, nil)
	req.Header.Set("Authorization", "Bearer "+key)
	req.Close = true
	resp, err := s.Client().Do(req)
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func TestTheGatewayHasNoPrivilege(t *testing.T) {
	l, d, s := liveLab(t, "")
	l.Origin("api.example.com", nil)
	wantPassed(t, s.Fetch("GET", "https://api.example.com/", ""))
	run := l.Start(l.RunCommand("--policy", "p", "--log", l.Path("run.jsonl"), "--", "sh", "-c", "curl -sS https://api.example.com/; sleep 600"))
	run.WaitOutput("ok")
	for _, pid := range []int{onlyGateway(l, d), onlyGateway(l, &lab.Daemon{Process: run})} {
		wantConfined(t, pid)
		descriptors, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		for _, fd := range descriptors {
			if target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", pid, fd.Name())); strings.HasPrefix(target, l.Dir) {
				t.Errorf("the gateway has %s open", target)
			}
		}
		if len(descriptors) == 0 {
			t.Error("the gateway's descriptors could not be listed")
		}
	}
}

func TestADeadGatewayIsReplaced(t *testing.T) {
	l, d, s := liveLab(t, `budget "calls" {
	  paths = ["/counted"]
	  limit = 2
	}`)
	l.Origin("api.example.com", nil)
	l.Origin("other.example.com", http.HandlerFunc(ticking))
	key, control := s.Env("CORP_KEY"), gatewayClient(l)
	wantPassed(t, s.Fetch("GET", "https://api.example.com/counted", ""))
	stream := openStream(t, s.Transport(), "https://other.example.com/", "")

	// While it stands still nothing passes, and a change is not acknowledged.
	first := onlyGateway(l, d)
	_ = syscall.Kill(first, syscall.SIGSTOP)
	revoked := make(chan error, 1)
	go func() { revoked <- control.Revoke(t.Context(), s.ID, "corp") }()
	if passesWithin(s, 300*time.Millisecond, "https://api.example.com/stopped", key) || len(revoked) > 0 {
		t.Error("something was done without the gateway")
	}
	_ = syscall.Kill(first, syscall.SIGKILL)
	if err := <-revoked; err != nil {
		t.Fatal(err)
	}
	stream.ends(t)
	refusedFor(t, s.Fetch("GET", "https://api.example.com/", "", "Authorization: Bearer "+key), api.ReasonRevoked)
	wantPassed(t, s.Fetch("GET", "https://api.example.com/counted", ""))
	if r := s.Fetch("GET", "https://api.example.com/counted", ""); r.StatusCode != http.StatusTooManyRequests {
		t.Errorf("past the budget: %d %s", r.StatusCode, r.Text)
	}
	l.Weir("credential", "restore", s.ID, "corp").OK()
	wantPassed(t, s.Fetch("GET", "https://api.example.com/", "", "Authorization: Bearer "+key))

	wantConfined(t, onlyGateway(l, d))
	d.WaitOutput("the gateway has ended")
	if ev := l.WaitFlow(api.Event{Action: "gateway.restart"}); !strings.Contains(ev.Detail, fmt.Sprint(first)) || !strings.Contains(ev.Detail, "killed") {
		t.Errorf("the record says %q", ev.Detail)
	}
	metrics, _ := control.Metrics(t.Context())
	for _, want := range []string{"weir_gateway_restarts_total 1\n", "weir_gateway_process_cpu_seconds_total "} {
		if !strings.Contains(string(metrics), want) {
			t.Errorf("the metrics lack %q", want)
		}
	}
	l.NoLeak(heldKey)
}

func TestNothingPassesWithoutTheDaemon(t *testing.T) {
	l, d, s := liveLab(t, "")
	origin := l.Origin("api.example.com", nil)
	l.Origin("other.example.com", http.HandlerFunc(ticking))
	key := s.Env("CORP_KEY")
	stream := openStream(t, s.Transport(), "https://other.example.com/", "")
	gateway := onlyGateway(l, d)
	d.Kill()
	l.Eventually("the gateway to exit", func() bool { return isGone(gateway) })
	stream.ends(t)
	if passesWithin(s, 500*time.Millisecond, "https://api.example.com/", key) || origin.Connections() > 0 {
		t.Error("a request passed")
	}
	d.Start()
	if !passesWithin(s, lab.Patience, "https://api.example.com/", key) {
		t.Error("the sandbox has no way out after the restart")
	}
}

func TestKillingEitherProcessLosesNoAcknowledgedChange(t *testing.T) {
	l, d, s := liveLab(t, "")
	random := rand.New(rand.NewPCG(14, 3))
	var labels, grants, removed []string
	for round := range 9 {
		control, killsDaemon := gatewayClient(l), round%3 == 2
		var made atomic.Int32
		stopped := make(chan error)
		go func() {
			var err error
			for i := 0; i < 8 && err == nil; i++ {
				name := fmt.Sprintf("r%d-%d", round, i)
				if err = control.AddLabel(t.Context(), s.ID, name); err != nil {
					break
				}
				labels = append(labels, name)
				made.Add(1)
				var g api.Grant
				if g, err = control.AddGrant(t.Context(), s.ID, api.GrantSpec{Host: name + ".example.com", Uses: 1}); err != nil {
					break
				}
				if made.Add(1); i%2 == 0 {
					grants = append(grants, g.ID)
				} else if err = control.RemoveGrant(t.Context(), g.ID); err == nil {
					removed = append(removed, g.ID)
				}
			}
			made.Add(100)
			stopped <- err
		}()
		gateway := onlyGateway(l, d)
		for after := 2 + random.Int32N(10); made.Load() < after; {
			time.Sleep(100 * time.Microsecond)
		}
		time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
		if killsDaemon {
			d.Kill()
		} else {
			_ = syscall.Kill(gateway, syscall.SIGKILL)
		}
		if err := <-stopped; killsDaemon {
			d.Start()
		} else if err != nil {
			t.Fatalf("round %d: a change failed over a gateway's death: %v", round, err)
		}
		l.Eventually("the gateway to exit", func() bool { return isGone(gateway) })

		now, err := gatewayClient(l).Sandbox(t.Context(), s.ID)
		if err != nil {
			t.Fatal(err)
		}
		hosts := map[string]bool{}
		for _, g := range now.Grants {
			if hosts[g.Host] || slices.Contains(removed, g.ID) {
				t.Errorf("round %d: the grant for %s is there twice, or was removed", round, g.Host)
			}
			hosts[g.Host] = true
		}
		for _, id := range grants {
			if !slices.ContainsFunc(now.Grants, func(g api.Grant) bool { return g.ID == id }) {
				t.Errorf("round %d lost the grant %s", round, id)
			}
		}
		logged := l.Flows(api.Event{Action: "label.add"})
		for _, label := range labels {
			if !slices.Contains(now.Labels, label) || !slices.ContainsFunc(logged, func(ev api.Event) bool { return ev.Detail == label }) {
				t.Errorf("round %d lost the label %s, or its record", round, label)
			}
		}
	}
	l.Weir("flows", "verify").OK()
}
