package http1

import (
	"bufio"
	"net/http"
	"net/textproto"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Form is how a sender wrote its head: the name of each header, in order, with a colon after each.
type Form string

// Write writes a header with the names and in the order of the form, and then what the form
// lacks. It uses the header up. Errors show in w's Flush.
func (f Form) Write(w *bufio.Writer, header http.Header) {
	for name := range strings.SplitSeq(string(f), ":") {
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

// Unusual reports whether a name has capitals within a word, which its canonical key does not show.
func (f Form) Unusual() bool {
	for i := 1; i < len(f); i++ {
		if 'A' <= f[i] && f[i] <= 'Z' && f[i-1] != '-' && f[i-1] != ':' {
			return true
		}
	}
	return false
}
