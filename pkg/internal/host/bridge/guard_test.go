package bridge

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

var (
	broadcast = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	faraway   = netip.MustParseAddr("203.0.113.9")
)

func frame(parts ...gopacket.SerializableLayer) []byte {
	buf := gopacket.NewSerializeBuffer()
	must(0, gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, parts...))
	return buf.Bytes()
}

func udpFrame(from, to net.HardwareAddr, src, dst netip.Addr, text string, amend func(*layers.IPv4)) []byte {
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
	if amend != nil {
		amend(ip)
	}
	udp := &layers.UDP{SrcPort: 9, DstPort: 9}
	must(0, udp.SetNetworkLayerForChecksum(ip))
	return frame(&layers.Ethernet{SrcMAC: from, DstMAC: to, EthernetType: layers.EthernetTypeIPv4}, ip, udp, gopacket.Payload(text))
}

func arpFrame(from, claimed net.HardwareAddr, sender, target netip.Addr) []byte {
	return frame(&layers.Ethernet{SrcMAC: from, DstMAC: broadcast, EthernetType: layers.EthernetTypeARP}, &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
		SourceHwAddress: claimed, SourceProtAddress: sender.AsSlice(), DstHwAddress: make([]byte, 6), DstProtAddress: target.AsSlice(),
	}, gopacket.Payload("bad"))
}

type sniffer struct{ *os.File }

func sniff(t *testing.T, ns *namespace, device string) (s sniffer) {
	t.Helper()
	ok(t, ns.do(func() (err error) {
		s.File, err = packetSocket(must(netlink.LinkByName(device)).Attrs().Index)
		return err
	}))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// before reads up to the frame that holds last, and says whether one held text.
func (s sniffer) before(t *testing.T, last, text string) (seen bool) {
	t.Helper()
	ok(t, s.SetReadDeadline(time.Now().Add(patience)))
	for buf := make([]byte, 2048); ; {
		n, err := s.Read(buf)
		ok(t, err)
		if buf[12] == 8 && buf[13] == 0 && buf[23] == unix.IPPROTO_ICMP {
			continue // an ICMP error quotes what it refuses
		}
		if bytes.Contains(buf[:n], []byte(last)) {
			return seen
		}
		seen = seen || bytes.Contains(buf[:n], []byte(text))
	}
}

// send keeps to one CPU, so that the frames stay in order.
func (g *guest) send(t *testing.T, frames ...[]byte) { sendOn(t, g.ns, GuestInterface, frames...) }

func sendOn(t *testing.T, ns *namespace, device string, frames ...[]byte) {
	t.Helper()
	s := sniff(t, ns, device)
	ok(t, ns.do(func() error {
		var all, one unix.CPUSet
		must(0, unix.SchedGetaffinity(0, &all))
		for cpu := 0; one.Count() == 0; cpu++ {
			if all.IsSet(cpu) {
				one.Set(cpu)
			}
		}
		must(0, unix.SchedSetaffinity(0, &one))
		for _, f := range frames {
			must(s.Write(f))
		}
		return unix.SchedSetaffinity(0, &all)
	}))
}

// unguard is the tests' control: it puts a program that passes all in the guard's place.
func (r *rig) unguard(t *testing.T, g *guest) {
	pass := must(ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}}))
	defer pass.Close()
	ok(t, r.ns.do(func() error { return r.attach(must(r.links.LinkByName(g.Name)), pass) }))
}

func TestGuard(t *testing.T) {
	bothHooks(t, func(t *testing.T, cfg Config) {
		r := newRig(t, cfg)
		g, other := r.guest(t, "a", 0), r.guest(t, "b", 0)
		g.reaches(t, "proxy", "203.0.113.9:443")
		own := func(text string, amend func(*layers.IPv4)) []byte {
			return udpFrame(g.MAC, GatewayMAC, g.Addr, faraway, text, amend)
		}
		retyped := func(insert ...byte) []byte { return slices.Insert(own("bad", nil), 12, insert...) }
		cases := []struct {
			name   string
			frame  []byte
			reason api.Reason
			detail string
		}{
			{"MAC", udpFrame(net.HardwareAddr{2, 0, 0, 0, 0, 9}, GatewayMAC, g.Addr, faraway, "bad", nil), api.ReasonSpoofed, "MAC"},
			{"another's MAC and address", udpFrame(other.MAC, GatewayMAC, other.Addr, faraway, "bad", nil), api.ReasonSpoofed, "MAC"},
			{"address", udpFrame(g.MAC, GatewayMAC, other.Addr, faraway, "bad", nil), api.ReasonSpoofed, other.Addr.String()},
			{"ARP as the gateway", arpFrame(g.MAC, g.MAC, Gateway, other.Addr), api.ReasonSpoofed, "ARP"},
			{"ARP with another MAC", arpFrame(g.MAC, other.MAC, g.Addr, Gateway), api.ReasonSpoofed, "ARP"},
			{"ARP for a neighbour", arpFrame(g.MAC, g.MAC, g.Addr, other.Addr), api.ReasonNoRule, "neighbours"},
			{"broadcast", udpFrame(g.MAC, broadcast, g.Addr, faraway, "bad", nil), api.ReasonNoRule, "broadcast"},
			{"802.1Q", retyped(0x81, 0, 0, 5), api.ReasonProtocol, "VLAN"},
			{"802.1Q, VLAN 0", retyped(0x81, 0, 0, 0), api.ReasonProtocol, "VLAN"},
			{"802.1ad", retyped(0x88, 0xa8, 0, 5, 0x81, 0, 0, 5), api.ReasonProtocol, "VLAN"},
			{"IPv6", retyped(0x86, 0xdd), api.ReasonProtocol, "IPv4 only"},
			{"MPLS", retyped(0x88, 0x47), api.ReasonProtocol, "neither"},
			{"not version 4", retyped(8, 0), api.ReasonProtocol, "malformed"},
			{"first fragment", own("bad", func(ip *layers.IPv4) { ip.Flags = layers.IPv4MoreFragments }), api.ReasonProtocol, "fragment"},
			{"last fragment", own("bad", func(ip *layers.IPv4) { ip.FragOffset = 1 }), api.ReasonProtocol, "fragment"},
			{"options", own("bad", func(ip *layers.IPv4) {
				ip.Options = []layers.IPv4Option{{OptionType: 148, OptionLength: 4, OptionData: []byte{0, 0}}}
			}), api.ReasonProtocol, "options"},
		}
		onBridge := sniff(t, r.ns, bridgeName)
		for _, c := range cases {
			r.watcher.settle()
			r.mu.Lock()
			r.events = nil
			r.mu.Unlock()
			g.send(t, c.frame, own("good", nil))
			if onBridge.before(t, "good", "bad") {
				t.Errorf("%s: reached the bridge", c.name)
			}
			r.await(t, c.reason, c.detail)
			if n, _ := r.count(func(ev api.Event) bool { return ev.SrcIP != g.Addr.String() }); n > 0 {
				t.Errorf("%s: put down to another: %+v", c.name, r.events)
			}
		}

		r.unguard(t, g)
		for _, c := range cases {
			g.send(t, c.frame, own("good", nil))
			if !onBridge.before(t, "good", "bad") {
				t.Errorf("%s: stopped by something other than the guard", c.name)
			}
		}
	})
}

// Two things stand between guests, and either is enough.
func TestGuestsDoNotMeet(t *testing.T) {
	r := newRig(t, Config{})
	a, b := r.guest(t, "a", 0), r.guest(t, "b", 0)
	a.reaches(t, "proxy", "203.0.113.9:443")
	b.reaches(t, "proxy", "203.0.113.9:443")
	atB := sniff(t, b.ns, GuestInterface)
	arrives := func() bool {
		a.send(t, udpFrame(a.MAC, b.MAC, a.Addr, b.Addr, "hello", nil), udpFrame(a.MAC, GatewayMAC, a.Addr, b.Addr, "hello", nil))
		sendOn(t, r.ns, bridgeName, udpFrame(GatewayMAC, b.MAC, Gateway, b.Addr, "from the bridge", nil))
		return atB.before(t, "from the bridge", "hello")
	}
	isolate := func(on bool) { ok(t, r.links.LinkSetIsolated(must(r.links.LinkByName(a.Name)), on)) }

	if arrives() {
		t.Error("one guest reached another")
	}
	isolate(false)
	if arrives() {
		t.Error("the guard alone did not stop it")
	}
	isolate(true)
	r.unguard(t, a)
	if arrives() {
		t.Error("isolation alone did not stop it")
	}
	isolate(false)
	if !arrives() {
		t.Error("control: nothing arrives even with neither")
	}
}
