package scan

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"unsafe"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

// guardSize is what a guard takes beside its buffer and its scratch space: the text
// that its last stage keeps, and the goroutine and the buffer of whoever sends it on.
const guardSize, usualScratch = chunkSize + reach + 64<<10, 4 * chunkSize

// size is the space that a scan has grown for what it decodes.
func (s *scratch) size() (n int) {
	for depth := range s.joined {
		n += cap(s.joined[depth]) + cap(s.decoded[depth])
	}
	for _, r := range []*reading{&s.readings[0], &s.readings[1], &s.joinedLines, &s.key.reading} {
		n += cap(r.text) + cap(r.places)*int(unsafe.Sizeof(Span{}))
	}
	return n
}

// gate yields the bytes of a reader once a stage has cleared them.
type gate struct {
	in io.Reader
	// margin is how much stays behind until the end, cleared or not.
	margin int64

	// mu guards the rest. It is not held while in is read, so that Close never
	// waits for the sender.
	mu     sync.Mutex
	x      *scan
	stage  stage
	buf    []byte // what has been read; it has been passed on up to sent
	sent   int
	ready  int   // how much of buf is cleared
	offset int64 // of buf in the stream
	pooled *[chunkSize]byte
	lease  memory.Lease
	err    error
}

// Guard returns the bytes of r, a body that h describes, as they are cleared.
// If a finding stops the traffic, reading fails with that error before the
// secret has been returned. Close frees the guard and does not close r; it may
// be called beside Read, and Watch is not used after it.
func (s *Scanner) Guard(r io.Reader, h http.Header, w Watch) io.ReadCloser {
	x := s.begin(w, "body")
	g := &gate{in: r, x: x, stage: x.body(h), lease: w.Memory.Part()}
	if x.size() > usualScratch {
		x.scratch = new(scratch) // another scan has grown it, and this one would pay
	}
	// Nobody waits for an answer in the middle of a body of known length, so
	// even the first letters of a secret can be kept back.
	if h.Get("Content-Length") != "" && !isFramed(h) {
		g.margin = lookBack
	}
	return g
}

func (g *gate) Read(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.sent == g.ready && g.err == nil && len(p) > 0 {
		g.fill()
	}
	n := copy(p, g.buf[g.sent:g.ready])
	if g.sent += n; g.sent < g.ready || g.err == nil {
		return n, nil
	}
	if g.pooled != nil {
		buffers.Put(g.pooled)
		g.pooled, g.buf, g.sent, g.ready = nil, nil, 0, 0
		g.lease.Close()
	}
	return n, g.err
}

func (g *gate) fill() {
	if err := g.lease.Set(guardSize + max(cap(g.buf), chunkSize) + g.x.size()); err != nil {
		g.end(err)
		return
	}
	if g.pooled == nil {
		g.pooled = buffers.Get().(*[chunkSize]byte)
		g.buf = g.pooled[:0]
	}
	if g.sent > 0 {
		g.buf = g.buf[:copy(g.buf, g.buf[g.sent:])]
		g.offset += int64(g.sent)
		g.sent, g.ready = 0, 0
	}
	var err error
	if g.buf, err = g.lease.Grow(g.buf, chunkSize/2); err != nil {
		g.end(err)
		return
	}
	space := g.buf[len(g.buf):min(cap(g.buf), len(g.buf)+chunkSize)]
	g.mu.Unlock()
	n, err := g.in.Read(space)
	g.mu.Lock()
	if g.err != nil {
		return
	}
	g.buf = g.buf[:len(g.buf)+n]
	if n > 0 {
		g.x.Scanner = g.x.latest()
		g.x.received += int64(n)
		g.stage.write(space[:n])
	}
	if err == io.EOF {
		g.stage.finish()
	}
	switch {
	case g.x.err != nil:
		g.end(g.x.err)
	case err == io.EOF:
		g.ready = len(g.buf)
		g.end(err)
	case err != nil:
		g.end(err)
	default:
		g.ready = int(max(0, g.stage.cleared()-g.margin-g.offset))
	}
}

func (g *gate) end(err error) {
	g.err = err
	g.stage.stop()
	g.x.end()
}

func (g *gate) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err == nil {
		g.end(http.ErrBodyReadAfterClose)
	}
	return nil
}

// Stream scans the messages of one connection. One goroutine uses it.
type Stream struct {
	scanner *Scanner
	watch   Watch
	text    text
	// reported outlives each message's scan, which an idle stream does not hold.
	reported map[string][]string
	sawKey   bool
}

// Stream returns a scanner for messages.
func (s *Scanner) Stream(w Watch) *Stream { return &Stream{scanner: s, watch: w} }

// Message scans a whole message. Of a secret that is spread over several, it
// reports the message that completes it.
func (s *Stream) Message(b []byte) error {
	s.scanner = s.scanner.latest()
	x := s.scanner.begin(s.watch, "message")
	defer x.end()
	x.reported, x.received, s.text.x = s.reported, int64(len(b)), x
	x.sawKey = s.sawKey
	if sniff(b) != nil {
		x.whole(b)
	} else {
		for piece := range slices.Chunk(b, 16*chunkSize) {
			s.text.write(piece)
		}
		s.text.finish()
	}
	if cap(s.text.kept) > 2*reach {
		s.text.kept = slices.Clone(s.text.kept)
	}
	s.reported, s.sawKey = x.reported, x.sawKey
	return x.err
}

// Close forgets the messages so far.
func (s *Stream) Close() { s.text = text{} }
