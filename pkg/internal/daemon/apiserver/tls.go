package apiserver

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

// certificateTTL is how soon a renewed certificate is taken up.
const certificateTTL = 10 * time.Second

// KeyPair is the control API's certificate and key, which the daemon reads for the front.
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
		return nil, fmt.Errorf("the control API's certificate: %w", err)
	}
	return p, nil
}

// read keeps the last good pair while the files are half replaced.
func (p *KeyPair) read() (pemPair, error) {
	if p == nil {
		return pemPair{}, errors.New("the control API has no TCP address")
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

// certificateCache is the front's copy of the pair.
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
		if err != nil {
			return nil, err
		}
		c.cert, c.loaded = &cert, time.Now()
	}
	return c.cert, nil
}
