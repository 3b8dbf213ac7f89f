package bridge

import (
	"fmt"
	"net/netip"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/weirproject/weir/pkg/api"
)

// quicDNSPort is DNS over QUIC (RFC 9250), and over DTLS.
const quicDNSPort = 853

// packet is the head of a queued IPv4 packet.
type packet struct {
	src, dst netip.AddrPort
	protocol layers.IPProtocol
	// datagram is set for well-formed UDP.
	datagram bool
	// answerable is unset for what must never cause an ICMP error (RFC 1122).
	answerable bool
	raw        []byte
}

// decodePacket uses only the decoders it needs: some of gopacket's others panic.
func decodePacket(raw []byte) (packet, bool) {
	var ip layers.IPv4
	if len(raw) == 0 || raw[0] != 0x45 || ip.DecodeFromBytes(raw, gopacket.NilDecodeFeedback) != nil { // the guard passes no options
		return packet{}, false
	}
	src, _ := netip.AddrFromSlice(ip.SrcIP)
	dst, _ := netip.AddrFromSlice(ip.DstIP)
	p := packet{protocol: ip.Protocol, raw: raw}
	p.answerable = dst.IsGlobalUnicast() || dst.IsLinkLocalUnicast()

	var udp layers.UDP
	switch ip.Protocol {
	case layers.IPProtocolUDP:
		p.datagram = udp.DecodeFromBytes(ip.Payload, gopacket.NilDecodeFeedback) == nil &&
			udp.SrcPort != 0 && udp.DstPort != 0 && p.answerable
	case layers.IPProtocolICMPv4:
		var icmp layers.ICMPv4
		p.answerable = p.answerable && icmp.DecodeFromBytes(ip.Payload, gopacket.NilDecodeFeedback) == nil &&
			icmp.TypeCode.Type() == layers.ICMPv4TypeEchoRequest
	}
	p.src, p.dst = netip.AddrPortFrom(src, uint16(udp.SrcPort)), netip.AddrPortFrom(dst, uint16(udp.DstPort))
	return p, true
}

// event describes the packet as refused.
func (p packet) event() *api.Event {
	var ev *api.Event
	switch {
	case p.datagram && p.dst.Port() == quicDNSPort:
		ev = refused(api.ReasonDoH, "udp", "DNS over QUIC would get round Weir's resolver")
		ev.Severity = api.SeverityMedium
	case p.datagram:
		ev = refused(api.ReasonNoRule, "udp", "no rule allows UDP to this host and port")
	case p.protocol == layers.IPProtocolUDP:
		ev = refused(api.ReasonProtocol, "udp", "a malformed or broadcast datagram")
	case p.protocol == layers.IPProtocolICMPv4:
		ev = refused(api.ReasonProtocol, "icmp", "ICMP does not leave a sandbox")
	default:
		ev = refused(api.ReasonProtocol, fmt.Sprintf("ip-%d", p.protocol), "only TCP and UDP leave a sandbox")
	}
	ev.SrcIP, ev.SrcPort = p.src.Addr().String(), p.src.Port()
	ev.DstIP, ev.DstPort = p.dst.Addr().String(), p.dst.Port()
	return ev
}

// refusal is the ICMP error that makes the sender give up at once, or nil.
func (p packet) refusal() []byte {
	if !p.answerable {
		return nil
	}
	buf := gopacket.NewSerializeBuffer()
	err := gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		&layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolICMPv4, SrcIP: Gateway.AsSlice(), DstIP: p.src.Addr().AsSlice()},
		&layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeDestinationUnreachable, layers.ICMPv4CodeCommAdminProhibited)},
		gopacket.Payload(p.raw),
	)
	if err != nil {
		return nil
	}
	return buf.Bytes()
}
