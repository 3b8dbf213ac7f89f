package bridge

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/netthread"
)

// idleTunnels are the kinds of device that the kernel puts in every namespace.
var idleTunnels = []string{"ipip", "sit", "gre", "gretap", "erspan", "vti", "vti6", "ip6tnl", "ip6gre"}

// PlugNamespace gives a network namespace that something else owns an
// interface, with the port's address and a default route. It refuses one that
// has another interface, which would be a way around Weir.
func (p *Port) PlugNamespace(path, name string) error {
	netns, err := p.bridge.openForeign(path)
	if err != nil {
		return err
	}
	defer netns.Close()
	if err := netthread.Within(netns, func() error { return checkAlone(path) }); err != nil {
		return err
	}
	return p.plug(func() error { return p.makeVeth(netns, name) }, func() error {
		err := netthread.Within(netns, func() error {
			return errors.Join(netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}), p.configure(name))
		})
		if err == nil {
			p.AwaitLink()
		}
		return err
	})
}

func (b *Bridge) openForeign(path string) (*os.File, error) {
	// Looked at before it is opened: opening a FIFO or a device does things.
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	notOne := hint.With(fmt.Errorf("%s is not a network namespace", path), "name one such as /run/netns/NAME or /proc/PID/ns/net")
	if fs.Type != unix.NSFS_MAGIC {
		return nil, notOne
	}
	netns, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, _ := netns.Stat()
	own, _ := b.ns.home.Stat()
	bridges, _ := b.ns.file.Stat()
	if kind, _ := unix.IoctlRetInt(int(netns.Fd()), unix.NS_GET_NSTYPE); kind != unix.CLONE_NEWNET {
		err = notOne
	} else if os.SameFile(info, own) || os.SameFile(info, bridges) {
		err = fmt.Errorf("%s is a network namespace of Weir itself", path)
	}
	if err != nil {
		_ = netns.Close()
		return nil, err
	}
	return netns, nil
}

func checkAlone(path string) error {
	devices, err := netlink.LinkList()
	for _, device := range devices {
		flags := device.Attrs().Flags
		if flags&net.FlagLoopback == 0 && (flags&net.FlagUp != 0 || !slices.Contains(idleTunnels, device.Type())) {
			return hint.With(fmt.Errorf("%s already has the interface %s, which could be a way around Weir", path, device.Attrs().Name),
				"start the container with no network, as with `--network none`")
		}
	}
	return err
}

// BorrowTap moves a tap from Weir's own namespace to the bridge. Its owner's
// descriptor goes on working, and Close gives the tap back, down. If mac is
// not nil, the guest uses that in place of p.MAC.
func (p *Port) BorrowTap(name string, mac net.HardwareAddr) error {
	device, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("cannot find the tap %q: %w", name, err)
	}
	if tap, ok := device.(*netlink.Tuntap); !ok || tap.Mode != netlink.TUNTAP_MODE_TAP {
		return fmt.Errorf("%s is not a tap", name)
	}
	addrs, err := netlink.AddrList(device, unix.AF_INET)
	if err != nil {
		return err
	}
	if len(addrs) > 0 || device.Attrs().MasterIndex != 0 {
		return hint.With(fmt.Errorf("the tap %s is part of the host's network", name), "leave it with no address and on no bridge")
	}
	if mac != nil {
		if err := p.claim(mac); err != nil {
			return err
		}
	}
	b := p.bridge
	// Moving a device takes it down.
	if err := netlink.LinkSetNsFd(device, int(b.ns.file.Fd())); err != nil {
		return fmt.Errorf("cannot move the tap %s: %w", name, err)
	}
	p.borrowed = name
	return p.plug(func() error {
		device, err := b.links.LinkByName(name)
		if err != nil {
			return err
		}
		return b.links.LinkSetName(device, p.Name)
	}, nil)
}

func (p *Port) claim(mac net.HardwareAddr) error {
	if len(mac) != 6 || mac[0]&1 != 0 || bytes.Equal(mac, make([]byte, 6)) {
		return fmt.Errorf("%s is not the MAC address of one Ethernet interface", mac)
	}
	b := p.bridge
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := bytes.HasPrefix(mac, GatewayMAC[:4]) // those that go with Subnet
	for _, other := range b.ports {
		taken = taken || bytes.Equal(other.MAC, mac)
	}
	if taken {
		return fmt.Errorf("the MAC address %s is in use on the bridge", mac)
	}
	p.MAC = mac
	return nil
}

// giveBack returns a borrowed tap, inside the namespace. Leaving the namespace
// strips it of its bridge and its queueing disciplines, but not of TCX.
func (p *Port) giveBack() error {
	b := p.bridge
	device, err := b.links.LinkByIndex(p.index)
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return nil
	} else if err != nil {
		return err
	}
	if err := errors.Join(b.links.LinkSetDown(device), b.links.LinkSetAlias(device, "")); err != nil {
		return err
	}
	if old, err := attachedTCX(p.index); err == nil {
		if err := detachTCX(p.index, old); err != nil {
			return err
		}
	}
	if err := b.links.LinkSetName(device, p.borrowed); err != nil {
		return err
	}
	return b.links.LinkSetNsFd(device, int(b.ns.home.Fd()))
}

// Plugged says whether the port's device is still there. It goes when its
// guest's namespace or tap does.
func (p *Port) Plugged() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.index == 0 {
		return false
	}
	_, err := p.bridge.links.LinkByIndex(p.index)
	_, gone := errors.AsType[netlink.LinkNotFoundError](err)
	return !gone
}
