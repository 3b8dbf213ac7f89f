package main

import (
	"errors"
	"net"
	"os"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/weirproject/weir/pkg/api"
)

const interfaceName = "eth0"

func raiseLoopback() error {
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}})
}

// setNetwork gives the guest's interface an address, in place of any that a
// snapshot has left on it.
func setNetwork(n *api.GuestNetwork) error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	// Some kernels put idle tunnel devices into every namespace.
	i := slices.IndexFunc(links, func(l netlink.Link) bool {
		return l.Type() == "veth" || l.Type() == "device" && l.Attrs().EncapType == "ether"
	})
	if i < 0 {
		return errors.New("the guest has no network interface")
	}
	link := links[i]
	old, err := netlink.AddrList(link, netlink.FAMILY_V4)
	if err != nil {
		return err
	}
	address := &net.IPNet{IP: n.Address.Addr().AsSlice(), Mask: net.CIDRMask(n.Address.Bits(), 32)}

	// Going down also forgets routes and neighbours.
	errs := []error{netlink.LinkSetDown(link)}
	for _, a := range old {
		errs = append(errs, netlink.AddrDel(link, &a))
	}
	if link.Attrs().Name != interfaceName {
		errs = append(errs, netlink.LinkSetName(link, interfaceName))
		link.Attrs().Name = interfaceName
	}
	if n.MAC != "" {
		mac, err := net.ParseMAC(n.MAC)
		if err != nil {
			return err
		}
		errs = append(errs, netlink.LinkSetHardwareAddr(link, mac))
	}
	if n.MTU != 0 {
		errs = append(errs, netlink.LinkSetMTU(link, n.MTU))
	}
	tune()
	return errors.Join(append(errs,
		netlink.AddrAdd(link, &netlink.Addr{IPNet: address}),
		netlink.LinkSetUp(link),
		// Learnt entries of all namespaces share one small table on the host.
		netlink.NeighSet(&netlink.Neigh{
			LinkIndex: link.Attrs().Index, Family: netlink.FAMILY_V4, State: netlink.NUD_PERMANENT,
			IP: n.Gateway.AsSlice(), HardwareAddr: api.MACOf(n.Gateway),
		}),
		netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: n.Gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK)}),
	)...)
}

// tune changes settings of the guest's own network namespace. They are
// conveniences, so that a failure is no error.
func tune() {
	// /proc/sys is read-only by now, so this takes a mount of its own.
	proc, err := detachedMount("proc")
	if err != nil {
		return
	}
	defer proc.Close()
	for name, value := range map[string]string{
		// Else the kernel's own solicitations would fill the log with refusals.
		"ipv6/conf/" + interfaceName + "/disable_ipv6": "1",
		"ipv4/ip_unprivileged_port_start":              "0",
		"ipv4/ping_group_range":                        "0 2147483647",
		// When its socket is full, Debian 12's git may send a piece of an HTTP/2
		// upload twice. A buffer that holds the proxy's whole window is never full.
		"ipv4/tcp_wmem": "4096 2097152 4194304",
		// Go listens with MPTCP if it can. Weir speaks none, and could not close such a listener at its limit.
		"mptcp/enabled": "0",
	} {
		_ = os.WriteFile(proc.Name()+"/sys/net/"+name, []byte(value), 0)
	}
}
