// Package dial reaches the hosts that Weir has allowed, from the host's
// network namespace: it looks names up, keeps off addresses that are not
// public, and dials. It must not know which sandbox asks, or why.
package dial

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// DialTimeout bounds the lookup and all attempts to connect.
	DialTimeout = 30 * time.Second
	// attemptDelay is the head start of each address over the next (RFC 8305).
	attemptDelay = 250 * time.Millisecond
	// maxAttempts is how many of a host's addresses are tried.
	maxAttempts = 8
)

// Dialer is safe for concurrent use.
type Dialer struct {
	*Resolver
	count func(net.Conn) net.Conn
	vet   func([]netip.Addr) error
}

// For returns a dialler that shows vet a host's addresses before it dials any, and passes each new socket through count.
func (d *Dialer) For(vet func([]netip.Addr) error, count func(net.Conn) net.Conn) *Dialer {
	return &Dialer{d.Resolver, count, vet}
}

// New returns a dialler that asks the given name servers, each an address with
// or without a port, or with none given, the host's.
func New(resolvers []string, system System) (*Dialer, error) {
	r, err := newResolver(resolvers, system)
	if err != nil {
		return nil, err
	}
	return &Dialer{r, func(conn net.Conn) net.Conn { return conn }, func([]netip.Addr) error { return nil }}, nil
}

// Dial connects over "tcp" or "udp" to a host in normal form. Via may be nil.
// Its errors are refusals that a guest may read, so they name no address.
func (d *Dialer) Dial(ctx context.Context, network, host string, port uint16, via *policy.Upstream) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	if via == nil {
		via = &policy.Upstream{}
	}
	// A proxy looks names up for itself, and only an address can be judged here.
	if _, err := netip.ParseAddr(host); via.Proxied() && err != nil {
		return d.tunnel(ctx, network, host, port, via)
	}

	addrs, _, err := d.Lookup(ctx, host, via.Resolvers)
	if err != nil {
		return nil, refusal.New(api.ReasonUpstream, "cannot look up %s: %v", host, err)
	}
	if err := d.vet(Destinations(addrs...)); err != nil {
		return nil, err
	}
	var why string
	addrs = slices.DeleteFunc(slices.Clone(addrs), func(addr netip.Addr) bool {
		objects := objection(addr, via.Networks)
		why = cmp.Or(why, objects)
		return objects != ""
	})
	if len(addrs) == 0 {
		return nil, refusal.New(api.ReasonPrivateAddress,
			"%s leads to %s; the operator can open it with an upstream block that lists its network", host, why)
	}
	if via.Proxied() {
		return d.tunnel(ctx, network, host, port, via)
	}
	conn, err := race(ctx, network, addrs, port)
	if err != nil {
		return nil, refusal.New(api.ReasonUpstream, "cannot connect to %s port %d: %s", host, port, Cause(err))
	}
	return d.count(conn), nil
}

// Cause is a network error without its addresses.
func Cause(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
		return "timed out"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err.Error()
	}
	return err.Error()
}

// interleave alternates the families. TCP starts with IPv6, as RFC 8305 has
// it. UDP starts with IPv4, since nothing would tell it that IPv6 is broken.
func interleave(network string, addrs []netip.Addr) (order []netip.Addr) {
	var first, second []netip.Addr
	for _, addr := range addrs {
		if addr.Is4() == (network == "udp") {
			first = append(first, addr)
		} else {
			second = append(second, addr)
		}
	}
	for i := range max(len(first), len(second)) {
		for _, family := range [][]netip.Addr{first, second} {
			if i < len(family) {
				order = append(order, family[i])
			}
		}
	}
	return order[:min(len(order), maxAttempts)]
}

// race starts on each address when the one before has failed or had its head
// start, and keeps the first connection.
func race(ctx context.Context, network string, addrs []netip.Addr, port uint16) (net.Conn, error) {
	dial := func(ctx context.Context, addr netip.Addr) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, netip.AddrPortFrom(addr, port).String())
	}
	if len(addrs) == 1 {
		return dial(ctx, addrs[0])
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		conn net.Conn
		err  error
	}
	outcomes, decided := make(chan outcome), make(chan struct{})
	defer close(decided)

	var failure error
	for waiting, running := interleave(network, addrs), 0; len(waiting)+running > 0; {
		var next <-chan time.Time
		if len(waiting) > 0 {
			go func(addr netip.Addr) {
				conn, err := dial(ctx, addr)
				select {
				case outcomes <- outcome{conn, err}:
				case <-decided:
					if err == nil {
						_ = conn.Close()
					}
				}
			}(waiting[0])
			waiting, running, next = waiting[1:], running+1, time.After(attemptDelay)
		}
		select {
		case <-next:
		case o := <-outcomes:
			if o.err == nil {
				return o.conn, nil
			}
			running--
			// That the host lacks a family says least about the origin.
			if failure == nil || errors.Is(failure, syscall.ENETUNREACH) || errors.Is(failure, syscall.EADDRNOTAVAIL) {
				failure = o.err
			}
		}
	}
	return nil, failure
}

// pools has the roots of the upstreams in use, by their PEM.
var pools, _ = lru.New[string, *x509.CertPool](256)

// roots returns the system's roots with the upstream's own, or nil if it has none.
func roots(via *policy.Upstream) *x509.CertPool {
	if via.CA == nil {
		return nil
	}
	if pool, ok := pools.Get(string(via.CA)); ok {
		return pool
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(via.CA)
	pools.Add(string(via.CA), pool)
	return pool
}

// TLSConfig verifies host, and offers the upstream's client certificate if the
// server asks for one. Via may be nil.
func TLSConfig(host string, via *policy.Upstream) *tls.Config {
	config := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if via == nil {
		return config
	}
	config.RootCAs = roots(via)
	if via.ClientCert == nil || via.ClientKey == nil {
		return config
	}
	// Read for each handshake, so that a renewed certificate is seen.
	config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		certPEM, certErr := via.ClientCert.Read(request.Context())
		keyPEM, keyErr := via.ClientKey.Read(request.Context())
		if certErr != nil || keyErr != nil {
			return nil, refusal.New(api.ReasonUpstream, "cannot read the client certificate or key of upstream %q", via.Name)
		}
		pair, err := tls.X509KeyPair(certPEM, keyPEM)
		if err != nil {
			return nil, refusal.New(api.ReasonUpstream, "the client certificate and key of upstream %q are not a pair in PEM", via.Name)
		}
		return &pair, nil
	}
	return config
}
