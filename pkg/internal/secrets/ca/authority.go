// Package ca is the certificate authority that guests trust, and the
// earlier ones that older guests still do. It must not know who asks for a
// leaf, or whether they may reach the name.
package ca

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

const (
	// fileHeader is the first line of a stored authority. PEM readers skip it.
	fileHeader = "weir authority, version 1\n"
	// broughtLine follows it in the copy of an operator's own authority.
	broughtLine = "brought by the operator\n"

	rootLifetime = 10 * 365 * 24 * time.Hour
	// The root is dated back so that it survives a clock that was ahead when
	// it was made.
	rootBackdate = 365 * 24 * time.Hour
)

// CA signs leaves for the names that guests connect to.
type CA struct {
	// chain runs from the certificate that signs to the root, which may be the same.
	chain []*x509.Certificate
	key   crypto.Signer
	id    string
	// text is the stored form.
	text   []byte
	now    func() time.Time
	leaves *Leaves
}

// New makes an authority that lives only in memory.
func New() (*CA, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// Trust stores look roots up by subject, so no two may share one.
		Subject:               pkix.Name{Organization: []string{"Weir"}, CommonName: "Weir sandbox CA " + rand.Text()[:8]},
		NotBefore:             time.Now().Add(-rootBackdate),
		NotAfter:              time.Now().Add(rootLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return parse(slices.Concat([]byte(fileHeader), certificatePEM(cert), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
}

// Load reads an operator's own authority: its certificate, followed by its
// issuers up to the root, and its key. It makes sure that a leaf would verify.
func Load(certFile, keyFile string) (*CA, error) {
	certs, certErr := os.ReadFile(certFile)
	key, keyErr := os.ReadFile(keyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, fmt.Errorf("certificate authority: %w", err)
	}
	if bytes.Contains(key, []byte("ENCRYPTED")) {
		return nil, fmt.Errorf("certificate authority: the key in %s has a passphrase, which Weir cannot ask for", keyFile)
	}
	if certFile == keyFile {
		key = nil
	}
	ca, err := parse(slices.Concat([]byte(fileHeader+broughtLine), certs, []byte("\n"), key))
	if err == nil {
		err = ca.verify()
	}
	if err != nil {
		return nil, fmt.Errorf("certificate authority %s: %w", certFile, err)
	}
	return ca, nil
}

func parse(text []byte) (*CA, error) {
	if !bytes.HasPrefix(text, []byte(fileHeader)) {
		return nil, errors.New("it is damaged, or was written by a newer Weir")
	}
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, err
	}
	ca := &CA{text: text, now: time.Now, leaves: NewLeaves()}
	if ca.chain, err = x509.ParseCertificates(bytes.Join(pair.Certificate, nil)); err != nil {
		return nil, err
	}
	var signs bool
	if ca.key, signs = pair.PrivateKey.(crypto.Signer); !signs || !pair.Leaf.IsCA {
		return nil, errors.New("it cannot sign certificates: its basic constraints must say CA:TRUE")
	}
	sum := sha256.Sum256(ca.root().Raw)
	ca.id = hex.EncodeToString(sum[:8])
	return ca, nil
}

// verify tries a leaf as a guest would. The leaf has no name, since the
// authority may be constrained to some.
func (ca *CA) verify() error {
	// OpenSSL, and so Python and Node, trust no chain that stops short of a root.
	if root := ca.root(); !bytes.Equal(root.RawIssuer, root.RawSubject) {
		return fmt.Errorf("the chain stops short of its root: append the certificate of %q", root.Issuer)
	}
	chain, err := ca.sign(leafTemplate(ca.now()), ca.leaves.key.Public())
	if err != nil {
		return err
	}
	leaf, err := x509.ParseCertificate(chain[0])
	if err != nil {
		return err
	}
	o := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	o.Roots.AddCert(ca.root())
	for _, cert := range ca.chain {
		o.Intermediates.AddCert(cert)
	}
	if _, err := leaf.Verify(o); err != nil {
		return fmt.Errorf("guests would refuse what it signs: %w", err)
	}
	return nil
}

func (ca *CA) root() *x509.Certificate { return ca.chain[len(ca.chain)-1] }

func (ca *CA) brought() bool { return bytes.HasPrefix(ca.text, []byte(fileHeader+broughtLine)) }

// ID names the root. Authorities with one root can stand in for each other.
func (ca *CA) ID() string { return ca.id }

// PEM returns the certificate that guests must trust.
func (ca *CA) PEM() []byte { return certificatePEM(ca.root().Raw) }

// Subject is that of the certificate that signs.
func (ca *CA) Subject() string { return ca.chain[0].Subject.String() }

// Expires is when the first certificate of the chain to expire does.
func (ca *CA) Expires() time.Time {
	return slices.MinFunc(ca.chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
