package bridge

import (
	"net"
	"net/netip"
	"testing"

	"github.com/google/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

func (r *rig) awaitLimit(t *testing.T, g *guest) {
	t.Helper()
	eventually(t, "the excess to be counted", func() bool {
		n, _ := r.count(func(ev api.Event) bool { return ev.SrcIP == g.Addr.String() && ev.Reason == api.ReasonLimit })
		return n > 0
	})
}

func (r *rig) wantNoLimit(t *testing.T, g *guest) {
	t.Helper()
	r.watcher.settle(g.Port)
	if n, _ := r.count(func(ev api.Event) bool { return ev.SrcIP == g.Addr.String() && ev.Reason == api.ReasonLimit }); n > 0 {
		t.Errorf("%d packets within the limit were dropped", n)
	}
}

func TestEachSegmentOfASendIsAQuery(t *testing.T) {
	r := newRig(t, Config{})
	send := func(g *guest, segments int) {
		c := must(g.dial("udp4", "192.0.2.53:53", patience))
		defer c.Close()
		ok(t, control(c.(*net.UDPConn), func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, 20) }))
		for range 200 {
			must(c.Write(make([]byte, 20*segments)))
		}
	}
	loud, quiet := r.guest(t, "loud", 0), r.guest(t, "quiet", 0)
	send(loud, 60)
	send(quiet, 1)
	r.awaitLimit(t, loud)
	r.wantNoLimit(t, quiet)
}

func TestSYNsAreMetered(t *testing.T) {
	r := newRig(t, Config{})
	send := func(g *guest, count int) {
		var frames [][]byte
		for n := range count {
			ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: g.Addr.AsSlice(), DstIP: netip.MustParseAddr("203.0.113.9").AsSlice()}
			tcp := &layers.TCP{SrcPort: layers.TCPPort(2000 + n), DstPort: 80, SYN: true}
			ok(t, tcp.SetNetworkLayerForChecksum(ip))
			frames = append(frames, frame(&layers.Ethernet{SrcMAC: g.MAC, DstMAC: GatewayMAC, EthernetType: layers.EthernetTypeIPv4}, ip, tcp))
		}
		g.send(t, frames...)
	}
	loud, quiet := r.guest(t, "loud", 0), r.guest(t, "quiet", 0)
	send(loud, 20_000)
	send(quiet, 1000)
	r.awaitLimit(t, loud)
	r.wantNoLimit(t, quiet)
	quiet.reaches(t, "proxy", "203.0.113.9:80")
}
