// Package packet reads the head of an IPv4 packet that reached no listener, and
// builds the ICMP error that refuses it. It must not know any rule or sandbox.
package packet

import (
	"fmt"
	"net/netip"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/weirproject/weir/pkg/api"
)

// quicDNSPort is DNS over QUIC (RFC 9250), and over DTLS.
const quicDNSPort = 853

// Head is the head of a queued IPv4 packet.
type Head struct {
	Src, Dst netip.AddrPort
	protocol layers.IPProtocol
	// Datagram is set for well-formed UDP.
	Datagram bool
	// answerable is unset for what must never cause an ICMP error (RFC 1122).
	answerable bool
	raw        []byte
}

// Decode uses only the decoders it needs: some of gopacket's others panic.
func Decode(raw []byte) (Head, bool) {
	var ip layers.IPv4
	if len(raw) == 0 || raw[0] != 0x45 || ip.DecodeFromBytes(raw, gopacket.NilDecodeFeedback) != nil { // the guard passes no options
		return Head{}, false
	}
	src, _ := netip.AddrFromSlice(ip.SrcIP)
	dst, _ := netip.AddrFromSlice(ip.DstIP)
	p := Head{protocol: ip.Protocol, raw: raw}
	p.answerable = dst.IsGlobalUnicast() || dst.IsLinkLocalUnicast()

	var udp layers.UDP
	switch ip.Protocol {
	case layers.IPProtocolUDP:
		p.Datagram = udp.DecodeFromBytes(ip.Payload, gopacket.NilDecodeFeedback) == nil &&
			udp.SrcPort != 0 && udp.DstPort != 0 && p.answerable
	case layers.IPProtocolICMPv4:
		var icmp layers.ICMPv4
		p.answerable = p.answerable && icmp.DecodeFromBytes(ip.Payload, gopacket.NilDecodeFeedback) == nil &&
			icmp.TypeCode.Type() == layers.ICMPv4TypeEchoRequest
	}
	p.Src, p.Dst = netip.AddrPortFrom(src, uint16(udp.SrcPort)), netip.AddrPortFrom(dst, uint16(udp.DstPort))
	return p, true
}

// Event describes the packet as refused.
func (p Head) Event() *api.Event {
	var ev *api.Event
	switch {
	case p.Datagram && p.Dst.Port() == quicDNSPort:
		ev = refused(api.ReasonDoH, "udp", "DNS over QUIC would get round Weir's resolver")
		ev.Severity = api.SeverityMedium
	case p.Datagram:
		ev = refused(api.ReasonNoRule, "udp", "no rule allows UDP to this host and port")
	case p.protocol == layers.IPProtocolUDP:
		ev = refused(api.ReasonProtocol, "udp", "a malformed or broadcast datagram")
	case p.protocol == layers.IPProtocolICMPv4:
		ev = refused(api.ReasonProtocol, "icmp", "ICMP does not leave a sandbox")
	default:
		ev = refused(api.ReasonProtocol, fmt.Sprintf("ip-%d", p.protocol), "only TCP and UDP leave a sandbox")
	}
	ev.SrcIP, ev.SrcPort = p.Src.Addr().String(), p.Src.Port()
	ev.DstIP, ev.DstPort = p.Dst.Addr().String(), p.Dst.Port()
	return ev
}

// Refusal is the ICMP error that makes the sender give up at once, or nil. The
// kernel fills in its source.
func (p Head) Refusal() []byte {
	if !p.answerable {
		return nil
	}
	buf := gopacket.NewSerializeBuffer()
	err := gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		&layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolICMPv4, SrcIP: netip.IPv4Unspecified().AsSlice(), DstIP: p.Src.Addr().AsSlice()},
		&layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeDestinationUnreachable, layers.ICMPv4CodeCommAdminProhibited)},
		gopacket.Payload(p.raw),
	)
	if err != nil {
		return nil
	}
	return buf.Bytes()
}

func refused(reason api.Reason, protocol, detail string) *api.Event {
	return &api.Event{Kind: api.KindPacket, Verdict: api.VerdictDeny, Reason: reason, Protocol: protocol, Detail: detail}
}
