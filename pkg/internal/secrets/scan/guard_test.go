package scan

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

func guarded(s *Scanner, r io.Reader, headers ...string) (string, *findings, error) {
	f := &findings{stop: true}
	g := s.Guard(r, header(headers...), f.watch())
	defer g.Close()
	out, err := io.ReadAll(g)
	return string(out), f, err
}

// The twin of the stream scanner is the scan of the whole text.
func TestStreamFindsWhatWholeFinds(t *testing.T) {
	r := seeded(10)
	kinds, ways := slices.Sorted(maps.Keys(samples)), slices.Sorted(maps.Keys(encodings))
	for range 1500 {
		kind, way := kinds[r.IntN(len(kinds))], ways[r.IntN(len(ways))]
		secret := fill(r, samples[kind])
		s := shipped
		if r.IntN(8) == 0 {
			secret = fill(r, "{B30}")
			s = Builtin().Scanner([]Held{{"k", []byte(secret)}})
		} else if r.IntN(4) == 0 {
			secret = secret[:len(secret)/3]
		}
		before := strings.Repeat(prose, r.IntN(12))
		text := before + encodings[way](secret) + " " + strings.Repeat(prose, r.IntN(3))
		most := 1 << (2 + r.IntN(9))
		out, f, err := guarded(s, &pieces{text, func() int { return 1 + r.IntN(most) }}, "Content-Length: 1")
		if want := whole(s, text).precise(); want != (err == errStop) {
			t.Fatalf("%s as %s in pieces up to %d: whole %v, stream %v\n%q", kind, way, most, want, f.list, text)
		}
		if err == nil && out != text || !strings.HasPrefix(text, out) {
			t.Fatalf("%s as %s: the body changed", kind, way)
		}
		if err != nil && len(out) > len(before) && !strings.HasPrefix(way, "multipart") {
			t.Fatalf("%s as %s: %q left", kind, way, out[len(before):])
		}
	}
}

func TestNoMoreThanAPrefixLeavesAnEndlessStream(t *testing.T) {
	secret := fill(seeded(11), samples["github-token"])
	for way, most := range map[string]int{"plain": 3, "base64": 5, "hex": 7, "percent": 11} {
		text := prose + encodings[way](secret) + " more"
		if out, _, err := guarded(shipped, inPieces(text, 1)); err != errStop || len(out) > len(prose)+most {
			t.Errorf("%s: %v after %q", way, err, out)
		}
	}
}

func noise(seed uint64, size int) string {
	r := seeded(seed)
	var b strings.Builder
	for b.Len() < size {
		fmt.Fprintf(&b, "%d %x\n", r.Uint32(), r.Uint32())
	}
	return b.String()
}

func TestCompressed(t *testing.T) {
	secret := fill(seeded(12), samples["stripe-key"])
	filler := noise(1, 400<<10)
	for _, list := range []string{"gzip", "deflate", "zstd", "br", "gzip, br", "file:gzip", "file:zstd", "file:deflate"} {
		pack := func(s string) string {
			for _, name := range coding.Names([]string{strings.TrimPrefix(list, "file:")}) {
				s = compress(name, s)
			}
			return s
		}
		h := []string{"Content-Encoding: " + list}
		if strings.HasPrefix(list, "file:") {
			h = nil
		}
		clean, dirty := pack(filler), pack(filler+secret+" "+filler)
		if out, f, err := guarded(shipped, inPieces(clean, 999), h...); err != nil || out != clean || len(f.list) > 0 {
			t.Errorf("%s, clean: %v, %v", list, err, f.list)
		}
		out, _, err := guarded(shipped, inPieces(dirty, 999), h...)
		if err != errStop || !whole(shipped, dirty, h...).precise() {
			t.Errorf("%s: not found", list)
		}
		if part := Builtin().Scanner([]Held{{"start", []byte(secret[:8])}}); whole(part, out, h...).precise() || len(out) == 0 {
			t.Errorf("%s: %d bytes left, which is none or too many", list, len(out))
		}
		if !whole(shipped, clean[:len(clean)/2], h...).unscannable() || !whole(shipped, clean+"trailing", h...).unscannable() {
			t.Errorf("%s: damage went unreported", list)
		}
	}
}

func TestUnscannable(t *testing.T) {
	zip := "PK\x03\x04" + noise(2, 200)
	rar := "Rar!\x1a\x07" + noise(2, 200)
	bomb := compress("zstd", strings.Repeat("\x00", freeExpansion+8<<20))
	for name, c := range map[string][]string{
		"rar": {rar}, "rar in zip": {zipped(rar)}, "rar in base64": {b64(rar)},
		"zip": {zip}, "zip in a form": {"--b\r\n\r\n" + zip}, "zip in base64": {`{"file":"` + b64(zip) + `"}`},
		"zip in gzip": {compress("gzip", zip)}, "unknown coding": {"text", "Content-Encoding: lzma"},
		"not gzip": {"text", "Content-Encoding: gzip"}, "bomb": {bomb, "Content-Encoding: zstd"},
		"base64 seven times": {b64(b64(b64(b64(b64(b64(b64(prose)))))))}, "percent seven times": {"%25252525252541"},
		"too many codings": {"text", "Content-Encoding: br,br,br,br,br"},
		"snappy":           {frame(1, "text"), "Content-Type: application/grpc", "Grpc-Encoding: snappy"},
	} {
		out, f, err := guarded(shipped, inPieces(c[0], 7), c[1:]...)
		if !f.unscannable() || !whole(shipped, c[0], c[1:]...).unscannable() || err != nil || out != c[0] {
			t.Errorf("%s: %v, %v", name, err, f.list)
		}
	}
}

func frame(flags byte, message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message)))) + message
}

// lockstep fails the test if it is read before all that it gave has come out.
type lockstep struct {
	t         *testing.T
	messages  []string
	sent, got int
}

func (l *lockstep) Read(p []byte) (int, error) {
	if l.got < l.sent {
		l.t.Errorf("%d bytes are held back with %d messages to come", l.sent-l.got, len(l.messages))
	}
	if len(l.messages) == 0 {
		return 0, io.EOF
	}
	n := copy(p, l.messages[0])
	l.messages, l.sent = l.messages[1:], l.sent+n
	return n, nil
}

func (l *lockstep) Write(p []byte) (int, error) {
	l.got += len(p)
	return len(p), nil
}

func flushed(name string, messages ...string) (out []string) {
	var b bytes.Buffer
	w := coding.Named(name).NewWriter(&b)
	for _, m := range messages {
		_, _ = io.WriteString(w, m)
		_ = w.Flush()
		out = append(out, b.String())
		b.Reset()
	}
	return out
}

func TestInteractiveStreamsAreNotStalled(t *testing.T) {
	lines := []string{`{"id":1}` + "\n", `{"text":"ghp_ is a prefix"}` + "\n"}
	for name, c := range map[string]struct{ messages, headers []string }{
		"lines":   {lines, nil},
		"words":   {[]string{"ping", "0", "message-00000001", "100%", "P", "0001 ok\n"}, nil},
		"numbers": {[]string{"0\n", "1\n"}, nil},
		"gzip":    {flushed("gzip", lines...), []string{"Content-Encoding: gzip"}},
		"zstd":    {flushed("zstd", lines...), []string{"Content-Encoding: zstd"}},
		"br":      {flushed("br", lines...), []string{"Content-Encoding: br"}},
		"grpc": {
			[]string{frame(0, "ghp_abc"), frame(0, ""), frame(1, compress("gzip", " AKIA"))},
			[]string{"Content-Type: application/grpc+proto", "Grpc-Encoding: gzip"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := &lockstep{t: t, messages: c.messages}
			if _, err := io.Copy(l, shipped.Guard(l, header(c.headers...), Watch{})); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestFrames(t *testing.T) {
	secret := fill(seeded(13), samples["github-token"])
	grpc := []string{"Content-Type: application/grpc", "Grpc-Encoding: gzip"}
	aws := []string{"X-Amz-Content-Sha256: STREAMING-UNSIGNED-PAYLOAD-TRAILER"}
	for name, c := range map[string][]string{
		"message":         append([]string{frame(0, "a") + frame(0, secret)}, grpc...),
		"compressed":      append([]string{frame(1, compress("gzip", prose+prose+secret))}, grpc...),
		"two messages":    append([]string{frame(0, secret[:20]) + frame(1, compress("gzip", secret[20:]))}, grpc...),
		"not grpc":        append([]string{secret}, grpc...),
		"aws chunks":      append([]string{"a;chunk-signature=0\r\n" + secret[:10] + "\r\n1e\r\n" + secret[10:] + "\r\n0\r\n\r\n"}, aws...),
		"aws, unframed":   append([]string{secret}, aws...),
		"aws, lookalike":  append([]string{"10\r\n" + secret}, aws...),
		"gzip's own name": {"\x1f\x8b\x08\x08\x00\x00\x00\x00\x00\x03" + secret + "\x00" + compress("gzip", "")[10:]},
	} {
		for _, size := range []int{1, 1000} {
			if _, f, err := guarded(shipped, inPieces(c[0], size), c[1:]...); err != errStop || f.unscannable() {
				t.Errorf("%s: %v", name, f.list)
			}
		}
	}
	f := &findings{stop: true}
	s := shipped.Stream(f.watch())
	defer s.Close()
	if s.Message([]byte(prose+secret[:15])) != nil || s.Message([]byte(secret[15:30])) != nil || s.Message([]byte(secret[30:])) != errStop {
		t.Errorf("a secret in three messages: %v", f.list)
	}
}

func TestGitPush(t *testing.T) {
	dir := t.TempDir()
	git := func(stdin string, args ...string) string {
		cmd := exec.Command("git", append([]string{"-C", dir, "-c", "user.name=a", "-c", "user.email=a@example.com"}, args...)...)
		cmd.Stdin = strings.NewReader(stdin)
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("git %s: %v", args[0], err)
		}
		return string(out)
	}
	push := func(content, revisions string) string {
		if err := os.WriteFile(filepath.Join(dir, "file"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		git("", "add", ".")
		git("", "commit", "-m", "change")
		line := strings.Repeat("0", 40) + " " + strings.Repeat("a", 40) + " refs/heads/main\x00report-status"
		return fmt.Sprintf("%04x%s0000", len(line)+4, line) + git(revisions, "pack-objects", "--stdout", "--revs", "--thin")
	}
	git("", "init")
	text := noise(3, 100<<10)
	clean := push(text, "HEAD\n")
	if out, f, err := guarded(shipped, inPieces(clean, 3)); err != nil || out != clean || len(f.list) > 0 {
		t.Errorf("a clean push: %v, %v", err, f.list)
	}
	// The key is longer than one insertion of a delta.
	thin := push(text+fill(seeded(14), samples["openai-key"])+"\n", "HEAD\n^HEAD~\n")
	if _, _, err := guarded(shipped, inPieces(thin, 3)); err != errStop || !whole(shipped, thin).has("openai-key") || len(thin) > 2000 {
		t.Errorf("a secret in a delta of %d bytes: %v", len(thin), err)
	}
	if jar := push(zipped(prose+prose+fill(seeded(14), samples["stripe-key"])), "HEAD\n^HEAD~\n"); !whole(shipped, jar).has("stripe-key") {
		t.Error("a secret in a committed archive was not found")
	}
	if f := whole(shipped, "0000"); len(f.list) > 0 {
		t.Errorf("git's probe: %v", f.list)
	}
}
