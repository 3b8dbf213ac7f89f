package policy

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// Upstream returns the upstream block whose pattern fits a host most closely,
// or nil. Blocks are not merged.
func (rs *Rules) Upstream(host string) (best *Upstream) {
	most := -1
	for _, u := range rs.upstreams {
		for _, pattern := range u.hosts.Patterns() {
			if pattern.Covers(host) && closeness(pattern) > most {
				best, most = u, closeness(pattern)
			}
		}
	}
	return best
}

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
	u := &Upstream{Name: b.Name(), hosts: b.Hosts("hosts")}
	b.Require("hosts")
	for _, other := range l.upstreams {
		for _, pattern := range u.hosts.Strings() {
			if slices.Contains(other.hosts.Strings(), pattern) {
				b.Errorf("hosts", "%s is also in upstream %q, and only one block applies to a host", pattern, other.Name)
			}
		}
	}
	b.Each("networks", func(s string) error {
		host, err := match.ParseHost(s)
		var prefix netip.Prefix
		if err == nil {
			prefix, _ = host.Prefix()
		}
		if whole, wrong := netip.ParsePrefix(s); !prefix.IsValid() && (wrong != nil || whole == whole.Masked()) {
			err = fmt.Errorf(`%q is not an address or a CIDR such as "10.20.0.0/16"`, s)
		}
		u.Networks = append(u.Networks, prefix)
		return err
	})
	u.CA, u.Proxy = l.caFile(b), proxyURL(b)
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

func proxyURL(b *hclfile.Reader) *url.URL {
	text := b.String("proxy")
	if text == "" {
		return nil
	}
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		b.Conceal("proxy")
		b.Errorf("proxy", `keep the proxy's password out of the rules: write proxy_auth = env("NAME"), which holds user:password`)
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.Trim(u.Path, "/") != "":
		b.Errorf("proxy", `a proxy is a URL such as "http://proxy.corp.example:3128"`)
	}
	return u
}
