// Package jsonstring finds the strings in a JSON document by their offsets, so
// that one can be edited and every other byte kept. It must not know what they mean.
package jsonstring

import (
	"bytes"
	"encoding/json"
	"iter"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// String is one string of a document, a key or a value.
type String struct {
	// From and To are its offsets, without the quotes.
	From, To int
	Key      bool
	// Path has the keys that lead to it, as they are written and joined by dots.
	// Lists add nothing. For a key, it leads to the object.
	Path []byte
	// Objects has the offset of each object around it, the outermost first.
	Objects []int
}

// All yields the strings of a document, in one pass. Each is good until the next.
// It does not validate: of a broken document it yields some strings, and stops.
func All(doc []byte) iter.Seq[*String] {
	return func(yield func(*String) bool) {
		var s String
		var lengths []int // of Path, at each of Objects
		for i := 0; i < len(doc); i++ {
			switch doc[i] {
			case '{':
				s.Objects, lengths = append(s.Objects, i), append(lengths, len(s.Path))
			case '}':
				last := len(lengths) - 1
				if last < 0 {
					return
				}
				s.Path, s.Objects, lengths = s.Path[:lengths[last]], s.Objects[:last], lengths[:last]
			case '"':
				s.From, s.To = i+1, End(doc, i+1)
				if i = s.To; i < 0 {
					return
				}
				if s.Key = len(lengths) > 0 && bytes.HasPrefix(bytes.TrimLeft(doc[i+1:], " \t\r\n"), []byte(":")); s.Key {
					s.Path = s.Path[:lengths[len(lengths)-1]]
				}
				if !yield(&s) {
					return
				}
				if s.Key {
					if len(s.Objects) > 1 {
						s.Path = append(s.Path, '.')
					}
					s.Path = append(s.Path, doc[s.From:s.To]...)
				}
			}
		}
	}
}

// End returns the offset of the quote that closes the string whose text begins at from, or -1.
func End(doc []byte, from int) int {
	for ; ; from++ {
		next := bytes.IndexByte(doc[from:], '"')
		if next < 0 {
			return -1
		}
		if from += next; doc[from-1] != '\\' {
			return from
		}
		if before := doc[:from]; before[from-2] == '\\' && (len(before)-len(bytes.TrimRight(before, `\`)))%2 == 0 {
			return from
		}
	}
}

const escapeLetters = `"\/bfnrt`

// Next appends what the start of a string's text stands for: one escape, or all
// up to the next. It returns how many bytes that took.
func Next(out, text []byte) (_ []byte, size int) {
	if text[0] != '\\' {
		if size = bytes.IndexByte(text, '\\'); size < 0 {
			size = len(text)
		}
		return append(out, text[:size]...), size
	}
	if text[1] != 'u' {
		return append(out, "\"\\/\b\f\n\r\t"[strings.IndexByte(escapeLetters, text[1])]), 2
	}
	r := unit(text)
	if len(text) >= 12 && text[6] == '\\' && text[7] == 'u' {
		if pair := utf16.DecodeRune(r, unit(text[6:])); pair != utf8.RuneError {
			return utf8.AppendRune(out, pair), 12
		}
	}
	return utf8.AppendRune(out, r), 6
}

func unit(escape []byte) rune {
	n, _ := strconv.ParseUint(string(escape[2:6]), 16, 16) // the document is valid
	return rune(n)
}

// Unescape appends what a string's text stands for.
func Unescape(out, text []byte) []byte {
	for size := 0; len(text) > 0; text = text[size:] {
		out, size = Next(out, text)
	}
	return out
}

// Escape returns text as it stands between quotes.
func Escape(text string) string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return string(out.Bytes()[1 : out.Len()-len("\"\n")])
}
