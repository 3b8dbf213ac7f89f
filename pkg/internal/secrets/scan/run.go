package scan

import "math/bits"

// A run is a stretch of base64 or hex. Decoding every run at every alignment
// would be slow, but secrets are text, and each character of a run shows by
// itself whether its share of the bits is fit for text. So one automaton finds
// the stretches that decode to text, at all alignments at once, and only those
// are decoded. Images, hashes and long identifiers have next to none.
const (
	minRun = 20 // characters of base64
	minHex = 24

	base64Found = 1 << (minRun - 1)
	hexStart    = 32
	hexFound    = 1 << (hexStart + minHex - 1)
)

// wordEnds returns the bits at which 17 set bits of word end. That is less than
// a run, but may be the rest of a short token that a line end has broken.
func wordEnds(word uint64) uint64 {
	two := word & (word << 1)
	four := two & (two << 2)
	eight := four & (four << 4)
	return eight & (eight << 8) & (word << 16)
}

// runEnds returns the bits at which minRun set bits of word end.
func runEnds(word uint64) uint64 {
	ends := wordEnds(word)
	return ends & (ends << (minRun - 17))
}

var sextet = func() (t [256]byte) {
	for i := range 64 {
		t[stdAlphabet[i]], t[urlAlphabet[i]] = byte(i), byte(i)
	}
	return t
}()

// textual has, for each character, the offsets at which it may stand in base64
// of text, and from hexStart on, in hex of text.
var textual = func() (t [256]uint64) {
	for c := range t {
		if class[c]&isWord == 0 {
			continue
		}
		v := sextet[c]
		fit := [4]bool{v >= ' '>>2 && v < 32 || v == '\n'>>2 || v == '\r'>>2 || v == esc>>2 || v == 0, v&8 == 0, v&2 == 0, true}
		for i := range minRun {
			if fit[i%4] {
				t[c] |= 1 << i
			}
		}
		for i := range minHex {
			if unhex[c] < 8 || unhex[c] < 16 && i%2 == 1 {
				t[c] |= 1 << (hexStart + i)
			}
		}
	}
	return t
}()

// run searches the run around v.b[at], and returns where it ends.
func (x *scan) run(v *view, at int) (end int) {
	from := at
	for from > 0 && class[v.b[from-1]]&isWord != 0 {
		from--
	}
	x.brokenStart(v, from)
	chars, end, lines := x.join(v, from, at)
	if len(chars) < minRun && (!v.open || end < len(v.b)) {
		return end
	}
	if v.depth == maxDepth {
		if n, _ := findText(chars, 0); n > 0 {
			x.unscannable(tooDeep)
		}
		return end
	}
	x.look(v, from, end)
	r := view{b: chars, depth: v.depth, open: v.open && end == len(v.b), clipped: v.clipped && end == len(v.b), cut: v.cut && from == 0}
	// The letter of an escaped line end is no part of a file.
	lead := 0
	if from > 0 && v.b[from-1] == '\\' && chars[0] != '/' {
		lead = 1
	}
	if c := encodedContainer(chars[lead:]); c != nil && !r.cut {
		x.unpack(v, from+lead, c, true)
	}

	r.opaque = from < v.covered // the file is searched for those within it
	x.enter(lines)
	defer x.leave()
	var done [6]int // for each alignment, how far it has been decoded
	for at := 0; at+minRun <= len(chars); {
		at += skipNoise(chars[at:])
		at = x.texts(&r, at, min(len(chars), at+4*stride), &done)
	}
	if r.open {
		// The end may be a stretch that is still too short to be noticed.
		for start := max(0, len(chars)-minHex); start < min(len(chars)-5, max(0, len(chars)-minHex)+4); start++ {
			x.tail(&r, start, done[start%4], &inBase64)
			x.tail(&r, start, done[4+start%2], &inHex)
		}
	}
	return end
}

// texts searches each stretch of text that shows within r.b[from:to], and returns
// where to go on.
func (x *scan) texts(r *view, from, to int, done *[6]int) (next int) {
	var state uint64
	for i := from; ; {
		var n int
		if n, state = findText(r.b[i:to], state); n == 0 {
			break
		}
		i += n
		end := 0
		if start := i - minRun; state&base64Found != 0 && start >= done[start%4] {
			end = x.stretch(r, start, &inBase64)
			done[start%4] = end
		}
		if start := i - minHex; state&hexFound != 0 && start >= done[4+start%2] {
			done[4+start%2] = x.stretch(r, start, &inHex)
		}
		// Only filler is base64 of text in two alignments for so long.
		if end > i+4*stride {
			return end - 2*stride
		}
	}
	if to == len(r.b) {
		return to
	}
	return to - minHex
}

// findText returns how many characters it takes until a stretch of text has
// been seen, or 0.
func findText(chars []byte, state uint64) (int, uint64) {
	for i, c := range chars {
		state = (state<<1 | (1 | 1<<hexStart)) & textual[c]
		if state&(base64Found|hexFound) != 0 {
			return i + 1, state
		}
	}
	return 0, state
}

// join returns the run that starts at from, without its line breaks.
func (x *scan) join(v *view, from, at int) (chars []byte, end int, lines origin) {
	b, joined := v.b, x.joined[v.depth][:0]
	for end = at; ; from = end {
		end += x.wordLength(b[end:])
		chars = b[from:end]
		if x.locating {
			lines.add(Span{from, end}, end-from)
		}
		wrap := 0
		if len(chars) >= minRun {
			wrap = wrapAt(b[end:])
		}
		if wrap == 0 {
			break
		}
		joined = append(joined, chars...)
		end += wrap
	}
	if len(joined) > 0 {
		chars = append(joined, chars...)
		x.joined[v.depth] = chars
	}
	return chars, end, lines
}

// wordLength returns how many characters of a word b starts with.
func (x *scan) wordLength(b []byte) int {
	n := len(leading(b, isWord, 2*stride))
	if n < 2*stride {
		return n
	}
	var buf [8]marks
	for n < len(b) {
		for _, m := range x.sieve.next(b[n:], buf[:]) {
			if n += bits.TrailingZeros64(^m.word); ^m.word != 0 {
				return n
			}
		}
	}
	return n
}

type encoding struct {
	group  int // characters that decode together
	size   int // bytes that they stand for
	offset int // of its bits in textual
	decode func(out, chars []byte) []byte
}

var (
	inBase64 = encoding{4, 3, 0, decodeBase64}
	inHex    = encoding{2, 1, hexStart, decodeHex}
)

// stretch decodes the text that starts at r.b[start], with one group more on
// each side, searches it, and returns where it ends.
func (x *scan) stretch(r *view, start int, e *encoding) (end int) {
	for end = start; end < len(r.b) && textual[r.b[end]]>>(e.offset+(end-start)&(e.group-1))&1 != 0; {
		end++
	}
	if start >= e.group {
		start -= e.group
	}
	x.decode(r, start, min(len(r.b), end+1), e)
	return end
}

func (x *scan) tail(r *view, start, done int, e *encoding) {
	if done < len(r.b) {
		x.decode(r, start, len(r.b), e)
	}
}

func (x *scan) decode(r *view, from, to int, e *encoding) {
	x.decoded[r.depth] = e.decode(x.decoded[r.depth][:0], r.b[from:to])
	last := to == len(r.b)
	part := view{b: x.decoded[r.depth], depth: r.depth + 1, open: r.open && last, clipped: r.clipped && last, cut: r.cut && from < e.group, opaque: r.opaque}
	x.searchDecoded(part, origin{source: Span{from, to}, group: e.group, size: e.size})
}

// decodeBase64 reads both alphabets, and needs no padding.
func decodeBase64(out, chars []byte) []byte {
	for ; len(chars) >= 4; chars = chars[4:] {
		v := uint(sextet[chars[0]])<<18 | uint(sextet[chars[1]])<<12 | uint(sextet[chars[2]])<<6 | uint(sextet[chars[3]])
		out = append(out, byte(v>>16), byte(v>>8), byte(v))
	}
	for i := 1; i < len(chars); i++ {
		out = append(out, sextet[chars[i-1]]<<(2*i)|sextet[chars[i]]>>(6-2*i))
	}
	return out
}

// decodeHex gives a byte that is not text for a pair that is not hex.
func decodeHex(out, chars []byte) []byte {
	for ; len(chars) >= 2; chars = chars[2:] {
		out = append(out, unhex[chars[0]]<<4|unhex[chars[1]])
	}
	return out
}
