package apiserver

import (
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/net/netutil"
)

const (
	// MaxTCPConns bounds the connections on a TCP address, so that strangers
	// cannot use up the descriptors that guests and the socket need.
	MaxTCPConns = 512
	// certificateTTL is how soon a renewed certificate is taken up.
	certificateTTL = 10 * time.Second
)

// Limit bounds a TCP listener's connections. Without TLS it suits only ServeMonitoring.
func Limit(l net.Listener) net.Listener { return netutil.LimitListener(l, MaxTCPConns) }

// WithTLS secures a TCP listener. Every request that comes this way needs a token.
func WithTLS(l net.Listener, certFile, keyFile string) (net.Listener, error) {
	pair := &keyPair{certFile: certFile, keyFile: keyFile}
	if _, err := pair.get(nil); err != nil {
		return nil, fmt.Errorf("the control API's certificate: %w", err)
	}
	// HTTP/2 has no upgrade, which exec needs.
	config := &tls.Config{GetCertificate: pair.get, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}}
	return tls.NewListener(Limit(l), config), nil
}

type keyPair struct {
	certFile, keyFile string

	mu   sync.Mutex
	cert *tls.Certificate
	read time.Time
}

// get keeps the last good pair while the files are half replaced.
func (p *keyPair) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cert == nil || time.Since(p.read) > certificateTTL {
		cert, err := tls.LoadX509KeyPair(p.certFile, p.keyFile)
		if p.read = time.Now(); err == nil {
			p.cert = &cert
		} else if p.cert == nil {
			return nil, err
		}
	}
	return p.cert, nil
}
