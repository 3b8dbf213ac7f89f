package test

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// webLab allows every name under example.com but one.
func webLab(t *testing.T) (*lab.Lab, *lab.Sandbox) {
	t.Parallel()
	l := lab.New(t)
	l.Rules(`policy "p" {
	  allow "web" { hosts = ["*.example.com"] }
	  deny "closed" {
	    hosts   = ["closed.example.com"]
	    message = "use the open one"
	  }
	}`)
	return l, l.Serve().Create()
}

// dialGuest connects as the guest, and secures the connection if config is set.
func dialGuest(t *testing.T, s *lab.Sandbox, address string, config *tls.Config) net.Conn {
	t.Helper()
	conn, err := s.Dial(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	if config != nil {
		return tls.Client(conn, config)
	}
	return conn
}

// sendRaw writes a request just as it is, and reads the reply.
func sendRaw(t *testing.T, conn net.Conn, text string) lab.Reply {
	t.Helper()
	go func() { _, _ = io.WriteString(conn, text) }()
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatalf("%.200q: %v", text, err)
	}
	body, _ := io.ReadAll(resp.Body)
	return lab.Reply{Response: resp, Text: string(body)}
}

func TestARefusalExplainsItself(t *testing.T) {
	l, s := webLab(t)
	origin := l.Origin("closed.example.com", nil)
	r := s.Fetch("GET", "https://closed.example.com/a?private=value", "")
	problem := refusedFor(t, r, api.ReasonRule)
	if problem.Rule != "closed" || !strings.Contains(problem.Detail, "use the open one") || r.Header.Get("Content-Type") != "application/problem+json" ||
		r.Header.Get("Proxy-Status") != `weir; error=http_request_denied; details="rule"` {
		t.Errorf("got %v %s", r.Header, r.Text)
	}
	if ev := l.WaitFlow(api.Event{ID: problem.ID, Verdict: api.VerdictDeny, Rule: "closed", Path: "/a", Status: 403}); !strings.HasSuffix(ev.RuleAt, "rules.hcl:3") {
		t.Errorf("the rule is at %s", ev.RuleAt)
	}
	refusedFor(t, s.Fetch("GET", "http://elsewhere.test/", ""), api.ReasonNoRule)
	refusedFor(t, s.Fetch("GET", "https://"+origin.Address.String()+"/", ""), api.ReasonNoRule)
	if origin.Connections() > 0 || l.DNS.Asked("closed") || l.DNS.Asked("elsewhere") {
		t.Error("something went upstream")
	}
	l.NoLeak("private=value")

	// An allowed host that fails is an error, and no denial.
	l.Address("missing.example.com")
	if r := s.Fetch("GET", "https://missing.example.com/", ""); r.StatusCode != http.StatusBadGateway {
		t.Errorf("got %d %s", r.StatusCode, r.Text)
	}
	l.WaitFlow(api.Event{DstHost: "missing.example.com", Kind: api.KindHTTP, Verdict: api.VerdictError, Reason: api.ReasonUpstream})
}

func TestHostCannotFrontForAnotherName(t *testing.T) {
	l, s := webLab(t)
	front, back := l.Origin("front.example.com", nil), l.Origin("back.example.com", nil)
	secured := func() net.Conn {
		return dialGuest(t, s, "front.example.com:443", &tls.Config{ServerName: "front.example.com", RootCAs: s.Roots()})
	}
	for _, head := range []string{
		"GET / HTTP/1.1\r\nHost: back.example.com", "GET / HTTP/1.1\r\nHost: evil.test", "GET / HTTP/1.1\r\nHost: front.example.com:8443",
		"GET https://back.example.com/ HTTP/1.1\r\nHost: front.example.com",
	} {
		refusedFor(t, sendRaw(t, secured(), head+"\r\n\r\n"), api.ReasonHostMismatch)
	}
	eachHTTPVersion(t, s, func(t *testing.T, client *http.Client) {
		req, _ := http.NewRequest("GET", "https://front.example.com/", nil)
		if req.Host = "back.example.com"; statusOf(client.Do(req)) != http.StatusForbidden {
			t.Error("another Host passed")
		}
	})
	if front.Connections()+back.Connections() > 0 {
		t.Fatal("something went upstream")
	}
	wantPassed(t, sendRaw(t, secured(), "GET / HTTP/1.1\r\nHost: FRONT.example.com.:443\r\n\r\n"))

	// The address that the guest picks counts for nothing: the judged name is dialled.
	trap := l.TCP("trap.test", 443, nil)
	conn := dialGuest(t, s, trap.Address.String()+":443", &tls.Config{ServerName: "back.example.com", RootCAs: s.Roots()})
	wantPassed(t, sendRaw(t, conn, "GET /named HTTP/1.1\r\nHost: back.example.com\r\n\r\n"))
	if back.Last().URI != "/named" || trap.Got.String() != "" {
		t.Error("the request went to the guest's address")
	}
}

func TestAnOriginMustProveItsName(t *testing.T) {
	l, s := webLab(t)
	for name, cert := range map[string]tls.Certificate{
		"stranger.example.com": l.NewCA("stranger.pem").Issue("stranger.example.com"),
		"misnamed.example.com": l.CA.Issue("other.example.com"),
	} {
		origin := l.Origin(name, nil, lab.TLS(func(c *tls.Config) { c.Certificates, c.GetCertificate = []tls.Certificate{cert}, nil }))
		if r := s.Fetch("GET", "https://"+name+"/", ""); r.StatusCode != http.StatusBadGateway || !strings.Contains(r.Text, "is not trusted") || len(origin.Requests()) > 0 {
			t.Errorf("%s: got %d %s", name, r.StatusCode, r.Text)
		}
		wantPassed(t, s.Fetch("GET", "http://"+name+"/", ""))
	}
}

func TestMalformedInputEndsOneConnection(t *testing.T) {
	l, s := webLab(t)
	origin := l.Origin("a.example.com", nil)
	const start = "POST / HTTP/1.1\r\nHost: a.example.com\r\n"
	bystander := dialGuest(t, s, "a.example.com:80", nil)
	for text, want := range map[string]api.Reason{
		start + "Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n":      api.ReasonAmbiguous,
		start + "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx":                       api.ReasonAmbiguous,
		start + "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n":                          api.ReasonAmbiguous,
		start + "Transfer_Encoding: chunked\r\n\r\n":                                    api.ReasonAmbiguous,
		start + "A: b\r\n Content-Length: 1\r\n\r\n":                                    api.ReasonAmbiguous,
		start + "A: b\nContent-Length: 1\r\n\r\nx":                                      api.ReasonAmbiguous,
		start + "Transfer-Encoding: chunked\r\nTrailer: Authorization\r\n\r\n0\r\n\r\n": api.ReasonAmbiguous,
		"GET /a#/../b HTTP/1.1\r\nHost: a.example.com\r\n\r\n":                          api.ReasonAmbiguous,
		start + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n":                     api.ReasonProtocol,
		start + "Content-Length: +1\r\n\r\nx":                                           api.ReasonProtocol,
		start + "Host: b.example.com\r\n\r\n":                                           api.ReasonProtocol,
		"CONNECT a.example.com:80 HTTP/1.1\r\nHost: a.example.com\r\n\r\n":              api.ReasonProtocol,
		"GET /\r\n\r\n": api.ReasonProtocol,
		start + "A: " + strings.Repeat("b", 70_000) + "\r\n\r\n": api.ReasonTooLarge,
	} {
		var problem api.Problem
		if r := sendRaw(t, dialGuest(t, s, "a.example.com:80", nil), text); json.Unmarshal([]byte(r.Text), &problem) != nil || problem.Reason != want {
			t.Errorf("%.100q: got %d %s, want %s", text, r.StatusCode, r.Text, want)
			continue
		}
		l.WaitFlow(api.Event{ID: problem.ID, Reason: want, Verdict: api.VerdictDeny})
	}
	if origin.Connections() > 0 {
		t.Error("something went upstream")
	}

	for detail, text := range map[string]string{
		"TLS handshake failed": "\x16\x03\x01\x00\x05hello",
		"rules of HTTP/2":      "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00" + "\x00\x00\x01\x00\x00\x00\x00\x00\x00x",
	} {
		conn := dialGuest(t, s, "a.example.com:443", nil)
		_, _ = io.WriteString(conn, text)
		_, _ = io.Copy(io.Discard, conn)
		l.Eventually(detail, func() bool {
			return strings.Contains(fmt.Sprint(l.Flows(api.Event{Kind: api.KindConn, Reason: api.ReasonProtocol})), detail)
		})
	}
	wantPassed(t, sendRaw(t, bystander, start+"Content-Length: 1\r\n\r\nx"))
}

func TestEachLegHasItsOwnVersion(t *testing.T) {
	l, s := webLab(t)
	origins := map[string]*lab.Origin{
		"HTTP/1.1": l.Origin("old.example.com", nil, lab.HTTP1),
		"HTTP/2.0": l.Origin("new.example.com", nil, lab.HTTP2),
	}
	eachHTTPVersion(t, s, func(t *testing.T, client *http.Client) {
		for proto, origin := range origins {
			post := func() {
				if status := statusOf(client.Post("https://"+origin.Name+"/", "text/plain", strings.NewReader("hello"))); status != http.StatusOK {
					t.Fatalf("%s: %d", origin.Name, status)
				}
				l.Eventually("the exchange to be over", func() bool {
					return len(l.Flows(api.Event{Kind: api.KindHTTP, DstHost: origin.Name})) == len(origin.Requests())
				})
			}
			post()
			before := origin.Connections()
			post()
			if got := origin.Last(); got.Proto != proto || string(got.Body) != "hello" || origin.Connections() != before {
				t.Errorf("%s got %s %q, on %d new connections", origin.Name, got.Proto, got.Body, origin.Connections()-before)
			}
		}
	})
}

// Neither of these names HTTP/1.1 in its handshake.
func TestOriginsThatKnowNoALPNOrOnlyHTTP2(t *testing.T) {
	l, s := webLab(t)
	ancient := l.Origin("ancient.example.com", nil, lab.TLS(func(c *tls.Config) {
		plain := &tls.Config{Certificates: []tls.Certificate{l.CA.Issue("ancient.example.com")}}
		c.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return plain, nil }
	}))
	small, large := l.Origin("small.example.com", nil, lab.HTTP2), l.Origin("large.example.com", nil, lab.HTTP2)
	s.Exec(`post() { head -c $2 /dev/zero | curl -fsS --http1.1 --data-binary @- https://$1.example.com/; }
		post ancient 5 && post small 5 && post large 2000000`).OK()
	if ancient.Connections() != 1 || len(small.Requests()) != 1 || small.Last().Size != 5 || large.Last().Size != 2000000 {
		t.Errorf("%d connections to the first; the second got %d requests", ancient.Connections(), len(small.Requests()))
	}
}

func TestAnOriginMayCloseIdleConnections(t *testing.T) {
	l, s := webLab(t)
	closed := make(chan struct{}, 8)
	l.TCP("brief.example.com", 80, func(c net.Conn) {
		if req, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
			_, _ = io.Copy(io.Discard, req.Body)
			_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
		}
		_ = c.Close()
		closed <- struct{}{}
	})
	for range 5 {
		wantPassed(t, s.Fetch("POST", "http://brief.example.com/", "once"))
		<-closed
	}
}

func TestOldClientsAreServed(t *testing.T) {
	l, s := webLab(t)
	l.Origin("a.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		_, _ = io.WriteString(w, r.RequestURI)
	}))
	if r := sendRaw(t, dialGuest(t, s, "a.example.com:80", nil), "GET /old HTTP/1.0\r\nHost: a.example.com\r\n\r\n"); r.Text != "/old" || r.TransferEncoding != nil {
		t.Errorf("got %v %q", r.TransferEncoding, r.Text)
	}

	// Two requests at once, and then the client's half of the connection is closed.
	conn := dialGuest(t, s, "a.example.com:80", nil)
	_, _ = io.WriteString(conn, "GET /1 HTTP/1.1\r\nHost: a.example.com\r\n\r\n\r\nGET http://a.example.com?2 HTTP/1.1\r\nHost: a.example.com\r\n\r\n")
	_ = conn.(*net.TCPConn).CloseWrite()
	if all, _ := io.ReadAll(conn); !strings.Contains(string(all), "\r\n/1\r\n") || !strings.Contains(string(all), "\r\n/?2\r\n") {
		t.Errorf("got %q", all)
	}
}
