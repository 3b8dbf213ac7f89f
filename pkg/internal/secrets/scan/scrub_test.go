package scan

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

var (
	realKey  = fill(seeded(20), "q{A11}/{A9}+{A17}")
	standIn  = fill(seeded(21), "PLACEHOLDER_{A28}")
	scrubber = NewScrubber([]Pair{{"key", []byte(realKey), []byte(standIn)}})
)

// Pair is a real secret, and what a guest sees in its place.
type Pair struct {
	Name            string
	Secret, StandIn []byte
}

type pairs []Pair

func (list pairs) StandIn(secret []byte) (text []byte, name string) {
	for _, p := range list {
		if string(p.Secret) == string(secret) {
			return p.StandIn, p.Name
		}
	}
	return nil, ""
}

func NewScrubber(list []Pair) *Scrubber {
	s := &Scrubber{Secrets: new(Secrets), StandIns: pairs(list)}
	for _, p := range list {
		s.Secrets.Add(p.Name, string(p.Secret))
	}
	return s
}

func reply(body io.Reader, length int, headers ...string) (*http.Response, *int, error) {
	r := &http.Response{StatusCode: http.StatusOK, Header: header(headers...), Body: io.NopCloser(body)}
	setLength(r, int64(length))
	hits := new(int)
	return r, hits, scrubber.Reply(r, func(string) { *hits++ }, memory.Uncounted)
}

func read(t *testing.T, body io.Reader, length int, headers ...string) string {
	t.Helper()
	r, _, err := reply(body, length, headers...)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Body.Close()
	out, err := io.ReadAll(r.Body)
	if err != nil || r.ContentLength >= 0 && int(r.ContentLength) != len(out) {
		t.Fatalf("%d of %d bytes: %v", len(out), r.ContentLength, err)
	}
	return string(out)
}

func TestScrubGivesTheStandInInTheSameForm(t *testing.T) {
	for _, way := range []string{"plain", "json unicode", "hex", "base64", "base64 +1", "base64 +2", "base64 glued", "base64url", "base64 lines"} {
		text, want := "a "+encodings[way](realKey)+" z", "a "+encodings[way](standIn)+" z"
		for size := 1; size < len(text); size++ {
			// A character with a few bits of the secret may leave before the rest comes.
			if got := read(t, inPieces(text, size), len(text)); got != want && (size > 90 || differences(got, want) > 1) {
				t.Fatalf("%s in pieces of %d:\n got %q\nwant %q", way, size, got, want)
			}
		}
	}
}

func TestScrubbedEscapesStillParse(t *testing.T) {
	var text string
	got := scrubber.Bytes([]byte(`"`+inJSON(realKey)+`"`), nil)
	if err := json.Unmarshal(got, &text); err != nil || text != standIn+"x" {
		t.Errorf("%s: %v", got, err)
	}
	for _, escaped := range []string{url.QueryEscape(realKey), each("%%%02X", realKey)} {
		if text, _ = url.QueryUnescape(string(scrubber.Bytes([]byte(escaped), nil))); text != standIn {
			t.Errorf("%s became %s", escaped, text)
		}
	}
	s := Builtin().Scanner([]Held{{"start", []byte(realKey[4:16])}, {"end", []byte(realKey[26:])}})
	for way, encode := range encodings {
		if strings.Contains(way, "zip") || strings.Contains(way, "zlib") || way == "base64 twice" || way == "base64 of json" || way == "base64 of utf-16" {
			continue
		}
		text := encode(realKey)
		for _, size := range []int{1, 5, len(text)} {
			if got := read(t, inPieces(text, size), -1); !whole(s, text).precise() || whole(s, got).precise() {
				t.Errorf("%s in pieces of %d: %q", way, size, got)
			}
		}
	}
}

func TestScrubOddSecrets(t *testing.T) {
	for secret, text := range map[string]string{
		"pä߷ss😀word": `p\u00e4\u07F7ss\ud83d\ude00word`, "äpassword": `\u00e4password`, "a b c d e": "a+b%20c+d+e", `a"b\c` + "\ndef": `a\"b\\c\ndef`,
	} {
		s := NewScrubber([]Pair{{"odd", []byte(secret), []byte("stand-in")}})
		if got := s.Bytes([]byte(text), nil); len(got) != len(text) || string(got[len(got)-3:]) == text[len(text)-3:] {
			t.Errorf("%s became %s", text, got)
		}
	}
}

func TestScrubHeaders(t *testing.T) {
	r, hits, _ := reply(strings.NewReader(""), 0, "X-Echo: Basic "+b64("u:"+realKey), "X-Other: fine")
	got, _ := base64.StdEncoding.DecodeString(r.Header.Get("X-Echo")[6:])
	if string(got) != "u:"+standIn || r.Header.Get("X-Other") != "fine" || *hits != 1 {
		t.Errorf("%q, %d hits", got, *hits)
	}
}

func expand(list []string, packed string) string {
	var out []byte
	u := newUnpacker(list, memory.Uncounted, func(b []byte) error { out = append(out, b...); return nil })
	defer u.stop()
	_ = u.write([]byte(packed), true)
	return string(out)
}

func TestScrubCompressed(t *testing.T) {
	filler := noise(4, 100<<10)
	for _, list := range [][]string{{"gzip"}, {"deflate"}, {"zstd"}, {"br"}, {"zstd", "gzip"}} {
		clean, dirty := filler, filler+realKey+filler
		for _, name := range list {
			clean, dirty = compress(name, clean), compress(name, dirty)
		}
		h := "Content-Encoding: " + strings.Join(list, ", ")
		if read(t, inPieces(clean, 5000), len(clean), h) != clean {
			t.Errorf("%s: a clean reply changed", list)
		}
		for _, length := range []int{len(dirty), -1} {
			if expand(list, read(t, inPieces(dirty, 5000), length, h)) != filler+standIn+filler {
				t.Errorf("%s, length %d: not scrubbed", list, length)
			}
		}
		// Past maxWholeReply the reply ends before the secret.
		r, _, _ := reply(inPieces(dirty, 5000), maxWholeReply+1, h)
		out, err := io.ReadAll(r.Body)
		if e := refusal.As(err); e == nil || e.Reason != api.ReasonSecret || !strings.HasPrefix(filler, expand(list, string(out))) {
			t.Errorf("%s, large: %v", list, err)
		}
		r, _, _ = reply(inPieces(clean, 5000), maxWholeReply+1, h)
		if out, err = io.ReadAll(r.Body); err != nil || string(out) != clean {
			t.Errorf("%s, large and clean: %v", list, err)
		}
	}
	if _, _, err := reply(strings.NewReader("text"), 4, "Content-Encoding: lzma"); refusal.As(err) == nil {
		t.Error("an unknown coding was passed")
	}
	r, _, _ := reply(strings.NewReader(realKey), len(realKey), "Content-Encoding: gzip")
	if out, err := io.ReadAll(r.Body); refusal.As(err) == nil || len(out) > 0 {
		t.Errorf("a reply that is not gzip: %q, %v", out, err)
	}
}

func TestScrubGRPC(t *testing.T) {
	packed := frame(1, compress("gzip", prose))
	body := frame(0, realKey) + packed + frame(1, compress("gzip", realKey)) + frame(0, "")
	for _, size := range []int{1, 1000} {
		got := read(t, inPieces(body, size), -1, "Content-Type: application/grpc", "Grpc-Encoding: gzip")
		if got != frame(0, standIn)+packed+frame(0, standIn)+frame(0, "") {
			t.Errorf("%q", got)
		}
	}
}

func TestScrubHoldsNoStreamBack(t *testing.T) {
	events := []string{"data: one\n\n", "data: " + realKey + "\n\n"}
	for name, c := range map[string]struct{ messages, headers []string }{
		"events":       {events, nil},
		"first letter": {[]string{"a " + realKey[:1], "b"}, nil},
		"grpc":         {[]string{frame(0, realKey[:9]), frame(0, "b")}, []string{"Content-Type: application/grpc"}},
		"gzip":         {flushed("gzip", events...), []string{"Content-Encoding: gzip"}},
		"zstd":         {flushed("zstd", events...), []string{"Content-Encoding: zstd"}},
		"br":           {flushed("br", events...), []string{"Content-Encoding: br", "Content-Type: text/event-stream"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in, origin := io.Pipe()
			defer origin.Close()
			r, _, _ := reply(in, -1, c.headers...)
			defer r.Body.Close()
			list := coding.Names(r.Header["Content-Encoding"])
			plain := func(s string) string {
				if list != nil {
					s = expand(list, s)
				}
				return strings.ReplaceAll(s, standIn, realKey)
			}
			// A stream that is held back blocks here until the test times out.
			var sent, got string
			for _, m := range c.messages {
				go func() { _, _ = io.WriteString(origin, m) }()
				for sent += m; plain(got) != plain(sent); {
					buf := make([]byte, 1000)
					n, err := r.Body.Read(buf)
					if got += string(buf[:n]); err != nil {
						t.Fatal(err)
					}
				}
			}
		})
	}
}
func differences(a, b string) (n int) {
	for i := range len(a) {
		if a[i] != b[i] {
			n++
		}
	}
	return n
}
