package http1

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
)

var scratch = sync.Pool{New: func() any { return new([]byte) }}

// readHead returns the text through the next empty line. Unless it is to read
// trailers, it skips empty lines that come first, which old clients send after a body.
func readHead(r *bufio.Reader, trailers bool, largeHeads chan struct{}) (string, error) {
	buffer, large := scratch.Get().(*[]byte), false
	text := (*buffer)[:0]
	defer func() {
		if *buffer = text; large {
			<-largeHeads
		}
		scratch.Put(buffer)
	}()
	for start, size := 0, 0; ; {
		piece, err := r.ReadSlice('\n')
		if size += len(piece); size > MaxHead {
			return "", ErrTooLarge
		}
		if size > LargeHead && largeHeads != nil && !large {
			select {
			case largeHeads <- struct{}{}:
				large = true
			default:
				return "", ErrCrowded
			}
		}
		switch text = append(text, piece...); {
		case errors.Is(err, bufio.ErrBufferFull):
		case err == io.EOF && (len(text) > 0 || trailers):
			return "", io.ErrUnexpectedEOF
		case err != nil:
			return "", err
		case len(bytes.TrimSuffix(text[start:len(text)-1], []byte("\r"))) > 0:
			start = len(text)
		case start == 0 && !trailers:
			text = text[:0]
		default:
			return string(text), nil
		}
	}
}

// cutLine returns the first line of a head without its end, and what follows. Crlf is false if a bare line feed ended it.
func cutLine(text string) (line, rest string, crlf bool) {
	line, rest, _ = strings.Cut(text, "\n")
	line, crlf = strings.CutSuffix(line, "\r")
	return line, rest, crlf
}

func ambiguous(why string) error { return fmt.Errorf("%w: %s", ErrAmbiguous, why) }

var (
	errBareLF = ambiguous("a line ends without a carriage return")
	errFolded = ambiguous("a header is folded over two lines")
)

// parseFields reads the header lines of a head, in one pass. Every string that it
// returns is a part of text. Strict refuses what two parsers could read differently.
// Otherwise it mends what clients put up with in a reply: see mend.
func parseFields(text string, strict bool) (Form, http.Header, error) {
	form := Form{size: len(text), fields: make([]field, 0, strings.Count(text, "\n")-1)}
	for {
		line, rest, crlf := cutLine(text)
		name, value, isHeader := strings.Cut(line, ":")
		f := field{name: name, value: textproto.TrimString(value)}
		if crlf {
			f.line = text[:len(line)+2]
		}
		switch text = rest; {
		case strict && !crlf:
			return form, nil, errBareLF
		case line == "":
			return form, form.header(), nil
		case line[0] == ' ' || line[0] == '\t':
			if strict {
				return form, nil, errFolded
			} else if len(form.fields) == 0 || !httpguts.ValidHeaderFieldValue(line) {
				return form, nil, ErrMalformed
			}
			text = form.fields[len(form.fields)-1].unfold(line, rest)
			continue
		case !strict && (!isHeader || !f.mend()):
			continue
		case !isHeader || !httpguts.ValidHeaderFieldValue(value):
			return form, nil, ErrMalformed
		case strict && !httpguts.ValidHeaderFieldName(name):
			if httpguts.ValidHeaderFieldName(strings.ReplaceAll(name, " ", "")) {
				return form, nil, ambiguous("a header's name holds a space")
			}
			return form, nil, ErrMalformed
		}
		f.key = textproto.CanonicalMIMEHeaderKey(f.name)
		form.fields = append(form.fields, f)
	}
}

// unfold adds to the value a line that begins with a space, and those like it that follow. It returns the rest.
func (f *field) unfold(line, rest string) string {
	parts := []string{f.value, textproto.TrimString(line)}
	for next, after, _ := cutLine(rest); strings.IndexAny(next, " \t") == 0 && httpguts.ValidHeaderFieldValue(next); next, after, _ = cutLine(rest) {
		parts, rest = append(parts, textproto.TrimString(next)), after
	}
	f.line, f.value = "", textproto.TrimString(strings.Join(parts, " "))
	return rest
}

// mend takes away a space before the colon, and the second of a length that is said
// twice. It returns false for a line that is no header, or names a coding that codes nothing.
func (f *field) mend() bool {
	if trimmed := strings.TrimRight(f.name, " \t"); trimmed != f.name {
		f.line, f.name = "", trimmed
	}
	if strings.EqualFold(f.name, "Content-Length") {
		if first, second, twice := strings.Cut(f.value, ","); twice && textproto.TrimString(first) == textproto.TrimString(second) {
			f.line, f.value = "", textproto.TrimString(first)
		}
	}
	return httpguts.ValidHeaderFieldName(f.name) && (!strings.EqualFold(f.name, "Transfer-Encoding") || !strings.EqualFold(f.value, "identity"))
}

// framing is how a head says that its body and its connection end.
type framing struct {
	// length is -1 if none is given.
	length         int64
	chunked, close bool
	// twice says that it was said in more than one way.
	twice   bool
	trailer http.Header
}

// readFraming takes Transfer-Encoding out of the header and, if that is chunked, Content-Length and Trailer.
func readFraming(header http.Header, http11 bool) (framing, error) {
	lengths, codings, connection := header["Content-Length"], header["Transfer-Encoding"], header["Connection"]
	f := framing{
		length: -1, chunked: codings != nil && http11, twice: codings != nil && (lengths != nil || !http11),
		close: httpguts.HeaderValuesContainsToken(connection, "close") || !http11 && !httpguts.HeaderValuesContainsToken(connection, "keep-alive"),
	}
	for _, text := range lengths {
		n, err := strconv.ParseUint(text, 10, 63)
		if f.length = int64(n); err != nil || text != lengths[0] {
			return f, ErrMalformed
		}
	}
	if len(lengths) > 1 {
		header["Content-Length"] = lengths[:1]
	}
	if codings == nil {
		return f, nil
	}
	if delete(header, "Transfer-Encoding"); !f.chunked {
		return f, nil
	}
	// The length keeps out the Kelvin sign, which folds to a k.
	if len(codings) > 1 || len(codings[0]) != len("chunked") || !strings.EqualFold(codings[0], "chunked") {
		return f, ErrMalformed
	}
	f.length, f.trailer = -1, http.Header{}
	for _, list := range header["Trailer"] {
		for name := range strings.SplitSeq(list, ",") {
			switch name = textproto.CanonicalMIMEHeaderKey(textproto.TrimString(name)); name {
			case "Transfer-Encoding", "Trailer", "Content-Length":
				return f, ErrMalformed
			case "":
			default:
				f.trailer[name] = nil
			}
		}
	}
	delete(header, "Trailer")
	delete(header, "Content-Length")
	return f, nil
}
