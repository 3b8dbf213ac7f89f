package test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func dialDatagrams(t *testing.T, s *lab.Sandbox, address string) net.Conn {
	t.Helper()
	c, err := s.Dial(t.Context(), "udp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	_ = c.SetDeadline(time.Now().Add(lab.Patience))
	return c
}

func echoDatagram(c net.Conn, text string) error {
	if _, err := io.WriteString(c, text); err != nil {
		return err
	}
	buf := make([]byte, 2048)
	n, err := c.Read(buf)
	if err == nil && string(buf[:n]) != text {
		err = fmt.Errorf("sent %q, got %q", text, buf[:n])
	}
	return err
}

func TestUDPRules(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	echo := l.UDP("echo.example.com", 7)
	shut := l.Internet.ListenPacket(netip.AddrPortFrom(echo.Address, 8).String())
	literal := l.UDP("203.0.113.200", 7)
	l.UDP("inner.example.com", 7, lab.Private)
	l.Origin("api.example.com", nil)
	l.Rules(`
policy "p" {
  allow "api" { hosts = ["api.example.com"] }
  allow "echo" {
    protocol = "udp"
    hosts    = ["echo.example.com", "inner.example.com", "203.0.113.200"]
    ports    = [7, 8, 9, 853]
  }
  deny "eight" { ports = [8] }
}
policy "none" {}`)
	s := l.Serve().Create("--policy", "p")
	dial := func(address string) net.Conn { return dialDatagrams(t, s, address) }

	flow := dial("echo.example.com:7")
	for i := range 500 {
		if err := echoDatagram(flow, fmt.Sprintf("%1000d", i)); err != nil {
			t.Fatal(i, err)
		}
	}
	if err := echoDatagram(dial(literal.Address.String()+":7"), "by address"); err != nil {
		t.Error(err)
	}

	for _, address := range []string{
		"api.example.com:443", "echo.example.com:8", "echo.example.com:9", "echo.example.com:853", "inner.example.com:7",
		echo.Address.String() + ":7", // the real address of a host that is allowed by name
	} {
		if err := echoDatagram(dial(address), "refused"); !errors.Is(err, syscall.EHOSTUNREACH) {
			t.Errorf("%s: got %v, want a refusal by ICMP", address, err)
		}
	}
	l.WaitFlow(api.Event{Kind: api.KindPacket, Reason: api.ReasonNoRule, DstHost: "api.example.com", DstPort: 443})
	l.WaitFlow(api.Event{Kind: api.KindPacket, Reason: api.ReasonRule, Rule: "eight"})
	l.WaitFlow(api.Event{Kind: api.KindPacket, Reason: api.ReasonDoH, DstPort: 853})
	l.WaitFlow(api.Event{Protocol: "udp", Reason: api.ReasonUpstream, DstPort: 9}) // nothing listens there
	l.WaitFlow(api.Event{Protocol: "udp", Reason: api.ReasonPrivateAddress})

	// A change of rules ends the flow that is open.
	l.Weir("policy", "set", s.ID, "none").OK()
	_, _ = io.WriteString(flow, "refused")
	ended := l.WaitFlow(api.Event{Kind: api.KindConn, Protocol: "udp", DstHost: "echo.example.com", BytesOut: 500000})
	if !ended.Uninspected || ended.BytesIn != 500000 {
		t.Errorf("logged %+v", ended)
	}
	_ = shut.SetDeadline(time.Now().Add(50 * time.Millisecond))
	if _, _, err := shut.ReadFrom(make([]byte, 16)); err == nil || strings.Contains(echo.Got.String(), "refused") {
		t.Error("a refused datagram arrived")
	}
}

func TestUDPFlowsAndBytesAreLimited(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	echo := l.UDP("203.0.113.200", 7)
	l.Rules(`policy "p" {
  allow "echo" {
    protocol = "udp"
    hosts    = ["203.0.113.200"]
    ports    = [7]
  }
  inspect { max_transfer = "1KiB" }
}`)
	d := l.Serve()
	s, other := d.Create(), d.Create()
	for i := range 257 {
		time.Sleep(10 * time.Millisecond) // the queue takes 100 new flows a second
		if err := echoDatagram(dialDatagrams(t, s, "203.0.113.200:7"), "a"); (err == nil) != (i < 256) {
			t.Fatalf("flow %d: %v", i, err)
		}
	}
	l.WaitFlow(api.Event{Sandbox: s.ID, Protocol: "udp", Reason: api.ReasonLimit})

	flow := dialDatagrams(t, other, "203.0.113.200:7")
	if err := echoDatagram(flow, strings.Repeat("b", 1000)); err != nil {
		t.Fatal(err)
	}
	if err := echoDatagram(flow, strings.Repeat("c", 100)); !errors.Is(err, syscall.EHOSTUNREACH) || strings.Contains(echo.Got.String(), "c") {
		t.Errorf("past max_transfer: %v", err)
	}
	l.WaitFlow(api.Event{Sandbox: other.ID, Protocol: "udp", Reason: api.ReasonLargeTransfer})
}
