package ca

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// A leaf is valid for leafSlack on either side of the time in which it is
	// served, which forgives a guest whose clock is off by that much.
	leafService = 24 * time.Hour
	leafSlack   = 3 * 24 * time.Hour
	// maxLeaves bounds the cache.
	maxLeaves     = 8192
	maxCommonName = 64
	maxName       = 255
)

// Sign returns a server's certificate for one name or address, followed by its
// intermediates. It is for no other name, so that no client reuses a connection
// for a second host. The key is a point of P-256, uncompressed.
func (ca *CA) Sign(name string, publicKey []byte) ([][]byte, error) {
	if len(name) > maxName {
		return nil, fmt.Errorf("sign a certificate: the name is longer than %d bytes", maxName)
	}
	key, err := ecdsa.ParseUncompressedPublicKey(elliptic.P256(), publicKey)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate: %w", err)
	}
	template := leafTemplate(ca.now())
	if len(name) <= maxCommonName {
		template.Subject.CommonName = name
	}
	if ip := net.ParseIP(name); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{name}
	}
	return ca.sign(template, key)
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

func (ca *CA) sign(template *x509.Certificate, key crypto.PublicKey) ([][]byte, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, ca.chain[0], key, ca.key)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate: %w", err)
	}
	chain := [][]byte{der}
	for _, intermediate := range ca.chain[:len(ca.chain)-1] {
		chain = append(chain, intermediate.Raw)
	}
	return chain, nil
}

// Signer is an authority's Sign, perhaps in another process.
type Signer func(name string, publicKey []byte) ([][]byte, error)

// Leaves holds a server's key and its certificates, and no authority's key. It
// is safe for concurrent use.
type Leaves struct {
	// key is shared by all leaves, and never stored. Making a key for each
	// would protect nothing, since they would all live in this one process.
	key    *ecdsa.PrivateKey
	public []byte
	now    func() time.Time
	cache  *lru.Cache[leafID, *tls.Certificate]
}

type leafID struct{ authority, name string }

// NewLeaves makes a key, and an empty cache.
func NewLeaves() *Leaves {
	// These fail only for another curve, or a size below one.
	l := &Leaves{now: time.Now}
	l.key, _ = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	l.public, _ = l.key.PublicKey.Bytes()
	l.cache, _ = lru.New[leafID, *tls.Certificate](maxLeaves)
	return l
}

// Leaf returns the certificate for a name under the authority with that id,
// and calls sign if it has none.
func (l *Leaves) Leaf(authority, name string, sign Signer) (*tls.Certificate, error) {
	// Certificates hold wall-clock time only, so a jump of the clock shows here.
	id, now := leafID{authority, name}, l.now()
	if leaf, ok := l.cache.Get(id); ok {
		made := leaf.Leaf.NotBefore.Add(leafSlack)
		if !now.Before(made) && now.Before(made.Add(leafService)) {
			return leaf, nil
		}
	}
	leaf, err := l.Uncached(name, sign)
	if err == nil {
		l.cache.Add(id, leaf)
	}
	return leaf, err
}

// Uncached is Leaf for a name that is not worth remembering.
func (l *Leaves) Uncached(name string, sign Signer) (*tls.Certificate, error) {
	chain, err := sign(name, l.public)
	if err != nil {
		return nil, err
	}
	if len(chain) == 0 {
		return nil, errors.New("the authority returned no certificate")
	}
	leaf := &tls.Certificate{Certificate: chain, PrivateKey: l.key}
	leaf.Leaf, err = x509.ParseCertificate(chain[0])
	return leaf, err
}

// Forget empties the cache. An authority that is replaced may keep its id.
func (l *Leaves) Forget() { l.cache.Purge() }

// Leaf is for a server in the authority's own process.
func (ca *CA) Leaf(name string) (*tls.Certificate, error) {
	return ca.leaves.Leaf(ca.id, name, ca.Sign)
}
