package scan

import "strings"

var unhex = func() (t [256]byte) {
	for i := range t {
		t[i] = 0xff
	}
	for i, c := range []byte("0123456789abcdef") {
		t[c] = byte(i)
	}
	for i, c := range []byte("ABCDEF") {
		t[c] = byte(10 + i)
	}
	return t
}()

const (
	shortEscapes = `"'\/nrtbf`
	shortEscaped = "\"'\\/\n\r\t\b\f"
	// cutOff is the size of an escape that the end of the text interrupts.
	cutOff = -1
)

// escapeAt decodes the %XX, \xXX, \u00XX or short escape that b starts with.
// Its size is 0 if there is none.
func escapeAt(b []byte) (c byte, size int) {
	lead := 1
	switch {
	case b[0] == '%':
	case b[0] != '\\':
		return 0, 0
	case len(b) == 1:
		return 0, cutOff
	case b[1] == 'x':
		lead = 2
	case b[1] == 'u':
		lead = 4
		if !strings.HasPrefix("00", string(b[2:min(4, len(b))])) {
			return 0, 0
		}
	default:
		if i := strings.IndexByte(shortEscapes, b[1]); i >= 0 {
			return shortEscaped[i], 2
		}
		return 0, 0
	}
	for i := lead; i < lead+2; i++ {
		if i >= len(b) {
			return 0, cutOff
		}
		if unhex[b[i]] > 15 {
			return 0, 0
		}
		c = c<<4 | unhex[b[i]]
	}
	return c, lead + 2
}

// unescape appends b with one layer of escapes removed, until out has most
// bytes. It returns how much of b that took.
func unescape(out, b []byte, most int) (_ []byte, used int) {
	for used < len(b) && len(out) < most {
		c, size := b[used], 1
		if class[c]&(isPercent|isBackslash) != 0 {
			if e, n := escapeAt(b[used:]); n > 0 {
				c, size = e, n
			}
		}
		out = append(out, c)
		used += size
	}
	return out, used
}

// escapeTwiceAt decodes an escape whose own characters are escaped, as in a URL
// within a URL or JSON within JSON.
func escapeTwiceAt(b []byte) (c byte, size int) {
	var once [6]byte
	for i := range once {
		if size == len(b) {
			return 0, cutOff
		}
		c, n := escapeAt(b[size:])
		switch n {
		case cutOff:
			return 0, cutOff
		case 0:
			c, n = b[size], 1
		}
		once[i], size = c, size+n
		if c, n = escapeAt(once[:i+1]); n > 0 {
			return c, size
		} else if n == 0 {
			break
		}
	}
	return 0, 0
}

// trimCutOff removes an escape that what follows b may yet complete.
func trimCutOff(b []byte) []byte {
	for i := max(0, len(b)-6); i < len(b); i++ {
		if class[b[i]]&(isPercent|isBackslash) == 0 {
			continue
		}
		if _, size := escapeTwiceAt(b[i:]); size == cutOff {
			return b[:i]
		}
	}
	return b
}

// maxWrap bounds a line break with the indentation after it.
const maxWrap = 32

// wrapAt returns the size of the line break, plain or escaped, that b starts
// with, and of the indentation after it.
func wrapAt(b []byte) (size int) {
	for size < min(len(b), maxWrap) {
		c, n := b[size], 1
		if c == '\\' && size+1 < len(b) && b[size+1] == '\\' {
			c, n = escapeAt(b[size+1:]) // JSON within JSON
			n++
		} else if c == '\\' || c == '%' {
			c, n = escapeAt(b[size:])
		}
		if c != '\n' && c != '\r' && (size == 0 || c != ' ' && c != '\t') {
			break
		}
		size += n
	}
	return size
}
