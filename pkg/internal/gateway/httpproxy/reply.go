package httpproxy

import (
	"cmp"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/origin"
	"github.com/weirproject/weir/pkg/internal/wire/http1"
)

// headPatience is how long a reply's head waits to share a write with its body.
const headPatience = 2 * time.Millisecond

type buffer [32 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// deliver scrubs a reply and streams it to the client.
func (x *exchange) deliver(reply *origin.Reply) error {
	f, resp := x.flow, reply.Response
	defer func() { _ = resp.Body.Close() }()
	f.Note(func(ev *api.Event) { ev.Status = resp.StatusCode })

	scrubber, hit := f.Scrubber(), f.Scrubbed
	scrubber.Header(resp.Trailer, hit) // as yet only the names
	trailers := http1.Announced(resp.Trailer)
	dropHopByHop(resp.Header)
	bodied := http1.HasBody(x.request.Method, resp.StatusCode) && (resp.ContentLength != 0 || len(trailers) > 0)
	if !bodied {
		resp.Body = noBody{resp.Body}
	}
	if err := x.use.Reply(resp); err != nil {
		return origin.Broken(x.request.Host, err)
	}
	if x.meter != nil && reply.Conn == nil {
		if x.meter.readHead(resp); bodied {
			if err := x.readEvents(resp); err != nil {
				return err
			}
		}
	}
	if x.filtered && bodied {
		x.filterTools(resp)
	}
	if !bodied {
		scrubber.Header(resp.Header, hit)
	} else if err := scrubber.Reply(resp, hit, f.Memory()); err != nil {
		return origin.Broken(x.request.Host, err)
	}
	if resp.Status != "200 OK" {
		resp.Status = string(scrubber.Bytes([]byte(strings.ReplaceAll(resp.Status, "\r", " ")), hit))
	}
	if err := f.Err(); err != nil {
		return err
	}
	if x.http1 != nil {
		x.http1.form = reply.Form
	}
	if reply.Conn != nil && x.unread != "" {
		return x.relayUpgraded(reply)
	} else if reply.Conn != nil {
		return x.upgrade(reply)
	}

	x.begun = true
	x.client.begin(resp, trailers)
	if bodied {
		if err := x.copyBody(resp.Body, reply.Buffered); err != nil {
			return err
		}
		scrubber.Header(resp.Trailer, hit)
	}
	if err := x.client.end(resp.Trailer); err != nil {
		return errLeft
	}
	// A server that has agreed to a request may still be reading it.
	if reply.Sending != nil && resp.StatusCode < 300 && x.request.Body.Len() > 0 && x.client.flush() == nil {
		select {
		case <-reply.Sending:
		case <-f.Context().Done():
			x.complete = true
			return f.Err()
		}
	}
	return nil
}

// copyBody passes on each piece as it comes, and leaves the last for end to flush.
func (x *exchange) copyBody(body io.Reader, buffered bool) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	var gone error
	for first := !buffered; ; first = false {
		var n int
		var err error
		if first {
			n, err = x.readFirst(body, buf[:])
		} else {
			n, err = body.Read(buf[:])
		}
		if ended := x.flow.Received(n); ended != nil {
			return ended
		}
		x.client.write(buf[:n])
		if err == io.EOF {
			return gone
		}
		if x.client.flush() != nil && gone == nil {
			if gone = errLeft; !x.detached.Load() {
				return gone
			}
			x.left()
		}
		if err != nil {
			return cmp.Or(gone, origin.Broken(x.request.Host, err))
		}
	}
}

// readFirst sends the head on its own if the body is slow to follow.
func (x *exchange) readFirst(body io.Reader, p []byte) (int, error) {
	flushed := make(chan struct{})
	timer := time.AfterFunc(headPatience, func() {
		defer close(flushed)
		_ = x.client.flush()
	})
	defer func() {
		if !timer.Stop() {
			<-flushed
		}
	}()
	return body.Read(p)
}

type noBody struct{ io.Closer }

func (noBody) Read([]byte) (int, error) { return 0, io.EOF }
