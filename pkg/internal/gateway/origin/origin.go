// Package origin carries allowed HTTP requests to their servers, on pooled and
// verified connections of either version. It adds nothing to a request and
// decodes nothing of a reply. It must not know who sends a request, or why it may.
package origin

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/http1"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	handshakeTimeout = 30 * time.Second
	// continueTimeout is how long a body waits for the server's 100 Continue.
	continueTimeout = time.Second
	// About what a connection of each version takes of memory, with its TLS.
	conn1Size, conn2Size = 48 << 10, 160 << 10
)

// Call is one request, ready to leave.
type Call struct {
	*request.Request
	// Target is the path and query as they go on the wire.
	Target string
	// Form is how the head goes out over HTTP/1.
	Form http1.Form
	// Announced names the trailers to come. Trailer is read only after the body.
	Announced []string
	Via       *policy.Upstream
	// HTTP2 says that the client spoke it, and Upgrade that only HTTP/1 will do.
	HTTP2, Upgrade bool
	Exchange       Exchange
	// Memory counts the call's buffers, and Account the connections that outlast it.
	Memory  *memory.Lease
	Account *memory.Account

	// window is set once the call has paid for a stream of HTTP/2.
	window int
	// declines says that its connection is not to renegotiate.
	declines bool
}

// Exchange is the caller's side of a Call.
type Exchange interface {
	// Dial makes a new connection to the call's host, by its Via.
	Dial(ctx context.Context) (net.Conn, error)
	// Fault is given a panic in a read of the body, and returns that read's error.
	Fault(recovered any) error
	// Sending comes before a connection gets any of the request, and may refuse
	// that. Abort, which does not block, stops whatever is sent or read on it.
	Sending(server netip.Addr, abort func()) error
	// Sent is told of each read of a body that is not in memory, before those
	// bytes leave. It returns an error for any but io.EOF.
	Sent(n int, err error) error
	// Interim is given each 1xx reply but 100 and 101.
	Interim(status int, header http.Header)
}

// Reply is a server's answer. Closing its Body frees the connection.
type Reply struct {
	*http.Response
	// Buffered says that some of the body has arrived with the head.
	Buffered bool
	// Sending is closed when the request's body is over. It is nil for one in memory.
	Sending <-chan struct{}
	// Conn is the connection after a 101, and Stream the same without what has been read ahead.
	Conn   io.ReadWriter
	Stream net.Conn
	// Form is empty unless the server spoke HTTP/1.
	Form http1.Form
}

// Do sends a request and returns when the head of the reply has come. Its own
// failures are refusals that a guest may read.
func (p *Pool) Do(ctx context.Context, call *Call) (*Reply, error) {
	to := place{call.Host, call.Port, call.TLS, call.HTTP2 && !call.Upgrade, call.Via, call.Peer}
	for retried := false; ; retried = true {
		c, reused, err := p.get(ctx, to, call, retried)
		if err != nil {
			return nil, err
		}
		reply, err := c.do(ctx, call)
		if one, ok := c.(*conn1); ok && one.unsure && !reused && err != nil && refusal.As(err) == nil {
			if c = p.overHTTP2(ctx, to, call); c != nil {
				reply, err = c.do(ctx, call)
			}
		}
		if err == nil || refusal.As(err) != nil {
			return reply, err
		}
		if sentAlert(err, unexpectedMessage) && !call.declines && repeatable(call, errStale) {
			call.declines = true
			continue
		}
		if !reused || ctx.Err() != nil || !repeatable(call, err) {
			return nil, Broken(call.Host, err)
		}
	}
}

// errStale marks a connection that ended before any of a reply came, and
// errUnsent a request that its server says it has not acted on.
var (
	errStale  = errors.New("it closed the connection")
	errUnsent = errors.New("it turned the request away unread")
)

// repeatable says whether a request that failed on a connection from the pool,
// which its server may have just given up, can be sent again with no harm.
func repeatable(call *Call, err error) bool {
	if _, whole := call.Body.Buffered(); !whole {
		return false
	}
	switch call.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		return errors.Is(err, errStale) || errors.Is(err, errUnsent)
	}
	return errors.Is(err, errUnsent)
}

// Broken words a failure on a server's side.
func Broken(host string, err error) error {
	if refusal.As(err) != nil {
		return err
	}
	return refusal.New(api.ReasonUpstream, "the exchange with %s failed: %s", host, dial.Cause(err))
}

// conn is a connection of either version, which can take one more request.
type conn interface {
	do(context.Context, *Call) (*Reply, error)
}

// dial keeps to the client's version where the server has it.
func (p *Pool) dial(ctx context.Context, to place, call *Call) (conn, error) {
	if !to.tls {
		raw, err := call.Exchange.Dial(ctx)
		if err != nil {
			return nil, err
		}
		return p.adopt(ctx, to, call, raw, raw, to.http2)
	}
	offer := []string{"h2", "http/1.1"}
	if call.Upgrade || !to.http2 && !p.needsOffer(to) {
		offer = offer[1:]
	}
	raw, secured, err := handshake(ctx, to, call, offer)
	// A server that names no protocol either knows no ALPN, or speaks only HTTP/2.
	// The request itself finds that out, if it can be sent a second time.
	unsure := len(offer) == 1 && !call.Upgrade && declined(secured, err)
	if _, whole := call.Body.Buffered(); unsure && (err != nil || !whole) {
		if err == nil {
			_ = raw.Close()
		}
		p.noteOffer(to)
		return p.dial(ctx, to, call)
	}
	if err != nil {
		return nil, handshakeFailure(to.host, err)
	}
	c, err := p.adopt(ctx, to, call, raw, secured, secured.ConnectionState().NegotiatedProtocol == "h2")
	if one, ok := c.(*conn1); ok {
		one.unsure = unsure
	}
	return c, err
}

// overHTTP2 returns a connection to a server that gave no answer in HTTP/1, if
// it turns out to speak only HTTP/2, and so cannot have acted on the request.
func (p *Pool) overHTTP2(ctx context.Context, to place, call *Call) conn {
	p.noteOffer(to)
	c, _ := p.dial(ctx, to, call)
	if one, ok := c.(*conn1); ok {
		p.put(one)
		return nil
	}
	return c
}

// cipherSuites adds to the library's those with RSA key exchange, which old servers need and curl offers. They come last.
var cipherSuites = func() (ids []uint16) {
	for _, suite := range tls.CipherSuites() {
		ids = append(ids, suite.ID)
	}
	return append(ids, tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384, tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA)
}()

func handshake(ctx context.Context, to place, call *Call, offer []string) (net.Conn, *tls.Conn, error) {
	raw, err := call.Exchange.Dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	config := dial.TLSConfig(to.host, to.via)
	config.NextProtos, config.DynamicRecordSizingDisabled = offer, true
	config.Renegotiation, config.CipherSuites = tls.RenegotiateFreelyAsClient, cipherSuites
	if call.declines {
		config.Renegotiation = tls.RenegotiateNever
	}
	if peer := to.peer; peer != nil {
		config.ServerName, config.RootCAs = cmp.Or(peer.ServerName, config.ServerName), cmp.Or(peer.Roots, config.RootCAs)
		if peer.Certificate != nil {
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return peer.Certificate, nil }
		}
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secured := tls.Client(raw, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, nil, err
	}
	return raw, secured, nil
}

func declined(secured *tls.Conn, err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		const noApplicationProtocol = tls.AlertError(120)
		return op.Err.Error() == noApplicationProtocol.Error()
	}
	return err == nil && secured.ConnectionState().NegotiatedProtocol == ""
}

func handshakeFailure(host string, err error) error {
	if refusal.As(err) != nil {
		return err
	}
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refusal.New(api.ReasonUpstream, "the certificate of %s is not trusted (%v); a private CA goes in the ca_file of an upstream block", host, bad.Err)
	}
	return refusal.New(api.ReasonUpstream, "the TLS handshake with %s failed: %s", host, dial.Cause(err))
}

func (p *Pool) adopt(ctx context.Context, to place, call *Call, raw, stream net.Conn, http2 bool) (_ conn, err error) {
	lease := new(call.Account.Lease())
	defer func() {
		if err != nil {
			lease.Close()
			_ = raw.Close()
		}
	}()
	server := dial.Server(raw, to.via)
	if !http2 {
		if err := lease.Take(conn1Size); err != nil {
			return nil, err
		}
		if call.declines {
			stream = declining{stream}
		}
		return newConn1(p, to, server, raw, stream, lease), nil
	}
	if err := cmp.Or(lease.Take(conn2Size), call.chooseWindow()); err != nil {
		return nil, err
	}
	c, err := newConn2(ctx, server, stream, call.window, lease)
	if err != nil {
		return nil, Broken(to.host, err)
	}
	p.share(to, c)
	return c, nil
}

// declaredLength is the Content-Length to send, or "" for none.
func declaredLength(call *Call) string {
	n := call.Body.Len()
	// HTTP/2 needs none for an empty body, and many HTTP/1 servers do.
	bodied := call.HTTP2 && (call.Method == http.MethodPost || call.Method == http.MethodPut || call.Method == http.MethodPatch)
	if n < 0 || n == 0 && call.Header["Content-Length"] == nil && !bodied {
		return ""
	}
	return strconv.FormatInt(n, 10)
}
