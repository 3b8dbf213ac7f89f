package origin

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/textproto"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/wire/http1"
)

const (
	// A server may send a window of each reply ahead of the guest's reading. That
	// counts from the start, so it is a wide one only while memory is plentiful.
	wideWindow, narrowWindow = 2 << 20, 128 << 10
	// uploadBuffer is the largest buffer in which the library sends a body.
	uploadBuffer = 512 << 10
)

// chooseWindow pays for a stream's window, unless the call has done so.
func (call *Call) chooseWindow() error {
	switch {
	case call.window > 0:
	case call.Memory.TakeSpare(wideWindow):
		call.window = wideWindow
	default:
		if err := call.Memory.Take(narrowWindow); err != nil {
			return err
		}
		call.window = narrowWindow
	}
	return nil
}

// conn2 is an HTTP/2 connection, which one sandbox's requests share.
type conn2 struct {
	*http.ClientConn
	stream *pingable
	server netip.Addr
	used   time.Time // under the pool's lock
	// window is that of each of its streams.
	window int
	lease  *memory.Lease
}

// newConn2 starts HTTP/2 on a stream that is already secured, if it is to be.
// It reserves a stream for one request.
func newConn2(ctx context.Context, server netip.Addr, stream net.Conn, window int, lease *memory.Lease) (*conn2, error) {
	wrapped := newPingable(stream)
	transport := &http.Transport{
		DialContext:        func(context.Context, string, string) (net.Conn, error) { return wrapped, nil },
		DisableCompression: true, ExpectContinueTimeout: continueTimeout, MaxResponseHeaderBytes: http1.MaxHead,
		Protocols: new(http.Protocols),
		HTTP2:     &http.HTTP2Config{MaxReceiveBufferPerStream: window, MaxReceiveBufferPerConnection: 32 << 20, MaxReadFrameSize: 64 << 10},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	client, err := transport.NewClientConn(ctx, "http", "origin:80")
	if err != nil {
		return nil, err
	}
	return &conn2{ClientConn: client, stream: wrapped, server: server, used: time.Now(), window: window, lease: lease}, client.Reserve()
}

func (c *conn2) reserve() bool {
	if c.Reserve() != nil {
		return false
	}
	c.used = time.Now()
	return true
}

// close may wait for the server to take a TLS alert.
func (c *conn2) close() {
	_ = c.Close()
	c.lease.Close()
}

func (c *conn2) do(ctx context.Context, call *Call) (*Reply, error) {
	buffer := uploadBuffer
	if n := call.Body.Len(); n >= 0 && n < uploadBuffer {
		buffer = int(n)
	}
	err := call.Memory.Take(buffer)
	if err == nil {
		// The exchange's context ends the stream, so there is nothing more to abort.
		err = call.Exchange.Sending(c.server, func() {})
	}
	if err != nil {
		c.Release()
		return nil, err
	}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
		if status != http.StatusContinue {
			call.Exchange.Interim(status, http.Header(header))
		}
		return nil
	}})
	req, reply := outgoing(call).WithContext(ctx), &Reply{}
	if body, whole := call.Body.Buffered(); !whole {
		streamed := &streamed{metered: newMetered(call), call: call, trailer: req.Trailer, closed: make(chan struct{})}
		req.Body, reply.Sending = streamed, streamed.closed
	} else if maps.Copy(req.Trailer, call.Trailer); len(body) > 0 || len(req.Trailer) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(body))
		delete(req.Header, "Expect") // it has been met, and would cost a round trip
	}
	if reply.Response, err = c.RoundTrip(req); err != nil {
		return nil, classify(err)
	}
	return reply, nil
}

func outgoing(call *Call) *http.Request {
	u := &url.URL{Scheme: "http", Host: call.Authority, Opaque: call.Target}
	if call.TLS {
		u.Scheme = "https"
	}
	if strings.HasPrefix(call.Target, "//") {
		u.Opaque = "//" + call.Authority + call.Target
	}
	req := &http.Request{Method: call.Method, URL: u, Host: call.Authority, Header: maps.Clone(call.Header), ContentLength: call.Body.Len()}
	if delete(req.Header, "Trailer"); req.Header["User-Agent"] == nil {
		req.Header["User-Agent"] = nil // or the library sends its own
	}
	if call.Trailer != nil {
		req.Trailer = http.Header{}
	}
	for _, name := range call.Announced {
		req.Trailer[name] = nil
	}
	if req.ContentLength == 0 && len(req.Trailer) > 0 {
		req.ContentLength = -1
	}
	return req
}

// classify knows the library's errors by their text, since it exports none of them.
func classify(err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, "REFUSED_STREAM"), strings.Contains(text, "graceful shutdown GOAWAY"), strings.Contains(text, "conn not usable"):
		return errUnsent
	case strings.Contains(text, "unexpected EOF"), strings.Contains(text, "connection reset"), strings.Contains(text, "connection lost"):
		return errStale
	}
	return err
}

// streamed is a request's body as the library wants it.
type streamed struct {
	*metered
	call    *Call
	trailer http.Header
	closing sync.Once
	closed  chan struct{}
}

func (s *streamed) Read(p []byte) (int, error) {
	n, err := s.metered.Read(p)
	if err == io.EOF {
		maps.Copy(s.trailer, s.call.Trailer)
	}
	return n, err
}

func (s *streamed) Close() error {
	s.closing.Do(func() { close(s.closed) })
	return nil
}
