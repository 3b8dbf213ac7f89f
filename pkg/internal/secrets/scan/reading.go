package scan

const esc = 0x1b

// reading is a text without its escapes and colour codes. It is decoded only as
// far as it is asked for, and knows where each character came from.
type reading struct {
	source []byte
	layers int // of escapes
	used   int
	text   []byte
	places []Span
	// starved is set once a character past the end of source was asked for.
	starved bool
}

func (r *reading) reset(source []byte, layers int) *reading {
	*r = reading{source: source, layers: layers, text: r.text[:0], places: r.places[:0]}
	return r
}

// has reports whether there is a character i, and decodes up to it.
func (r *reading) has(i int) bool { return i < len(r.text) || r.fill(i) }

func (r *reading) fill(i int) bool {
	for len(r.text) <= i && len(r.text) < maxToken {
		c, size := charAt(r.source[r.used:], r.layers)
		if c == esc {
			if n := colourAt(r.source[r.used:], r.layers); n > 0 {
				r.used += n
				continue
			} else if n == cutOff {
				size = 0
			}
		}
		if size == 0 {
			r.starved = true
			return false
		}
		r.text, r.places = append(r.text, c), append(r.places, Span{r.used, r.used + size})
		r.used += size
	}
	return i < len(r.text)
}

// at returns character i, or 0 past the end.
func (r *reading) at(i int) byte {
	if !r.has(i) {
		return 0
	}
	return r.text[i]
}

// spans appends where r.text[from:to] stands, for a source that starts at base.
func (r *reading) spans(out []Span, base, from, to int) []Span {
	for _, p := range r.places[from:to] {
		out = appendSpan(out, Span{base + p.From, base + p.To})
	}
	return out
}

// charAt decodes the first character of b under up to so many layers of
// escapes. Its size is 0 if b is empty.
func charAt(b []byte, layers int) (c byte, size int) {
	if len(b) == 0 {
		return 0, 0
	}
	if layers == 0 || class[b[0]]&(isPercent|isBackslash) == 0 {
		return b[0], 1
	}
	c, size = charAt(b, layers-1)
	if class[c]&(isPercent|isBackslash) == 0 {
		return c, size
	}
	escape := [6]byte{c}
	for i, end := 1, size; i < len(escape) && end < len(b); i++ {
		next, n := charAt(b[end:], layers-1)
		escape[i], end = next, end+n
		if e, n := escapeAt(escape[:i+1]); n > 0 {
			return e, end
		} else if n == 0 {
			break
		}
	}
	return c, size
}

// colourAt returns the size of the terminal control sequence that b starts
// with, or 0, or cutOff. It knows those of ECMA-48 that begin with ESC [, and
// the choice of a character set, with which terminfo ends a colour.
func colourAt(b []byte, layers int) int {
	_, size := charAt(b, layers)
	for i := range maxColour {
		c, n := charAt(b[size:], layers)
		size += n
		switch {
		case n == 0:
			return cutOff
		case i == 0 && c != '[' && c != '(', c < ' ', c > '~':
			return 0
		case i > 0 && c >= '@':
			return size
		}
	}
	return 0
}

// random reports whether b looks like a piece of a key in letters of both
// cases, and not like words, a path or a number.
func random(b []byte) bool {
	var upper, lower, inWords, run int
	for _, c := range b {
		if c < 'a' || c > 'z' {
			if run = 0; 'A' <= c && c <= 'Z' {
				upper++
			}
			continue
		}
		lower++
		if run++; run == 3 {
			inWords += 3
		} else if run > 3 {
			inWords++
		}
	}
	return upper > 0 && lower > 0 && 100*inWords < 58*len(b)
}
