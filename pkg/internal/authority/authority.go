// Package authority is the certificate authority that guests trust. It must
// not know who asks for a leaf, or whether they may reach the name.
package authority

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	fileName = "authority.pem"
	// fileHeader is the first line of the file. PEM readers skip it.
	fileHeader = "weir authority, version 1\n"

	rootLifetime = 10 * 365 * 24 * time.Hour
	// The root is dated back so that it survives a clock that was ahead when
	// it was made.
	rootBackdate = 365 * 24 * time.Hour
)

// CA signs leaves for the names that guests connect to.
type CA struct {
	root    *x509.Certificate
	rootKey crypto.Signer
	// leafKey is shared by all leaves, and never stored. Making a key for each
	// would protect nothing, since they would all live in this one process.
	leafKey *ecdsa.PrivateKey
	now     func() time.Time
	leaves  cache
}

// Open reads the authority kept in dir, and makes one if there is none.
func Open(dir string) (*CA, error) {
	path := filepath.Join(dir, fileName)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = create(path); err == nil {
			text, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("certificate authority: %w", err)
	}
	ca, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("certificate authority %s: %w; restore the file, or remove it to have a new authority made", path, err)
	}
	return ca, nil
}

// New makes an authority that lives only in memory.
func New() (*CA, error) {
	text, err := generate()
	if err != nil {
		return nil, err
	}
	return parse(text)
}

// PEM returns the certificate that guests must trust.
func (ca *CA) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.root.Raw})
}

func parse(text []byte) (*CA, error) {
	if !bytes.HasPrefix(text, []byte(fileHeader)) {
		return nil, errors.New("it is damaged, or was written by a newer Weir")
	}
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, err
	}
	rootKey, ok := pair.PrivateKey.(crypto.Signer)
	if !ok || !pair.Leaf.IsCA {
		return nil, errors.New("it cannot sign certificates")
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return &CA{root: pair.Leaf, rootKey: rootKey, leafKey: leafKey, now: time.Now}, nil
}

func generate() ([]byte, error) {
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
	return bytes.Join([][]byte{
		[]byte(fileHeader),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, nil), nil
}

// create writes a new authority whole or not at all. Of two processes that
// race here, both go on with the winner's.
func create(path string) error {
	text, err := generate()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	tmp, err := os.CreateTemp(filepath.Dir(path), ".authority-*")
	if err != nil {
		return err
	}
	defer os.Remove(tmp.Name())
	_, err = tmp.Write(text)
	if err := errors.Join(err, tmp.Sync(), tmp.Close()); err != nil {
		return err
	}
	if err := os.Link(tmp.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
