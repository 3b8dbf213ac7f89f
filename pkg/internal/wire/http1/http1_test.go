package http1

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"strings"
	"testing"
)

// Whatever is accepted, the standard library reads the same way: as it came, and as it is written again.
// What the library accepts is refused only as ambiguous, or for its version.
func FuzzReadRequest(f *testing.F) {
	for _, text := range []string{
		"POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nabGET / HTTP/1.1\r\n\r\n",
		"\r\nPOST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\nTrailer: B, c\r\n\r\n1;x\r\na\r\n0\r\nB: c\r\n\r\nnext",
		"GET http://b/%41?%zz HTTP/1.0\r\nhost:a\r\nx-A: \t1 \r\nX-a:\r\nConnection: keep-alive\r\nPragma: no-cache\r\n\r\n",
		"POST / HTTP/1.1\r\nTransfer-Encoding: chun\u212aed\r\n\r\n0\r\n\r\n", "POST / HTTP/1.1\r\nContent-Length: +1\r\n\r\na",
		"GET / HTTP/1.1\r\nA: b\rC: d\r\n\r\n", "GET / HTTP/1.1\r\nA : b\r\n\r\n", "CONNECT a:1 HTTP/1.1\r\n\r\n", "OPTIONS * HTTP/1.1\r\n\r\n",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if len(text) > 4000 { // the library has a lower limit for trailers
			return
		}
		in := bufio.NewReader(bytes.NewReader(text))
		req, body, err := ReadRequest(in, nil)
		twinIn := bufio.NewReader(bytes.NewReader(bytes.TrimLeft(text, "\r\n")))
		twin, twinErr := http.ReadRequest(twinIn)
		if errors.Is(err, ErrMalformed) && twinErr == nil && twin.ProtoMajor == 1 && twin.ProtoMinor < 2 && text[0] > ' ' && !bytes.Contains(text, []byte("\n ")) {
			t.Fatal("only the library accepts it")
		} else if err != nil {
			return
		}
		same := func(twin *http.Request, err error) {
			if err != nil {
				t.Fatal(err)
			}
			if req.Header["Cache-Control"] == nil {
				delete(twin.Header, "Cache-Control") // which the library adds beside Pragma
			}
			summary := func(r *http.Request) string {
				return fmt.Sprintf("%q %q %q %q %q %d %v", r.Method, r.RequestURI, r.Proto, r.Host, r.Header, r.ContentLength, r.Close)
			}
			if summary(req) != summary(twin) {
				t.Fatalf("got %s, want %s", summary(req), summary(twin))
			}
		}
		same(twin, twinErr)
		framing := []Override{{"Host", req.Host}}
		if req.ContentLength < 0 {
			framing = append(framing, Chunked(nil)...)
		}
		same(http.ReadRequest(bufio.NewReader(strings.NewReader(
			req.Method + " " + req.RequestURI + " " + req.Proto + "\r\n" + written(body.Form, req.Header, framing...) + "\r\n"))))

		content, err := io.ReadAll(body)
		if err != nil {
			return
		}
		want, err := io.ReadAll(twin.Body)
		rest, _ := io.ReadAll(in)
		wantRest, _ := io.ReadAll(twinIn)
		if err != nil || !body.Done() || !bytes.Equal(content, want) || !bytes.Equal(rest, wantRest) || fmt.Sprintf("%q", req.Trailer) != fmt.Sprintf("%q", twin.Trailer) {
			t.Fatalf("got %q, %q, then %q; want %q, %q, then %q (%v)", content, req.Trailer, rest, want, twin.Trailer, wantRest, err)
		}
	})
}

func written(form Form, header http.Header, overrides ...Override) string {
	var text strings.Builder
	w := bufio.NewWriter(&text)
	form.Write(w, header, overrides...)
	_ = w.Flush()
	return text.String()
}

func TestAHeadGoesOutAsItCame(t *testing.T) {
	const lines = "x-b:1\r\nHOST:  a \r\nauthorization:\told\r\nGone: 1\r\nX-B: 2\t\r\nEmpty:\r\n"
	req, body, err := ReadRequest(bufio.NewReader(strings.NewReader("GET / HTTP/1.1\r\n"+lines+"\r\n")), nil)
	if err != nil {
		t.Fatal(err)
	}
	if got := written(body.Form, req.Header, Override{"Host", "a"}); got != lines {
		t.Errorf("unchanged, it is %q", got)
	}
	req.Header.Set("Authorization", "new\r\nInjected: 1")
	req.Header.Del("Gone")
	req.Header.Add("X-B", "3")
	const want = "x-b:1\r\nHOST:  a \r\nauthorization: new  Injected: 1\r\nX-B: 2\t\r\nContent-Length: 0\r\nX-B: 3\r\n"
	if got := written(body.Form, req.Header, Override{"Host", "a"}, Override{"Empty", ""}, Override{"Content-Length", "0"}); got != want {
		t.Errorf("changed, it is %q", got)
	}
}

func FuzzReadResponse(f *testing.F) {
	f.Add([]byte("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n1\r\na\r\n0\r\nB: c\n\n"))
	f.Add([]byte("HTTP/1.0 204 None\r\nContent-Length: 5\r\n\r\n"))
	f.Add([]byte("HTTP/1.1 200 OK\r\nA : b\r\n c\r\n\td\r\njunk\r\nContent-Length: 1, 1\r\nTransfer-Encoding: identity\r\n\r\nab"))
	f.Fuzz(func(t *testing.T, text []byte) {
		resp, body, err := ReadResponse(bufio.NewReader(bytes.NewReader(text)), http.MethodGet)
		if err != nil {
			return
		}
		// A client reads in what is passed on the headers that were scrubbed, and no others.
		lines := written(body.Form, resp.Header) + "\r\n"
		if got, err := textproto.NewReader(bufio.NewReader(strings.NewReader(lines))).ReadMIMEHeader(); err != nil || fmt.Sprintf("%q", got) != fmt.Sprintf("%q", resp.Header) {
			t.Fatalf("%q was written as %q: %v", resp.Header, lines, err)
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
