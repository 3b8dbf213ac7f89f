package policy

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// Upstream says how some hosts are reached. It allows nothing.
type Upstream struct {
	Name, At string
	// Networks are the non-public addresses that the hosts may resolve to.
	Networks []netip.Prefix
	// Resolvers, if there are any, are asked about the hosts in place of the node's.
	Resolvers []netip.AddrPort
	// CA is the PEM of CAFile, which is trusted beside the system's roots, or nil.
	CA     []byte
	CAFile string
	// Proxies are tried in turn. ProxyAuth holds their "user:password".
	Proxies   []Proxy
	ProxyAuth *source.Ref
	// ClientCert and ClientKey hold PEM, for mutual TLS.
	ClientCert, ClientKey *source.Ref

	hosts *match.Hosts
	where hcl.Range
}

// Proxy is an http or https proxy, with the resolvers that know its name.
type Proxy struct {
	*url.URL
	Resolvers []netip.AddrPort
}

// Hosts returns the patterns that the block applies to.
func (u *Upstream) Hosts() []string { return u.hosts.Strings() }

// Proxied reports whether the hosts are reached through a proxy. U may be nil.
func (u *Upstream) Proxied() bool { return u != nil && u.Proxies != nil }

// NameServers returns the Resolvers. U may be nil.
func (u *Upstream) NameServers() []netip.AddrPort {
	if u == nil {
		return nil
	}
	return u.Resolvers
}

// Upstreams returns the upstream blocks, by name.
func (rs *Rules) Upstreams() []*Upstream { return rs.upstreams }

// Upstream returns the upstream block whose pattern fits a host most closely,
// or nil. Blocks are not merged.
func (rs *Rules) Upstream(host string) (best *Upstream) {
	most := -1
	for _, u := range rs.upstreams {
		for pattern := range u.hosts.Near(host) {
			if pattern.Covers(host) && closeness(pattern) > most {
				best, most = u, closeness(pattern)
			}
		}
	}
	return best
}

// maxChoices bounds a block's proxies and its resolvers, since each is waited for in turn.
const maxChoices = 8

func closeness(h *match.Host) int {
	if prefix, ok := h.Prefix(); ok {
		return 1 + prefix.Bits()
	}
	text := h.String()
	stars := strings.Count(text, "*")
	if stars == 0 {
		return 1 << 20
	}
	return max(0, (len(text)-stars)<<8-stars)
}

func (l *loader) upstream(b *hclfile.Reader) {
	u := &Upstream{Name: b.Name(), At: b.At(), hosts: b.Hosts("hosts"), where: b.Range("")}
	b.Require("hosts")
	for _, other := range l.upstreams {
		for _, pattern := range u.hosts.Patterns() {
			for taken := range other.hosts.Near(pattern.Suffix()) {
				if taken.String() == pattern.String() {
					b.Errorf("hosts", "%s is also in upstream %q, and only one block applies to a host", pattern, other.Name)
				}
			}
		}
	}
	b.Each("networks", func(s string) error {
		host, err := match.ParseHost(s)
		var prefix netip.Prefix
		if err == nil {
			prefix, _ = host.Prefix()
		}
		if whole, wrong := netip.ParsePrefix(s); !prefix.IsValid() && (wrong != nil || whole == whole.Masked()) && (err == nil || !strings.Contains(err.Error(), "CIDR")) {
			err = fmt.Errorf(`%q is not an address or a CIDR such as "10.20.0.0/16"`, s)
		}
		u.Networks = append(u.Networks, prefix)
		return err
	})
	b.OneOrEach("resolvers", func(s string) error {
		server, err := match.NameServer(s)
		u.Resolvers = append(u.Resolvers, server)
		return err
	})
	b.OneOrEach("proxy", func(s string) error {
		if strings.Contains(s, "@") {
			b.Conceal("proxy")
		}
		proxy, err := proxyURL(s)
		if proxy != nil {
			u.Proxies = append(u.Proxies, Proxy{URL: proxy})
		}
		return err
	})
	if len(u.Proxies) > maxChoices || len(u.Resolvers) > maxChoices {
		b.Errorf("", "an upstream block has at most %d proxies and %[1]d resolvers", maxChoices)
	}
	u.CA, u.CAFile = l.caFile(b), b.File("ca_file")
	u.ProxyAuth = optionalSecret(b, "proxy_auth")
	u.ClientCert, u.ClientKey = optionalSecret(b, "client_cert"), optionalSecret(b, "client_key")
	if b.Has("proxy_auth") {
		b.Require("proxy")
	}
	if b.Has("client_cert") || b.Has("client_key") {
		b.Require("client_cert", "client_key")
	}
	l.upstreams = append(l.upstreams, u)
	slices.SortFunc(l.upstreams, func(a, b *Upstream) int { return cmp.Compare(a.Name, b.Name) })
}

func optionalSecret(b *hclfile.Reader, name string) *source.Ref {
	if !b.Has(name) {
		return nil
	}
	return source.Attr(b, name)
}

func (l *loader) caFile(b *hclfile.Reader) []byte {
	path := b.File("ca_file")
	if path == "" {
		return nil
	}
	pem, err := l.include(path)
	if err != nil {
		b.Errorf("ca_file", "cannot read the CA: %v", err)
	} else if !x509.NewCertPool().AppendCertsFromPEM(pem) {
		b.Errorf("ca_file", "there is no PEM certificate in %s", path)
	}
	return pem
}

// proxyURL returns nil for "", which a local may be on a site without one.
func proxyURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case text == "":
		return nil, nil
	case strings.Contains(text, "@"):
		return nil, errors.New(`keep the proxy's password out of the rules: write proxy_auth = env("NAME"), which holds user:password`)
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.Trim(u.Path, "/") != "":
		return nil, errors.New(`a proxy is a URL such as "http://proxy.corp.example:3128"`)
	}
	return u, nil
}

// linkUpstreams gives each proxy the resolvers for its own name, or else those of its block.
func (l *loader) linkUpstreams() {
	for _, u := range l.upstreams {
		for i, proxy := range u.Proxies {
			if u.Proxies[i].Resolvers = l.Upstream(strings.ToLower(proxy.Hostname())).NameServers(); u.Proxies[i].Resolvers == nil {
				u.Proxies[i].Resolvers = u.Resolvers
			}
		}
	}
}
