// Package http1 reads HTTP/1 messages, and writes their heads again as they came.
// It refuses any request that two parsers could frame differently, and is fuzzed
// against net/http. It must not know what a message means.
package http1

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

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

// ReadRequest reads a request's head, and returns it with its body, which ends
// where the next request begins. It returns io.EOF if there is no request.
// A large head holds a token of the semaphore largeHeads while it arrives, unless that is nil.
// The request's URL is nil for a target that is a plain path.
func ReadRequest(r *bufio.Reader, largeHeads chan struct{}) (*http.Request, *Body, error) {
	text, err := readHead(r, false, largeHeads)
	if err != nil {
		return nil, nil, err
	}
	line, text, crlf := cutLine(text)
	if !crlf {
		return nil, nil, errBareLF
	}
	form, header, err := parseFields(text, true)
	if err != nil {
		return nil, nil, err
	}
	req := &http.Request{Header: header}
	if !parseRequestLine(line, req) || len(header["Host"]) > 1 {
		return nil, nil, ErrMalformed
	}
	if hosts := header["Host"]; req.Host == "" && hosts != nil {
		req.Host = hosts[0]
	}
	req.Host = strings.Clone(req.Host) // which may be kept for longer than the head
	delete(header, "Host")

	switch codings := len(header["Transfer-Encoding"]); {
	case codings+len(header["Content-Length"]) > 1:
		return nil, nil, ambiguous("it has more than one of Content-Length and Transfer-Encoding")
	case codings > 0 && req.ProtoMinor == 0:
		return nil, nil, ambiguous("HTTP/1.0 has no Transfer-Encoding")
	}
	f, err := readFraming(header, req.ProtoMinor > 0)
	if err != nil {
		return nil, nil, err
	}
	if req.ContentLength, req.Close, req.Trailer = f.length, f.close, f.trailer; !f.chunked {
		req.ContentLength = max(0, f.length)
	}
	body := newBody(r, req.ContentLength, f.chunked, f.trailer, true)
	body.Form = form
	return req, body, nil
}

func parseRequestLine(line string, req *http.Request) (ok bool) {
	req.Method, line, _ = strings.Cut(line, " ")
	req.RequestURI, req.Proto, _ = strings.Cut(line, " ")
	req.ProtoMajor, req.ProtoMinor, _ = http.ParseHTTPVersion(req.Proto)
	if req.ProtoMajor != 1 || req.ProtoMinor > 1 || !httpguts.ValidHeaderFieldName(req.Method) {
		return false
	}
	target := req.RequestURI
	isPath := strings.HasPrefix(target, "/")
	if isPath && !strings.ContainsFunc(target, func(c rune) bool { return c == '%' || c < ' ' || c == 0x7f }) {
		return true
	}
	if req.Method == http.MethodConnect && !isPath {
		target = "http://" + target
	}
	var err error
	if req.URL, err = url.ParseRequestURI(target); err != nil {
		return false
	}
	req.Host = req.URL.Host
	return true
}

// ReadResponse reads the head of a reply to a request with this method, and
// returns it with its body. It returns io.EOF if not a byte came.
func ReadResponse(r *bufio.Reader, method string) (*http.Response, *Body, error) {
	text, err := readHead(r, false, nil)
	if err != nil {
		return nil, nil, err
	}
	line, text, _ := cutLine(text)
	form, header, err := parseFields(text, false)
	resp := &http.Response{Header: header}
	if err != nil || !parseStatusLine(line, resp) {
		return nil, nil, ErrMalformed
	}
	f, err := readFraming(header, resp.ProtoAtLeast(1, 1))
	if err != nil {
		return nil, nil, err
	}
	// What follows a reply that was framed twice cannot be trusted.
	resp.ContentLength, resp.Close, resp.Trailer = f.length, f.close || f.twice || resp.ProtoMajor == 0, f.trailer
	if !HasBody(method, resp.StatusCode) {
		if f.length, f.chunked = 0, false; method != http.MethodHead {
			resp.ContentLength = 0
		}
	}
	resp.Close = resp.Close || f.length < 0 && !f.chunked
	body := newBody(r, f.length, f.chunked, f.trailer, false)
	body.Form = form
	return resp, body, nil
}

func parseStatusLine(line string, resp *http.Response) (ok bool) {
	resp.Proto, line, _ = strings.Cut(line, " ")
	resp.Status = strings.TrimLeft(line, " ")
	code, _, _ := strings.Cut(resp.Status, " ")
	resp.StatusCode, _ = strconv.Atoi(code)
	resp.ProtoMajor, resp.ProtoMinor, ok = http.ParseHTTPVersion(resp.Proto)
	return ok && len(code) == 3 && resp.StatusCode >= 100
}

// HasBody says whether a reply can have a body, whatever its headers say.
func HasBody(method string, status int) bool {
	return method != http.MethodHead && status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

func readTrailer(r *bufio.Reader, into http.Header, strict bool) error {
	text, err := readHead(r, true, nil)
	if err != nil {
		return err
	}
	_, fields, err := parseFields(text, strict)
	maps.Copy(into, fields)
	return err
}
