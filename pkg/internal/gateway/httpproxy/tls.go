package httpproxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/policy"
)

var errPassthrough = errors.New("the connection is passed through")

// greeting is a connection during its handshake. It keeps the client's hello,
// in case the connection is to be passed through.
type greeting struct {
	net.Conn
	conn  *conn
	hello *bytes.Buffer // nil once Weir has chosen to answer it
	// passed mutes the alert with which the library gives the handshake up.
	passed bool
}

func (g *greeting) Read(p []byte) (int, error) {
	n, err := g.Conn.Read(p)
	if g.hello != nil {
		g.hello.Write(p[:n])
	}
	return n, err
}

func (g *greeting) Write(p []byte) (int, error) {
	if g.passed {
		return len(p), nil
	}
	return g.Conn.Write(p)
}

func guestTLS() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1", "http/1.0"},
		// This leg never leaves the host, so nobody can record it for a quantum computer.
		CurvePreferences:            []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384},
		DynamicRecordSizingDisabled: true,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			return nil, hello.Conn.(*greeting).judge(hello)
		},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			c := hello.Conn.(*greeting).conn
			return c.server.Leaf(c.sandbox, c.host())
		},
	}
}

// judge names the connection. A name that is not allowed still gets its
// handshake, so that the client can be told why.
func (g *greeting) judge(hello *tls.ClientHelloInfo) error {
	c := g.conn
	if hello.ServerName != "" {
		host, err := match.NormalHost(hello.ServerName)
		if err != nil {
			return refusal.New(api.ReasonProtocol, "the server name in the TLS handshake is not a host name")
		}
		c.event.DstHost = host
	}
	if slices.Contains(hello.SupportedProtos, "dot") {
		return errDoT
	}
	if c.route(c.host()).Passthrough {
		v := c.sandbox.View()
		d := v.Policy.Decide(&v.Sandbox, &policy.Query{Protocol: policy.HTTP, Host: c.host(), Port: c.event.DstPort})
		if g.passed = d.Refusal == nil && d.Passthrough; g.passed {
			return errPassthrough
		}
	}
	g.hello = nil
	return nil
}

func (c *conn) serveTLS() {
	c.event.Protocol = "tls"
	g := &greeting{conn: c, hello: new(bytes.Buffer)}
	secured := tls.Server(g, c.server.tls)
	err := c.sandbox.Handshake(c.ctx, c.raw, c.sandbox.ConnectionMemory(c), func(conn net.Conn) error {
		g.Conn = conn
		return secured.HandshakeContext(context.Background())
	})
	switch {
	case err == nil:
		c.event.Protocol, c.secure = "https", true
		c.serveHTTP(secured, secured.ConnectionState().NegotiatedProtocol)
	case g.passed:
		_ = c.raw.SetDeadline(time.Time{})
		c.tunnel(policy.HTTP, io.MultiReader(g.hello, c.raw))
	case refusal.As(err) != nil:
		c.log(err)
	case g.hello == nil:
		c.log(refusal.New(api.ReasonProtocol, "the TLS handshake failed (%s); a client that pins certificates needs a rule with passthrough", dial.Cause(err)))
	default:
		c.log(refusal.New(api.ReasonProtocol, "the TLS handshake failed: %s", dial.Cause(err)))
	}
}
