package dnsproxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/dev/isolate"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/names"
	"github.com/weirproject/weir/pkg/internal/policy"
)

func TestMain(m *testing.M) { isolate.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// world is both a guest whose rules allow *.ok, and the DNS beyond.
type world struct {
	book *names.Book

	mu     sync.Mutex
	events []api.Event
	asked  []string
}

func newWorld() (*world, *Resolver) {
	w := &world{book: names.New()}
	return w, New(w, func(netip.Addr) Sandbox { return w }, hclog.NewNullLogger())
}

func (w *world) JudgeName(host, _ string) (reach policy.Reach, via *policy.Upstream, err error) {
	labels, ok := strings.CutSuffix(host, ".ok")
	if !ok {
		return reach, nil, refusal.New(api.ReasonNoRule, "no rule")
	}
	reach = policy.Reach{Allowed: true, Wildcard: "*.ok", Labels: labels, LabelBudget: 60, Nameless: labels == "db"}
	if labels == "text" {
		reach.Types = []uint16{dns.TypeTXT, dns.TypeHTTPS}
	}
	if labels == "far" {
		via = &policy.Upstream{Proxies: []policy.Proxy{{URL: new(url.URL)}}}
	}
	return reach, via, nil
}

func (w *world) JudgeAddresses(string, []netip.Addr) error { return nil }

func (w *world) SpendLabels(r policy.Reach) error {
	return w.book.Spend(r.Wildcard, r.Labels, r.LabelBudget)
}
func (w *world) StandIn(host string) netip.Addr { return w.book.StandIn(host) }
func (w *world) Names() *names.Book             { return w.book }

func (w *world) Protect(work func() error) error { return work() }

func (w *world) Go(group *sync.WaitGroup, work func(), done func(error)) {
	group.Go(func() { work(); done(nil) })
}

func (w *world) Log(ev *api.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, *ev)
}

func (w *world) Intend(context.Context, *api.Event) error { return nil }
func (w *world) Conclude(ev *api.Event)                   { w.Log(ev) }

func (w *world) note(host string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.asked = append(w.asked, host)
}

// take returns what was logged and looked up since the last call.
func (w *world) take() (events []api.Event, asked string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	events, asked = w.events, strings.Join(w.asked, " ")
	w.events, w.asked = nil, nil
	return events, asked
}

func (w *world) Lookup(_ context.Context, host string, _ []netip.AddrPort) ([]netip.Addr, time.Duration, error) {
	w.note(host)
	address := map[string]string{"inner.ok": "10.0.0.1", "six.ok": "2001:db8::1"}[host]
	switch host {
	case "gone.ok":
		return nil, 0, dial.ErrNoSuchHost
	case "down.ok":
		return nil, 0, errors.New("no name server answered")
	}
	return []netip.Addr{netip.MustParseAddr(cmp.Or(address, "11.0.0.7")), netip.MustParseAddr("127.0.0.1")}, time.Hour, nil
}

func (w *world) Records(_ context.Context, host string, _ uint16, _ []netip.AddrPort) (records []dns.RR, ttl time.Duration, err error) {
	w.note(host)
	for range 4 {
		records = append(records, must(dns.NewRR("alias.example. TXT "+strings.Repeat("x", 200))))
	}
	return records, time.Hour, nil
}

// serve listens on every loopback address, and returns one of them.
func serve(t *testing.T, r *Resolver) string {
	tcp := must(net.Listen("tcp4", ":0"))
	port := tcp.Addr().(*net.TCPAddr).Port
	udp := must(net.ListenUDP("udp4", &net.UDPAddr{Port: port}))
	done := make(chan error)
	go func() { done <- r.Serve(t.Context(), udp, tcp) }()
	t.Cleanup(func() { must(0, <-done) })
	// By the time TCP is answered, UDP knows each packet's destination.
	address := fmt.Sprint("127.0.0.53:", port)
	ask("tcp", address, new(dns.Msg).SetQuestion("ready.", dns.TypeMX))
	return address
}

func ask(network, server string, query *dns.Msg) *dns.Msg {
	reply, _, err := (&dns.Client{Net: network, Timeout: time.Minute}).Exchange(query, server)
	return must(reply, err)
}

func TestAnswers(t *testing.T) {
	for _, network := range []string{"udp", "tcp"} {
		w, r := newWorld()
		server := serve(t, r)
		w.take()
		for _, c := range []struct {
			name   string
			qtype  uint16
			want   string // the code, then each answer
			reason api.Reason
			asked  string
		}{
			{"WwW.Ok", dns.TypeA, "NOERROR 11.0.0.7", "", "www.ok"},
			{"www.ok", dns.TypeAAAA, "NOERROR", "", ""},
			{"www.ok", dns.TypeTXT, "NOERROR", api.ReasonNoRule, ""},
			{"www.ok", dns.TypeANY, "NOERROR", "", ""},
			{"inner.ok", dns.TypeA, "NOERROR =inner.ok", "", "inner.ok"},
			{"six.ok", dns.TypeA, "NOERROR =six.ok", "", "six.ok"},
			{"db.ok", dns.TypeA, "NOERROR =db.ok", "", "db.ok"},
			{"far.ok", dns.TypeA, "NOERROR =far.ok", "", ""},
			{"gone.ok", dns.TypeA, "NXDOMAIN", "", "gone.ok"},
			{"down.ok", dns.TypeA, "SERVFAIL", api.ReasonUpstream, "down.ok"},
			{"text.ok", dns.TypeTXT, "NOERROR TXT TXT TXT TXT", "", "text.ok"},
			{"text.ok", dns.TypeHTTPS, "NOERROR", api.ReasonDoH, ""},
			{"_dns.resolver.arpa", dns.TypeSVCB, "NOERROR", api.ReasonDoH, ""},
			{"use-application-dns.net", dns.TypeA, "NXDOMAIN", api.ReasonDoH, ""},
			{"mask.icloud.com", dns.TypeHTTPS, "NXDOMAIN", api.ReasonDoH, ""},
			{"evil.example", dns.TypeA, "NOERROR =evil.example", api.ReasonNoRule, ""},
			{"evil.example", dns.TypeAAAA, "NOERROR", api.ReasonNoRule, ""},
			{`evil\.www.ok`, dns.TypeA, "NXDOMAIN", api.ReasonProtocol, ""},
			{`a\000\027.ok`, dns.TypeA, "NXDOMAIN", api.ReasonProtocol, ""},
			{"10.0.0.1", dns.TypeA, "NXDOMAIN", api.ReasonProtocol, ""},
			{strings.Repeat("x", 50) + ".ok", dns.TypeA, "NOERROR =" + strings.Repeat("x", 50) + ".ok", api.ReasonDNSTunnel, ""},
			{"www.ok", dns.TypeA, "NOERROR 11.0.0.7", "", "www.ok"},
		} {
			reply := ask(network, server, new(dns.Msg).SetQuestion(c.name+".", c.qtype).SetEdns0(4096, true))
			got := dns.RcodeToString[reply.Rcode]
			for _, record := range reply.Answer {
				text := dns.Type(record.Header().Rrtype).String()
				if a, ok := record.(*dns.A); ok {
					text = a.A.String()
					if host, ok := w.book.Name(netip.MustParseAddr(text)); ok {
						text = "=" + host
					}
				}
				if got += " " + text; record.Header().Name != c.name+"." {
					t.Errorf("%s: answered for %s", c.name, record.Header().Name)
				}
			}
			events, asked := w.take()
			if got != c.want || asked != c.asked || len(events) != 1 || events[0].Reason != c.reason || events[0].DstIP != "127.0.0.53" {
				t.Errorf("%s %s %s: got %q, looked up %q, logged %+v", network, c.name, dns.Type(c.qtype), got, asked, events)
			}
		}
	}
}

func TestALongReplyIsTruncatedOverUDP(t *testing.T) {
	_, r := newWorld()
	server, query := serve(t, r), new(dns.Msg).SetQuestion("text.ok.", dns.TypeTXT)
	if !ask("udp", server, query).Truncated || ask("tcp", server, query).Truncated {
		t.Error("want truncation over UDP alone")
	}
}

func TestQuotas(t *testing.T) {
	w, r := newWorld()
	loud, quiet := netip.MustParseAddr("198.19.0.2"), netip.MustParseAddr("198.19.0.3")
	admitted := 0
	for range MaxPending + 10 {
		if r.quotas.startQuery(&exchange{src: netip.AddrPortFrom(loud, 1)}) {
			admitted++
		}
	}
	for range MaxConnections + 5 {
		r.quotas.startConn(loud)
	}
	r.logExcess()
	if events, _ := w.take(); admitted != MaxPending || len(events) != 1 || events[0].Count != 15 || events[0].Reason != api.ReasonLimit {
		t.Errorf("admitted %d, logged %+v", admitted, events)
	}
	for admitted = 0; admitted < 1e6 && r.quotas.startQuery(&exchange{src: netip.AddrPortFrom(quiet, 1)}); admitted++ {
		r.quotas.endQuery(quiet)
	}
	if admitted < QueryBurst || admitted == 1e6 {
		t.Errorf("the other guest got %d queries in a row", admitted)
	}
}

func TestAFloodIsShedWhileTheReaderIsBehind(t *testing.T) {
	_, r := newWorld()
	loud, quiet := netip.MustParseAddr("198.19.0.2"), netip.MustParseAddr("198.19.0.3")
	admits := func(guest netip.Addr, behind bool) bool {
		return r.quotas.startQuery(&exchange{src: netip.AddrPortFrom(guest, 1), behind: behind})
	}
	for r.quotas.startConn(loud) {
	}
	r.logExcess()
	if admits(loud, true) || !admits(loud, false) || !admits(quiet, true) {
		t.Error("want only the loud guest dropped, and only while the reader is behind")
	}
	r.logExcess()
	if r.logExcess(); !admits(loud, true) {
		t.Error("it is still dropped after a quiet second")
	}
}

func FuzzReply(f *testing.F) {
	f.Add(must(new(dns.Msg).SetQuestion("www.ok.", dns.TypeA).SetEdns0(512, true).Pack()))
	f.Add(must(new(dns.Msg).SetQuestion(".", dns.TypeNS).Pack()))
	f.Add(must(new(dns.Msg).SetUpdate("www.ok.").Pack()))
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, query []byte) {
		w, r := newWorld()
		raw := r.reply(t.Context(), exchange{working: new(sync.Mutex), guest: w}, query)
		events, asked := w.take()
		if len(events) != 1 || asked != "" && (!strings.HasSuffix(asked, ".ok") || asked != strings.ToLower(asked)) {
			t.Errorf("looked up %q, logged %+v", asked, events)
		}
		if reply := new(dns.Msg); raw != nil && (reply.Unpack(raw) != nil || !reply.Response || len(raw) > MaxQuery) {
			t.Errorf("replied %x", raw)
		}
	})
}
