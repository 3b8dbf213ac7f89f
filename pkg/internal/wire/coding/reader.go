package coding

import (
	"bufio"
	"cmp"
	"io"
	"iter"
	"slices"
	"sync"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

// NewReader returns what r stands for, and reads r only while it is read itself.
// Close frees the decoders and does not close r. It waits for a Read under way.
func (s Stack) NewReader(r io.Reader, lease *memory.Lease) io.ReadCloser {
	out := &reader{Reader: r}
	for _, c := range slices.Backward(s) {
		l := newLayer(c.Decode, bufio.NewReader(out.Reader), lease)
		out.Reader, out.layers = l, append(out.layers, l)
	}
	return out
}

type reader struct {
	mu sync.Mutex
	io.Reader
	layers []*layer
}

func (r *reader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.Reader.Read(p)
}

func (r *reader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range slices.Backward(r.layers) {
		l.ready = nil // it lies in a buffer that the decoder is about to give back
		l.stop()
	}
	return nil
}

// layer runs a Decoder, which writes its output, as a coroutine that can be read.
type layer struct {
	next  func() ([]byte, bool)
	stop  func()
	ready []byte
	err   error
}

func newLayer(decode Decoder, in Source, lease *memory.Lease) *layer {
	l := &layer{err: io.ErrClosedPipe}
	l.next, l.stop = iter.Pull(func(yield func([]byte) bool) {
		l.err = cmp.Or(decode(in, yielder(yield), lease), io.EOF)
	})
	return l
}

func (l *layer) Read(p []byte) (int, error) {
	for len(l.ready) == 0 {
		var more bool
		if l.ready, more = l.next(); !more {
			return 0, l.err
		}
	}
	n := copy(p, l.ready)
	l.ready = l.ready[n:]
	return n, nil
}

type yielder func([]byte) bool

func (yield yielder) Write(p []byte) (int, error) {
	if !yield(p) {
		return 0, io.ErrClosedPipe
	}
	return len(p), nil
}
