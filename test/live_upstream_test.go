package test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/gzip"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// innerRules allow TCP, UDP and HTTP to private hosts, which are open to networks.
func innerRules(networks, more string) string {
	return `upstream "inner" {
	  hosts    = ["*.corp.example"]
	  networks = ["` + networks + `", "` + lab.OriginNetwork + `"]
	}
	policy "p" {
	  allow "web" { hosts = ["*.corp.example"] }
	  allow "tcp" {
	    protocol = "tcp"
	    hosts    = ["tcp.corp.example"]
	    ports    = [7]
	  }
	  allow "udp" {
	    protocol = "udp"
	    hosts    = ["udp.corp.example"]
	    ports    = [7]
	  }
	  ` + more + `
	}`
}

const otherNetwork = "10.99.0.0/16"

func TestAHeldFlowIsDialledByTheUpstreamsInForce(t *testing.T) {
	for _, network := range []string{"tcp", "udp"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			server := map[string]*lab.Raw{"tcp": l.TCP("tcp.corp.example", 7, nil, lab.Private), "udp": l.UDP("udp.corp.example", 7, lab.Private)}[network]
			const ask = `ask "first" { ports = [7] }`
			l.Rules(innerRules(lab.PrivateNetwork, ask))
			s := l.Serve().Create()
			approveUnder := func(networks, text string) string {
				conn, err := s.Dial(t.Context(), network, network+".corp.example:7")
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { _ = conn.Close() })
				_, _ = io.WriteString(conn, text)
				held := heldRequest(l)
				l.Rules(innerRules(networks, ask))
				l.Weir("rules", "reload").OK()
				l.Weir("approval", "approve", held.ID).OK()
				return held.ID
			}
			approveUnder("10.0.0.0/8", "control")
			l.Eventually("the control to arrive", func() bool { return server.Got.String() == "control" })
			l.WaitFlow(api.Event{ID: approveUnder(otherNetwork, "late"), Reason: api.ReasonPrivateAddress})
			if got := server.Got.String(); got != "control" {
				t.Errorf("the server got %q", got)
			}
		})
	}
}

func TestAWithdrawnNetworkEndsItsConnections(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.TCP("tcp.corp.example", 7, nil, lab.Private)
	l.UDP("udp.corp.example", 7, lab.Private)
	l.Origin("feed.corp.example", http.HandlerFunc(ticking), lab.Private)
	l.Origin("public.corp.example", http.HandlerFunc(ticking))
	var pooledClosed atomic.Bool
	l.TCP("pool.corp.example", 80, func(c net.Conn) {
		_, _ = c.Read(make([]byte, 4096))
		_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
		_, _ = io.Copy(io.Discard, c)
		pooledClosed.Store(true)
	}, lab.Private)
	l.Rules(innerRules(lab.PrivateNetwork, ""))
	s := l.Serve().Create()
	old := s.Transport()
	old.Protocols = new(http.Protocols)
	old.Protocols.SetHTTP1(true)
	streams := []*stream{openStream(t, s.Transport(), "https://feed.corp.example/", ""), openStream(t, old, "https://feed.corp.example/", "")}
	public := openStream(t, s.Transport(), "https://public.corp.example/", "")
	relays := []net.Conn{dialGuest(t, s, "tcp.corp.example:7", nil), dialDatagrams(t, s, "udp.corp.example:7")}

	// A reload that keeps the network ends nothing.
	for _, networks := range []string{lab.PrivateNetwork, "10.0.0.0/8"} {
		l.Rules(innerRules(networks, ""))
		l.Weir("rules", "reload").OK()
		for i := range 2 {
			streams[i].runsOn(l)
			if err := echoDatagram(relays[i], "still here"); err != nil {
				t.Fatal(err)
			}
		}
	}
	s.Exec("curl -fsS http://pool.corp.example/").OK()

	l.Rules(innerRules(otherNetwork, ""))
	l.Weir("rules", "reload").OK()
	streams[0].ends(t)
	streams[1].ends(t)
	if echoDatagram(relays[0], "too late") == nil {
		t.Error("the TCP connection goes on")
	}
	for _, host := range []string{"tcp", "udp", "feed"} {
		l.WaitFlow(api.Event{DstHost: host + ".corp.example", Verdict: api.VerdictDeny, Reason: api.ReasonPrivateAddress})
	}
	l.Eventually("the pooled connection to close", pooledClosed.Load)
	public.runsOn(l)
}

func TestAFailedDialSpendsNoGrant(t *testing.T) {
	l, _, s := liveLab(t, "")
	address := l.Address("docs.example.com")
	l.Weir("grant", "add", s.ID, "--host", "docs.example.com", "--uses", "1").OK()
	s.Exec("curl -sSi https://docs.example.com/").Has("502")
	l.Origin("docs.example.com", nil, lab.At(address))
	wantPassed(t, s.Fetch("GET", "https://docs.example.com/", ""))
	refusedFor(t, s.Fetch("GET", "https://docs.example.com/", ""), api.ReasonNoRule)
}

func TestANewSecretIsFoundInABodyUnderWay(t *testing.T) {
	const secret = "plum orchard at dusk 4471"
	l, _, s := liveLab(t, "")
	origin := l.Origin("other.example.com", nil)
	body, sender := io.Pipe()
	defer sender.Close()
	go func() {
		if resp, err := s.Client().Post("https://other.example.com/", "text/plain", body); err == nil {
			_ = resp.Body.Close()
		}
	}()
	say := func(text string) { _, _ = io.WriteString(sender, text+strings.Repeat(" and so on,", 100)) }
	say(secret)
	l.Eventually("the control to arrive", func() bool {
		return len(origin.Requests()) > 0 && strings.Contains(string(origin.Last().Body), secret)
	})
	say(strings.Repeat("filler ", 200))
	l.Write("new", secret)
	l.Rules(strings.Replace(liveRules(""), `env("CORP_KEY")`, `file("new")`, 1))
	l.Weir("rules", "reload").OK()
	say(secret)
	_ = sender.Close()
	l.WaitFlow(api.Event{Kind: api.KindHTTP, Verdict: api.VerdictDeny, Reason: api.ReasonSecret})
	if n := strings.Count(string(origin.Last().Body), secret); n != 1 {
		t.Errorf("the origin got the secret %d times", n)
	}
}

func TestANewSecretIsScrubbedFromAReplyUnderWay(t *testing.T) {
	const secret = "plum orchard at dusk 4471"
	l, _, s := liveLab(t, "")
	reloaded := make(chan struct{})
	l.Origin("other.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "before: "+secret+".\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-reloaded:
		case <-r.Context().Done():
		}
		_, _ = io.WriteString(w, "after: "+secret+".\n")
	}))
	curl := l.Start(s.Command("curl", "-sSN", "https://other.example.com/"))
	curl.WaitOutput("before: " + secret)
	l.Write("new", secret)
	l.Rules(strings.Replace(liveRules(""), `env("CORP_KEY")`, `file("new")`, 1))
	l.Weir("rules", "reload").OK()
	close(reloaded)
	if got := curl.Wait().Has("after: ").OK(); strings.Count(got, secret) != 1 {
		t.Errorf("the guest got %q", got)
	}
}

// gzipping compresses a reply whatever was asked for.
type gzipping struct {
	http.ResponseWriter
	z *gzip.Writer
}

func (g gzipping) Write(p []byte) (int, error) {
	defer g.z.Flush()
	return g.z.Write(p)
}

func (g gzipping) Unwrap() http.ResponseWriter { return g.ResponseWriter }

func TestAModelsCompressedReplyIsMeteredAndRestored(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, `secrets = "redact"`)
	l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		g := gzipping{w, gzip.NewWriter(w)}
		defer g.z.Close()
		parrot(g, r)
		_, _ = fmt.Fprint(g, `data: {"type":"message_delta","usage":{"input_tokens":12,"output_tokens":34}}`+"\n\n")
	}))
	reply := s.Exec(`curl -sS --compressed -H "$1" -d "$2" https://api.example.com/v1/messages`, asJSON, promptOf("KEY="+strayKey)).OK()
	if _, text := streamed(reply); text != strayKey {
		t.Errorf("the guest got %q", text)
	}
	l.WaitFlow(api.Event{Kind: api.KindHTTP, InputTokens: 12, OutputTokens: 34})
}
