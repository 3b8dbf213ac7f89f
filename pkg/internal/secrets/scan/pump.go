package scan

import (
	"io"
	"iter"
	"sync"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

type (
	source  = coding.Source
	decoder = coding.Decoder
)

var buffers = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// decoderFor returns the decoder of a content coding, or nil.
func decoderFor(name string) decoder {
	if c := coding.Named(name); c != nil {
		return c.Decode
	}
	return nil
}

func skip(in source, n int64) error {
	_, err := io.CopyN(io.Discard, in, n)
	return coding.Unexpected(err)
}

// pump turns a decoder, which asks for its input, into something that is given
// it. It tracks which input the output so far has come from.
type pump struct {
	resume func() (struct{}, bool)
	stop   func()
	yield  func(struct{}) bool

	in      []byte
	at      int   // in in
	before  int64 // input before in
	ended   bool
	stopped bool

	// done is set once the decoder has returned err.
	done bool
	err  error

	out func([]byte) error
	// In a scan, skipped is told of a part that the decoder cannot read and passes
	// over, and charge of work that has no output.
	skipped func(what string)
	charge  func(size int64) error
	// behind is how much output the decoder may hold back.
	behind int64

	latest milestone
	passed []milestone
	safe   int64
}

// milestone says that the input up to in is all in the output up to out.
type milestone struct{ in, out int64 }

// pumpSize is a pump's goroutine, and the text that the stages on its two sides keep.
const pumpSize = 32<<10 + 2*(chunkSize+reach)

// counted runs the decoder of a pump.
func counted(read decoder, in source, w io.Writer, lease *memory.Lease) error {
	if err := lease.Take(pumpSize); err != nil {
		return err
	}
	defer lease.Give(pumpSize)
	return read(in, w, lease)
}

func newPump(read decoder, lease *memory.Lease, out func([]byte) error) *pump {
	p := &pump{out: out}
	p.resume, p.stop = iter.Pull(func(yield func(struct{}) bool) {
		p.yield = yield
		p.err = read(p, (*outlet)(p), lease)
		p.done = true
	})
	return p
}

// outlet is a pump as its decoder writes to it.
type outlet pump

// outletOf returns the outlet that the decoder of a container writes to.
func outletOf(w io.Writer) *outlet { return w.(*outlet) }

func (o *outlet) Write(b []byte) (int, error) {
	if o.stopped {
		return 0, io.ErrClosedPipe
	}
	o.latest = milestone{o.before + int64(o.at), o.latest.out + int64(len(b))}
	return len(b), o.out(b)
}

// write returns when the decoder has used all of b, or has returned.
func (p *pump) write(b []byte) {
	p.before += int64(len(p.in))
	p.in, p.at = b, 0
	p.resume()
	// Only now is it certain that a decoder which reads ahead has caught up.
	if n := len(p.passed); n == 0 || p.passed[n-1] != p.latest {
		p.passed = append(p.passed, p.latest)
	}
}

// finish tells the decoder that the input has ended, and returns its error.
func (p *pump) finish() error {
	p.ended = true
	p.write(nil)
	return p.err
}

// cleared returns how much input is harmless, given how much output is.
func (p *pump) cleared(out int64) int64 {
	for len(p.passed) > 0 && p.passed[0].out+p.behind <= out {
		p.safe, p.passed = p.passed[0].in, p.passed[1:]
	}
	return p.safe
}

func (p *pump) fill() error {
	for p.at == len(p.in) {
		if p.ended {
			return io.EOF
		}
		if p.stopped = p.stopped || !p.yield(struct{}{}); p.stopped {
			return io.ErrClosedPipe
		}
	}
	return nil
}

func (p *pump) Read(b []byte) (int, error) {
	if err := p.fill(); err != nil {
		return 0, err
	}
	n := copy(b, p.in[p.at:])
	p.at += n
	return n, nil
}

func (p *pump) ReadByte() (byte, error) {
	if p.at == len(p.in) {
		if err := p.fill(); err != nil {
			return 0, err
		}
	}
	p.at++
	return p.in[p.at-1], nil
}

// UnreadByte may only follow a ReadByte.
func (p *pump) UnreadByte() error {
	p.at--
	return nil
}
