package apiserver

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/rpc"
)

// certificateTTL is how soon a renewed certificate is taken up.
const certificateTTL = 10 * time.Second

// KeyPair is a certificate and its key, which the daemon reads for a confined process.
type KeyPair struct {
	certFile, keyFile string

	mu   sync.Mutex
	good pemPair
}

type pemPair struct{ Certificate, Key []byte }

// LoadKeyPair makes sure that the files hold a pair.
func LoadKeyPair(certFile, keyFile string) (*KeyPair, error) {
	p := &KeyPair{certFile: certFile, keyFile: keyFile}
	if _, err := p.read(); err != nil {
		return nil, fmt.Errorf("its certificate: %w", err)
	}
	return p, nil
}

// read keeps the last good pair while the files are half replaced.
func (p *KeyPair) read() (pemPair, error) {
	if p == nil {
		return pemPair{}, errors.New("there is no address with TLS")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	certificate, certErr := os.ReadFile(p.certFile)
	key, keyErr := os.ReadFile(p.keyFile)
	err := errors.Join(certErr, keyErr)
	if err == nil {
		_, err = tls.X509KeyPair(certificate, key)
	}
	if err == nil {
		p.good = pemPair{certificate, key}
	} else if p.good.Key == nil {
		return pemPair{}, err
	}
	return p.good, nil
}

// certificateCache is a confined process's copy of the pair, which it keeps when the daemon has gone.
type certificateCache struct {
	load func() (tls.Certificate, error)

	mu     sync.Mutex
	cert   *tls.Certificate
	loaded time.Time
}

func (c *certificateCache) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cert == nil || time.Since(c.loaded) > certificateTTL {
		cert, err := c.load()
		if err == nil {
			c.cert, c.loaded = &cert, time.Now()
		} else if c.cert == nil {
			return nil, err
		}
	}
	return c.cert, nil
}

func certificateFrom(daemon *rpc.Conn) (tls.Certificate, error) {
	pair, err := readCertificate.Call(context.Background(), daemon, rpc.None{})
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(pair.Certificate, pair.Key)
}
