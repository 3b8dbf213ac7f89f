package origin

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/wire/http1"
)

// inlineBody is the largest body that is written before the reply is listened
// for. It fits the sockets' buffers, so a server that answers early blocks nothing.
const inlineBody = 128 << 10

// conn1 is an HTTP/1 connection. Unlike the standard transport's it has no
// goroutines of its own, which halves the cost of a small request.
type conn1 struct {
	pool        *Pool
	to          place
	server      netip.Addr
	raw, stream net.Conn
	socket      syscall.RawConn
	reader      *bufio.Reader
	used        time.Time
	lease       *memory.Lease
	// unsure says that the server did not name HTTP/1.1 in its handshake.
	unsure bool
}

func newConn1(p *Pool, to place, server netip.Addr, raw, stream net.Conn, lease *memory.Lease) *conn1 {
	c := &conn1{pool: p, to: to, server: server, raw: raw, stream: stream, reader: bufio.NewReader(stream), lease: lease}
	if s, ok := raw.(syscall.Conn); ok {
		c.socket, _ = s.SyscallConn()
	}
	return c
}

func (c *conn1) abort() {
	_ = c.raw.Close()
	c.lease.Close()
}

// alive reports whether the server has been silent since its last reply.
func (c *conn1) alive() bool {
	if c.socket == nil {
		return true
	}
	var err error
	closed := c.socket.Control(func(fd uintptr) {
		var one [1]byte
		_, _, err = unix.Recvfrom(int(fd), one[:], unix.MSG_PEEK|unix.MSG_DONTWAIT)
	})
	return closed == nil && errors.Is(err, unix.EAGAIN)
}

// trip is one request on a conn1, and the body of its reply.
type trip struct {
	conn *conn1
	call *Call
	body *http1.Body
	// proceed ends the wait for 100 Continue: with false, the body is not wanted.
	proceed chan bool
	sent    atomic.Bool
	keep    bool
	over    atomic.Bool
}

func (c *conn1) do(_ context.Context, call *Call) (*Reply, error) {
	t := &trip{conn: c, call: call}
	if err := call.Exchange.Sending(c.server, t.abort); err != nil {
		_ = t.Close()
		return nil, err
	}
	reply := &Reply{}
	if body, whole := call.Body.Buffered(); whole && len(body) <= inlineBody {
		t.send() // if that fails, the server may have said why
	} else {
		if !whole && strings.EqualFold(call.Header.Get("Expect"), "100-continue") {
			t.proceed = make(chan bool, 1)
		}
		sending := make(chan struct{})
		reply.Sending = sending
		go func() {
			defer close(sending)
			t.send()
		}()
	}
	if err := t.receive(reply); err != nil {
		t.abort()
		return nil, err
	}
	return reply, nil
}

func (t *trip) send() {
	call, w := t.call, http1.Writer(t.conn.stream)
	defer http1.Release(w)
	for _, text := range []string{call.Method, " ", call.Target, " HTTP/1.1\r\n"} {
		_, _ = w.WriteString(text)
	}
	connection := ""
	if call.Upgrade {
		connection = "Upgrade"
	} else if call.Header["Te"] != nil {
		connection = "TE"
	}
	own := append(make([]http1.Override, 0, 5), http1.Override{Key: "Host", Value: call.Authority}, http1.Override{Key: "Connection", Value: connection})
	chunked := call.Body.Len() < 0 || len(call.Announced) > 0
	if chunked {
		own = append(own, http1.Chunked(call.Announced)...)
	} else {
		own = append(own, http1.Override{Key: "Content-Length", Value: declaredLength(call)}, http1.Override{Key: "Trailer"})
	}
	call.Form.Write(w, call.Header, own...)
	_, _ = w.WriteString("\r\n")

	write := func(p []byte) {
		if chunked {
			http1.WriteChunk(w, p)
		} else {
			_, _ = w.Write(p)
		}
	}
	if body, whole := call.Body.Buffered(); whole {
		write(body)
	} else if w.Flush() != nil || !t.wanted() || !t.stream(w, write) {
		return
	}
	if chunked {
		http1.WriteLastChunk(w, call.Trailer)
	}
	t.sent.Store(w.Flush() == nil)
}

func (t *trip) wanted() bool {
	if t.proceed == nil {
		return true
	}
	select {
	case wanted := <-t.proceed:
		return wanted
	case <-time.After(continueTimeout):
		return true
	}
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

func (t *trip) stream(w *bufio.Writer, write func([]byte)) bool {
	buf, body := buffers.Get().(*[32 << 10]byte), newMetered(t.call)
	defer buffers.Put(buf)
	for {
		n, err := body.Read(buf[:])
		if err != nil && err != io.EOF {
			t.abort()
			return false
		}
		if write(buf[:n]); err == io.EOF {
			return true
		}
		if w.Flush() != nil {
			return false
		}
	}
}

func (t *trip) receive(reply *Reply) error {
	c := t.conn
	if _, err := c.reader.Peek(1); err == io.EOF || errors.Is(err, syscall.ECONNRESET) {
		return errStale
	} else if err != nil {
		return err
	}
	for {
		resp, body, err := http1.ReadResponse(c.reader, t.call.Method)
		if err != nil {
			return err
		}
		status := resp.StatusCode
		if status == http.StatusContinue || status >= 200 {
			select {
			case t.proceed <- status < 300:
			default:
			}
		}
		switch {
		case status == http.StatusSwitchingProtocols && !t.call.Upgrade:
			return errors.New("it switched protocols unasked")
		case status == http.StatusSwitchingProtocols:
			reply.Conn = struct {
				io.Reader
				io.Writer
			}{c.reader, c.stream}
			reply.Stream = c.stream
		case status == http.StatusContinue:
			continue
		case status < 200:
			t.call.Exchange.Interim(status, resp.Header)
			continue
		}
		t.body, t.keep, resp.Body = body, !resp.Close && reply.Conn == nil && !t.call.declines, t
		reply.Response, reply.Form, reply.Buffered = resp, body.Form, c.reader.Buffered() > 0 || body.Done()
		return nil
	}
}

func (t *trip) Read(p []byte) (int, error) { return t.body.Read(p) }

func (t *trip) abort() {
	if !t.over.Swap(true) {
		t.conn.abort()
	}
}

// Close returns the connection to its pool if both messages are whole.
func (t *trip) Close() error {
	if !t.keep || !t.sent.Load() || !t.body.Done() || t.conn.reader.Buffered() > 0 {
		t.abort()
	} else if !t.over.Swap(true) {
		t.conn.pool.put(t.conn)
	}
	return nil
}
