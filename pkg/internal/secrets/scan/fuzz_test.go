package scan

import (
	"bytes"
	"io"
	"regexp"
	"slices"
	"testing"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

func TestSieveEqualsItsTwins(t *testing.T) {
	r := seeded(30)
	for round := range 400 {
		b := []byte(fill(r, `{U60}\u%\/\x\n ghp_AKIA{B90}`))
		for range r.IntN(len(b)) {
			b[r.IntN(len(b))] = byte(r.Uint32())
		}
		// A crowded sieve takes another path.
		s, grams := new(sieve), map[uint32]bool{}
		for i := range 20 + round%2*3000 {
			gram := r.Uint32()
			if i < 20 {
				gram = gramOf(b[r.IntN(2*stride):])
			}
			s.add(gram)
			grams[gram] = true
		}
		fast, portable, obvious := make([]marks, 2), make([]marks, 2), make([]marks, 2)
		sift(s, b, fast)
		siftPortable(s, b, portable)
		for i, c := range b[:2*stride] {
			m, bit := &obvious[i/stride], uint64(1)<<(i%stride)
			if grams[gramOf(b[i:])] {
				m.gram |= bit
			}
			if bytes.IndexByte([]byte(stdAlphabet+urlAlphabet), c) >= 0 {
				m.word |= bit
			}
			if c == '%' || c == '\\' && bytes.IndexByte([]byte("ux/"), b[i+1]) >= 0 {
				m.escape |= bit
			}
		}
		// They may differ only in the false grams that they let through.
		for i := range obvious {
			if fast[i].gram&^portable[i].gram != 0 {
				t.Fatalf("%q: grams %x beside %x", b, fast[i].gram, portable[i].gram)
			}
			fast[i].gram &= obvious[i].gram
			portable[i].gram &= obvious[i].gram
		}
		if !slices.Equal(fast, obvious) || !slices.Equal(portable, obvious) {
			t.Fatalf("%q:\n%x\n%x\n%x", b, fast, portable, obvious)
		}
	}
}

func TestSkipNoiseSkipsNoText(t *testing.T) {
	r := seeded(32)
	for i := range 2000 {
		text := fill(r, "{A15}")
		text = []string{b64(text), each("%02x", text[:12])}[i%2]
		chars := []byte(fill(r, "{B300}")[:r.IntN(300)] + text + fill(r, "{B99}"))
		skipped := skipNoise(chars)
		want, _ := findText(chars, 0)
		if got, _ := findText(chars[skipped:], 0); want == 0 || skipped+got != want {
			t.Fatalf("%s: skipped %d, and text ends at %d", chars, skipped, want)
		}
	}
}

// FuzzPattern holds the grams, the shape and the matcher equal to package regexp.
func FuzzPattern(f *testing.F) {
	f.Add(`(?i)ab(c|de)+[0-9]{2,}`, "aBdec123x")
	f.Add(`(?:a?b*){5,}key-.x?`, "abkey-1x")
	f.Add(`sk-[^a]\d*`, "sk-b12")
	f.Fuzz(func(t *testing.T, source, text string) {
		p, err := parsePattern(source)
		twin, twinErr := regexp.Compile(`\A(?:` + source + `)`)
		if err != nil {
			return
		}
		program := p.compiled()
		if twinErr != nil || bytes.ContainsFunc([]byte(text), func(r rune) bool { return r > 127 }) {
			return
		}
		twin.Longest()
		b := []byte(text)
		got, _, _ := program.run(new(threads), b)
		if want := len(twin.Find(b)); got != want {
			t.Fatalf("%d bytes match, want %d", got, want)
		}
		if got > 0 && (!slices.Contains(p.grams, gramOf(b)) || program.fits(b) != program.shortest) {
			t.Fatal("a match would not have been tried")
		}
	})
}

var fuzzHeaders = [][]string{
	nil, {"Content-Encoding: gzip"}, {"Content-Encoding: deflate"}, {"Content-Encoding: zstd"}, {"Content-Encoding: br"},
	{"Content-Type: application/grpc", "Grpc-Encoding: gzip"}, {"Content-Encoding: aws-chunked"},
}

func addBodies(f *testing.F, secret string) {
	for _, encode := range encodings {
		f.Add(encode(secret), uint8(0), uint8(3))
	}
	f.Add(zipOf(0, zipped(secret), "text"), uint8(0), uint8(5))
	f.Add(piped(f, "xz")(secret), uint8(0), uint8(5))
	f.Add(piped(f, "bzip2")(secret), uint8(0), uint8(5))
	for i, body := range []string{
		"0009abcde0000PACK\x00\x00\x00\x02\x00\x00\x00\x01\x65\x01" + compress("deflate", "\x01\x01\x03abc\x91\x00\x01"),
		compress("gzip", secret), compress("deflate", secret), compress("zstd", secret), compress("br", secret),
		frame(0, secret) + frame(1, compress("gzip", secret)), "3\r\nabc\r\n0\r\n\r\n",
	} {
		f.Add(body, uint8(i), uint8(9))
	}
}

func FuzzGuard(f *testing.F) {
	s := Builtin().Scanner([]Held{{"key", []byte(realKey)}})
	addBodies(f, fill(seeded(31), samples["aws-access-key"]))
	f.Fuzz(func(t *testing.T, body string, kind, size uint8) {
		h := fuzzHeaders[int(kind)%len(fuzzHeaders)]
		out, _, err := guarded(s, inPieces(body, int(size)+1), h...)
		if err == nil && out != body || out != body[:len(out)] {
			t.Fatal("the body changed")
		}
		whole(s, body, h...)
		if _, _, err := guarded(s, inPieces(body+" "+realKey, int(size)+1)); err != errStop {
			t.Fatal("what came before hid a secret")
		}
	})
}

func FuzzScrub(f *testing.F) {
	addBodies(f, realKey)
	f.Fuzz(func(t *testing.T, body string, kind, size uint8) {
		if r, _, err := reply(inPieces(body, int(size)+1), -1, fuzzHeaders[int(kind)%len(fuzzHeaders)]...); err == nil {
			_, _ = io.Copy(io.Discard, r.Body)
			r.Body.Close()
		}
		body += realKey + body
		if got := read(t, inPieces(body, int(size)+1), len(body)); bytes.Contains([]byte(got), []byte(realKey)) {
			t.Fatal("the secret came through")
		}
	})
}

func FuzzHead(f *testing.F) {
	f.Add("/resolve", "name=a.b&type=A&dns=AAABAAABAAAAAAAAAWEAAAEAAQ", "mfrggzdfmztwq2lknnwg23tpobyxe43u.example.com")
	f.Add("/"+each("%%%02x", realKey), b64(realKey), realKey)
	s := Builtin().Scanner([]Held{{"key", []byte(realKey)}})
	f.Fuzz(func(t *testing.T, path, query, name string) {
		r := &request.Request{Path: path, Query: query, Header: header(name), Body: request.Bytes([]byte(query))}
		DoH(r)
		_, _ = s.Head(r, Watch{}), s.Name(name, Watch{})
		if bytes.Contains([]byte(s.Mask(path+realKey+query)), []byte(realKey)) {
			t.Fatal("a secret was not masked")
		}
	})
}
