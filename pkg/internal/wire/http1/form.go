package http1

import (
	"bufio"
	"net/http"
	"slices"
	"strings"
	"unsafe"
)

// Form is a head's header lines as their sender wrote them. The zero value has none.
type Form struct {
	fields []field
	size   int
}

// field is one header line. Its strings are parts of the head's text.
type field struct {
	// line has its end, and is empty if the line had to be mended.
	line, name, value string
	// key is the canonical name, and nth counts the earlier lines with that key.
	key string
	nth int
}

// HostFirst is the form of a request that did not come over HTTP/1.
var HostFirst = Form{fields: []field{{name: "Host", key: "Host"}}}

// header returns the fields by their keys.
func (f Form) header() http.Header {
	header, values := make(http.Header, len(f.fields)), make([]string, len(f.fields))
	for i := range f.fields {
		field := &f.fields[i]
		earlier := header[field.key]
		if field.nth, values[i] = len(earlier), field.value; earlier == nil {
			header[field.key] = values[i : i+1 : i+1]
		} else {
			header[field.key] = append(earlier, field.value)
		}
	}
	return header
}

// Size is about what the form holds in memory.
func (f Form) Size() int { return f.size + len(f.fields)*int(unsafe.Sizeof(field{})) }

// Override gives a header of a message another value than its map has. An empty one leaves it out.
type Override struct{ Key, Value string }

// Write writes a header. A line of the form whose value is still the header's goes out as it came,
// and one whose value has changed keeps its name and its place. What the form lacks follows.
// Errors show in w's Flush.
func (f Form) Write(w *bufio.Writer, header http.Header, overrides ...Override) {
	overridden := func(key string) int {
		return slices.IndexFunc(overrides, func(o Override) bool { return o.Key == key })
	}
	var placed uint // a bit for each override
	unwritten := 0
	for key, values := range header {
		if overridden(key) < 0 {
			unwritten += len(values)
		}
	}
	for i := range f.fields {
		field := &f.fields[i]
		if o := overridden(field.key); o >= 0 {
			if placed |= 1 << o; field.nth == 0 && overrides[o].Value != "" {
				field.write(w, overrides[o].Value)
			}
		} else if values := header[field.key]; field.nth < len(values) {
			field.write(w, values[field.nth])
			unwritten--
		}
	}
	for i, o := range overrides {
		if placed&(1<<i) == 0 && o.Value != "" {
			(&field{name: o.Key}).write(w, o.Value)
		}
	}
	if unwritten > 0 {
		_ = f.without(header, overrides).Write(w)
	}
}

// without returns what of a header has no place in the form, and no override.
func (f Form) without(header http.Header, overrides []Override) http.Header {
	rest := header.Clone()
	for _, field := range f.fields {
		if values := rest[field.key]; len(values) > 0 {
			rest[field.key] = values[1:]
		}
	}
	for _, o := range overrides {
		delete(rest, o.Key)
	}
	return rest
}

var lineEnds = strings.NewReplacer("\r", " ", "\n", " ")

func (f *field) write(w *bufio.Writer, value string) {
	if f.line != "" && value == f.value {
		_, _ = w.WriteString(f.line)
		return
	}
	for _, text := range [...]string{f.name, ": ", lineEnds.Replace(value), "\r\n"} {
		_, _ = w.WriteString(text)
	}
}

// UnusualNames returns the names, each on a line, if one has a digit or a capital within a word.
// It may then be a secret, which its canonical key does not show.
func (f Form) UnusualNames() (names []byte) {
	if slices.ContainsFunc(f.fields, field.unusual) {
		for _, field := range f.fields {
			names = append(append(names, field.name...), '\n')
		}
	}
	return names
}

func (f field) unusual() bool {
	for i, c := range []byte(f.name) {
		if '0' <= c && c <= '9' || 'A' <= c && c <= 'Z' && i > 0 && f.name[i-1] != '-' {
			return true
		}
	}
	return false
}
