package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The fixed addresses of every lab.
var (
	// HostAddress is the address of the machine that Weir runs on.
	HostAddress = netip.MustParseAddr("198.51.100.2")
	DNSAddress  = netip.MustParseAddr("198.51.100.53")

	routerAddress  = netip.MustParseAddr("198.51.100.1")
	hostAddress6   = netip.MustParseAddr("2001:db8::2")
	routerAddress6 = netip.MustParseAddr("2001:db8::1")
)

const (
	// OriginNetwork holds the origins' addresses. Those from .200 on are left for tests to choose.
	OriginNetwork  = "203.0.113.0/24"
	originNetwork6 = "2001:db8:1::/64"
	// PrivateNetwork holds the addresses of Private origins, for an upstream block.
	PrivateNetwork = "10.20.0.0/16"
)

// Network is a network namespace.
type Network struct {
	lab  *Lab
	file *os.File
}

// Path names the namespace to another process.
func (n *Network) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.file.Fd()) }

// Do calls f on a thread in the namespace, where the sockets that it opens
// stay. Goroutines that f starts are not in it.
func (n *Network) Do(f func() error) error {
	return visit(func() error { return unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET) }, f)
}

const threadNamespace = "/proc/thread-self/ns/net"

// visit takes the thread home afterwards instead of ending it, which would also
// end the programs that it has started.
func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err)
		}
	}()
	return f()
}

// NewNetwork makes a namespace that has only a loopback device.
func (l *Lab) NewNetwork() *Network {
	l.T.Helper()
	n := &Network{lab: l}
	l.check(visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if n.file, err = os.Open(threadNamespace); err != nil {
			return err
		}
		return netlink.LinkSetUp(loopback)
	}))
	l.T.Cleanup(func() { _ = n.file.Close() })
	return n
}

var loopback = &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}

func (l *Lab) connect() {
	l.T.Helper()
	l.Host, l.Internet = l.NewNetwork(), l.NewNetwork()
	l.check(l.Host.Do(func() error {
		return netlink.LinkAdd(&netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: "eth0", MTU: 1500, TxQLen: -1},
			PeerName:  "eth0", PeerNamespace: netlink.NsFd(l.Internet.file.Fd()),
		})
	}))
	l.check(l.Internet.Do(func() error { return raise("eth0", routerAddress, routerAddress6) }))
	l.check(l.Host.Do(func() error {
		if err := raise("eth0", HostAddress, hostAddress6); err != nil {
			return err
		}
		_ = netlink.RouteAdd(&netlink.Route{Gw: routerAddress6.AsSlice()}) // the kernel may lack IPv6
		return netlink.RouteAdd(&netlink.Route{Gw: routerAddress.AsSlice()})
	}))
}

// NewHost makes a further machine, with its own link to the Internet, and returns
// its address. Connect takes that link down or brings it back.
func (l *Lab) NewHost(number byte) (n *Network, address netip.Addr, connect func(bool)) {
	l.T.Helper()
	n, name := l.NewNetwork(), fmt.Sprint("host", number)
	router := netip.AddrFrom4([4]byte{198, 51, 100, 129 + 4*number})
	address = router.Next()
	l.check(n.Do(func() error {
		err := netlink.LinkAdd(&netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: "eth0", MTU: 1500, TxQLen: -1}, PeerName: name, PeerNamespace: netlink.NsFd(l.Internet.file.Fd()),
		})
		if err == nil {
			err = raise("eth0", address, netip.Addr{})
		}
		return errors.Join(err, netlink.RouteAdd(&netlink.Route{Gw: router.AsSlice()}))
	}))
	l.check(l.Internet.Do(func() error { return raise(name, router, netip.Addr{}) }))
	return n, address, func(up bool) {
		l.Do(l.Internet.Command("ip", "link", "set", name, map[bool]string{true: "up", false: "down"}[up])).OK()
	}
}

func raise(name string, v4, v6 netip.Addr) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	if err := errors.Join(netlink.LinkSetUp(link), addAddress(link, v4, 30)); err != nil {
		return err
	}
	if v6.IsValid() {
		_ = addAddress(link, v6, 126)
	}
	return nil
}

func addAddress(link netlink.Link, a netip.Addr, bits int) error {
	network := &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(bits, a.BitLen())}
	return netlink.AddrReplace(link, &netlink.Addr{IPNet: network, Flags: unix.IFA_F_NODAD})
}

// Add gives the namespace one more address.
func (n *Network) Add(a netip.Addr) {
	n.lab.T.Helper()
	n.lab.check(n.Do(func() error { return addAddress(loopback, a, a.BitLen()) }))
}

// Listen listens for TCP until the test ends.
func (n *Network) Listen(address string) (listener net.Listener) {
	n.lab.T.Helper()
	n.lab.check(n.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	n.lab.T.Cleanup(func() { _ = listener.Close() })
	return listener
}

// ListenPacket listens for UDP until the test ends.
func (n *Network) ListenPacket(address string) (conn net.PacketConn) {
	n.lab.T.Helper()
	n.lab.check(n.Do(func() (err error) {
		conn, err = net.ListenPacket("udp", address)
		return err
	}))
	n.lab.T.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Dial connects from the namespace to an IP address and port.
func (n *Network) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, err
	}
	err = n.Do(func() (err error) {
		conn, err = (&net.Dialer{Timeout: Patience}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}
