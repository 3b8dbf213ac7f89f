package test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/miekg/dns"
	"golang.org/x/net/http2"

	"github.com/weirproject/weir/test/internal/lab"
)

func TestTheOldGatewayDrains(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Rules(`policy "p" {
	  allow "web" { hosts = ["api.example.com", "ws.example.com"] }
	  allow "tcp" {
	    protocol = "tcp"
	    hosts    = ["tcp.example.com"]
	    ports    = [7]
	  }
	  allow "udp" {
	    protocol = "udp"
	    hosts    = ["udp.example.com"]
	    ports    = [7]
	  }
	}`)
	l.Origin("api.example.com", nil)
	l.Origin("ws.example.com", echoMessages(io.Discard), lab.HTTP1)
	l.TCP("tcp.example.com", 7, nil)
	l.UDP("udp.example.com", 7)
	d := l.Serve()
	s, ctx := d.Create(), t.Context()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dial := func(network, address string) net.Conn {
		t.Helper()
		c, err := s.Dial(ctx, network, address)
		check(err)
		t.Cleanup(func() { c.Close() })
		check(c.SetDeadline(time.Now().Add(lab.Patience)))
		return c
	}
	// closes makes a request, and reports whether the reply ends the connection.
	closes := func(c net.Conn) bool {
		t.Helper()
		_, err := io.WriteString(c, "POST / HTTP/1.1\r\nHost: api.example.com\r\nContent-Length: 0\r\n\r\n")
		check(err)
		resp, err := http.ReadResponse(bufio.NewReader(c), nil)
		check(err)
		defer resp.Body.Close()
		if body, err := io.ReadAll(resp.Body); string(body) != "ok\n" {
			t.Fatalf("%s: %q, %v", resp.Status, body, err)
		}
		return resp.Close
	}

	h2 := tls.Client(dial("tcp", "api.example.com:443"), &tls.Config{ServerName: "api.example.com", RootCAs: s.Roots(), NextProtos: []string{"h2"}})
	_, err := io.WriteString(h2, http2.ClientPreface)
	frames := http2.NewFramer(h2, h2)
	check(errors.Join(err, frames.WriteSettings()))
	busy, idle, unused := dial("tcp", "api.example.com:80"), dial("tcp", "api.example.com:80"), dial("tcp", "api.example.com:80")
	if closes(busy) || closes(idle) {
		t.Fatal("control: connections are not kept alive")
	}
	ws, _ := dialMessages(t, s, "ws.example.com", nil)
	streams := []net.Conn{dial("tcp", "tcp.example.com:7"), dial("udp", "udp.example.com:7"), websocket.NetConn(ctx, ws, websocket.MessageText)}
	echo := func() {
		t.Helper()
		for _, c := range streams {
			check(echoDatagram(c, "hello"))
		}
	}
	echo()
	address, err := s.Lookup(ctx, "api.example.com")
	check(err)

	l.Weir("upgrade").OK()
	if !closes(busy) || !closes(unused) {
		t.Error("the old gateway keeps a connection alive")
	}
	// An address from the old resolver still leads to its host.
	if closes(dial("tcp", address.String()+":80")) {
		t.Error("the new gateway does not keep a connection alive")
	}
	for range 20 { // both gateways have the resolver's socket, and only one may read it
		if reply, err := s.Query(ctx, "api.example.com", dns.TypeA); err != nil || !strings.Contains(reply.String(), address.String()) {
			t.Fatal(reply, err)
		}
	}
	if _, err := idle.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("an idle connection ended with %v", err)
	}
	for {
		frame, err := frames.ReadFrame()
		check(err)
		if away, ok := frame.(*http2.GoAwayFrame); ok && away.ErrCode == http2.ErrCodeNo {
			break
		}
	}
	echo()
	if got := d.Gateways(); len(got) != 2 {
		t.Fatalf("the gateways are %v", got)
	}

	// Only the UDP flow has no end of its own, so it alone keeps the old gateway.
	for _, c := range []net.Conn{busy, unused, h2, streams[0], streams[2]} {
		c.Close()
	}
	streams = streams[1:2]
	time.Sleep(300 * time.Millisecond)
	echo()
	l.Weir("cutoff", s.ID).OK()
	l.Eventually("the old gateway to exit", func() bool { return len(d.Gateways()) == 1 })
}
