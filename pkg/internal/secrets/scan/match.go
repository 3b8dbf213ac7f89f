package scan

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// escapeLeads are the characters with which an escape or an entity starts.
	escapeLeads = `%\&`
	// maxGaps is how many colour codes, line breaks and runs of zeros may stand
	// between two characters of a secret.
	maxGaps = 8
)

// matcher compares a needle with a text in which any character may be escaped
// or widened, with colour codes between any two.
type matcher struct {
	// open says that more of the text may follow.
	open bool
	// wraps lets line breaks stand between characters.
	wraps    bool
	caseless bool
	// literal reads no escapes.
	literal bool
	// inName ignores the case of encoded forms and of words too: a name has lost its own.
	inName bool
	// most, if not 0, is how much of a needle is compared.
	most int
}

// verbatim has the bytes that can only stand for themselves.
var verbatim = func() (t [256]bool) {
	for c := range byte(utf8.RuneSelf) {
		t[c] = !bytes.Contains([]byte(escapeLeads+"+\x00\x1b\r\n"), []byte{c})
	}
	return t
}()

// of returns the matcher for a kind of form.
func (m matcher) of(kind formKind) matcher {
	m.wraps, m.caseless = m.wraps || kind != asText, m.inName || kind == asText
	return m
}

// match returns the size of the needle at the start of b; or 0; or, if open,
// cutOff if b ends before that is clear. It calls each, if given, with the place
// in b of every character.
func (m matcher) match(n *needle, b []byte, each func(i, at, size int)) int {
	if m = m.of(n.form.kind); n.word {
		m.caseless = m.inName
	}
	text := n.text
	if m.most > 0 {
		text = head(text, m.most)
	}
	if m.literal = n.ambiguous; m.literal {
		m.literal = m.advance(b, 0, text, 0, nil) != 0
	}
	return m.advance(b, 0, text, 0, each)
}

// advance matches text[i:] at b[at], and returns where it ends, or 0, or cutOff.
func (m matcher) advance(b []byte, at int, text []byte, i int, each func(i, at, size int)) int {
	for i < len(text) {
		if at < len(b) && i > 0 && !verbatim[b[at]] {
			at += m.gap(b[at:], text[i])
		}
		size, chars := 1, 1
		switch {
		case at == len(b) && m.open:
			return cutOff
		case at == len(b):
			return 0
		case verbatim[b[at]] && text[i] < utf8.RuneSelf:
			if !m.same(rune(b[at]), rune(text[i])) {
				return 0
			}
		default:
			if size, chars = m.spelled(b[at:], text[i:]); size <= 0 {
				return size
			}
		}
		if each != nil {
			each(i, at, size)
		}
		at, i = at+size, i+chars
	}
	return at
}

func (m matcher) same(got, want rune) bool {
	return got == want || m.caseless && unicode.ToLower(got) == unicode.ToLower(want)
}

// gap returns the size of what b starts with that is no character, where want
// is the next one. A colour code that is cut off takes all of b.
func (m matcher) gap(b []byte, want byte) (size int) {
	for range maxGaps {
		rest, n := b[size:], 0
		if len(rest) == 0 || verbatim[rest[0]] {
			break
		}
		if c, _ := charAt(rest, 2); c == esc && want != esc {
			if n = colourAt(trimCutOff(rest), 2); n == cutOff {
				return len(b)
			}
		} else if c == 0 && want != 0 {
			n = zerosAt(rest)
		} else if m.wraps && !interrupts(want) {
			n = wrapAt(rest)
		}
		if size += n; n == 0 {
			break
		}
	}
	return size
}

// zerosAt returns the size of the zeros that b starts with, plain or escaped,
// unless they are more than UTF-32 has between two characters.
func zerosAt(b []byte) (size int) {
	for range maxZeros + 1 {
		c, n := charAt(b[size:], 2)
		if c != 0 || n == 0 {
			return size
		}
		size += n
	}
	return 0
}

// spelled returns the size of what b starts with, if that stands for the start
// of text, and how many bytes of text that is.
func (m matcher) spelled(b, text []byte) (size, chars int) {
	want := text[0]
	if want >= utf8.RuneSelf {
		if size, chars = m.spelledRune(b, text); size != 0 {
			return size, chars
		}
	}
	if !m.literal {
		if size, chars = m.escaped(b, text); size != 0 {
			return size, chars
		}
	}
	if b[0] == want || b[0] == '+' && want == ' ' {
		return 1, 1
	}
	return 0, 0
}

// escaped is spelled for escapes and entities, each up to twice over.
func (m matcher) escaped(b, text []byte) (size, chars int) {
	want, width := utf8.DecodeRune(text)
	r, size := entityAt(b)
	if size > 0 && r == '&' {
		if inner, end := entityAfter(b, size); end > 0 && m.same(inner, want) || end == cutOff && m.open {
			return end, width
		}
	}
	if size > 0 && m.same(r, want) || size == cutOff && m.open {
		return size, width
	}
	is := func(c byte) bool { return c == text[0] || c < utf8.RuneSelf && m.same(rune(c), want) }
	c, size := escapeAt(b)
	if size > 0 && is(c) && (c < utf8.RuneSelf || size < 6) || size == cutOff && m.open {
		return size, 1
	}
	if size > 0 && (c == '%' || c == '\\') {
		if c, size = escapeTwiceAt(b); size > 0 && is(c) || size == cutOff && m.open {
			return size, 1
		}
	}
	return 0, 0
}

// spelledRune is spelled for a character beyond ASCII: in UTF-8, UTF-16, UTF-32 or JSON.
func (m matcher) spelledRune(b, text []byte) (size, chars int) {
	r, chars := utf8.DecodeRune(text)
	if chars == 1 {
		return 0, 0
	}
	cases := []rune{r}
	if m.caseless {
		cases = append(cases, unicode.ToUpper(r), unicode.ToLower(r))
	}
	for _, r := range cases {
		var inJSON []byte
		for _, unit := range utf16.AppendRune(nil, r) {
			inJSON = hex.AppendEncode(append(inJSON, `\u`...), []byte{byte(unit >> 8), byte(unit)})
		}
		for i, want := range append([][]byte{inJSON, []byte(string(r))}, wideForms(string(r))...) {
			want = bytes.Trim(want, "\x00")
			n := min(len(b), len(want))
			if !bytes.Equal(b[:n], want[:n]) && (i > 0 || !bytes.EqualFold(b[:n], want[:n])) {
				continue
			}
			if n == len(want) {
				return n, chars
			} else if m.open {
				return cutOff, 0
			}
		}
	}
	return 0, 0
}

// wideForms returns text in UTF-16LE, UTF-32LE, UTF-16BE and UTF-32BE.
func wideForms(text string) (list [][]byte) {
	runes := []rune(text)
	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		in16, in32 := make([]byte, 0, 4*len(runes)), make([]byte, 0, 4*len(runes))
		for _, unit := range utf16.Encode(runes) {
			in16 = order.AppendUint16(in16, unit)
		}
		for _, r := range runes {
			in32 = order.AppendUint32(in32, uint32(r))
		}
		list = append(list, in16, in32)
	}
	return list
}

// readings has a bit for each ASCII character that a place in a text may stand for.
type readings [2]uint64

func (rs *readings) add(r rune, caseless bool) {
	if r < utf8.RuneSelf {
		rs[r>>6] |= 1 << (r & 63)
		if caseless && 'a' <= r|0x20 && r|0x20 <= 'z' {
			rs[1] |= 1 << ((r ^ 0x20) & 63)
		}
	}
}

// read adds what the start of b may stand for, and reports whether b ends before that is clear.
func (rs *readings) read(b []byte, caseless bool) (cut bool) {
	if len(b) == 0 {
		return true
	}
	rs.add(rune(b[0]), caseless)
	note := func(r rune, size int) {
		if cut = cut || size == cutOff; size > 0 {
			rs.add(r, caseless)
		}
	}
	switch b[0] {
	case '+':
		rs.add(' ', false)
	case '%', '\\':
		c, size := escapeAt(b)
		if note(rune(c), size); c == '%' || c == '\\' {
			c, size = escapeTwiceAt(b)
			note(rune(c), size)
		}
		fallthrough
	case '&':
		r, size := entityAt(b)
		if note(r, size); r == '&' {
			note(entityAfter(b, size))
		}
	}
	return cut
}
