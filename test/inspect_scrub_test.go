package test

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/weirproject/weir/test/internal/lab"
)

// decodedBody undoes a reply's content coding, as far as the reply has come.
func decodedBody(t *testing.T, resp *http.Response) (r io.Reader) {
	t.Helper()
	var err error
	switch r = resp.Body; resp.Header.Get("Content-Encoding") {
	case "gzip":
		r, err = gzip.NewReader(r)
	case "deflate":
		r, err = zlib.NewReader(r)
	case "br":
		r = brotli.NewReader(r)
	case "zstd":
		r, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// keyEchoes has a key in the forms in which services repeat one.
func keyEchoes(key string) string {
	return strings.Join([]string{
		"Invalid key: " + key, inBase64(key), inBase64("u:" + key), inBase64("me:" + key + "."), inBase64("x" + key),
		hex.EncodeToString([]byte(key)), eachByte("%%%02x", key), eachByte(`\u%04x`, key),
	}, "\n")
}

func requestWithKey(t *testing.T, client *http.Client, url, key string) *http.Response {
	t.Helper()
	req, _ := http.NewRequest("GET", url, nil)
	req.Header.Set("X-Api-Key", key)
	req.Header.Set("Accept-Encoding", "gzip, deflate, br, zstd")
	resp, err := client.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func TestRepliesAreScrubbed(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	placeholder, filler := s.Env("CORP_KEY"), strings.Repeat("An ordinary line.\n", 20<<10)
	origin := l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, coding := r.Header.Get("X-Api-Key"), r.URL.Query().Get("coding")
		body := filler + keyEchoes(key)
		if coding != "" {
			w.Header().Set("Content-Encoding", coding)
			body = inCoding(coding, body)
		}
		w.Header().Set("X-Seen", key)
		w.Header().Set("Set-Cookie", "key="+inBase64(key))
		if r.URL.Path == "/sized" {
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		} else {
			w.Header().Set("Trailer", "X-Seen-Last")
			defer w.Header().Set("X-Seen-Last", key)
		}
		_, _ = io.WriteString(w, body)
	}))
	eachHTTPVersion(t, s, func(t *testing.T, client *http.Client) {
		for _, coding := range []string{"", "gzip", "deflate", "br", "zstd"} {
			for _, path := range []string{"/sized", "/chunked"} {
				resp := requestWithKey(t, client, "https://api.example.com"+path+"?coding="+coding, placeholder)
				if origin.Last().Header.Get("X-Api-Key") != heldKey {
					t.Fatal("the origin had no real key to repeat")
				}
				body, err := io.ReadAll(decodedBody(t, resp))
				if err != nil || string(body) != filler+keyEchoes(placeholder) {
					t.Errorf("%s %s: %v, and the body ends in %q", path, coding, err, body[max(0, len(body)-900):])
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				if resp.Header.Get("X-Seen") != placeholder || resp.Header.Get("Set-Cookie") != "key="+inBase64(placeholder) ||
					path == "/chunked" && resp.Trailer.Get("X-Seen-Last") != placeholder {
					t.Errorf("%s %s: headers %v, trailers %v", path, coding, resp.Header, resp.Trailer)
				}
			}
		}
	})
	l.NoLeak(heldKey)
}

func TestRepliesAreScrubbedWithoutTheCredentialInUse(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	clean := inCoding("gzip", randomLetters(6, 5000))
	l.Origin("paste.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/clean" {
			w.Header().Set("Content-Encoding", "gzip")
			w.Header().Set("Content-Length", strconv.Itoa(len(clean)))
			_, _ = io.WriteString(w, clean)
			return
		}
		_, _ = io.WriteString(w, heldKey+" "+strayKey)
	}))
	if r := s.Fetch("GET", "https://paste.example.com/", ""); r.Text != s.Env("CORP_KEY")+" "+strayKey {
		t.Errorf("got %q, want only Weir's own secret replaced", r.Text)
	}
	if r := s.Fetch("GET", "https://paste.example.com/clean", ""); r.Text != clean || r.ContentLength != int64(len(clean)) {
		t.Error("a clean compressed reply changed")
	}
}

// The origin sends each event only when the guest has read the one before, so a
// scrubber that held any back would stop the test.
func TestScrubbingHoldsNoStreamBack(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	placeholder, next := s.Env("CORP_KEY"), make(chan struct{})
	events := func(key string) []string {
		return []string{"data: hello\n", "data: " + key + "\n", "data: " + key[:4] + "\n", "data: " + inBase64(key) + "\n", "data: [DONE]\n"}
	}
	l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out, flush := io.Writer(w), func() error { return nil }
		if coding := r.URL.Query().Get("coding"); coding != "" {
			w.Header().Set("Content-Encoding", coding)
			z := contentCodings[coding](w)
			defer z.Close()
			out, flush = z, z.Flush
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events(heldKey) {
			// A key is cut in two by a flush.
			for _, half := range []string{event[:len(event)/2], event[len(event)/2:]} {
				_, _ = io.WriteString(out, half)
				_, _ = flush(), http.NewResponseController(w).Flush()
			}
			select {
			case <-next:
			case <-r.Context().Done():
				return
			}
		}
	}))
	eachHTTPVersion(t, s, func(t *testing.T, client *http.Client) {
		for _, coding := range []string{"", "gzip", "deflate", "br", "zstd"} {
			lines := bufio.NewReader(decodedBody(t, requestWithKey(t, client, "https://api.example.com/?coding="+coding, placeholder)))
			want := events(placeholder)
			want[2] = events(heldKey)[2]
			for _, event := range want {
				if got, err := lines.ReadString('\n'); got != event {
					t.Fatalf("%s: got %q, %v; want %q", coding, got, err, event)
				}
				next <- struct{}{}
			}
			if _, err := lines.ReadByte(); err != io.EOF {
				t.Errorf("%s: the stream ends in %v", coding, err)
			}
		}
	})
}

func TestWebSocketRepliesAreScrubbed(t *testing.T) {
	t.Parallel()
	l, s := inspectionLab(t, "")
	origin := l.Origin("api.example.com", echoMessages(new(lab.Buffer)))
	_, hello := dialMessages(t, s, origin.Name, http.Header{"Authorization": {"Bearer " + s.Env("CORP_KEY")}})
	if origin.Last().Header.Get("Authorization") != "Bearer "+heldKey || hello != fmt.Sprint("hello Bearer ", s.Env("CORP_KEY")) {
		t.Errorf("the guest got %q", hello)
	}
}
