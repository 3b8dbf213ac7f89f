package scan

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

func goEnv(t testing.TB, name string) string {
	out, err := exec.Command("go", "env", name).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(out))
}

// sourceInJSON returns about size bytes of Go's own source, as a prompt carries it.
func sourceInJSON(t testing.TB, size int) []byte {
	var text []byte
	names, _ := filepath.Glob(goEnv(t, "GOROOT") + "/src/[ng]*/*/*.go")
	for _, name := range names {
		if b, _ := os.ReadFile(name); len(text) < size && !strings.HasSuffix(name, "_test.go") {
			text = append(text, b...)
		}
	}
	body, _ := json.Marshal(map[string]string{"content": string(text[:min(size, len(text))])})
	return body
}

func randomBytes(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

var usualHead = &request.Request{Method: "POST", Path: "/v1/messages", Query: "beta=true", Header: header(
	"Accept: application/json", "Content-Type: application/json", "User-Agent: Anthropic/Python 0.71.0",
	"Authorization: Bearer key_PLACEHOLDER_9f2c4a9f2c4a9f2c4a", "X-Stainless-Runtime-Version: 3.13.1",
), Body: request.Bytes(nil)}

func BenchmarkScan(b *testing.B) {
	s := Builtin().Scanner([]Held{{"key", []byte(realKey)}})
	source := sourceInJSON(b, 2<<20)
	for name, body := range map[string][]byte{
		"source": source, "binary": randomBytes(1 << 20),
		"base64 image": []byte(b64(string(randomBytes(1 << 20)))), "base64 source": []byte(b64(string(source))),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			for b.Loop() {
				_ = s.Whole(body, nil, Watch{})
			}
		})
	}
	b.Run("source, streamed", func(b *testing.B) {
		b.SetBytes(int64(len(source)))
		for text := string(source); b.Loop(); {
			_, _ = io.Copy(io.Discard, s.Guard(inPieces(text, 16<<10), nil, Watch{}))
		}
	})
	b.Run("head", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			_, _ = s.Head(usualHead, Watch{}), DoH(usualHead)
		}
	})
}

func BenchmarkScrub(b *testing.B) {
	text := string(randomBytes(4 << 20))
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		r, _, _ := reply(inPieces(text, 16<<10), len(text))
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

func BenchmarkLoad(b *testing.B) {
	for b.Loop() {
		loadBuiltin().Scanner([]Held{{"key", []byte(realKey)}})
	}
}

func BenchmarkSieve(b *testing.B) {
	text, out := randomBytes(64<<10+overread), make([]marks, 1<<10)
	for name, f := range map[string]func(*sieve, []byte, []marks){"vector": sift, "portable": siftPortable} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(64 << 10)
			for b.Loop() {
				f(shipped.sieve, text, out)
			}
		})
	}
}
