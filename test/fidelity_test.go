package test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// readHead returns the bytes up to the first empty line.
func readHead(r *bufio.Reader) (head string) {
	for line, err := "", error(nil); err == nil && line != "\r\n"; head += line {
		line, err = r.ReadString('\n')
	}
	return head
}

func TestHeadsKeepTheirBytes(t *testing.T) {
	l, s := webLab(t)
	fields := func(random *rand.Rand, needed ...string) string {
		for range random.IntN(8) {
			name := []string{"X-API-KEY", "x-lower", "SOAPAction", "X_under", "X-Twice", "x-twice", "ETag", "WWW-Authenticate", "accept"}[random.IntN(9)]
			needed = append(needed, fmt.Sprintf("%s: v%d, \"q\"", name, random.IntN(100)))
		}
		random.Shuffle(len(needed), func(i, j int) { needed[i], needed[j] = needed[j], needed[i] })
		return strings.Join(needed, "\r\n") + "\r\n\r\n"
	}
	// The origin's reply has the request as its body.
	reply := func(request string) string {
		random := rand.New(rand.NewPCG(uint64(len(request)), 2))
		return "HTTP/1.1 200 Fine by me\r\n" + fields(random, fmt.Sprint("content-LENGTH: ", len(request))) + request
	}
	l.TCP("old.example.com", 80, func(conn net.Conn) {
		for in := bufio.NewReader(conn); ; {
			head, body := readHead(in), make([]byte, 2)
			if _, err := io.ReadFull(in, body); err != nil {
				return
			}
			_, _ = io.WriteString(conn, reply(head+string(body)))
		}
	})
	conn, random := dialGuest(t, s, "old.example.com:80", nil), rand.New(rand.NewPCG(1, 1))
	for range 200 {
		request := "POST /a%2fb?x=%zz HTTP/1.1\r\n" + fields(random, "HOST: old.example.com", "Content-length: 2") + "hi"
		got := make([]byte, len(reply(request)))
		_, _ = io.WriteString(conn, request)
		if _, err := io.ReadFull(conn, got); err != nil || string(got) != reply(request) {
			t.Fatalf("%v: got\n%s\nwant\n%s", err, got, reply(request))
		}
	}
	const key = "AKIA" + "Q7RW2MZT5KXN4BHD"
	refusedFor(t, sendRaw(t, conn, "GET / HTTP/1.1\r\nHost: old.example.com\r\n"+key+": 1\r\n\r\n"), api.ReasonSecret)
}

func TestSloppyOriginsAreUnderstood(t *testing.T) {
	l, s := webLab(t)
	for i, head := range []string{
		"HTTP/1.1 200\r\nX-Kept: 1\r\nno colon here\r\nContent-Length: 2", "HTTP/1.1 200 OK\r\nX-Kept : 1\r\nContent-Length: 2, 2",
		"HTTP/1.1 200 OK\nX-Kept: 1\nTransfer-Encoding: identity", "HTTP/1.0 200 OK\r\nX-Kept:\r\n 1",
	} {
		name := fmt.Sprintf("sloppy%d.example.com", i)
		l.TCP(name, 80, func(conn net.Conn) {
			readHead(bufio.NewReader(conn))
			_, _ = io.WriteString(conn, head+"\r\n\r\nhi")
			_ = conn.Close()
		})
		if r := s.Fetch("GET", "http://"+name, ""); r.Text != "hi" || r.Header.Get("X-Kept") != "1" {
			t.Errorf("%q: %s %v %s", head, r.Status, r.Header, r.Text)
		}
	}
}

func TestAClientsPingsKeepItsStreamAlive(t *testing.T) {
	l, s := webLab(t)
	const idle = 4 * time.Second
	origin := l.Origin("behind.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).Flush()
		time.Sleep(idle + 2*time.Second)
		_, _ = io.WriteString(w, "the next message")
	}), lab.TLS(func(c *tls.Config) {
		c.Certificates = []tls.Certificate{l.CA.Issue("pinged.example.com", "quiet.example.com")}
	}))
	for name, every := range map[string]time.Duration{"pinged": 700 * time.Millisecond, "quiet": 0} {
		// A balancer, which drops a link on which the client has been silent.
		l.TCP(name+".example.com", 443, func(near net.Conn) {
			defer near.Close()
			far, err := l.Internet.Dial(context.Background(), "tcp", origin.Address.String()+":443")
			if err != nil {
				return
			}
			defer far.Close()
			go func() { _, _ = io.Copy(near, far) }()
			for err == nil {
				_ = near.SetReadDeadline(time.Now().Add(idle))
				_, err = io.CopyN(far, near, 1)
			}
		})
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			transport := s.Transport()
			transport.ForceAttemptHTTP2, transport.HTTP2 = true, &http.HTTP2Config{SendPingTimeout: every}
			defer transport.CloseIdleConnections()
			resp, err := (&http.Client{Transport: transport}).Get("https://" + name + ".example.com")
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			if text, err := io.ReadAll(resp.Body); resp.ProtoMajor != 2 || (string(text) == "the next message") != (every > 0) {
				t.Errorf("%s: %q, %v", resp.Proto, text, err)
			}
		})
	}
}

func TestAnUpgradeThatWeirCannotReadNeedsARule(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	const key = "made-up-0123456789abcdef"
	l.Setenv("REAL", key)
	l.Rules(`credential "token" "key" {
	  env             = "KEY"
	  hosts           = ["*.example.com"]
	  secret          = env("REAL")
	  allow_plaintext = true
	}
	policy "p" {
	  credentials = ["key"]
	  allow "web" { hosts = ["*.example.com"] }
	  allow "streams" {
	    hosts    = ["named.example.com"]
	    upgrades = ["SPDY/3.1"]
	  }
	}`)
	s := l.Serve().Create()
	for name, want := range map[string]string{"named.example.com": "101", "other.example.com": "403"} {
		l.TCP(name, 80, func(conn net.Conn) {
			in := bufio.NewReader(conn)
			if head := readHead(in); strings.Contains(head, "Upgrade: SPDY/3.1") && strings.Contains(head, key) {
				_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n"+key+"\n")
				_, _ = io.Copy(conn, in)
			}
			_ = conn.Close()
		})
		conn := dialGuest(t, s, name+":80", nil)
		_, _ = fmt.Fprintf(conn, "POST /exec HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n\x80\x03frames", name, s.Env("KEY"))
		in := bufio.NewReader(conn)
		head := readHead(in)
		_ = conn.(*net.TCPConn).CloseWrite()
		rest, _ := io.ReadAll(in)
		if !strings.HasPrefix(head, "HTTP/1.1 "+want) || want == "101" && string(rest) != s.Env("KEY")+"\n\x80\x03frames" || want == "403" && !strings.Contains(string(rest), "name it in upgrades") {
			t.Errorf("%s: %s%q", name, head, rest)
		}
	}
	l.WaitFlow(api.Event{DstHost: "named.example.com", Status: 101, Uninspected: true, Args: []string{"SPDY/3.1"}})
	l.Weir("rules", "learn", l.LogPath()).Has(`upgrades = ["SPDY/3.1"]`).OK()
}

func TestARecordTypeThatNoRuleHasGetsAHint(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Rules(`policy "p" {
	  allow "web" { hosts = ["**.example.com"] }
	  allow "cluster" {
	    hosts     = ["**.db.example.com"]
	    dns_types = ["SRV"]
	  }
	}`)
	l.DNS.Add("_x._tcp.db.example.com. 60 IN SRV 0 0 27017 a.db.example.com.")
	s := l.Serve().Create()
	s.Exec("dig SRV _x._tcp.db.example.com").Has("27017").OK()
	s.Exec("dig SRV _x._tcp.example.com").Has(`dns_types = ["SRV"]`).OK()
	l.WaitFlow(api.Event{QType: "SRV", Verdict: api.VerdictDeny, Reason: api.ReasonNoRule})
}
