package scan

import (
	"bytes"
	"slices"
)

// hides reports whether b starts with an escape that could keep the sieve from
// seeing a secret.
func (x *scan) hides(b []byte) bool {
	c, size := escapeAt(b)
	return size > 0 && x.detectors.opening[c]
}

// How far around an escape or a colour code the text is decoded.
const before, behind = 2 * surroundings, 320

// escapes searches the stretch around the escape at v.b[at] with its escapes
// removed, and returns where that stretch ends.
func (x *scan) escapes(v *view, at, done int) (end int) {
	b := v.b
	inWord := func(i int) bool { return class[b[i]]&(isWord|isPercent|isBackslash) != 0 }
	from := max(0, at-before)
	for from > max(done-before, 0) && inWord(from-1) {
		from--
	}
	for i, end := at, at+behind; ; end += end - from {
		for ; i < len(b) && (i < end || inWord(i)); i++ {
			if class[b[i]]&(isPercent|isBackslash) != 0 && x.hides(b[i:]) {
				end = max(end, i+behind)
			}
			end = max(end, i+1)
		}
		if end = min(end, len(b)); v.depth == maxDepth {
			x.unscannable(tooDeep)
			return end
		}
		covered := min(max(v.covered, from), end)
		out, _ := unescape(x.decoded[v.depth][:0], b[from:covered], end-from)
		// A file that stands there unescaped would only be damaged in this view.
		binary := slices.ContainsFunc(b[covered:end], func(c byte) bool { return c < '\t' })
		part := view{covered: len(out), opaque: v.opaque || binary}
		part.b, _ = unescape(out, b[covered:end], end-from)
		var o origin
		if x.locating {
			o.addEscaped(b, from, covered)
			o.addEscaped(b, covered, end)
		}
		if x.window(v, from, end, part, o) {
			return end
		}
	}
}

// window searches part, which is decoded from v.b[from:end]. It returns false if
// that ends in the middle of a secret, and a wider window would not.
func (x *scan) window(v *view, from, end int, part view, o origin) bool {
	x.look(v, from, end)
	x.decoded[v.depth] = part.b
	last := end == len(v.b)
	part.depth, part.cut = v.depth+1, from > 0 || v.cut
	part.open, part.clipped = v.open && last, v.clipped || !last
	starved := x.starved
	x.starved = false
	x.searchDecoded(part, o)
	enough := last || !x.starved
	x.starved = starved || last && x.starved
	return enough
}

// colours searches the stretches around terminal colour codes without them.
func (x *scan) colours(v *view) {
	b := v.b
	next := func(from, to int) int { // the first code in b[from:to], or to
		for from < to {
			i := bytes.IndexByte(b[from:to], esc)
			if i < 0 {
				break
			}
			if from += i; colourAt(b[from:], 0) > 0 {
				return from
			}
			from++
		}
		return to
	}
	for at := next(0, len(b)); at < len(b) && x.err == nil; at = next(at, len(b)) {
		code := at + colourAt(b[at:], 0)
		// Binary data has a code by chance, but not with text beside it.
		if !isText(b[max(0, at-gramSize):at]) && !isText(head(b[code:], gramSize)) {
			at = code
			continue
		}
		if v.depth == maxDepth {
			x.unscannable(tooDeep)
			return
		}
		from := max(0, at-lookBack)
		for end := code + behind; ; end += end - from {
			var o origin
			out, done := x.decoded[v.depth][:0], from
			for done < min(end, len(b)) {
				to := next(done, min(end, len(b)))
				if out = append(out, b[done:to]...); x.locating {
					o.add(Span{done, to}, to-done)
				}
				if done = to; to < min(end, len(b)) {
					done += colourAt(b[to:], 0)
					end = max(end, done+behind)
				}
			}
			if i := bytes.LastIndexByte(out, esc); i >= 0 && colourAt(out[i:], 0) == cutOff {
				out = out[:i]
			}
			if x.window(v, from, done, view{b: out, opaque: true}, o) {
				at = done
				break
			}
		}
	}
}

func isTextByte(c byte) bool { return c-' ' < 95 || c == '\t' || c == esc || isLineEnd(c) }

func isText(b []byte) bool {
	for _, c := range b {
		if !isTextByte(c) {
			return false
		}
	}
	return true
}

// utf16 searches each stretch in which ASCII and zeros take turns.
func (x *scan) utf16(v *view) {
	b := v.b
	for at, done := 0, 0; x.err == nil; {
		i := bytes.IndexByte(b[at:], 0)
		if at += i; i < 0 || at+5 > len(b) {
			return
		}
		if b[at+2]|b[at+4] != 0 || !isTextByte(b[at+1]) || !isTextByte(b[at+3]) {
			// The shortest secret has zeros enough to be noticed further on.
			for at += 3; at+8 <= len(b) && string(b[at:at+8]) == fileGap; {
				at += 7
			}
			continue
		}
		for at >= done+2 && b[at-2] == 0 && isTextByte(b[at-1]) {
			at -= 2
		}
		from, low := at, 1 // low is the place of the ASCII byte in a unit
		if at > done && isTextByte(b[at-1]) {
			from, low = at-1, 0
		}
		out, end := narrow(x.decoded[min(v.depth, maxDepth)][:0], b, from, low)
		at, done = end, end
		last := end+2 > len(b)
		if v.depth == maxDepth {
			if len(out) >= minRun {
				x.unscannable(tooDeep)
			}
		} else if len(out) >= MinHeld || last {
			x.look(v, from, end)
			x.decoded[v.depth] = out
			part := view{b: out, depth: v.depth + 1, open: v.open && last, clipped: v.clipped && last, cut: v.cut && from < 2, opaque: v.opaque}
			x.searchDecoded(part, origin{source: Span{from, end}, group: 2, size: 1})
		}
	}
}

// narrow appends a byte for each unit of UTF-16 from b[from] on, until ASCII
// has become rare, and returns where that is.
func narrow(out, b []byte, from, low int) (_ []byte, end int) {
	const mostOthers = 8
	end = from
	for i := from; i+1 < len(b) && i-end <= 2*mostOthers; i += 2 {
		if c := b[i+low]; b[i+1-low] == 0 && isTextByte(c) {
			out, end = append(out, c), i+2
		} else {
			out = append(out, 0xff)
		}
	}
	out = out[:(end-from)/2]
	// Big-endian text behind an ASCII byte was taken for little-endian.
	if low == 0 && end < len(b) && isTextByte(b[end]) {
		return append(out, b[end]), end + 1
	}
	return out, end
}
