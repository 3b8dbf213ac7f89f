package enforce

import (
	"cmp"
	"crypto/tls"
	"net/netip"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// Leaves returns a certificate for one name, which the sandbox's guest trusts.
type Leaves func(sb *Sandbox, name string) (*tls.Certificate, error)

// For answers a handshake's server name, which may be empty, on a connection that is for host.
func (leaves Leaves) For(sb *Sandbox, host, serverName string) (*tls.Certificate, error) {
	name, err := match.NormalHost(cmp.Or(serverName, host))
	if _, nameless := netip.ParseAddr(host); err != nil || name != host && nameless != nil {
		return nil, refusal.New(api.ReasonHostMismatch, "the TLS handshake names another host than the connection is for")
	}
	return leaves(sb, name)
}

// TLS returns the settings for the guest's leg of a connection that is for host.
func (leaves Leaves) TLS(sb *Sandbox, host string) *tls.Config {
	return &tls.Config{SessionTicketsDisabled: true, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return leaves.For(sb, host, hello.ServerName)
	}}
}
