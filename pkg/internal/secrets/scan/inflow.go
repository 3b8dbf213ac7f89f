package scan

import (
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

// inflow is a reply's body, with a read that can be given up on and collected
// later.
type inflow struct {
	r     io.ReadCloser
	lease *memory.Lease
	// ahead has been read and not yet returned. err follows it.
	ahead   []byte
	err     error
	pending chan arrival
	// counted is the space that ahead has been given.
	counted int
}

// readAheadSize is the buffer and the goroutine of one read.
const readAheadSize = chunkSize + 16<<10

type arrival struct {
	buf *[chunkSize]byte
	n   int
	err error
	// fault is what the read panicked with.
	fault any
}

// await reads ahead, and reports whether that was done before the deadline.
func (f *inflow) await(deadline <-chan time.Time) bool {
	if f.pending == nil {
		if f.err = f.lease.Take(readAheadSize); f.err != nil {
			return true
		}
		done := make(chan arrival, 1)
		f.pending = done
		go func() {
			a := arrival{buf: buffers.Get().(*[chunkSize]byte)}
			defer func() {
				a.fault = recover()
				done <- a
			}()
			a.n, a.err = f.r.Read(a.buf[:])
		}()
	}
	had := cap(f.ahead)
	select {
	case a := <-f.pending:
		if a.fault != nil {
			panic(a.fault) // on the goroutine that would have made the read, whose owner recovers
		}
		f.lease.Give(readAheadSize)
		if f.ahead, f.err = f.lease.Append(f.ahead, a.buf[:a.n]); f.err == nil {
			f.err = a.err
		}
		f.counted, f.pending = f.counted+cap(f.ahead)-had, nil
		buffers.Put(a.buf)
		return true
	case <-deadline:
		return false
	}
}

// gather reads ahead, and reports whether that got the whole body. A body of
// unknown length gets only a moment, since it may be a stream.
func (f *inflow) gather(sized bool) bool {
	wait := patience
	if sized {
		wait = maxGather
	}
	deadline := time.After(wait)
	for f.err == nil && len(f.ahead) <= maxWholeReply && f.await(deadline) {
		continue
	}
	return f.err == io.EOF
}

func (f *inflow) Read(p []byte) (int, error) {
	if len(f.ahead) == 0 && f.pending != nil {
		f.await(nil)
	}
	if len(f.ahead) == 0 && f.err == nil {
		return f.r.Read(p)
	}
	n := copy(p, f.ahead)
	if f.ahead = f.ahead[n:]; len(f.ahead) > 0 {
		return n, nil
	}
	f.lease.Give(f.counted)
	f.ahead, f.counted = nil, 0
	return n, f.err
}

// filtered is a reply's body behind a filter. Close may be called beside Read.
type filtered struct {
	in *inflow
	// scrubber is set if its turns are kept.
	scrubber *Scrubber
	ready    []byte
	err      error

	mu     sync.Mutex
	filter filter
	closed bool
}

func (f *filtered) Read(p []byte) (int, error) {
	for len(f.ready) == 0 && f.err == nil && len(p) > 0 {
		f.fill(p)
	}
	n := min(len(p), len(f.ready))
	// Clean bytes are usually in place already.
	if n > 0 && &p[0] != &f.ready[0] {
		copy(p, f.ready)
	}
	if f.ready = f.ready[n:]; len(f.ready) > 0 {
		return n, nil
	}
	return n, f.err
}

func (f *filtered) fill(p []byte) {
	// A sender that pauses may be waiting for its last letters to arrive.
	if text, ok := f.filter.(*plain); ok && text.brief() &&
		len(f.in.ahead) == 0 && f.in.err == nil && !f.in.await(time.After(patience)) {
		f.ready = text.release()
		return
	}
	n, err := f.in.Read(p)
	if s := f.scrubber; s != nil && s.Turn != nil {
		if f.err = s.Turn.Acquire(); f.err != nil {
			return
		}
		defer s.Turn.Release()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		f.err = http.ErrBodyReadAfterClose
		return
	}
	if f.ready, f.err = f.filter.filter(p[:n], err == io.EOF); f.err == nil {
		f.err = err
	}
	if f.err != nil {
		f.filter.stop()
	}
}

func (f *filtered) Close() error {
	f.mu.Lock()
	f.closed = true
	f.filter.stop()
	f.mu.Unlock()
	return f.in.r.Close()
}
