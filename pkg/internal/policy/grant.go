package policy

import (
	"cmp"
	"fmt"
	"net"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/match"
)

// GrantPrefix begins the id of every grant.
const GrantPrefix = "grant-"

// Grant is an allow for HTTP that an operator gave to one sandbox.
type Grant struct {
	ID string

	host   *match.Host
	port   ports // empty unless the host came with one
	method string
	paths  *match.Paths
}

// NewGrant checks a grant. host is a pattern, with or without a port. An empty
// method or path means any.
func NewGrant(id, host, method, path string) (*Grant, error) {
	g := &Grant{ID: id}
	if name, port, err := net.SplitHostPort(host); err == nil && !strings.Contains(port, "/") {
		span, err := parsePorts(port)
		if err != nil {
			return nil, err
		}
		host, g.port = name, ports{span}
	}
	var err error
	if g.host, err = match.ParseHost(host); err != nil {
		if strings.Contains(host, "/") {
			err = fmt.Errorf("%q is not a host: give the name alone, and the path separately", host)
		}
		return nil, err
	}
	if method != "" {
		if g.method, err = normalMethod(method); err != nil {
			return nil, err
		}
	}
	if path != "" {
		if g.paths, err = match.ParsePaths([]string{path}); err != nil {
			return nil, err
		}
	}
	return g, nil
}

func (g *Grant) ports() ports {
	if g.port != nil {
		return g.port
	}
	return webPorts
}

// granted returns the first grant that passes a view. One without a port also
// covers the ports on which the policy speaks HTTP to that host.
func (p *Policy) granted(groups []*hostGroup, v *view) *Grant {
	q := v.query
	for _, g := range v.sandbox.Grants {
		if q.HTTP == nil || q.Special != "" || !g.host.Match(q.Host) || cmp.Or(g.method, v.method) != v.method || g.paths != nil && !g.paths.MatchReading(v.path) {
			continue
		}
		if g.ports().has(q.Port) {
			return g
		}
		for r := range connAllowsAt(groups, q.Host, q.Port) {
			if g.port == nil && r.protocol == HTTP {
				return g
			}
		}
	}
	return nil
}
