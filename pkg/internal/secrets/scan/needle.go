package scan

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

// needle is one form in which a held secret can be written.
type needle struct {
	pair *Pair
	// text is the form, and standIn the same form of the stand-in.
	text, standIn []byte
	// whole is all of the form, where text is only its start.
	whole []byte
	// wraps is set for an encoding that may be broken into lines.
	wraps bool
	// In base64, the characters before and after text hold some bits of the
	// secret too.
	alphabet    string
	first, last edge
}

// edge is the stand-in's share of a character of base64.
type edge struct{ mask, bits byte }

const (
	stdAlphabet = alnum + "+/"
	urlAlphabet = alnum + "-_"
)

// forms returns a secret in plain, in hex, and in base64 at each alignment and
// in both alphabets. Escapes need no forms: match reads through them.
func forms(p *Pair) []*needle {
	standIn := bytes.Repeat([]byte("x"), len(p.Secret))
	copy(standIn, p.StandIn)
	list := []*needle{{pair: p, text: p.Secret, standIn: standIn}}
	add := func(n needle) {
		for _, other := range list {
			if bytes.Equal(other.text, n.text) {
				return
			}
		}
		n.pair, n.wraps = p, true
		list = append(list, &n)
		// A line may end within the first gram.
		if len(n.text) >= 5*gramSize {
			rest := n
			rest.text, rest.standIn, rest.first = n.text[gramSize:], n.standIn[gramSize:], edge{}
			list = append(list, &rest)
		}
	}
	text, other := hex.AppendEncode(nil, p.Secret), hex.AppendEncode(nil, standIn)
	add(needle{text: text, standIn: other})
	add(needle{text: bytes.ToUpper(text), standIn: bytes.ToUpper(other)})
	for i, enc := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		for shift := range 3 {
			text := enc.AppendEncode(nil, append(make([]byte, shift), p.Secret...))
			other := enc.AppendEncode(nil, append(make([]byte, shift), standIn...))
			before, bits := 8*shift, 8*(shift+len(standIn))
			from, to := (before+5)/6, bits/6
			n := needle{text: text[from:to], standIn: other[from:to], alphabet: []string{stdAlphabet, urlAlphabet}[i]}
			if before%6 != 0 {
				n.first = edge{0x3f >> (before % 6), sextet[other[from-1]]}
			}
			if bits%6 != 0 {
				n.last = edge{0x3f &^ (0x3f >> (bits % 6)), sextet[other[to]]}
			}
			add(n)
		}
	}
	return list
}

// match returns the size of the needle at the start of b, where any character
// may be escaped; or 0; or cutOff if b ends before that is clear. It calls each,
// if given, with the place in b of every character.
func (n *needle) match(b []byte, each func(i, at, size int)) int {
	at := 0
	for i := 0; i < len(n.text); i++ {
		if n.wraps && i > 0 && at < len(b) && class[b[at]]&isWord == 0 && !interrupts(n.text[i]) {
			at += wrapAt(b[at:])
		}
		if at == len(b) {
			return cutOff
		}
		size, chars := 1, 1
		if c := b[at]; c != n.text[i] || c == '%' || c == '\\' {
			if size, chars = spelled(b[at:], n.text[i:]); size <= 0 {
				return size
			}
		}
		if each != nil {
			each(i, at, size)
		}
		at += size
		i += chars - 1
	}
	return at
}

// spans returns where the needle that matches at b[at] stands, with the
// characters of base64 that it shares with its neighbours, and what match
// returns for all of it.
func (n *needle) spans(b []byte, at int) (spans []Span, size int) {
	if n.first.mask != 0 && at > 0 && class[b[at-1]]&isWord != 0 {
		spans = append(spans, Span{at - 1, at})
	}
	whole := needle{text: n.whole, wraps: true}
	size = whole.match(b[at:], func(i, from, size int) {
		if !isLineEnd(n.whole[i]) {
			spans = appendSpan(spans, Span{at + from, at + from + size})
		}
	})
	if last := len(spans) - 1; last >= 0 && n.last.mask != 0 {
		spans[last].To += len(leading(b[spans[last].To:], isWord, 1))
	}
	return spans, size
}

// spelled returns the size of the escape at the start of b, if it stands for
// the start of text, and how many bytes of text that is.
func spelled(b, text []byte) (size, chars int) {
	want := text[0]
	c, size := escapeAt(b)
	switch {
	case size > 0 && c == want && (want < utf8.RuneSelf || size < 6):
		return size, 1
	case size == cutOff:
		return cutOff, 0
	case b[0] == want, b[0] == '+' && want == ' ':
		return 1, 1
	case want >= utf8.RuneSelf && b[0] == '\\':
		return spelledRune(b, text)
	case size > 0 && (c == '%' || c == '\\'):
		if c, size = escapeTwiceAt(b); c == want || size == cutOff {
			return size, 1
		}
	}
	return 0, 0
}

func spelledRune(b, text []byte) (size, chars int) {
	r, chars := utf8.DecodeRune(text)
	var want []byte
	for _, unit := range utf16.AppendRune(nil, r) {
		want = hex.AppendEncode(append(want, `\u`...), []byte{byte(unit >> 8), byte(unit)})
	}
	n := min(len(b), len(want))
	switch {
	case !bytes.EqualFold(b[:n], want[:n]):
		return 0, 0
	case n < len(want):
		return cutOff, 0
	}
	return n, chars
}

// needles finds needles by how they begin.
type needles struct {
	byGram map[uint32][]*needle
	// byFirst lists needles by their first byte, and opening has each byte
	// that is among the first four of one.
	byFirst [256][]*needle
	opening [256]bool
	// wide is set if one of those is not ASCII.
	wide bool
}

func (ns *needles) add(n *needle, s *sieve) {
	if ns.byGram == nil {
		ns.byGram = map[uint32][]*needle{}
	}
	start := n.text[:gramSize]
	grams := []uint32{gramOf(start)}
	if bytes.IndexByte(start, ' ') >= 0 {
		grams = append(grams, gramOf(bytes.ReplaceAll(start, []byte(" "), []byte("+"))))
	}
	// The sieve marks only those escapes that can stand for a letter.
	for i, c := range start {
		if k := bytes.IndexByte([]byte(shortEscaped), c); k >= 0 {
			once := []byte{'\\', shortEscapes[k]}
			for _, escape := range [][]byte{once, append([]byte(`\`), once...), append([]byte(`\\`), once...)} {
				grams = append(grams, gramOf(slices.Concat(start[:i], escape, start[i+1:])))
			}
		}
		ns.opening[c], ns.wide = true, ns.wide || c >= utf8.RuneSelf
	}
	for _, gram := range grams {
		ns.byGram[gram] = append(ns.byGram[gram], n)
		s.add(gram)
	}
	ns.byFirst[start[0]] = append(ns.byFirst[start[0]], n)
}

// opens reports whether b starts with an escape that may be among the first
// characters of a needle.
func (ns *needles) opens(b []byte) bool {
	c, size := escapeAt(b)
	return size > 0 && (ns.opening[c] || c == '%') || b[0] == '\\' && ns.wide
}

// among tries each offset in a range, without the help of the sieve.
func (ns *needles) among(b []byte, from, to int, open bool) (_ *needle, at, size int) {
	for at = from; at < to; at++ {
		starts := [3]byte{b[at], b[at], b[at]}
		if c, size := escapeAt(b[at:]); size == cutOff && open {
			return cutOffEscape, at, cutOff
		} else if size > 0 {
			starts[1] = c
			if starts[2], size = escapeTwiceAt(b[at:]); size == cutOff && open {
				return cutOffEscape, at, cutOff
			}
		}
		for _, c := range slices.Compact(starts[:]) {
			if n, size := first(ns.byFirst[c], b[at:], open); n != nil {
				return n, at, size
			}
		}
		for c := utf8.RuneSelf; c < 256 && ns.wide && b[at] == '\\'; c++ {
			if n, size := first(ns.byFirst[c], b[at:], open); n != nil {
				return n, at, size
			}
		}
	}
	return nil, 0, 0
}

// cutOffEscape stands for whichever needle an unfinished escape may begin.
var cutOffEscape = new(needle)

func first(list []*needle, b []byte, open bool) (*needle, int) {
	for _, n := range list {
		size := n.match(b, nil)
		if open && size == len(b) && n.last.mask != 0 {
			size = cutOff
		}
		if size > 0 || size == cutOff && open {
			return n, size
		}
	}
	return nil, 0
}
