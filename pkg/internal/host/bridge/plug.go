package bridge

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// GuestInterface is the name that PlugVeth gives the guest's end.
const GuestInterface = "eth0"

// linkPatience bounds AwaitLink, since a guest may leave its interface down.
const linkPatience = 3 * time.Second

// PlugVeth puts an interface into a guest's network namespace. It has the
// port's MAC, and is down. Plugging a port again replaces its device.
func (p *Port) PlugVeth(netns *os.File) error {
	return p.plug(func() error { return p.makeVeth(netns, GuestInterface) }, nil)
}

func (p *Port) makeVeth(netns *os.File, name string) error {
	return p.bridge.links.LinkAdd(&netlink.Veth{
		// One queue each way, or the kernel makes one for every CPU.
		LinkAttrs: netlink.LinkAttrs{Name: p.Name, MTU: MTU, TxQLen: -1, NumTxQueues: 1, NumRxQueues: 1},
		PeerName:  name, PeerHardwareAddr: p.MAC, PeerNamespace: netlink.NsFd(netns.Fd()), PeerTxQLen: -1,
	})
}

// PlugTap makes the tap p.Name in the bridge's namespace, for a VMM that runs
// there as uid and gid. Plugging a port again replaces its device.
func (p *Port) PlugTap(uid, gid int) error {
	return p.plug(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open /dev/net/tun: %w", err)
		}
		defer func() { _ = unix.Close(fd) }()
		request, err := unix.NewIfreq(p.Name)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR | unix.IFF_TUN_EXCL)
		if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
			return err
		}
		if err := errors.Join(unix.IoctlSetInt(fd, unix.TUNSETOWNER, uid), unix.IoctlSetInt(fd, unix.TUNSETGROUP, gid)); err != nil {
			return err
		}
		return unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1)
	}, nil)
}

// configure gives an interface the port's address and a route to the gateway.
// It must run inside the guest's namespace.
func (p *Port) configure(name string) error {
	device, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	index := device.Attrs().Index
	address := &net.IPNet{IP: p.Addr.AsSlice(), Mask: net.CIDRMask(Subnet.Bits(), 32)}
	if err := errors.Join(netlink.AddrAdd(device, &netlink.Addr{IPNet: address}), netlink.LinkSetUp(device)); err != nil {
		return err
	}
	// Learnt entries of all namespaces count against one small limit.
	gateway := &netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: Gateway.AsSlice(), HardwareAddr: GatewayMAC}
	return errors.Join(netlink.NeighSet(gateway), netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: Gateway.AsSlice()}))
}

// AwaitLink is called once the guest has raised its interface. The bridge hears
// of that some time later, and until then drops what the guest sends: a first
// DNS query that is lost costs a workload five seconds.
func (p *Port) AwaitLink() {
	const running = unix.IFF_RUNNING | unix.IFF_LOWER_UP
	for deadline := time.Now().Add(linkPatience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		port, portErr := p.bridge.links.LinkByName(p.Name)
		// The bridge's own device comes up after its first port, later again.
		bridge, bridgeErr := p.bridge.links.LinkByName(bridgeName)
		if portErr != nil || bridgeErr != nil || port.Attrs().OperState == netlink.OperUp && bridge.Attrs().RawFlags&running == running {
			return
		}
	}
}
