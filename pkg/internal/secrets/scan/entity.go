package scan

import (
	"bytes"
	"encoding/xml"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// maxEntity is the longest name or number of an HTML entity.
const maxEntity = 20

// asciiEntities has the names that HTML 5 gives to ASCII.
var asciiEntities = map[rune]string{
	'\t': "Tab", '\n': "NewLine", '!': "excl", '"': "quot QUOT", '#': "num", '$': "dollar", '%': "percnt", '&': "amp AMP",
	'\'': "apos", '(': "lpar", ')': "rpar", '*': "ast midast", '+': "plus", ',': "comma", '.': "period", '/': "sol",
	':': "colon", ';': "semi", '<': "lt LT", '=': "equals", '>': "gt GT", '?': "quest", '@': "commat", '[': "lsqb lbrack",
	'\\': "bsol", ']': "rsqb rbrack", '^': "Hat", '_': "lowbar UnderBar", '`': "grave DiacriticalGrave", '{': "lcub lbrace",
	'|': "verbar vert VerticalLine", '}': "rcub rbrace",
}

type entityTable struct {
	// runes has each name, and 0 for each start of one.
	runes map[string]rune
	names map[rune][]string
}

// entities are those above, and HTML 4's.
var entities = sync.OnceValue(func() entityTable {
	t := entityTable{map[string]rune{}, map[rune][]string{}}
	for name, text := range xml.HTMLEntity {
		r, _ := utf8.DecodeRuneInString(text)
		t.names[r] = []string{name}
	}
	for r, names := range asciiEntities {
		t.names[r] = strings.Fields(names)
	}
	for r, names := range t.names {
		for _, name := range names {
			for i := range name {
				t.runes[name[:i]] += 0
			}
			t.runes[name] = r
		}
	}
	return t
})

// entityAt decodes the HTML entity that b starts with, whose own characters may
// be escaped, as in JSON. Its size is 0 if there is none, or cutOff.
func entityAt(b []byte) (r rune, size int) {
	if c, size := charAt(b, 1); c == '&' {
		return entityAfter(b, size)
	}
	return 0, 0
}

// entityAfter is entityAt for an entity whose ampersand ends at b[at].
func entityAfter(b []byte, at int) (r rune, end int) {
	// Most ampersands stand before a word that no semicolon ends.
	if word := at + len(leading(b[at:], isAlnum, maxEntity)); word < len(b) && b[word] != ';' && b[word] != '#' && !isCode(b[word]) {
		return 0, 0
	}
	var buf [maxEntity]byte
	for name := buf[:0]; len(name) < maxEntity; {
		if at == len(b) {
			return 0, cutOff
		}
		c, size := escapeAt(b[at:])
		switch size {
		case cutOff:
			return 0, cutOff
		case 0:
			c, size = b[at], 1
		}
		if at += size; c == ';' && r != 0 {
			return r, at
		}
		name = append(name, c)
		var possible bool
		if r, possible = entityNamed(name); !possible {
			break
		}
	}
	return 0, 0
}

// entityNamed returns the character of a name or a number, or 0, and whether
// any starts that way.
func entityNamed(name []byte) (r rune, possible bool) {
	if name[0] != '#' {
		r, possible = entities().runes[string(name)]
		return r, possible
	}
	digits, base := name[1:], rune(10)
	if len(digits) > 0 && digits[0]|0x20 == 'x' {
		digits, base = digits[1:], 16
	}
	for _, c := range digits {
		if r = r*base + rune(unhex[c]); rune(unhex[c]) >= base || r > utf8.MaxRune {
			return 0, false
		}
	}
	return r, true
}

// appendEntityGrams appends the gram of each entity that stands for r.
func appendEntityGrams(grams []uint32, r rune) []uint32 {
	decimal, inHex := "#"+strconv.Itoa(int(r)), strconv.FormatInt(int64(r), 16)[:1]
	upper := strings.ToUpper(inHex)
	for _, names := range [][]string{
		{decimal, "#0" + decimal[1:2], "#00", "#x0", "#X0", "#x" + inHex, "#X" + inHex, "#x" + upper, "#X" + upper}, entities().names[r],
	} {
		for _, name := range names {
			gram := [gramSize]byte{'&', ';', ';', ';'}
			copy(gram[1:], name)
			grams = append(grams, gramOf(gram[:]))
		}
	}
	return grams
}

// trimEntityStart removes the start of an entity that is too short to have a gram.
func trimEntityStart(b []byte) []byte {
	from := max(0, len(b)-gramSize+1)
	if i := bytes.IndexByte(b[from:], '&'); i >= 0 {
		return b[:from+i]
	}
	return b
}

// appendEntity appends c as an entity of just that size, if there is one.
func appendEntity(out []byte, c byte, size int) (_ []byte, ok bool) {
	number := strconv.Itoa(int(c))
	zeros := size - len("&#;") - len(number)
	if zeros < 0 || c >= utf8.RuneSelf {
		return out, false
	}
	return append(out, "&#"+strings.Repeat("0", zeros)+number+";"...), true
}
