// Package http1 finds where HTTP/1 messages begin and end. The standard library
// parses each head, after this package has refused any that two parsers could
// frame differently. It must not know what a message means.
package http1

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"sync"

	"golang.org/x/net/http/httpguts"
)

const (
	// MaxHead bounds a request line or a status line with its headers, and trailers.
	MaxHead = 64 << 10
	// LargeHead is the size past which a request's head needs a token to be read.
	LargeHead = 4 << 10
)

var (
	// ErrTooLarge is a head past MaxHead.
	ErrTooLarge = fmt.Errorf("the headers are larger than %d KiB", MaxHead>>10)
	// ErrCrowded is a large head for which there is no token.
	ErrCrowded = errors.New("too many large heads are arriving")
	// ErrAmbiguous wraps what makes a request's framing open to two readings.
	ErrAmbiguous = errors.New("servers could disagree on where this request ends")
	// ErrMalformed is what the parser refused. It quotes nothing, since a
	// broken message may hold a secret.
	ErrMalformed = errors.New("the message is not valid HTTP/1")
)

// head is the lines of one message up to the empty one, and what they hold.
type head struct {
	text, names        []byte
	lengths, codings   int
	cacheControl       bool
	bareLF, foldedLine bool

	source bytes.Reader
	reader *bufio.Reader
}

var heads = sync.Pool{New: func() any { return &head{reader: bufio.NewReader(nil)} }}

// readHead reads through the next empty line. Unless it is to read trailers, it
// skips empty lines that come first, which old clients send after a body.
func readHead(r *bufio.Reader, trailers bool, largeHeads chan struct{}) (*head, error) {
	h, large := heads.Get().(*head), false
	defer func() {
		if large {
			<-largeHeads
		}
	}()
	*h = head{text: h.text[:0], names: h.names[:0], reader: h.reader}
	for start, size := 0, 0; ; {
		piece, err := r.ReadSlice('\n')
		if size += len(piece); size > MaxHead {
			return nil, ErrTooLarge
		}
		if size > LargeHead && largeHeads != nil && !large {
			select {
			case largeHeads <- struct{}{}:
				large = true
			default:
				return nil, ErrCrowded
			}
		}
		h.text = append(h.text, piece...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case err == io.EOF && (len(h.text) > 0 || trailers):
			return nil, io.ErrUnexpectedEOF
		case err != nil:
			return nil, err
		}
		line, crlf := bytes.CutSuffix(h.text[start:len(h.text)-1], []byte("\r"))
		h.bareLF = h.bareLF || !crlf
		switch {
		case len(line) > 0:
			h.note(line)
			start = len(h.text)
		case start == 0 && !trailers:
			h.text = h.text[:0]
		default:
			h.source.Reset(h.text)
			h.reader.Reset(&h.source)
			return h, nil
		}
	}
}

func (h *head) note(line []byte) {
	is := func(name string) bool {
		return len(line) > len(name) && line[len(name)] == ':' && bytes.EqualFold(line[:len(name)], []byte(name))
	}
	if colon := bytes.IndexByte(line, ':'); colon > 0 && len(h.text) > len(line)+2 {
		h.names = append(append(h.names, bytes.TrimRight(line[:colon], " \t")...), '\n')
	}
	switch {
	case line[0] == ' ' || line[0] == '\t':
		h.foldedLine = true
	case is("Content-Length"):
		h.lengths++
	case is("Transfer-Encoding"):
		h.codings++
	case is("Cache-Control"):
		h.cacheControl = true
	}
}

func (h *head) ambiguity() error {
	why := ""
	switch {
	case h.bareLF:
		why = "a line ends without a carriage return"
	case h.foldedLine:
		why = "a header is folded over two lines"
	case h.lengths+h.codings > 1:
		why = "it has more than one of Content-Length and Transfer-Encoding"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", ErrAmbiguous, why)
}

// restore undoes the parser's habit of adding Cache-Control beside Pragma.
func (h *head) restore(header http.Header) {
	if !h.cacheControl {
		delete(header, "Cache-Control")
	}
}

// ReadRequest reads a request's head, and returns it with its body, which ends
// where the next request begins. It returns io.EOF if there is no request.
// A large head holds a token of the semaphore largeHeads while it arrives, unless that is nil.
func ReadRequest(r *bufio.Reader, largeHeads chan struct{}) (*http.Request, *Body, error) {
	h, err := readHead(r, false, largeHeads)
	if err != nil {
		return nil, nil, err
	}
	defer heads.Put(h)
	if err := h.ambiguity(); err != nil {
		return nil, nil, err
	}
	req, err := http.ReadRequest(h.reader)
	if err != nil || req.ProtoMajor != 1 || req.ProtoMinor > 1 {
		return nil, nil, ErrMalformed
	}
	if h.codings > 0 && req.ContentLength >= 0 {
		return nil, nil, fmt.Errorf("%w: HTTP/1.0 has no Transfer-Encoding", ErrAmbiguous)
	}
	h.restore(req.Header)
	if req.Body = nil; req.ContentLength < 0 && req.Trailer == nil {
		req.Trailer = http.Header{}
	}
	body := newBody(r, req.ContentLength, req.ContentLength < 0, req.Trailer, true)
	body.Form = Form(h.names)
	return req, body, nil
}

// ReadResponse reads the head of a reply to a request with this method, and
// returns it with its body. It returns io.EOF if not a byte came.
func ReadResponse(r *bufio.Reader, method string) (*http.Response, *Body, error) {
	h, err := readHead(r, false, nil)
	if err != nil {
		return nil, nil, err
	}
	defer heads.Put(h)
	h.tidy()
	asked := get
	if method == http.MethodHead {
		asked = headRequest
	}
	resp, err := http.ReadResponse(h.reader, asked)
	if err != nil || resp.StatusCode < 100 {
		return nil, nil, ErrMalformed
	}
	h.restore(resp.Header)
	length, chunked := resp.ContentLength, len(resp.TransferEncoding) > 0
	if !HasBody(method, resp.StatusCode) {
		length, chunked = 0, false
	}
	if chunked && resp.Trailer == nil {
		resp.Trailer = http.Header{}
	}
	// What follows a reply that was framed twice cannot be trusted.
	resp.Close = resp.Close || h.codings > 0 && (h.lengths > 0 || resp.ProtoMinor == 0)
	resp.Body = nil
	body := newBody(r, length, chunked, resp.Trailer, false)
	body.Form = Form(h.names)
	return resp, body, nil
}

// tidy mends in a reply's head what clients put up with and the parser does not: a line that
// is no header, a space before a colon, a coding that codes nothing, and a length said twice.
func (h *head) tidy() {
	text, kept := h.text, h.text[:0]
	for line := range bytes.Lines(text) {
		name, value, isHeader := bytes.Cut(line, []byte(":"))
		trimmed := bytes.TrimRight(name, " \t")
		switch {
		case len(kept) == 0 || line[0] == ' ' || line[0] == '\t' || len(bytes.TrimSpace(line)) == 0:
			kept = append(kept, line...)
			continue
		case !isHeader || !httpguts.ValidHeaderFieldName(string(trimmed)):
			continue
		case bytes.EqualFold(trimmed, []byte("Transfer-Encoding")) && bytes.EqualFold(bytes.TrimSpace(value), []byte("identity")):
			continue
		case bytes.EqualFold(trimmed, []byte("Content-Length")):
			if first, second, _ := bytes.Cut(value, []byte(",")); len(second) > 0 && bytes.Equal(bytes.TrimSpace(first), bytes.TrimSpace(second)) {
				value = second
			}
		}
		kept = append(append(append(kept, trimmed...), ':'), value...)
	}
	h.source.Reset(kept)
}

var get, headRequest = &http.Request{Method: http.MethodGet}, &http.Request{Method: http.MethodHead}

// HasBody says whether a reply can have a body, whatever its headers say.
func HasBody(method string, status int) bool {
	return method != http.MethodHead && status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

func readTrailer(r *bufio.Reader, into http.Header, strict bool) error {
	h, err := readHead(r, true, nil)
	if err != nil {
		return err
	}
	defer heads.Put(h)
	if err := h.ambiguity(); err != nil && strict {
		return err
	}
	fields, err := textproto.NewReader(h.reader).ReadMIMEHeader()
	if err != nil {
		return ErrMalformed
	}
	for name, values := range fields {
		into[name] = values
	}
	return nil
}
