package scan

import (
	"fmt"
	"html"
	"io"
	"os"
	"testing"
)

// BenchmarkOrdinaryReplies scrubs replies that hold no secret.
func BenchmarkOrdinaryReplies(b *testing.B) {
	source := string(sourceInJSON(b, 1<<20))
	program, err := os.ReadFile(goEnv(b, "GOROOT") + "/bin/gofmt")
	if err != nil {
		b.Fatal(err)
	}
	head := header("Content-Type: application/json", "Date: Mon, 02 Jan 2006 15:04:05 GMT", "Request-Id: req_011CSHoEeqs5C35K2UUqR7Fy",
		"Strict-Transport-Security: max-age=31536000", "X-Ratelimit-Remaining-Tokens: 39000", "Cache-Control: no-store", "Vary: Accept-Encoding")
	for _, count := range []int{10, 1000} {
		var list []Pair
		for r := seeded(22); len(list) < count; {
			list = append(list, Pair{"key", []byte(fill(r, []string{"ghs_{A36}", "{A40}"}[len(list)%2])), []byte(standIn)})
		}
		s := NewScrubber(list)
		for _, c := range [][2]string{
			{"json", source}, {"html", html.EscapeString(source)}, {"program", string(program)}, {"random", string(randomBytes(1 << 20))},
		} {
			b.Run(fmt.Sprintf("%d secrets/%s", count, c[0]), func(b *testing.B) {
				b.SetBytes(int64(len(c[1])))
				for b.Loop() {
					_, _ = io.Copy(io.Discard, s.Reader(inPieces(c[1], 16<<10), nil))
				}
			})
		}
		b.Run(fmt.Sprintf("%d secrets/head", count), func(b *testing.B) {
			for b.Loop() {
				s.Header(head, nil)
			}
		})
	}
}
