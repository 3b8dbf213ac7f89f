package dial

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// reserved lists what is not the public internet, after IANA's registries of
// special-purpose addresses. IPv6 outside globalIPv6 is reserved too.
var reserved = func() map[netip.Prefix]string {
	table := map[netip.Prefix]string{}
	for kind, prefixes := range map[string][]string{
		"a private address":          {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"},
		"a loopback address":         {"127.0.0.0/8", "::1/128"},
		"a link-local address":       {"169.254.0.0/16", "fe80::/10"},
		"a cloud's metadata address": {"168.63.129.16/32"}, // Azure's is in a public range
		"a reserved address": {
			"0.0.0.0/8", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15", "198.51.100.0/24",
			"203.0.113.0/24", "224.0.0.0/3", "2001::/23", "2001:db8::/32", "3fff::/20",
		},
	} {
		for _, prefix := range prefixes {
			table[netip.MustParsePrefix(prefix)] = kind
		}
	}
	return table
}()

var (
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour  = netip.MustParsePrefix("2002::/16")
)

// embedded returns the IPv4 address at which an IPv6 address ends up, if any.
func embedded(addr netip.Addr) (netip.Addr, bool) {
	b := addr.As16()
	switch {
	case nat64.Contains(addr):
		return netip.AddrFrom4([4]byte(b[12:])), true
	case sixToFour.Contains(addr):
		return netip.AddrFrom4([4]byte(b[2:6])), true
	}
	return addr, false
}

// Destinations returns some addresses, and the IPv4 addresses at which they end up.
func Destinations(addrs ...netip.Addr) []netip.Addr {
	for _, addr := range addrs {
		if inner, ok := embedded(addr); ok {
			addrs = append(slices.Clip(addrs), inner)
		}
	}
	return addrs
}

// objection says what is wrong with dialling an address, or returns "".
// Networks are those that the operator has opened for the host.
func objection(addr netip.Addr, networks []netip.Prefix) string {
	addr = addr.WithZone("").Unmap()
	for _, network := range networks {
		if network.Contains(addr) {
			return ""
		}
	}
	if inner, ok := embedded(addr); ok {
		if why := objection(inner, networks); why != "" {
			return why
		}
	} else {
		for prefix, kind := range reserved {
			if prefix.Contains(addr) {
				return kind
			}
		}
		if !addr.Is4() && !globalIPv6.Contains(addr) {
			return "a reserved address"
		}
	}
	if own(addr) {
		return "an address of Weir's own host"
	}
	return ""
}

// own asks the kernel each time, since addresses come and go, and a local route
// can claim addresses that no interface has.
func own(addr netip.Addr) bool {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if err != nil {
		// These four are routing's ways of saying that it leads nowhere.
		return !errors.Is(err, unix.ENETUNREACH) && !errors.Is(err, unix.EHOSTUNREACH) &&
			!errors.Is(err, unix.EACCES) && !errors.Is(err, unix.EINVAL)
	}
	return len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST
}

// Public says whether an address is on the internet, and not this host's.
func Public(addr netip.Addr) bool { return objection(addr, nil) == "" }
