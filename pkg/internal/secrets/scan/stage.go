package scan

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

// A stage searches a stream that is written to it piece by piece, or decodes
// it for the next stage. Findings go to its scan.
type stage interface {
	write([]byte)
	// cleared returns how many of the bytes written so far may leave.
	cleared() int64
	// finish decides what was waiting for more, and stop frees the stage.
	finish()
	stop()
}

// body returns the stages for a body that h describes.
func (x *scan) body(h http.Header) stage {
	list := coding.Names(h["Content-Encoding"])
	if isAWSChunked(h) && !slices.Contains(list, "aws-chunked") {
		list = append(list, "aws-chunked")
	}
	if len(list) > maxLayers {
		x.unscannable("too many content encodings")
		list = nil
	}
	var st stage = &content{x: x, layers: len(list)}
	if isFramed(h) {
		st = &messages{x: x, text: text{x: x}, read: messageDecoder(h)}
	}
	for _, name := range list {
		if read := decoderFor(name); read != nil {
			st = x.decoding(name+" data", read, st)
		} else if name != "aws-chunked" {
			x.unscannable("an unknown content encoding")
			st = &content{x: x}
		}
	}
	if slices.Contains(list, "aws-chunked") {
		st = x.decoding("aws-chunked data", readAWSChunks, st)
	}
	return st
}

// text is the last stage. It keeps the end of each piece, and searches it again
// with the next.
type text struct {
	x       *scan
	kept    []byte
	waiting int // how much of kept is not cleared
	written int64
	// opaque is set for the input of a decoder, which sees to the files in it.
	opaque bool
	depth  int
	// file is the one that goes on in the next piece, and covered where the last ended.
	file    *file
	covered int64
}

func (t *text) write(b []byte) {
	x := t.x
	t.written += int64(len(b))
	x.sifted += int64(len(b))
	if t.file != nil {
		t.file.write(b)
		t.follow()
	}
	if len(t.kept) > 0 {
		t.kept = append(t.kept, b...)
		b = t.kept
	}
	x.undecided, x.abandoned = len(b), nil
	unpacking := t.file != nil
	t.search(b, true)
	if f := t.file; f != nil && !unpacking {
		rest := b[f.start+f.written:]
		f.start += t.written - int64(len(b))
		f.write(rest)
		t.follow()
	} else if f == nil && x.abandoned != nil {
		x.unscannable(x.abandoned.what + " that is too large for its encoding")
	}
	t.waiting = min(len(b)-x.undecided, reach)
	t.kept = append(t.kept[:0], b[max(0, len(b)-t.waiting-2*lookBack):]...)
}

// search searches the latest bytes of the stream.
func (t *text) search(b []byte, open bool) {
	offset := t.written - int64(len(b))
	v := view{b: b, depth: t.depth, stream: t, open: open, opaque: t.opaque, cut: offset > 0, covered: int(max(0, t.covered-offset))}
	t.covered = offset + int64(t.x.search(v))
}

// follow notes how far the file has come.
func (t *text) follow() {
	if t.covered = t.file.start + t.file.used(); t.file.closed {
		t.file = nil
	}
}

func (t *text) cleared() int64 {
	if t.file != nil {
		return min(t.written-int64(t.waiting), t.file.start+t.file.cleared())
	}
	return t.written - int64(t.waiting)
}

// finish may be followed by more writes, as at the end of a message.
func (t *text) finish() {
	if t.file != nil {
		t.file.finish()
		t.follow()
	}
	if t.waiting > 0 || len(trimCutOff(t.kept)) < len(t.kept) {
		t.search(t.kept, false)
		t.waiting = 0
	}
}

func (t *text) stop() {
	if t.file != nil {
		t.file.stop()
		t.file = nil
	}
}

// content is a body without a declared encoding. It may still be a compressed
// file, or git's commands with a pack behind them.
type content struct {
	x             *scan
	layers, depth int
	// start has the first bytes until they show what the body is.
	start []byte
	// lead is the stage for what comes before a pack, and skipped its size.
	lead    *text
	skipped int64
	next    stage
}

func (c *content) write(b []byte) {
	if c.next != nil {
		c.next.write(b)
		return
	}
	if len(c.start) > 0 {
		b = append(c.start, b...)
	}
	if c.lead == nil {
		c.lead = &text{x: c.x, depth: c.depth}
	}
	for {
		size := packetSize(b)
		if size == 0 || size > len(b) {
			if size > 0 && len(b) < gramSize || size > len(b) && isGitCommand(b, c.skipped) || mayBeContainer(b) {
				c.start = bytes.Clone(b)
				return
			}
			break
		}
		if !isGitCommand(b, c.skipped) {
			break
		}
		c.lead.write(b[:size])
		c.skipped += int64(size)
		b = b[size:]
	}
	c.choose(b)
}

func (c *content) choose(b []byte) {
	c.start = nil
	kind := sniff(b)
	if kind == nil || c.layers >= maxLayers {
		c.next, c.skipped = c.lead, 0
	} else {
		c.lead.finish()
		d := c.x.decoding(kind.what, kind.read, &content{x: c.x, layers: c.layers + 1, depth: c.depth})
		c.next, d.raw.depth = d, c.depth
	}
	c.next.write(b)
}

// packetSize returns the size of the line of git's protocol that b starts
// with, or 0.
func packetSize(b []byte) (size int) {
	for _, c := range b[:min(len(b), 4)] {
		if unhex[c] > 15 {
			return 0
		}
		size = size<<4 | int(unhex[c])
	}
	if len(b) == 0 || len(b) < 4 && b[0] != '0' {
		return 0
	}
	return max(size, 4)
}

// isGitCommand tells the first line of a push, which is short, from other text
// that starts with four digits.
func isGitCommand(b []byte, before int64) bool {
	return before > 0 || b[0] == '0' && (len(b) < 5 || unhex[b[4]] < 16 || b[4] == 's')
}

func mayBeContainer(b []byte) bool {
	return len(b) < gramSize && isZlib(b) || slices.ContainsFunc(containers, func(c *container) bool {
		return c.read != nil && len(b) < len(c.magic) && c.starts(b)
	})
}

func (c *content) cleared() int64 {
	switch {
	case c.next != nil:
		return c.skipped + c.next.cleared()
	case c.lead != nil:
		return c.lead.cleared()
	}
	return 0
}

func (c *content) finish() {
	if c.next == nil && c.lead != nil {
		c.choose(c.start)
	}
	if c.next != nil {
		c.next.finish()
	}
}

func (c *content) stop() {
	if c.lead != nil {
		c.lead.stop()
	}
	if c.next != nil {
		c.next.stop()
	}
}

// decoding is a stage that decompresses. It searches its input too, since
// compressed formats have room for names, comments and padding.
type decoding struct {
	x    *scan
	what string
	pump *pump
	raw  text
	next stage
	// failed is set when only the input is searched any more.
	failed bool
}

func (x *scan) decoding(what string, read decoder, next stage) *decoding {
	return &decoding{x: x, what: what, raw: text{x: x, opaque: true}, next: next, pump: x.expanding(read, next)}
}

func (d *decoding) write(b []byte) {
	d.raw.write(b)
	if d.failed {
		return
	}
	d.pump.write(b)
	if d.pump.done {
		d.fail(d.pump.err)
	} else if d.raw.written-d.cleared() > maxUncleared {
		d.fail(errTooLarge)
	}
}

func (d *decoding) fail(err error) {
	d.failed = true
	d.next.finish()
	d.stop()
	if errors.Is(err, errTooLarge) {
		d.x.unscannable(d.what + " that expands too far")
	} else {
		d.x.unscannable(d.what + " that is damaged")
	}
}

func (d *decoding) cleared() int64 {
	if d.failed {
		return d.raw.cleared()
	}
	return min(d.raw.cleared(), d.pump.cleared(d.next.cleared()))
}

func (d *decoding) finish() {
	d.raw.finish()
	if d.failed || d.raw.written == 0 {
		return
	}
	if err := d.pump.finish(); err != nil {
		d.fail(err)
	} else {
		d.next.finish()
	}
}

func (d *decoding) stop() {
	d.pump.stop()
	d.next.stop()
}

// frameHeader is a flag byte and a length, before each message of gRPC,
// gRPC-Web and Connect.
const frameHeader = 5

func isFramed(h http.Header) bool {
	v := h["Content-Type"]
	if len(v) == 0 {
		return false
	}
	is := func(prefix string) bool {
		return len(v[0]) >= len(prefix) && strings.EqualFold(v[0][:len(prefix)], prefix)
	}
	return is("application/grpc") && !is("application/grpc-web-text") || is("application/connect+")
}

func messageDecoder(h http.Header) decoder {
	return decoderFor(strings.ToLower(h.Get("Grpc-Encoding") + h.Get("Connect-Content-Encoding")))
}

// messages is the stage for gRPC. A complete message is cleared at once, since
// its sender may be waiting for the answer.
type messages struct {
	x    *scan
	read decoder
	text text

	header []byte
	// The current message: its stage, what that had been given before, where it
	// starts in the stream, and how much of it is to come.
	current             stage
	before, start, left int64
	written             int64
}

func (m *messages) write(b []byte) {
	for len(b) > 0 && m.x.err == nil {
		var n int
		if m.current == nil {
			n = min(len(b), frameHeader-len(m.header))
			if m.header = append(m.header, b[:n]...); len(m.header) == frameHeader {
				m.open(m.written + int64(n))
			}
		} else {
			n = int(min(int64(len(b)), m.left))
			m.current.write(b[:n])
			m.left -= int64(n)
		}
		b, m.written = b[n:], m.written+int64(n)
		if m.current != nil && m.left == 0 {
			m.finish()
		}
	}
}

func (m *messages) open(start int64) {
	flags := m.header[0]
	m.start, m.left = start, int64(binary.BigEndian.Uint32(m.header[1:]))
	m.current, m.before = &m.text, m.text.written
	switch {
	case flags&^0x83 != 0: // not gRPC after all
		m.start, m.left = start-frameHeader, 1<<62
		m.text.write(m.header)
	case flags&1 != 0 && m.read == nil:
		m.x.unscannable("a gRPC message in an unknown encoding")
	case flags&1 != 0:
		m.current, m.before = m.x.decoding("gRPC data", m.read, &shifted{&m.text, m.text.written}), 0
	}
	m.header = m.header[:0]
}

func (m *messages) cleared() int64 {
	if m.current == nil {
		return m.written - int64(len(m.header))
	}
	return m.start + max(0, m.current.cleared()-m.before)
}

func (m *messages) finish() {
	if m.current != nil {
		m.current.finish()
		m.stop()
	}
}

func (m *messages) stop() {
	if m.current != nil {
		m.current.stop()
		m.current = nil
	}
}

// shifted is a stage that had been given some bytes before.
type shifted struct {
	stage
	before int64
}

func (s *shifted) cleared() int64 { return s.stage.cleared() - s.before }
