package jsonvalue

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/internal/wire/jsonstring"
)

// A document past these limits is Unknown.
const (
	MaxDepth  = 256
	MaxValues = 500_000
)

// Parse returns a document as a value, or Unknown if it is not exactly one JSON
// value in UTF-8. Unlike encoding/json, it keeps keys that are given twice.
func Parse(doc []byte) Value { return ParseWithout(doc, nil) }

// ParseWithout is Parse, but leaves empty each string that is the value of one of these keys.
func ParseWithout(doc []byte, keys []string) Value {
	if !utf8.Valid(doc) || !jsonstring.Valid(doc) {
		return Unknown
	}
	p := parser{rest: doc, without: keys}
	if v := p.value(0); !p.tooBig {
		return v
	}
	return Unknown
}

// Size is about the most memory that Parse takes for a document.
func Size(doc []byte) int {
	const valueSize = 128
	values := 0
	for _, start := range []string{",", "{", "["} {
		values += bytes.Count(doc, []byte(start))
	}
	return len(doc) + valueSize*min(values, MaxValues)
}

// parser builds values from text that is known to be valid.
type parser struct {
	rest    []byte
	without []string
	values  int
	tooBig  bool
}

// next skips all that stands between values, and returns the byte after it.
func (p *parser) next() byte {
	for c := p.rest[0]; c <= ' ' || c == ',' || c == ':'; c = p.rest[0] {
		p.rest = p.rest[1:]
	}
	return p.rest[0]
}

// more reports whether the open array or object goes on, and closes it if not.
func (p *parser) more() bool {
	if p.tooBig {
		return false
	}
	if c := p.next(); c == ']' || c == '}' {
		p.rest = p.rest[1:]
		return false
	}
	return true
}

func (p *parser) count(depth int) {
	p.values++
	p.tooBig = p.tooBig || p.values > MaxValues || depth > MaxDepth
}

func (p *parser) value(depth int) Value {
	if p.count(depth); p.tooBig {
		return nil
	}
	switch p.next() {
	case '"':
		return p.string()
	case '[':
		list := List{}
		for p.rest = p.rest[1:]; p.more(); {
			list = append(list, p.value(depth+1))
		}
		return list
	case '{':
		object := &Object{}
		for p.rest = p.rest[1:]; p.more(); {
			key := p.string()
			if p.next() == '"' && slices.Contains(p.without, key) {
				p.text()
				p.count(depth + 1)
				object.Add(key, "")
			} else {
				object.Add(key, p.value(depth+1))
			}
		}
		return object
	}
	n := bytes.IndexAny(p.rest, " \t\r\n,]}")
	if n < 0 {
		n = len(p.rest)
	}
	word := string(p.rest[:n])
	p.rest = p.rest[n:]
	switch word {
	case "null":
		return nil
	case "true", "false":
		return word == "true"
	}
	return Number(word)
}

// text takes a string, and returns what stands between its quotes.
func (p *parser) text() []byte {
	end := jsonstring.End(p.rest, 1)
	text := p.rest[1:end]
	p.rest = p.rest[end+1:]
	return text
}

func (p *parser) string() string {
	text := p.text()
	if bytes.IndexByte(text, '\\') >= 0 {
		text = jsonstring.Unescape(make([]byte, 0, len(text)), text)
	}
	return string(text)
}
