package jsonvalue

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// A document past these limits is Unknown.
const (
	MaxDepth  = 256
	MaxValues = 500_000
)

// Parse returns a document as a value, or Unknown if it is not exactly one JSON
// value in UTF-8. Unlike encoding/json, it keeps keys that are given twice.
func Parse(doc []byte) Value {
	if !utf8.Valid(doc) || !json.Valid(doc) {
		return Unknown
	}
	p := parser{rest: string(doc)}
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
	rest   string
	values int
	tooBig bool
}

// next skips all that stands between values, and returns the byte after it.
func (p *parser) next() byte {
	p.rest = strings.TrimLeft(p.rest, " \t\r\n,:")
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

func (p *parser) value(depth int) Value {
	if p.values++; p.values > MaxValues || depth > MaxDepth {
		p.tooBig = true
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
			object.Add(key, p.value(depth+1))
		}
		return object
	}
	n := strings.IndexAny(p.rest, " \t\r\n,]}")
	if n < 0 {
		n = len(p.rest)
	}
	word := p.rest[:n]
	p.rest = p.rest[n:]
	switch word {
	case "null":
		return nil
	case "true", "false":
		return word == "true"
	}
	return Number(word)
}

func (p *parser) string() string {
	end, escaped := 1, false
	for ; p.rest[end] != '"'; end++ {
		if p.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted, s := p.rest[:end+1], p.rest[1:end]
	p.rest = p.rest[end+1:]
	if escaped {
		_ = json.Unmarshal([]byte(quoted), &s) // the document is valid
	}
	return s
}
