// Package request describes one HTTP request on its way through Weir, in the
// form that rules, inspection and credentials share. It must not know which
// version of HTTP carried the request, or which one will carry it on.
package request

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
)

// Request is an HTTP request with its target exactly as the guest wrote it.
type Request struct {
	Method string
	// TLS is true when both legs use TLS, and false when neither does.
	TLS bool
	// Host is the judged name: lower case, ASCII, without port or final dot.
	Host string
	Port uint16
	// Authority is the Host header as it was sent, which signatures cover.
	Authority string
	// Path and Query are raw: nothing has been decoded or normalised.
	Path, Query string
	// Header has canonical keys, and holds neither Host nor Transfer-Encoding.
	Header http.Header
	// Trailer is complete only once Body has been read to its end.
	Trailer http.Header
	// Body is never nil.
	Body *Body
	// Peer is set by a credential that brings its own TLS.
	Peer *Peer
}

// Peer replaces the settings for TLS with a server. What it leaves out stays as it was.
type Peer struct {
	ServerName  string
	Roots       *x509.CertPool
	Certificate *tls.Certificate
}
