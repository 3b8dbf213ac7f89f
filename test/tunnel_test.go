package test

import (
	"crypto/tls"
	"io"
	"net"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestTCPRules(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Rules(`policy "p" {
	  allow "cache" {
	    protocol = "tcp"
	    hosts    = ["cache.example.com"]
	    ports    = [6379]
	  }
	  deny "watched" { when = contains(sandbox.labels, "watched") }
	}`)
	// It speaks first, and answers only when the client has closed its half.
	cache := l.TCP("cache.example.com", 6379, func(c net.Conn) {
		_, _ = io.WriteString(c, "hello ")
		all, _ := io.ReadAll(c)
		_, _ = c.Write(all)
	})
	other := l.TCP("cache.example.com", 6380, nil, lab.At(cache.Address))
	s := l.Serve().Create()
	greeted := func(address string) (net.Conn, bool) {
		conn := dialGuest(t, s, address, nil)
		_, _ = io.WriteString(conn, "\x01ping")
		_, err := io.ReadFull(conn, make([]byte, len("hello ")))
		return conn, err == nil
	}

	conn, ok := greeted("cache.example.com:6379")
	_ = conn.(*net.TCPConn).CloseWrite()
	if rest, err := io.ReadAll(conn); !ok || string(rest) != "\x01ping" || err != nil {
		t.Errorf("got %q, %v", rest, err)
	}
	l.WaitFlow(api.Event{Kind: api.KindConn, Verdict: api.VerdictAllow, Rule: "cache", Uninspected: true, BytesOut: 5, BytesIn: 11})

	for _, address := range []string{"cache.example.com:6380", cache.Address.String() + ":6379"} {
		if _, ok := greeted(address); ok || other.Got.String() != "" {
			t.Errorf("%s was reached", address)
		}
	}
	l.WaitFlow(api.Event{Kind: api.KindConn, Reason: api.ReasonNoRule, DstHost: "cache.example.com", DstPort: 6380})

	conn, _ = greeted("cache.example.com:6379")
	l.Weir("label", "add", s.ID, "watched").OK()
	if _, err := io.ReadAll(conn); err == nil {
		t.Error("an open connection outlived its rule")
	}
	l.WaitFlow(api.Event{Kind: api.KindConn, Verdict: api.VerdictDeny, Rule: "watched"})
}

func TestPassthroughIsOnlyEverExplicit(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Rules(`policy "p" {
	  allow "pinned" {
	    hosts       = ["pinned.example.com"]
	    passthrough = true
	  }
	  allow "web" { hosts = ["web.example.com"] }
	}`)
	mutual := lab.TLS(func(c *tls.Config) { c.ClientAuth, c.ClientCAs = tls.RequireAndVerifyClientCert, l.CA.Pool })
	pinned, web := l.Origin("pinned.example.com", nil, mutual), l.Origin("web.example.com", nil, mutual)
	s := l.Serve().Create()
	pinning := func(name string) *tls.Config {
		return &tls.Config{ServerName: name, RootCAs: l.CA.Pool, Certificates: []tls.Certificate{l.CA.Issue("agent")}}
	}

	conn := dialGuest(t, s, "pinned.example.com:443", pinning("pinned.example.com"))
	wantPassed(t, sendRaw(t, conn, "GET / HTTP/1.1\r\nHost: pinned.example.com\r\n\r\n"))
	_ = conn.Close()
	l.WaitFlow(api.Event{Kind: api.KindConn, Verdict: api.VerdictAllow, Rule: "pinned", Uninspected: true, DstHost: pinned.Name})

	for range 3 {
		if dialGuest(t, s, "web.example.com:443", pinning("web.example.com")).(*tls.Conn).Handshake() == nil || web.Connections() > 0 {
			t.Fatal("a client that refuses Weir's certificate was passed through")
		}
	}
	l.WaitFlow(api.Event{Kind: api.KindConn, Reason: api.ReasonProtocol, DstHost: web.Name})
}
