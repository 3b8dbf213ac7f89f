package httpproxy

// The HTTP/2 library refuses some requests by itself, and has no hook for most of
// them. This file finds them in the frames that pass, so that each has a record.

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/http1"
	"github.com/weirproject/weir/pkg/internal/wire/http2frames"
)

const (
	// libraryHead is the largest head that the library decodes. It is past
	// http1.MaxHead, so that it is Weir that refuses one.
	libraryHead = 2 * http1.MaxHead
	// A client whose head is cut short has cutPatience to send cutExcess more, and to read why.
	cutPatience, cutExcess = 2 * time.Second, 16 << 20
)

var errLargeHead = refusal.New(api.ReasonTooLarge, "%v", http1.ErrTooLarge)

// largeHead measures a request as HTTP/1.1 would spell it.
func largeHead(req *http.Request) bool {
	size := len(req.Method) + len(req.RequestURI) + len(req.Host)
	for name, values := range req.Header {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
		}
	}
	return size > http1.MaxHead
}

// referee watches both directions of a guest's HTTP/2 connection.
type referee struct {
	conn *conn
	// in, head, stream, opening and cut belong to the library's reader, and out to its writer.
	in, out http2frames.Follower
	// head is what an unfinished head takes of the sandbox's memory.
	head memory.Lease
	// stream is the latest, and opening says that the head which is arriving is its first.
	stream  uint32
	opening bool
	cut     *refusal.Error
	pinged  time.Time
	// complaint is the library's last name for a fault in a stream.
	complaint atomic.Pointer[string]
	// fatal logs why the connection ends.
	fatal sync.Once
}

func newReferee(c *conn) *referee {
	return &referee{conn: c, pinged: time.Now(), in: http2frames.Follower{At: -len(h2Preface)}, head: c.sandbox.ConnectionMemory(c).Part()}
}

// log is called on the library's goroutines, which a reaction may need in order to end a stream.
func (r *referee) log(kind api.Kind, why *refusal.Error) {
	r.conn.served.Store(true)
	ev := r.conn.event
	ev.Kind = kind
	r.conn.sandbox.RefuseNow(ev, why)
}

func brokenRule(reason api.Reason, how string) *refusal.Error {
	return refusal.New(reason, "the client broke the rules of HTTP/2 (%s)", how)
}

// received notes a frame from the client.
func (r *referee) received(h http2.FrameHeader, _ []byte) {
	if c := r.conn; h.Type == http2.FramePing && !h.Flags.Has(http2.FlagPingAck) {
		r.pinged = c.share.pool.Ping(c.host(), c.event.DstPort, r.pinged)
	}
	if h.Type != http2.FrameHeaders && h.Type != http2.FrameContinuation || r.cut != nil {
		return
	}
	if h.Type == http2.FrameHeaders {
		r.stream, r.opening = max(r.stream, h.StreamID), h.StreamID > r.stream
	}
	switch {
	case r.in.Block > http1.MaxHead+http2frames.ShortPayload:
		r.cut = errLargeHead
	case r.in.Block > 0:
		r.cut = refusal.As(r.head.Set(2 * libraryHead))
	case h.Type == http2.FrameContinuation:
		_ = r.head.Set(0) // less is never refused
	}
}

// sent notes a frame from the library.
func (r *referee) sent(h http2.FrameHeader, payload []byte) {
	switch {
	case h.Type == http2.FrameRSTStream && len(payload) == 4:
		// The other codes end a stream that has a record, or come of ordinary races between the ends.
		if code := http2.ErrCode(binary.BigEndian.Uint32(payload)); code == http2.ErrCodeProtocol || code == http2.ErrCodeFlowControl {
			how := "a malformed request, or another " + code.String()
			if complaint := r.complaint.Swap(nil); complaint != nil {
				how = *complaint
			}
			r.log(api.KindConn, brokenRule(api.ReasonProtocol, how))
		}
	case h.Type == http2.FrameGoAway && len(payload) >= 8:
		if code := http2.ErrCode(binary.BigEndian.Uint32(payload[4:])); code != http2.ErrCodeNo {
			r.fatal.Do(func() { r.log(api.KindConn, brokenRule(api.ReasonProtocol, code.String())) })
		}
	case h.Type != http2.FrameData:
	// These are the library's own replies.
	case bytes.HasPrefix(payload, []byte("<h1>HTTP Error 431</h1><p>Request Header Field(s)")):
		r.log(api.KindHTTP, errLargeHead)
	case bytes.HasPrefix(payload, []byte(`request header "`)) && bytes.HasSuffix(payload, []byte(" in HTTP/2\n")):
		r.log(api.KindHTTP, brokenRule(api.ReasonProtocol, "a header that is only for HTTP/1"))
	}
}

// refuseHead ends a connection on which a head will not be read to its end. That head
// may have changed the table of its compression, so no later one could be decoded.
func (s *single) refuseHead() {
	r := s.referee
	reply := &lastReply{stream: r.stream}
	reply.framer = http2.NewFramer(&reply.wire, nil)
	if r.opening {
		r.conn.reject(reply, &http.Request{Header: http.Header{}}, r.conn.event, r.cut)
	} else {
		r.log(api.KindConn, r.cut)
	}
	_ = reply.framer.WriteGoAway(r.stream, http2.ErrCodeNo, nil)
	deadline := time.Now().Add(cutPatience)
	_ = s.SetDeadline(deadline)
	for !s.insert(reply.wire.Bytes()) && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
	// To close with bytes unread would reset the connection, and take the reply with it.
	_, _ = io.CopyN(io.Discard, s.in, cutExcess)
}

// lastReply is the part of a client that a refusal needs. It writes to memory, which cannot fail.
type lastReply struct {
	client
	stream uint32
	wire   bytes.Buffer
	framer *http2.Framer
}

func (l *lastReply) begin(resp *http.Response, _ []string) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	// Sensitive fields neither use nor change the table, which is the library's.
	_ = encoder.WriteField(hpack.HeaderField{Name: ":status", Value: strconv.Itoa(resp.StatusCode), Sensitive: true})
	for name := range resp.Header {
		_ = encoder.WriteField(hpack.HeaderField{Name: strings.ToLower(name), Value: resp.Header.Get(name), Sensitive: true})
	}
	_ = l.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: l.stream, BlockFragment: block.Bytes(), EndHeaders: true})
}

func (l *lastReply) write(p []byte)        { _ = l.framer.WriteData(l.stream, false, p) }
func (l *lastReply) end(http.Header) error { return l.framer.WriteData(l.stream, true, nil) }
