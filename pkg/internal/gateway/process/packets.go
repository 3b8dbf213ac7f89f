package process

import (
	"context"
	"net/netip"
	"os"

	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

// bridge is what the daemon does for the UDP relay.
type bridge struct{ d *daemon }

func (b bridge) UDPFlow(guest, destination netip.AddrPort) (*os.File, error) {
	return oneFile(call(b.d, link.UDPFlow, link.Endpoints{Guest: guest, Destination: destination}))
}

func (b bridge) SendPacket(guest netip.Addr, packet []byte) error {
	return tell(b.d, link.SendPacket, link.Packet{Guest: guest, Data: packet})
}

func (g *gateway) judgePacket(_ context.Context, packet []byte) (v link.PacketVerdict, _ error) {
	if relay := g.relay.Load(); relay != nil {
		v.Relayed, v.Refused, v.Reply = relay.JudgePacket(packet)
	}
	return v, nil
}
