package ca

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"sync"
	"time"
)

const (
	// A leaf is valid for leafSlack on either side of the time in which it is
	// served, which forgives a guest whose clock is off by that much.
	leafService = 24 * time.Hour
	leafSlack   = 3 * 24 * time.Hour
	// maxLeaves bounds each of the cache's two generations.
	maxLeaves     = 4096
	maxCommonName = 64
)

// Leaf returns a certificate for one name or address, and for no other, so
// that no client reuses a connection for a second host.
func (ca *CA) Leaf(name string) (*tls.Certificate, error) {
	// Certificates hold wall-clock time only, so a jump of the clock shows here.
	now := ca.now()
	if leaf := ca.leaves.get(name); leaf != nil {
		made := leaf.Leaf.NotBefore.Add(leafSlack)
		if !now.Before(made) && now.Before(made.Add(leafService)) {
			return leaf, nil
		}
	}
	leaf, err := ca.Uncached(name)
	if err == nil {
		ca.leaves.put(name, leaf)
	}
	return leaf, err
}

// Uncached is Leaf for a name that is not worth remembering.
func (ca *CA) Uncached(name string) (*tls.Certificate, error) {
	template := leafTemplate(ca.now())
	if len(name) <= maxCommonName {
		template.Subject.CommonName = name
	}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{name}
	}
	return ca.sign(template)
}

func leafTemplate(now time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"Weir"}},
		NotBefore:             now.Add(-leafSlack),
		NotAfter:              now.Add(leafService + leafSlack),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
}

func (ca *CA) sign(template *x509.Certificate) (*tls.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, ca.chain[0], ca.leafKey.Public(), ca.key)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate: %w", err)
	}
	leaf := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: ca.leafKey}
	for _, intermediate := range ca.chain[:len(ca.chain)-1] {
		leaf.Certificate = append(leaf.Certificate, intermediate.Raw)
	}
	leaf.Leaf, err = x509.ParseCertificate(der)
	return leaf, err
}

// cache keeps the leaves of two generations. A leaf that is used moves to the
// young one, so a flood of names pushes out only those that nobody asks for.
type cache struct {
	mu         sync.Mutex
	young, old map[string]*tls.Certificate
}

func (c *cache) get(name string) *tls.Certificate {
	c.mu.Lock()
	young, old := c.young[name], c.old[name]
	c.mu.Unlock()
	if young != nil || old == nil {
		return young
	}
	c.put(name, old)
	return old
}

func (c *cache) put(name string, leaf *tls.Certificate) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.young == nil || len(c.young) >= maxLeaves {
		c.old, c.young = c.young, map[string]*tls.Certificate{}
	}
	c.young[name] = leaf
}
