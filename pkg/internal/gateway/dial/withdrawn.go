package dial

import (
	"net"
	"net/netip"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// Server returns the address of the host at the end of a connection that was
// made by via. Behind a proxy it is not known, and not valid.
func Server(conn net.Conn, via *policy.Upstream) netip.Addr {
	remote, ok := conn.RemoteAddr().(interface{ AddrPort() netip.AddrPort })
	if !ok || via.Proxied() {
		return netip.Addr{}
	}
	return remote.AddrPort().Addr().Unmap()
}

// Withdrawn refuses a connection to a server that then opened and now does not.
// Now may be nil.
func Withdrawn(host string, server netip.Addr, then, now *policy.Upstream) *refusal.Error {
	var networks []netip.Prefix
	if now != nil {
		networks = now.Networks
	}
	if len(then.Networks) == 0 || slices.Equal(then.Networks, networks) {
		return nil
	}
	if !server.IsValid() {
		// A proxy is given an address only if the host is one.
		if server, _ = netip.ParseAddr(host); !server.IsValid() {
			return nil
		}
	}
	if why := objection(server, networks); why != "" {
		return refusal.New(api.ReasonPrivateAddress, "%s leads to %s, whose network no upstream block lists any more", host, why)
	}
	return nil
}
