package soak

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// stall makes a server hang, from when it is set until it is released.
type stall struct {
	set, caught atomic.Bool
	released    chan struct{}
	release     func()
}

func newStall(t *testing.T) *stall {
	s := &stall{released: make(chan struct{})}
	s.release = sync.OnceFunc(func() { close(s.released) })
	t.Cleanup(s.release)
	return s
}

func (s *stall) wait() {
	if s.set.Load() {
		s.caught.Store(true)
		<-s.released
	}
}

// begin starts a request, whose outcome comes later.
func begin(ctx context.Context, c *http.Client, target, key string) <-chan outcome {
	done := make(chan outcome, 1)
	go func() { done <- send(ctx, c, http.MethodGet, target, key, "") }()
	return done
}

const anyHost = `policy "p" {
  allow "all" { hosts = ["*.example.com"] }
}`

func TestAResolverThatHangs(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Origin("api.example.com", nil)
	late, hang := l.Origin("late.example.com", nil), newStall(t)
	address := netip.AddrPortFrom(l.Address("resolver.example.com"), 53).String()
	server := &dns.Server{PacketConn: l.Internet.ListenPacket(address), Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		if query.Question[0].Name == "late.example.com." {
			hang.wait()
		}
		_ = l.Internet.Do(func() error {
			reply, err := dns.Exchange(query, lab.DNSAddress.String()+":53")
			if err != nil {
				return err
			}
			return w.WriteMsg(reply)
		})
	})}
	go func() { _ = server.ActivateAndServe() }()
	l.Write("weir.hcl", strings.Replace(readFile(l, "weir.hcl"), lab.DNSAddress.String()+":53", address, 1))
	l.Rules(anyHost)
	r := serve(l)
	s := r.daemon.Create()

	hang.set.Store(true)
	// The guest knows the address. Weir must not take its word for it.
	curl := l.Start(s.Command("curl", "-sSi", "--resolve", "late.example.com:443:"+late.Address.String(), "https://late.example.com/"))
	l.Eventually("the lookup", hang.caught.Load)
	r.mustPass(s.Client(), apiURL, "")
	if reply := must(s.Query(t.Context(), "late.example.com", dns.TypeA))(t); reply.Rcode != dns.RcodeServerFailure {
		t.Errorf("got %v", reply)
	}
	curl.Wait().Has("502", "upstream")
	l.WaitFlow(api.Event{Kind: api.KindHTTP, Verdict: api.VerdictError, Reason: api.ReasonUpstream})
	if late.Connections() > 0 {
		t.Error("Weir dialled the guest's address")
	}

	hang.release()
	r.waitToPass(s.Client(), "https://late.example.com/", "")
}

func TestAnOriginThatHangs(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	var waiting atomic.Int32
	wait := func(until func()) { waiting.Add(1); until(); waiting.Add(-1) }
	l.TCP("mute.example.com", 443, func(c net.Conn) { wait(func() { _, _ = io.Copy(io.Discard, c) }) })
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/body" {
			_, _ = io.WriteString(w, "the start")
			_ = http.NewResponseController(w).Flush()
		}
		if r.URL.Path != "/" {
			wait(func() { <-r.Context().Done() })
		}
	})
	l.Origin("api.example.com", handler)
	l.Origin("old.example.com", handler, lab.HTTP1)
	l.Rules(anyHost)
	r := serve(l)
	s := r.daemon.Create()
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()

	targets := []string{"api.example.com/head", "api.example.com/body", "old.example.com/head", "old.example.com/body", "mute.example.com/handshake"}
	for _, target := range targets {
		begin(ctx, s.Client(), "https://"+target, "")
		begin(ctx, http1Client(s), "https://"+target, "")
	}
	// The last two may wait for one handshake.
	l.Eventually("all to hang", func() bool { return int(waiting.Load()) >= 2*len(targets)-1 })
	r.mustPass(s.Client(), apiURL, "")
	r.mustPass(s.Client(), "https://old.example.com/", "")

	giveUp()
	l.Eventually("Weir to let go of the origins", func() bool { return waiting.Load() == 0 })
	for _, target := range targets {
		host, path, _ := strings.Cut(target, "/")
		l.WaitFlow(api.Event{DstHost: host, Path: "/" + path})
	}
}

// outlastSecret has a test wait until Weir gives up on the source.
var outlastSecret = false

func TestASecretSourceThatHangs(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	origin, hang := l.Origin("api.example.com", nil), newStall(t)
	vault := l.Origin("203.0.113.201", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		hang.wait()
		fmt.Fprintf(w, `{"data": {"key": %q}}`, apiKey)
	}))
	l.Setenv("VAULT_ADDR", "https://"+vault.Name)
	l.Setenv("VAULT_TOKEN", "a-vaults-token")
	l.Rules(strings.Replace(keyRules, `env("KEY")`, `vault("kv/api", "key")`, 1))
	r := serve(l)
	s, other := r.daemon.Create(), r.daemon.Create()
	client, key := s.Client(), s.Env("KEY")
	r.mustPass(client, apiURL, key)

	hang.set.Store(true)
	l.Eventually("a request to wait for the secret", func() bool {
		select {
		case <-begin(t.Context(), client, apiURL, key):
			return false
		case <-time.After(time.Second):
			return hang.caught.Load()
		}
	})
	waiting := begin(t.Context(), client, apiURL+"waiting", key)
	revoked := begin(t.Context(), other.Client(), apiURL+"revoked", other.Env("KEY"))
	// Neither other traffic nor the operator waits for the source.
	r.mustPass(client, apiURL, "")
	check(t, r.control.Revoke(t.Context(), other.ID, "key"))
	if outlastSecret {
		if got := <-waiting; got.status != http.StatusBadGateway {
			t.Errorf("got %v", got)
		}
	}

	hang.release()
	if got := <-revoked; got.status == http.StatusOK {
		t.Errorf("a request that waited for its key outlived the revocation: %v", got)
	}
	r.waitToPass(client, apiURL, key)
	for _, got := range origin.Requests() {
		if strings.Contains(got.Header.Get("Authorization"), key) || got.URI == "/revoked" || got.URI == "/waiting" && outlastSecret {
			t.Errorf("the origin got %s with %v", got.URI, got.Header)
		}
	}
}

func TestACollectorThatHangs(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Origin("api.example.com", nil)
	hang := newStall(t)
	var mu sync.Mutex
	arrived := map[uint64]bool{}
	collector := l.Origin("203.0.113.201", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		hang.wait()
		mu.Lock()
		defer mu.Unlock()
		var record struct{ Event api.Event }
		for records := json.NewDecoder(r.Body); records.Decode(&record) == nil; {
			arrived[record.Event.Seq] = true
		}
	}))
	l.Setenv("HEC_TOKEN", "a-collectors-token")
	l.Settings(fmt.Sprintf(`sink "hec" "siem" {
  url   = "https://%s"
  token = env("HEC_TOKEN")
}`, collector.Address))
	l.Rules(anyHost)
	hang.set.Store(true)
	r := serve(l)
	s := r.daemon.Create()
	client := s.Client()
	r.mustPass(client, apiURL, "")
	l.Eventually("a delivery", hang.caught.Load)

	for range 200 {
		r.mustPass(client, apiURL, "")
	}
	check(t, r.control.AddLabel(t.Context(), s.ID, "meanwhile"))
	r.mustPass(client, apiURL+"last", "")
	last := l.WaitFlow(api.Event{Path: "/last"}).Seq

	hang.release()
	l.Eventually("every event to arrive", func() bool {
		mu.Lock()
		defer mu.Unlock()
		for seq := range last {
			if !arrived[seq+1] {
				return false
			}
		}
		return true
	})
}

func readFile(l *lab.Lab, name string) string { return string(must(os.ReadFile(l.Path(name)))(l.T)) }
