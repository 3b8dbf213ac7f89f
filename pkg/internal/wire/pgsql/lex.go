package pgsql

import "strings"

type kind uint8

const (
	word    kind = iota // unquoted, so perhaps a keyword
	name                // quoted, or placed where no keyword can be
	literal             // a string or a number
	symbol              // one character, or a parameter such as $1
	broken              // unterminated, or a name with Unicode escapes
)

// maxName is the length to which the server cuts an identifier.
const maxName = 63

type token struct {
	// value is a word in lower case, a name or plain string without its quotes, or a symbol.
	value      string
	start, end int32
	kind       kind
}

// lexer follows PostgreSQL's own, with standard_conforming_strings on and an
// encoding in which no character contains an ASCII byte.
type lexer struct {
	text string
	at   int
}

func (l *lexer) next() (t token, ok bool) {
	closed := l.skipSpace()
	start, rest := l.at, l.text[l.at:]
	if rest == "" {
		return t, false
	}
	switch c := rest[0]; {
	case !closed:
		t.kind, l.at = broken, len(l.text)
	case c == '\'':
		t = l.quoted(false)
	case hasPrefixFold(rest, "e'"):
		l.at++
		t = l.quoted(true)
	case hasPrefixFold(rest, "b'"), hasPrefixFold(rest, "x'"), hasPrefixFold(rest, "n'"), hasPrefixFold(rest, "u&'"):
		l.at += strings.IndexByte(rest, '\'')
		t = l.quoted(false)
		t.value = ""
	case hasPrefixFold(rest, `u&"`):
		l.at += 2
		l.quotedName()
		t.kind = broken
	case c == '"':
		t = l.quotedName()
	case c == '$':
		t = l.dollar()
	case isDigit(c), c == '.' && len(rest) > 1 && isDigit(rest[1]):
		t = l.number()
	case isLetter(c):
		l.skip(func(c byte) bool { return isLetter(c) || isDigit(c) || c == '$' })
		t = token{kind: word, value: lower(l.text[start:min(l.at, start+maxName)])}
	default:
		l.at++
		t = token{kind: symbol, value: rest[:1]}
	}
	t.start, t.end = int32(start), int32(l.at)
	return t, true
}

func (l *lexer) skip(while func(byte) bool) {
	for l.at < len(l.text) && while(l.text[l.at]) {
		l.at++
	}
}

// skipBlank passes white space and line comments.
func (l *lexer) skipBlank() {
	for {
		l.skip(func(c byte) bool { return c == ' ' || c >= '\t' && c <= '\r' })
		if !strings.HasPrefix(l.text[l.at:], "--") {
			return
		}
		l.skip(func(c byte) bool { return c != '\n' && c != '\r' })
	}
}

// skipSpace passes block comments too. It stops before one that is never closed.
func (l *lexer) skipSpace() (closed bool) {
	for l.skipBlank(); strings.HasPrefix(l.text[l.at:], "/*"); l.skipBlank() {
		at := l.at + 2
		for depth := 1; depth > 0; {
			switch rest := l.text[at:]; {
			case rest == "":
				return false
			case strings.HasPrefix(rest, "/*"):
				depth, at = depth+1, at+2
			case strings.HasPrefix(rest, "*/"):
				depth, at = depth-1, at+2
			default:
				at++
			}
		}
		l.at = at
	}
	return true
}

// quoted reads a string. Its value is kept only where the text is the value.
func (l *lexer) quoted(escapes bool) token {
	start := l.at + 1
	for l.at++; l.at < len(l.text); l.at++ {
		if escapes && l.text[l.at] == '\\' {
			l.at++
			continue
		}
		if l.text[l.at] != '\'' {
			continue
		}
		// A quote goes on with the string, escapes and all, at once or after a line end.
		end := l.at + 1
		l.at = end
		l.skipBlank()
		if strings.HasPrefix(l.text[l.at:], "'") && (l.at == end || strings.ContainsAny(l.text[end:l.at], "\n\r")) {
			continue
		}
		l.at = end
		if value := l.text[start : end-1]; !strings.ContainsAny(value, `'\`) {
			return token{kind: literal, value: value}
		}
		return token{kind: literal}
	}
	l.at = len(l.text)
	return token{kind: broken}
}

func (l *lexer) quotedName() token {
	start := l.at + 1
	for strings.HasPrefix(l.text[l.at:], `"`) {
		n := strings.IndexByte(l.text[l.at+1:], '"')
		if n < 0 {
			l.at = len(l.text)
			return token{kind: broken}
		}
		l.at += n + 2
	}
	value := strings.ReplaceAll(l.text[start:l.at-1], `""`, `"`)
	return token{kind: name, value: value[:min(len(value), maxName)]}
}

func (l *lexer) dollar() token {
	start := l.at
	l.at++
	if l.skip(isDigit); l.at > start+1 {
		return token{kind: symbol, value: l.text[start:l.at]}
	}
	l.skip(func(c byte) bool { return isLetter(c) || isDigit(c) })
	if !strings.HasPrefix(l.text[l.at:], "$") {
		l.at = start + 1
		return token{kind: symbol, value: "$"}
	}
	tag := l.text[start : l.at+1]
	n := strings.Index(l.text[l.at+1:], tag)
	if n < 0 {
		l.at = len(l.text)
		return token{kind: broken}
	}
	l.at += 1 + n + len(tag)
	return token{kind: literal}
}

// number reads a number. Servers differ on whether letters right after one
// belong to it, so such a token cannot be read.
func (l *lexer) number() token {
	start := l.at
	digits := func(c byte) bool { return isDigit(c) || c == '_' }
	if rest := l.text[l.at:]; hasPrefixFold(rest, "0x") || hasPrefixFold(rest, "0o") || hasPrefixFold(rest, "0b") {
		l.at += 2
		l.skip(func(c byte) bool { return digits(c) || c|0x20 >= 'a' && c|0x20 <= 'f' })
	} else {
		if l.skip(digits); strings.HasPrefix(l.text[l.at:], ".") {
			l.at++
			l.skip(digits)
		}
		if rest := l.text[l.at:]; hasPrefixFold(rest, "e") {
			n := 1
			if strings.HasPrefix(rest[1:], "+") || strings.HasPrefix(rest[1:], "-") {
				n++
			}
			if len(rest) > n && isDigit(rest[n]) {
				l.at += n
				l.skip(digits)
			}
		}
	}
	if rest := l.text[l.at:]; rest != "" && (isLetter(rest[0]) || rest[0] == '$' || rest[0] == '\'') {
		return token{kind: broken}
	}
	return token{kind: literal, value: l.text[start:l.at]}
}

func isDigit(c byte) bool  { return c >= '0' && c <= '9' }
func isLetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' || c == '_' || c >= 0x80 }

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

// lower folds ASCII only, as the server does.
func lower(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r >= 'A' && r <= 'Z' }) {
		return s
	}
	b := []byte(s)
	for i, c := range b {
		if c >= 'A' && c <= 'Z' {
			b[i] = c | 0x20
		}
	}
	return string(b)
}

// tokens is a statement, or the rest of one. Looking past either end is safe.
type tokens []token

func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{kind: symbol}
	}
	return ts[i]
}

func (ts tokens) from(i int) tokens { return ts[min(i, len(ts)):] }

// is reports whether the token is one of these keywords or symbols.
func (t token) is(values ...string) bool {
	for _, v := range values {
		if t.value == v {
			return t.kind == word || t.kind == symbol
		}
	}
	return false
}

func (t token) isName() bool { return t.kind == word || t.kind == name }

// find returns the place of the first of these keywords outside parentheses, or len(ts).
func (ts tokens) find(values ...string) int {
	depth := 0
	for i, t := range ts {
		if t.is(")") {
			depth--
		}
		if depth == 0 && t.is(values...) {
			return i
		}
		if t.is("(") {
			depth++
		}
	}
	return len(ts)
}
