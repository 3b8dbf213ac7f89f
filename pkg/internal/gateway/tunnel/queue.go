package tunnel

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/wire/packet"
)

// Bridge does for the relay what takes privilege.
type Bridge interface {
	// UDPFlow returns a socket that poses as the destination of a guest's flow.
	UDPFlow(guest, destination netip.AddrPort) (*os.File, error)
	// SendPacket sends a guest an IPv4 packet.
	SendPacket(guest netip.Addr, packet []byte) error
}

// LogPacket records the refusal of packets from the guest at an address.
func (r *Relay) LogPacket(addr netip.Addr, ev *api.Event) {
	if sb := r.sandboxes.At(addr); sb != nil {
		sb.Log(ev)
	}
}

// JudgePacket is given, one at a time, the heads of the packets that reached no
// socket. It starts to relay a packet's flow, or says how to log and answer its
// refusal. What it cannot read is dropped.
func (r *Relay) JudgePacket(raw []byte) (relayed bool, refused *api.Event, reply []byte) {
	p, ok := packet.Decode(raw)
	if !ok {
		return false, nil, nil
	}
	sb := r.sandboxes.At(p.Src.Addr())
	if sb == nil {
		return false, nil, nil
	}
	ev := p.Event()
	if p.Datagram {
		if _, known := r.relayed.Load([2]netip.AddrPort{p.Src, p.Dst}); known {
			return true, nil, nil // it was queued before the flow had a socket
		}
		if serve := (guest{sb, r}).judgeUDP(ev); serve != nil {
			err := r.start(sb, p, serve)
			if err == nil {
				return true, nil, nil
			}
			ev.Verdict, ev.Reason, ev.Detail = api.VerdictError, api.ReasonLimit, fmt.Sprintf("cannot relay the flow: %v", err)
		}
	}
	return false, ev, p.Refusal()
}

// start gives a flow its socket and a goroutine. If serve fails, the flow ends
// as a refused datagram does.
func (r *Relay) start(sb *enforce.Sandbox, p packet.Head, serve func(net.Conn) error) error {
	socket, err := r.bridge.UDPFlow(p.Src, p.Dst)
	if err != nil {
		return err
	}
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return err
	}
	conn = sb.Sockets.Count(conn)
	flow, refusal := [2]netip.AddrPort{p.Src, p.Dst}, p.Refusal()
	r.relayed.Store(flow, nil)
	var ended error
	sb.Go(nil, func() { ended = serve(conn) }, func(fault error) {
		_ = conn.Close()
		r.relayed.Delete(flow)
		if cmp.Or(fault, ended) != nil {
			_ = r.bridge.SendPacket(p.Src.Addr(), refusal) // if it is lost, the guest waits for its own timeout
		}
	})
	return nil
}
