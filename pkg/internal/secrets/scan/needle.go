package scan

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"unicode/utf8"
)

// needle is one form in which a held secret can be written.
type needle struct {
	secret *heldSecret
	text   []byte
	form   form
	// In base64, the characters before and after text hold some bits of the
	// secret too.
	first, last edge
	// word says that the text could be an ordinary word, so its case has to match.
	word bool
	// ambiguous says that the text has a character with which escapes start.
	ambiguous bool
}

// edge is a text's share of a character of base64.
type edge struct{ mask, bits byte }

// form is an encoding of a secret. Escapes need no forms: match reads through them.
type form struct {
	kind formKind
	// shift is how many bytes stand before the secret in its first group of base64.
	shift uint8
	// rest leaves out the first gram, within which a line may end.
	rest bool
}

type formKind uint8

const (
	asText formKind = iota
	asHex
	asUpperHex
	asBase64
	asBase64URL
)

const (
	stdAlphabet = alnum + "+/"
	urlAlphabet = alnum + "-_"
	// minCaseless is the length from which a secret without a digit is taken for no word.
	minCaseless = 2 * MinHeld
)

func (f form) encode(b []byte) (text []byte, first, last edge) {
	switch f.kind {
	case asText:
		text = b
	case asHex:
		text = hex.AppendEncode(nil, b)
	case asUpperHex:
		text = bytes.ToUpper(hex.AppendEncode(nil, b))
	case asBase64, asBase64URL:
		enc := base64.RawStdEncoding
		if f.kind == asBase64URL {
			enc = base64.RawURLEncoding
		}
		all := enc.AppendEncode(nil, append(make([]byte, f.shift), b...))
		before, bits := 8*int(f.shift), 8*(int(f.shift)+len(b))
		from, to := (before+5)/6, bits/6
		if text = all[from:to]; before%6 != 0 {
			first = edge{0x3f >> (before % 6), sextet[all[from-1]]}
		}
		if bits%6 != 0 {
			last = edge{0x3f &^ (0x3f >> (bits % 6)), sextet[all[to]]}
		}
	}
	if f.rest {
		return text[gramSize:], edge{}, last
	}
	return text, first, last
}

var encodedForms = []form{
	{kind: asHex}, {kind: asUpperHex}, {kind: asBase64}, {kind: asBase64, shift: 1}, {kind: asBase64, shift: 2},
	{kind: asBase64URL}, {kind: asBase64URL, shift: 1}, {kind: asBase64URL, shift: 2},
}

// forms returns a secret in plain, in hex, and in base64 at each alignment and
// in both alphabets.
func forms(s *heldSecret) []*needle {
	list := []*needle{{
		secret: s, text: s.text, word: len(s.text) < minCaseless && !hasDigit(s.text), ambiguous: bytes.ContainsAny(s.text, escapeLeads),
	}}
	for _, f := range encodedForms {
		n := needle{secret: s, form: f}
		n.text, n.first, n.last = f.encode(s.text)
		if slices.ContainsFunc(list, func(other *needle) bool { return bytes.Equal(other.text, n.text) }) {
			continue
		}
		if list = append(list, &n); len(n.text) >= 5*gramSize {
			rest := n
			rest.text, rest.first, rest.form.rest = n.text[gramSize:], edge{}, true
			list = append(list, &rest)
		}
	}
	return list
}

// grams returns what the sieve has to mark so that the needle is tried wherever
// it stands, however its first characters are written.
func (n *needle) grams() (grams []uint32) {
	add := func(parts ...string) {
		var gram [gramSize]byte
		size := 0
		for _, part := range parts {
			size += copy(gram[size:], part)
		}
		grams = append(grams, gramOf(gram[:]))
	}
	lead := head(n.text, gramSize*utf8.UTFMax)
	if add(string(lead)); n.form.rest {
		return grams
	}
	lower := bytes.ToLower(lead)
	starts := [][]byte{lead}
	if n.form.kind == asText && !n.word {
		add(string(bytes.ToUpper(lower[:1])), string(lower[1:]))
		starts = append(starts, lower, bytes.ToUpper(lead))
	}
	// Each gram makes ordinary text dearer, so unlikely pairs of disguises get none.
	for variant, lead := range starts {
		start := string(lead)
		add(start)
		add(string(bytes.ReplaceAll(lead, []byte(" "), []byte("+"))))
		for i, wide := range wideForms(start) {
			if in16 := i%2 == 0; in16 || variant == 0 && n.form.kind == asText {
				add(string(bytes.TrimLeft(wide, "\x00")))
			}
		}
		for i, r := range start {
			if i >= gramSize {
				break
			}
			sign := class[start[i]]&isAlnum == 0
			if sign {
				add(start[:i], "&amp")
			}
			if sign || n.form.kind == asText && (i == 0 || variant == 0) {
				grams = appendEntityGrams(grams, r)
			}
			// The sieve marks only those escapes that can stand for a letter.
			if k := bytes.IndexByte([]byte(shortEscaped), start[i]); k >= 0 {
				for _, slashes := range []string{`\`, `\\`, `\\\`} {
					add(start[:i], slashes, shortEscapes[k:k+1], start[i+1:])
				}
			}
			if i > 0 && variant == 0 && n.form.kind == asText {
				add(start[:i], "\x1b(B")
				for _, c := range "0123456789;?mK" {
					add(start[:i], "\x1b[", string(c))
				}
			}
		}
	}
	slices.Sort(grams)
	return slices.Compact(grams)
}

// spans returns where the needle that matches at b[at] stands, with the
// characters of base64 that it shares with its neighbours, and what match
// returns for all of it.
func (n *needle) spans(b []byte, at int, m matcher) (spans []Span, size int) {
	if n.first.mask != 0 && at > 0 && class[b[at-1]]&isWord != 0 {
		spans = append(spans, Span{at - 1, at})
	}
	m.most = 0
	size = m.match(n, b[at:], func(i, from, size int) {
		if !isLineEnd(n.text[i]) {
			spans = appendSpan(spans, Span{at + from, at + from + size})
		}
	})
	if last := len(spans) - 1; last >= 0 && n.last.mask != 0 {
		spans[last].To += len(leading(b[spans[last].To:], isWord, 1))
	}
	return spans, size
}
