package gateways

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

// packetTimeout bounds the wait of the one goroutine that reads all guests' packets.
const packetTimeout = 2 * time.Second

// Bridge is the guests' network, as far as gateways need it.
type Bridge interface {
	// Listeners returns copies of the proxy's listener, and of the resolver's TCP and UDP sockets.
	Listeners() ([]*os.File, error)
	UDPFlow(guest, destination netip.AddrPort) (*os.File, error)
	SendPacket(guest netip.Addr, packet []byte) error
}

// Serve lets traffic in. The bridge keeps its listeners, so connections wait while a gateway starts.
func (s *Set) Serve(ctx context.Context, b Bridge) error {
	s.locked(func() { s.bridge = b })
	return s.retry(ctx, func(c *Child) error { return serve(ctx, c, b) })
}

func serve(ctx context.Context, c *Child, b Bridge) error {
	listeners, err := b.Listeners()
	if err != nil {
		return err
	}
	for _, f := range listeners {
		defer f.Close()
	}
	_, err = link.Serve.Call(ctx, c.conn, rpc.Attached{Files: listeners})
	return err
}

// JudgePacket passes a packet on unread. With no gateway, it is dropped.
func (s *Set) JudgePacket(packet []byte) (relayed bool, refused *api.Event, reply []byte) {
	var c *Child
	if s.locked(func() { c = s.current }); c == nil {
		return false, nil, nil
	}
	ctx, cancel := context.WithTimeout(s.ctx, packetTimeout)
	defer cancel()
	v, err := link.JudgePacket.Call(ctx, c.conn, packet)
	if err != nil {
		return false, nil, nil
	}
	return v.Relayed, v.Refused, v.Reply
}

// LogPacket records the refusal of packets from the guest at an address.
func (s *Set) LogPacket(guest netip.Addr, ev *api.Event) {
	named := *ev
	if s.locked(func() { named.Sandbox = s.byAddr[guest] }); named.Sandbox != "" {
		s.events.AddPacket(&named)
	}
}

func (s *Set) handlePackets(h rpc.Handlers) {
	bridge := func() (b Bridge, err error) {
		if s.locked(func() { b = s.bridge }); b == nil {
			err = errors.New("no traffic is served yet")
		}
		return b, err
	}
	answer(h, link.UDPFlow, func(e link.Endpoints) (rpc.Attached, error) {
		b, err := bridge()
		if err != nil {
			return rpc.Attached{}, err
		}
		socket, err := b.UDPFlow(e.Guest, e.Destination)
		return rpc.Attached{Files: []*os.File{socket}}, err
	})
	act(h, link.SendPacket, func(p link.Packet) error {
		b, err := bridge()
		if err != nil {
			return err
		}
		return b.SendPacket(p.Guest, p.Data)
	})
}
