package http1

import (
	"bufio"
	"net/http"
	"net/textproto"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Form is how a sender wrote its head: the name of each header, in order, on a line of its own.
type Form string

// Write writes a header with the names and in the order of the form, and then what the form
// lacks. It uses the header up. Errors show in w's Flush.
func (f Form) Write(w *bufio.Writer, header http.Header) {
	for name := range strings.SplitSeq(string(f), "\n") {
		key := textproto.CanonicalMIMEHeaderKey(name)
		values := header[key]
		if len(values) == 0 || !httpguts.ValidHeaderFieldName(name) || strings.ContainsAny(values[0], "\r\n") {
			continue
		}
		_, _ = w.Write(append(append(w.AvailableBuffer(), name...), ": "...))
		_, _ = w.WriteString(values[0])
		_, _ = w.WriteString("\r\n")
		if header[key] = values[1:]; len(values) == 1 {
			delete(header, key)
		}
	}
	if len(header) > 0 {
		_ = header.Write(w)
	}
}

// Unusual reports whether a name has a digit, or a capital within a word. It may then be a secret, which its canonical key does not show.
func (f Form) Unusual() bool {
	for i := 1; i < len(f); i++ {
		if c := f[i]; '0' <= c && c <= '9' || 'A' <= c && c <= 'Z' && f[i-1] != '-' && f[i-1] != '\n' {
			return true
		}
	}
	return false
}
