package http1

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"
)

// Whatever is accepted, the standard library frames the same way.
func FuzzReadRequest(f *testing.F) {
	f.Add([]byte("POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nabGET / HTTP/1.1\r\n\r\n"))
	f.Add([]byte("\r\nPOST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\nTrailer: B\r\n\r\n1;x\r\na\r\n0\r\nB: c\r\n\r\nnext"))
	f.Fuzz(func(t *testing.T, text []byte) {
		in := bufio.NewReader(bytes.NewReader(text))
		req, body, err := ReadRequest(in, nil)
		if err != nil {
			return
		}
		content, err := io.ReadAll(body)
		if err != nil || len(text) > 4000 { // the library has a lower limit for trailers
			return
		}
		twinIn := bufio.NewReader(bytes.NewReader(bytes.TrimLeft(text, "\r\n")))
		twin, err := http.ReadRequest(twinIn)
		if err != nil {
			t.Fatal(err)
		}
		want, err := io.ReadAll(twin.Body)
		rest, _ := io.ReadAll(in)
		wantRest, _ := io.ReadAll(twinIn)
		if err != nil || !body.Done() || req.RequestURI != twin.RequestURI || !bytes.Equal(content, want) || !bytes.Equal(rest, wantRest) {
			t.Fatalf("got %q then %q, want %q then %q (%v)", content, rest, want, wantRest, err)
		}
	})
}

func FuzzReadResponse(f *testing.F) {
	f.Add([]byte("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n1\r\na\r\n0\r\nB: c\n\n"))
	f.Add([]byte("HTTP/1.0 204 None\r\nContent-Length: 5\r\n\r\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		resp, body, err := ReadResponse(bufio.NewReader(bytes.NewReader(text)), http.MethodGet)
		if err != nil {
			return
		}
		content, err := io.ReadAll(body)
		if err == nil && HasBody(http.MethodGet, resp.StatusCode) && resp.ContentLength >= 0 && int64(len(content)) != resp.ContentLength {
			t.Fatalf("%d bytes of %d passed for whole", len(content), resp.ContentLength)
		}
	})
}

func TestAReplyThatIsFramedTwiceEndsItsConnection(t *testing.T) {
	for header, want := range map[string]bool{"": false, "Content-Length: 3\r\n": true} {
		resp, _, err := ReadResponse(bufio.NewReader(strings.NewReader("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"+header+"\r\n")), http.MethodGet)
		if err != nil || resp.Close != want || resp.Header["Content-Length"] != nil {
			t.Errorf("%q: %+v, %v", header, resp, err)
		}
	}
}

func TestPragmaBringsNoCacheControl(t *testing.T) {
	req, _, err := ReadRequest(bufio.NewReader(strings.NewReader("GET / HTTP/1.1\r\nPragma: no-cache\r\n\r\n")), nil)
	if err != nil || len(req.Header) != 1 {
		t.Errorf("%v, %v", req, err)
	}
}
