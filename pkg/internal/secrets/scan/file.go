package scan

import (
	"encoding/base64"
	"errors"
	"io"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

// file is a container that lies within a text, while it is being unpacked.
type file struct {
	x    *scan
	kind *container
	pump *pump
	next stage
	// start is its offset in the text, and written how much it has been given.
	start, written int64
	closed         bool
}

// unpack searches the container at v.b[at], which may be in base64. One that
// the end of a stream's piece cuts off is left for the stream to continue.
func (x *scan) unpack(v *view, at int, c *container, encoded bool) {
	if at < v.covered || v.opaque || x.masking {
		return
	}
	if c.read == nil || v.depth == maxDepth || x.effort > freeEffort+maxEffort*x.sifted {
		x.unscannable(c.what)
		return
	}
	x.effort += 4 << 10 // for setting up a decoder
	read := c.read
	if encoded {
		read = func(in source, w io.Writer, lease *memory.Lease) error {
			return c.read(&base64Source{in: in.(*pump)}, w, lease)
		}
	}
	f := &file{x: x, kind: c, start: int64(at), next: &content{x: x, depth: v.depth + 1}}
	f.pump = x.expanding(read, f.next)
	f.write(v.b[at:])
	switch {
	case f.closed:
	case v.open && v.stream != nil:
		v.stream.file = f
	case v.open || v.clipped:
		// It is unpacked again with more behind it, as long as that is cheap.
		if f.stop(); f.written < reach/2 || v.clipped {
			x.postpone(v)
		} else {
			x.abandoned = c
		}
	default:
		f.finish()
	}
	v.covered = at + int(f.used())
}

// encodedGrams are how the containers that Weir unpacks start in base64, each
// with its offset in the run. xz starts with a slash, which a form escapes.
var encodedGrams = func() map[uint32]int {
	m := map[uint32]int{gramOf([]byte("FTd6")): len("%2")}
	for _, c := range containers {
		if c.read != nil {
			m[gramOf(base64.StdEncoding.AppendEncode(nil, []byte(c.magic)))] = 0
		}
	}
	return m
}()

// unpackEscaped unpacks a container in base64 at v.b[at], even if escapes leave
// no run at its start.
func (x *scan) unpackEscaped(v *view, at int) {
	if at < 0 {
		return
	}
	before, _ := unescape(nil, v.b[max(0, at-6):at], 6)
	if len(before) > 0 && class[before[len(before)-1]]&isWord != 0 {
		return
	}
	r := x.readings[0].reset(v.b[at:], len(x.readings))
	r.has(minRun)
	if c := encodedContainer(leading(r.text, isWord, minRun)); c != nil {
		x.look(v, at, len(v.b))
		x.unpack(v, at, c, true)
	}
}

// expanding returns a pump whose output counts towards the limit.
func (x *scan) expanding(read decoder, next stage) *pump {
	charge := func(size int64) error {
		if x.expanded += size; x.expansionLeft() < 0 {
			return errTooLarge
		}
		return nil
	}
	// What there is no memory to read is not unscannable, which a policy may let pass.
	failClosed := func(in source, w io.Writer, lease *memory.Lease) error {
		err := counted(read, in, w, lease)
		if x.err == nil && refusal.As(err) != nil {
			x.err = err
		}
		return err
	}
	p := newPump(failClosed, x.watch.Memory, func(b []byte) error {
		if err := charge(int64(len(b))); err != nil {
			return err
		}
		next.write(b)
		return x.err
	})
	p.charge, p.skipped = charge, x.unscannable
	return p
}

// expansionLeft returns how much further the input may expand.
func (x *scan) expansionLeft() int64 { return freeExpansion + maxRatio*x.received - x.expanded }

// aside runs f, which searches other texts, in the middle of a search.
func (x *scan) aside(f func()) {
	from, to, undecided, abandoned := x.from, x.to, x.undecided, x.abandoned
	x.enter(origin{})
	f()
	x.leave()
	x.from, x.to, x.undecided, x.abandoned = from, to, undecided, abandoned
}

func (f *file) write(b []byte) {
	f.written += int64(len(b))
	f.x.aside(func() { f.pump.write(b) })
	if f.pump.done {
		f.close(f.pump.err)
	} else if f.written-f.cleared() > maxUncleared {
		f.close(errTooLarge)
	}
}

// used returns how much of what it was given belongs to the file.
func (f *file) used() int64 { return min(f.written, f.pump.before+int64(f.pump.at)) }

func (f *file) cleared() int64 { return f.pump.cleared(f.next.cleared()) }

func (f *file) finish() {
	var err error
	f.x.aside(func() { err = f.pump.finish() })
	f.close(err)
}

func (f *file) close(err error) {
	f.x.aside(f.next.finish)
	f.stop()
	// Other data starts like zlib by chance, and fails at once.
	chance := f.kind == zlibFile && f.pump.latest.out < reach/2 && !errors.Is(err, errTooLarge)
	if err != nil && !errors.Is(err, coding.ErrTrailing) && !chance {
		f.x.unscannable(f.kind.what + " that is damaged or too large")
	}
}

func (f *file) stop() {
	f.closed = true
	f.pump.stop()
	f.next.stop()
}

// base64Source decodes a run of base64 with its line breaks and escapes.
type base64Source struct {
	in *pump
	// bits holds count bits that have not been returned.
	bits, count uint
	last        byte
	unread      bool
	indenting   bool
	err         error
}

func (s *base64Source) ReadByte() (byte, error) {
	if s.unread {
		s.unread = false
		return s.last, nil
	}
	for s.count < 8 {
		if s.err != nil {
			return 0, s.err
		}
		var c byte
		c, s.err = s.char()
		switch {
		case s.err != nil:
		case class[c]&isWord != 0:
			s.bits, s.count, s.indenting = s.bits<<6|uint(sextet[c]), s.count+6, false
		case isLineEnd(c), s.indenting && (c == ' ' || c == '\t'):
			s.indenting = true
		default:
			s.err = io.EOF
		}
	}
	s.count -= 8
	s.last = byte(s.bits >> s.count)
	return s.last, nil
}

// char reads a character. Escapes of a backslash or a percent sign begin another.
func (s *base64Source) char() (byte, error) {
	c, err := s.in.ReadByte()
	for err == nil && class[c]&(isPercent|isBackslash) != 0 {
		escape := [6]byte{c}
		for n, size := 1, cutOff; size == cutOff && err == nil; n++ {
			escape[n], err = s.in.ReadByte()
			c, size = escapeAt(escape[:n+1])
		}
	}
	return c, err
}

func (s *base64Source) UnreadByte() error {
	s.unread = true
	return nil
}

// Read stops short of the end of its input, so as not to wait while it holds output.
func (s *base64Source) Read(b []byte) (n int, err error) {
	for n < len(b) && (n == 0 || len(s.in.in)-s.in.at > lookBack) {
		if b[n], err = s.ReadByte(); err != nil {
			break
		}
		n++
	}
	return n, err
}
