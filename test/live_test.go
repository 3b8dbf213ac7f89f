package test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

// liveRules has the policy "p", with more rules, and "none".
func liveRules(more string) string {
	return `credential "token" "corp" {
	  env    = "CORP_KEY"
	  hosts  = ["api.example.com"]
	  secret = env("CORP_KEY")
	}
	policy "none" {}
	policy "p" {
	  credentials = ["corp"]
	  allow "web" { hosts = ["api.example.com", "other.example.com"] }
	  ` + more + `
	}`
}

func liveLab(t testing.TB, more string) (*lab.Lab, *lab.Daemon, *lab.Sandbox) {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	l := lab.New(t)
	l.Setenv("CORP_KEY", heldKey)
	l.Rules(liveRules(more))
	d := l.Serve()
	return l, d, d.Create("--policy", "p", "--syscalls", "off")
}

// ticking answers with a line every few milliseconds, until its client leaves.
func ticking(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") != "" {
		echoMessages(io.Discard)(w, r)
		return
	}
	for end := time.Now().Add(5 * time.Minute); r.Context().Err() == nil && time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		_, _ = io.WriteString(w, "tick.\n")
		_ = http.NewResponseController(w).Flush()
	}
}

// stream is a reply from ticking.
type stream struct {
	lines atomic.Int64
	ended chan struct{}
}

func openStream(t testing.TB, via *http.Transport, url, key string) *stream {
	t.Helper()
	req, _ := http.NewRequestWithContext(t.Context(), "GET", url, nil)
	if key != "" {
		req.Header.Set("Authorization", "Bearer "+key)
	}
	resp, err := via.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatalf("%s: %v, %v", url, resp, err)
	}
	s := &stream{ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
			s.lines.Add(1)
		}
	}()
	return s
}

func (s *stream) runsOn(l *lab.Lab) {
	l.T.Helper()
	seen := s.lines.Load()
	l.Eventually("a stream to run on", func() bool { return s.lines.Load() > seen+10 })
}

func (s *stream) ends(t *testing.T) {
	t.Helper()
	select {
	case <-s.ended:
	case <-time.After(lab.Patience):
		t.Error("a stream outlived its right")
	}
}

func TestEachChangeEndsExactlyWhatItRefuses(t *testing.T) {
	const watched = `deny "watched" {
	  hosts = ["api.example.com"]
	  when  = contains(sandbox.labels, "watched")
	}`
	for name, c := range map[string]struct {
		command string
		reason  api.Reason
		all     bool
	}{
		"revoke": {"credential revoke ID corp", api.ReasonRevoked, false},
		"label":  {"label add ID watched", api.ReasonRule, false},
		"reload": {"rules reload", api.ReasonRule, false},
		"policy": {"policy set ID none", api.ReasonNoRule, true},
		"narrow": {"narrow ID other.example.com", api.ReasonNarrowed, false},
		"cutoff": {"cutoff ID", api.ReasonCutOff, true},
	} {
		t.Run(name, func(t *testing.T) {
			l, d, s := liveLab(t, watched)
			l.Origin("*.example.com", http.HandlerFunc(ticking))
			neighbour := d.Create("--policy", "p")
			key, old := s.Env("CORP_KEY"), s.Transport()
			old.Protocols = new(http.Protocols)
			old.Protocols.SetHTTP1(true)
			refused := []*stream{openStream(t, s.Transport(), "https://api.example.com/", key), openStream(t, old, "https://api.example.com/", key)}
			socket, _ := dialMessages(t, s, "api.example.com", http.Header{"Authorization": {"Bearer " + key}})
			other := openStream(t, old, "https://other.example.com/", "")
			neighbours := openStream(t, neighbour.Transport(), "https://api.example.com/", neighbour.Env("CORP_KEY"))

			l.Weir("rules", "reload").OK() // one that changes nothing
			refused[0].runsOn(l)
			refused[1].runsOn(l)
			l.Rules(liveRules(strings.Replace(watched, `contains(sandbox.labels, "watched")`, fmt.Sprintf("sandbox.id == %q", s.ID), 1)))
			l.Weir(strings.Fields(strings.Replace(c.command, "ID", s.ID, 1))...).OK()

			if c.all {
				refused = append(refused, other)
			} else {
				other.runsOn(l)
			}
			for _, s := range refused {
				s.ends(t)
			}
			if _, _, err := socket.Read(t.Context()); websocket.CloseStatus(err) != websocket.StatusPolicyViolation || !strings.Contains(err.Error(), string(c.reason)) {
				t.Errorf("the WebSocket ended with %v", err)
			}
			neighbours.runsOn(l)
			l.Eventually("each to be logged", func() bool {
				return len(l.Flows(api.Event{Kind: api.KindHTTP, Verdict: api.VerdictDeny, Reason: c.reason})) == len(refused)+1
			})
		})
	}
}

// revokeUnderLoad revokes and restores a credential that four clients keep
// using, and returns how long each revocation took.
func revokeUnderLoad(t testing.TB, rounds int) (took []time.Duration) {
	l, _, s := liveLab(t, "")
	// The phase is odd from the return of a revocation until the start of its restore.
	var phase, passed, refused atomic.Int64
	l.Origin("other.example.com", http.HandlerFunc(ticking))
	l.Origin("api.example.com", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if began, _ := strconv.ParseInt(r.URL.RawQuery, 10, 64); began%2 == 1 && began == phase.Load() {
			t.Errorf("a request of round %d arrived, with the key: %t", began/2, strings.Contains(r.Header.Get("Authorization"), heldKey))
		}
	}))
	bystander, key := openStream(t, s.Transport(), "https://other.example.com/", ""), s.Env("CORP_KEY")
	var load sync.WaitGroup
	var over atomic.Bool
	defer load.Wait()
	defer over.Store(true)
	for range 4 {
		web := s.Client()
		load.Go(func() {
			for n, end := 0, time.Now().Add(5*time.Minute); n < 100_000 && !over.Load() && time.Now().Before(end); n++ {
				time.Sleep(time.Millisecond)
				began := phase.Load()
				req, _ := http.NewRequest("GET", fmt.Sprint("https://api.example.com/?", began), nil)
				req.Header.Set("Authorization", "Bearer "+key)
				if status := statusOf(web.Do(req)); status == http.StatusOK {
					passed.Store(began)
				} else if status == http.StatusForbidden {
					refused.Store(began)
				}
			}
		})
	}
	await := func(what *atomic.Int64) {
		for end := time.Now().Add(lab.Patience); what.Load() != phase.Load(); time.Sleep(100 * time.Microsecond) {
			if time.Now().After(end) {
				t.Fatalf("no request of phase %d had the outcome of that phase", phase.Load())
			}
		}
	}
	c := daemonClient(l, client.Options{})
	for range rounds {
		began := time.Now()
		if err := c.Revoke(t.Context(), s.ID, "corp"); err != nil {
			t.Fatal(err)
		}
		took = append(took, time.Since(began))
		phase.Add(1)
		await(&refused)
		phase.Add(1)
		if err := c.Restore(t.Context(), s.ID, "corp"); err != nil {
			t.Fatal(err)
		}
		await(&passed)
	}
	bystander.runsOn(l)
	return took
}

func TestNoRequestAfterARevocationCarriesTheCredential(t *testing.T) { revokeUnderLoad(t, 1000) }

// BenchmarkRevocation times the whole call: enforced, stored, and logged on disk.
func BenchmarkRevocation(b *testing.B) {
	took := revokeUnderLoad(b, b.N)
	slices.Sort(took)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
}

func TestGrantsExpireAndCountTheirUses(t *testing.T) {
	l, _, s := liveLab(t, `deny "admin" { paths = ["/admin"] }`)
	l.Origin("docs.example.com", nil)
	l.Origin("feed.example.com", http.HandlerFunc(ticking))
	refusedFor(t, s.Fetch("GET", "https://docs.example.com/", ""), api.ReasonNoRule)
	l.Weir("grant", "add", s.ID, "--host", "docs.example.com", "--method", "GET", "--uses", "2").OK()
	refusedFor(t, s.Fetch("GET", "https://docs.example.com/admin", ""), api.ReasonRule)
	refusedFor(t, s.Fetch("POST", "https://docs.example.com/", ""), api.ReasonNoRule)
	wantPassed(t, s.Fetch("GET", "https://docs.example.com/", ""))
	wantPassed(t, s.Fetch("GET", "https://docs.example.com/", ""))
	refusedFor(t, s.Fetch("GET", "https://docs.example.com/", ""), api.ReasonNoRule)

	l.Weir("grant", "add", s.ID, "--host", "feed.example.com", "--for", "4s").OK()
	openStream(t, s.Transport(), "https://feed.example.com/", "").ends(t)
	refusedFor(t, s.Fetch("GET", "https://feed.example.com/", ""), api.ReasonNoRule)
}

func TestAReadNarrowsWhatComesAfter(t *testing.T) {
	l, _, s := liveLab(t, `allow "customers" {
	  hosts = ["api.example.com"]
	  paths = ["/customers"]
	  label = "pii"
	}
	deny "after-pii" {
	  hosts = ["other.example.com"]
	  when  = contains(sandbox.labels, "pii")
	}
	deny "trial" {
	  paths   = ["/customers"]
	  monitor = true
	}`)
	l.Origin("*.example.com", nil)
	wantPassed(t, s.Fetch("POST", "https://other.example.com/", "x"))
	wantPassed(t, s.Fetch("GET", "https://api.example.com/customers", ""))
	refusedFor(t, s.Fetch("POST", "https://other.example.com/", "x"), api.ReasonRule)
	l.WaitFlow(api.Event{Verdict: api.VerdictFlag, Rule: "trial", Path: "/customers"})
}

func TestAPolicyReactsByItself(t *testing.T) {
	l, _, s := liveLab(t, `react "leak" {
	  reasons = ["secret"]
	  revoke  = ["corp"]
	  label   = "leaky"
	}
	react "probing" {
	  reasons = ["no_rule"]
	  count   = 3
	  cut_off = true
	}`)
	l.Origin("*.example.com", nil)
	key := "Authorization: Bearer " + s.Env("CORP_KEY")
	wantPassed(t, s.Fetch("GET", "https://api.example.com/", "", key))
	refusedFor(t, s.Fetch("POST", "https://other.example.com/", strayKey), api.ReasonSecret)
	refusedFor(t, s.Fetch("GET", "https://api.example.com/", "", key), api.ReasonRevoked)
	for range 3 {
		wantPassed(t, s.Fetch("GET", "https://other.example.com/", ""))
		refusedFor(t, s.Fetch("GET", "https://probe.test/", ""), api.ReasonNoRule)
	}
	refusedFor(t, s.Fetch("GET", "https://other.example.com/", ""), api.ReasonCutOff)
	l.WaitFlow(api.Event{Reason: api.ReasonCutOff, Labels: []string{"leaky"}})
	l.Weir("reconnect", s.ID).OK()
	wantPassed(t, s.Fetch("GET", "https://other.example.com/", ""))
}
