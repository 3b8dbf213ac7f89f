package httpproxy

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/http1"
)

const (
	// A client that is refused in mid-upload may not look for the answer until it
	// has sent the rest. That much is thrown away for it, for that long.
	lingerBytes = 1 << 30
	lingerTime  = 15 * time.Second
	// lastWords is how long a client has to take the refusal that ends its flow.
	lastWords = 2 * time.Second
	// parkAfter is how long a connection waits for a request before it is parked.
	parkAfter = 300 * time.Millisecond
)

func (c *conn) serveHTTP1(stream net.Conn, in *bufio.Reader) {
	lease := c.sandbox.Account().Lease()
	defer lease.Close()
	for {
		client := &client1{conn: c, stream: stream, in: in}
		req, body, err := http1.ReadRequest(in, c.share.largeHeads)
		_ = c.raw.SetReadDeadline(time.Time{})
		if err != nil {
			if refused := malformed(err); refused != nil {
				client.req, client.closing = &http.Request{ProtoMinor: 1}, true
				c.reject(client, client.req, c.event, refused)
				client.finish()
			}
			return
		}
		size := sizeOfRequest(req) + body.Form.Size()
		if err := lease.TakeFirst(size); err != nil {
			c.refuse(err) // an answer would hold the request for as long as the client does not read it
			return
		}
		client.req, client.body, client.closing = req, body, req.Close
		client.expects = req.ProtoMinor > 0 && strings.EqualFold(req.Header.Get("Expect"), "100-continue")
		c.sandbox.AwaitTurn()
		c.exchange(client, req, client)
		if !client.finish() {
			return
		}
		lease.Give(size)

		_ = c.raw.SetReadDeadline(time.Now().Add(parkAfter))
		if _, err := in.Peek(1); err != nil {
			if timedOut(err) {
				c.parked = func() { c.awaitRequest(stream, in) }
			}
			return
		}
		_ = c.raw.SetReadDeadline(time.Now().Add(HeadTimeout))
	}
}

func (c *conn) awaitRequest(stream net.Conn, in *bufio.Reader) {
	_ = c.raw.SetReadDeadline(time.Now().Add(IdleTimeout))
	c.idle()
	_, err := c.peek()
	c.drain.set(nil)
	_ = c.raw.SetReadDeadline(time.Now().Add(HeadTimeout))
	if err == nil {
		_, err = in.Peek(1)
	}
	if err == nil {
		_ = c.raw.SetReadDeadline(time.Now().Add(HeadTimeout))
		c.serveHTTP1(stream, in)
	}
}

// malformed words why a guest's message could not be read. It returns nil if
// the connection merely ended.
func malformed(err error) *refusal.Error {
	_, network := errors.AsType[*net.OpError](err)
	switch {
	case timedOut(err):
		return refusal.New(api.ReasonProtocol, "the request's headers took more than %v to arrive", HeadTimeout)
	case network || err == io.EOF:
		return nil
	case errors.Is(err, io.ErrUnexpectedEOF):
		return refusal.New(api.ReasonProtocol, "the connection ended in the middle of a request")
	case errors.Is(err, http1.ErrTooLarge):
		return refusal.New(api.ReasonTooLarge, "%v", err)
	case errors.Is(err, http1.ErrCrowded):
		return refusal.New(api.ReasonLimit, "the sandbox is sending %d requests with large headers at once, which is the limit", MaxLargeHeads)
	case errors.Is(err, http1.ErrAmbiguous):
		return refusal.New(api.ReasonAmbiguous, "%v", err)
	}
	return refusal.New(api.ReasonProtocol, "%v", err)
}

// client1 is the guest's side of one exchange over HTTP/1.
type client1 struct {
	conn   *conn
	stream net.Conn
	in     *bufio.Reader
	req    *http.Request
	body   *http1.Body
	// form is the reply's, if its server spoke HTTP/1.
	form http1.Form

	out              *bufio.Writer
	chunked, closing bool
	aborted          bool
	interrupted      atomic.Bool

	// mu keeps an interim reply, from any goroutine, ahead of the final one.
	mu                sync.Mutex
	expects, answered bool
}

// Read reads the request's body, and asks for it if the client is waiting.
func (c *client1) Read(p []byte) (int, error) {
	c.mu.Lock()
	expects := c.expects
	c.expects = false
	c.mu.Unlock()
	if expects {
		c.interim(http.StatusContinue, nil)
	}
	return c.body.Read(p)
}

func (c *client1) interim(status int, header http.Header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.answered || c.req.ProtoMinor == 0 {
		return
	}
	w := http1.Writer(c.stream)
	defer http1.Release(w)
	writeStatus(w, status, http.StatusText(status))
	_ = header.Write(w)
	_, _ = w.WriteString("\r\n")
	_ = w.Flush()
}

func writeStatus(w *bufio.Writer, status int, phrase string) {
	line := strconv.AppendInt(append(w.AvailableBuffer(), "HTTP/1.1 "...), int64(status), 10)
	_, _ = w.Write(append(append(append(line, ' '), phrase...), "\r\n"...))
}

func (c *client1) begin(resp *http.Response, trailers []string) {
	c.mu.Lock()
	c.answered = true
	// Told no before it was asked for its body, a client may send it or not.
	c.closing = c.closing || c.conn.server.draining.Load() || c.expects || resp.StatusCode >= 300 && c.body != nil && !c.body.Done()
	c.mu.Unlock()

	if c.interrupted.Load() {
		c.interrupt() // the client's time to take a refusal starts now, however long Weir took
	}
	c.out = http1.Writer(c.stream)
	_, phrase, _ := strings.Cut(resp.Status, " ")
	writeStatus(c.out, resp.StatusCode, phrase)
	unsized := http1.HasBody(c.req.Method, resp.StatusCode) && (resp.ContentLength < 0 || len(trailers) > 0)
	if c.chunked = unsized && c.req.ProtoMinor > 0; unsized {
		delete(resp.Header, "Content-Length")
		c.closing = c.closing || !c.chunked
	} else if resp.Header["Content-Length"] == nil && http1.HasBody(c.req.Method, resp.StatusCode) {
		resp.Header.Set("Content-Length", strconv.FormatInt(resp.ContentLength, 10))
	}
	var framing []http1.Override
	if c.chunked {
		framing = http1.Chunked(trailers)
	}
	switch {
	case resp.StatusCode == http.StatusSwitchingProtocols:
		c.closing = true
		resp.Header.Set("Connection", "Upgrade")
	case c.closing || c.interrupted.Load():
		resp.Header.Set("Connection", "close")
	case c.req.ProtoMinor == 0:
		resp.Header.Set("Connection", "keep-alive")
	}
	c.form.Write(c.out, resp.Header, framing...)
	_, _ = c.out.WriteString("\r\n")
}

func (c *client1) write(p []byte) {
	if c.chunked {
		http1.WriteChunk(c.out, p)
	} else {
		_, _ = c.out.Write(p)
	}
}

func (c *client1) flush() error { return c.out.Flush() }

func (c *client1) end(trailer http.Header) error {
	if c.chunked {
		http1.WriteLastChunk(c.out, trailer)
	}
	return c.out.Flush()
}

func (c *client1) abort(http.Header) { c.aborted = true }

func (c *client1) interrupt() {
	c.interrupted.Store(true)
	_ = c.conn.raw.SetReadDeadline(past)
	_ = c.conn.raw.SetWriteDeadline(time.Now().Add(lastWords))
}

func (c *client1) watch(left func()) { c.conn.watch(left) }
func (c *client1) gone() bool        { return c.conn.gone() }

// finish reports whether the connection can carry another request. If not, it
// sees to it that the client gets what it was sent, or learns that it did not.
func (c *client1) finish() bool {
	c.conn.watch(nil)
	if c.out == nil {
		return false
	}
	failed := c.out.Flush() != nil
	http1.Release(c.out)
	raw := c.conn.raw
	switch {
	case failed || c.aborted && !c.chunked && c.closing:
		_ = raw.SetLinger(0) // an orderly end could pass for the body's
		return false
	case c.aborted:
		return false
	case !c.closing && !c.interrupted.Load() && c.body.Done():
		return true
	}
	_ = raw.SetDeadline(time.Now().Add(lingerTime))
	if secured, ok := c.stream.(*tls.Conn); ok {
		_ = secured.CloseWrite()
	}
	if c.body == nil || !c.body.Done() || !c.req.Close {
		_ = raw.CloseWrite()
		_, _ = io.CopyN(io.Discard, raw, lingerBytes)
	}
	return false
}
