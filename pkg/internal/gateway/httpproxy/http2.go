package httpproxy

import (
	"bufio"
	"context"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

const (
	// MaxStreams is how many requests one HTTP/2 connection may carry at once.
	MaxStreams = 250
	// A connection may send a wide window of bodies ahead of Weir's reading while
	// memory is plentiful, and otherwise a narrow one.
	wideWindow, narrowWindow = 1 << 20, 64 << 10
)

// serveHTTP2 runs the standard library's server on one connection, so that what
// it finds wrong can be logged as this guest's doing.
func (c *conn) serveHTTP2(stream net.Conn, in *bufio.Reader) {
	if preface, _ := in.Peek(len(h2Preface)); string(preface) != h2Preface {
		c.log(refusal.New(api.ReasonProtocol, "the connection does not start as HTTP/2 does"))
		return
	}
	_ = c.raw.SetReadDeadline(time.Time{})
	window, err := c.receiveWindow()
	if err != nil {
		c.refuse(err)
		return
	}
	var handlers sync.RWMutex
	var complained sync.Once
	referee := newReferee(c)
	listener := newSingle(stream, in, referee)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if !handlers.TryRLock() {
				return
			}
			defer handlers.RUnlock()
			client := &client2{w: w, req: req, body: upload2{w: w, req: req}, lease: c.sandbox.Account().Lease()}
			defer client.lease.Close()
			if err := client.lease.TakeFirst(sizeOfRequest(req)); err != nil {
				// An answer would hold the stream for as long as the client does not read it.
				complained.Do(func() { c.log(err) })
				if _, err := c.sandbox.Throttle(1); err != nil {
					_ = c.Close()
				}
				panic(http.ErrAbortHandler)
			}
			c.sandbox.AwaitTurn()
			if largeHead(req) {
				req.Header, req.RequestURI = http.Header{}, "" // none of it is read
				c.reject(client, req, c.event, errLargeHead)
			} else if !client.gone() {
				if fault := c.sandbox.Protect(func() error { c.exchange(client, req, &client.body); return nil }); fault != nil {
					c.dropAfter(fault)
					return
				}
			}
			if client.gone() {
				// The handler keeps its place meanwhile, which slows the client's next ones.
				pause, err := c.sandbox.Throttle(1)
				if time.Sleep(pause); err != nil {
					complained.Do(func() { c.refuse(err) })
					_ = c.Close()
				}
			}
			client.finish()
		}),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: MaxStreams, MaxReadFrameSize: 16 << 10,
			MaxReceiveBufferPerConnection: window, MaxReceiveBufferPerStream: window / 2,
			CountError: func(kind string) {
				reason := api.ReasonProtocol
				if strings.Contains(kind, "ENHANCE_YOUR_CALM") {
					reason = api.ReasonLimit
					for range 4 { // the library gives up after four times as many streams as may run
						_, _ = c.sandbox.Throttle(MaxStreams)
					}
				}
				// A fault in a stream is logged with its reset, unless it comes of an ordinary race between the ends.
				if strings.HasPrefix(kind, "stream_") || kind == "frame_headers_pad_too_big" || kind == "frame_windowupdate_zero_inc_stream" {
					if !strings.Contains(kind, "STREAM_CLOSED") && !strings.Contains(kind, "REFUSED_STREAM") {
						referee.complaint.Store(&kind)
					}
					return
				}
				if strings.HasPrefix(kind, "conn_") {
					listener.deaf.Store(true)
				}
				referee.fatal.Do(func() { referee.log(api.KindConn, brokenRule(reason, kind)) })
			},
		},
		Protocols: new(http.Protocols), MaxHeaderBytes: libraryHead, IdleTimeout: IdleTimeout,
		DisableGeneralOptionsHandler: true, ErrorLog: silence,
	}
	server.Protocols.SetUnencryptedHTTP2(true) // TLS, if any, is beneath stream
	c.drainHTTP2(server)
	_ = server.Serve(unclosed{listener})
	handlers.Lock() // and so wait for the last of them
}

var silence = log.New(io.Discard, "", 0)

// client2 is the guest's side of one exchange over HTTP/2.
type client2 struct {
	w       http.ResponseWriter
	req     *http.Request
	body    upload2
	lease   memory.Lease
	unwatch func() bool
	early   bool
	aborted bool
	err     error

	// mu keeps an interim reply, from any goroutine, ahead of the final one.
	mu       sync.Mutex
	answered bool
}

func (c *client2) interim(status int, header http.Header) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.answered {
		maps.Copy(c.w.Header(), header)
		c.w.WriteHeader(status)
		clear(c.w.Header())
	}
}

// answer ends the time for interim replies, and reports whether it was over.
func (c *client2) answer() (already bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	already, c.answered = c.answered, true
	return already
}

func (c *client2) begin(resp *http.Response, trailers []string) {
	c.answer()
	c.early = c.body.overtakenBy(resp)
	header := c.w.Header()
	// A key with no value keeps the library from adding its own.
	header["Date"], header["Content-Type"], header["Content-Length"], header["Trailer"] = nil, nil, nil, trailers
	maps.Copy(header, resp.Header)
	c.w.WriteHeader(resp.StatusCode)
}

func (c *client2) write(p []byte) {
	if len(p) > 0 && c.err == nil {
		_, c.err = c.w.Write(p)
	}
}

func (c *client2) flush() error {
	if c.err == nil {
		c.err = http.NewResponseController(c.w).Flush()
	}
	return c.err
}

// end leaves the last frames to the handler's return, which can then mark them as such.
func (c *client2) end(trailer http.Header) error {
	for name, values := range trailer {
		delete(c.w.Header(), name) // or a header of that name would be repeated
		c.w.Header()[http.TrailerPrefix+name] = values
	}
	return c.err
}

func (c *client2) abort(trailer http.Header) {
	if c.aborted = trailer == nil; !c.aborted {
		_ = c.end(trailer)
	}
}

func (c *client2) interrupt() {
	control := http.NewResponseController(c.w)
	_ = control.SetReadDeadline(past)
	_ = control.SetWriteDeadline(time.Now().Add(lastWords))
}

func (c *client2) watch(left func()) { c.unwatch = context.AfterFunc(c.req.Context(), left) }
func (c *client2) gone() bool        { return c.req.Context().Err() != nil }

func (c *client2) finish() {
	if c.unwatch != nil {
		c.unwatch()
	}
	if !c.answer() || c.aborted {
		panic(http.ErrAbortHandler)
	}
	if c.early && c.flush() == nil {
		c.body.linger()
	}
}
