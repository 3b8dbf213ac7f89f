package test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const forgedMark = "forged frame"

// station is raw access to a namespace's eth0, as root in a guest has.
type station struct {
	*os.File
	mac   net.HardwareAddr
	heard lab.Buffer
}

func newStation(t *testing.T, n *lab.Network) *station {
	t.Helper()
	s := &station{}
	err := n.Do(func() error {
		link, err := net.InterfaceByName("eth0")
		if err != nil {
			return err
		}
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return err
		}
		s.File, s.mac = os.NewFile(uintptr(fd), "eth0"), link.HardwareAddr
		all := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		return unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: link.Index})
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	go func() {
		for frame := make([]byte, 2048); ; {
			n, err := s.Read(frame)
			if err != nil {
				return
			}
			if bytes.Contains(frame[:n], []byte(forgedMark)) {
				_, _ = s.heard.Write(frame[:n])
			}
		}
	}()
	return s
}

type forgery struct {
	reason api.Reason
	detail string
	frame  []byte
}

func forgeries(t *testing.T, mac, victimMAC net.HardwareAddr, own, victim netip.Addr) []forgery {
	gatewayMAC, gateway := net.HardwareAddr{6, 0, 198, 19, 0, 1}, netip.MustParseAddr("198.19.0.1")
	frame := func(from, to net.HardwareAddr, kind layers.EthernetType, rest ...gopacket.SerializableLayer) []byte {
		buf := gopacket.NewSerializeBuffer()
		all := slices.Concat([]gopacket.SerializableLayer{&layers.Ethernet{SrcMAC: from, DstMAC: to, EthernetType: kind}}, rest)
		if err := gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true}, append(all, gopacket.Payload(forgedMark))...); err != nil {
			t.Fatal(err)
		}
		return buf.Bytes()
	}
	ip := func(from, to netip.Addr, flags layers.IPv4Flag) *layers.IPv4 {
		return &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, Flags: flags, SrcIP: from.AsSlice(), DstIP: to.AsSlice()}
	}
	udp := &layers.UDP{SrcPort: 4000, DstPort: 53}
	const v4 = layers.EthernetTypeIPv4
	return []forgery{
		{api.ReasonSpoofed, "MAC address", frame(victimMAC, gatewayMAC, v4, ip(victim, lab.DNSAddress, 0), udp)},
		{api.ReasonSpoofed, "packet from an address", frame(mac, gatewayMAC, v4, ip(victim, lab.DNSAddress, 0), udp)},
		{api.ReasonSpoofed, "ARP", frame(mac, layers.EthernetBroadcast, layers.EthernetTypeARP, &layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: v4, Operation: layers.ARPReply,
			SourceHwAddress: mac, SourceProtAddress: gateway.AsSlice(), DstHwAddress: victimMAC, DstProtAddress: victim.AsSlice(),
		})},
		{api.ReasonNoRule, "no neighbours", frame(mac, victimMAC, v4, ip(own, victim, 0), udp)},
		{api.ReasonProtocol, "fragment", frame(mac, gatewayMAC, v4, ip(own, lab.DNSAddress, layers.IPv4MoreFragments), udp)},
		{api.ReasonProtocol, "VLAN", frame(mac, victimMAC, layers.EthernetTypeDot1Q, &layers.Dot1Q{VLANIdentifier: 7, Type: v4}, ip(own, victim, 0), udp)},
		{api.ReasonProtocol, "IPv4 only", frame(mac, victimMAC, layers.EthernetTypeIPv6, &layers.IPv6{
			Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolUDP, SrcIP: net.ParseIP("fe80::2"), DstIP: net.ParseIP("fe80::3"),
		}, udp)},
	}
}

// Promise 1.
func TestForgedFramesGoNowhere(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Origin("api.example.com", nil)
	l.Rules(apiOnly)
	d := l.Serve()
	s, victim := d.Create(), d.Create()
	sender, neighbour, uplink := newStation(t, s.Network()), newStation(t, victim.Network()), newStation(t, l.Host)
	all := forgeries(t, sender.mac, neighbour.mac, guestAddress(t, s), guestAddress(t, victim))
	sendAll := func(from *station) {
		for _, f := range all {
			// A veth reports a frame that the guard dropped as ENOBUFS.
			if _, err := from.Write(f.frame); err != nil && !errors.Is(err, unix.ENOBUFS) {
				t.Fatal(err)
			}
		}
	}

	sendAll(sender)
	for _, f := range all {
		l.Eventually("an event about "+f.detail, func() bool {
			return slices.ContainsFunc(l.Flows(api.Event{Sandbox: s.ID, Kind: api.KindPacket, Reason: f.reason}),
				func(ev api.Event) bool { return strings.Contains(ev.Detail, f.detail) })
		})
	}
	d.Kill()
	sendAll(sender)
	d.Start()
	victim.Exec("curl -fsS https://api.example.com/").OK()
	if got := neighbour.heard.String() + uplink.heard.String(); got != "" {
		t.Errorf("arrived: %q", got)
	}
	if blamed := l.Flows(api.Event{Sandbox: victim.ID, Verdict: api.VerdictDeny}); len(blamed) > 0 {
		t.Errorf("the victim was blamed: %+v", blamed)
	}

	// The control: over a link with no guard, a station hears them all.
	near, far := l.NewNetwork(), l.NewNetwork()
	l.Do(near.Command("ip", "link", "add", "eth0", "up", "type", "veth", "peer", "eth0", "netns", far.Path())).OK()
	l.Do(far.Command("ip", "link", "set", "eth0", "up")).OK()
	l.Eventually("the link", func() bool {
		return strings.Contains(l.Do(near.Command("ip", "link", "show", "eth0")).OK(), "state UP")
	})
	listener := newStation(t, far)
	sendAll(newStation(t, near))
	l.Eventually("the control's frames", func() bool { return strings.Count(listener.heard.String(), forgedMark) == len(all) })
}
