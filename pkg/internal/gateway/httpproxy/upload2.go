package httpproxy

import (
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// lingerPause is how long a client that was answered in mid-upload may be silent
// before its stream is reset.
const lingerPause = time.Second

// upload2 is a request's body over HTTP/2. The library resets a stream whose
// handler returns before the body has ended. That is lawful, but some clients
// then drop the answer, so one that says no waits for the client to stop.
type upload2 struct {
	w   http.ResponseWriter
	req *http.Request
	// asked says that reading has begun, ended that it is over, and dropped that
	// the rest is for nobody.
	asked, ended, dropped atomic.Bool
	// reading keeps linger apart from whoever still sends the body to the origin.
	reading sync.Mutex
}

func (u *upload2) Read(p []byte) (int, error) {
	u.reading.Lock()
	defer u.reading.Unlock()
	if u.dropped.Load() {
		return 0, io.ErrUnexpectedEOF
	}
	u.asked.Store(true)
	n, err := u.req.Body.Read(p)
	if err == io.EOF {
		u.ended.Store(true)
	}
	return n, err
}

// overtakenBy reports whether a reply, not yet begun, has to linger. A gRPC
// status must not: it counts only in the frame that ends the stream.
func (u *upload2) overtakenBy(resp *http.Response) bool {
	if resp.StatusCode < 300 || u.req.ContentLength == 0 || u.ended.Load() || resp.Header.Get("Grpc-Status") != "" {
		return false
	}
	if !u.asked.Load() {
		// The first read may send 100 Continue, which cannot follow the reply.
		u.allowPause()
		_, _ = u.Read(nil)
		_ = http.NewResponseController(u.w).SetReadDeadline(time.Time{})
	}
	return true
}

func (u *upload2) allowPause() {
	_ = http.NewResponseController(u.w).SetReadDeadline(time.Now().Add(lingerPause))
}

// linger throws away what the client goes on sending.
func (u *upload2) linger() {
	u.dropped.Store(true)
	u.allowPause()
	u.reading.Lock()
	defer u.reading.Unlock()
	const step = 64 << 10
	end := time.Now().Add(lingerTime)
	for left := lingerBytes; left > 0 && time.Now().Before(end); left -= step {
		u.allowPause()
		pause := time.After(lingerPause)
		_, err := io.CopyN(io.Discard, u.req.Body, step)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// An interrupted body fails at once, and the client is still owed its pause.
			select {
			case <-pause:
			case <-u.req.Context().Done():
			}
		}
		if err != nil {
			return
		}
	}
}
