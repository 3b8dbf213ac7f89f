package test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// Debian 12's curl throws an answer away if the stream is reset before it has read it.
func TestAnAnswerInMidUploadReachesTheClient(t *testing.T) {
	l, s := webLab(t)
	l.Origin("a.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "too large for us", http.StatusRequestEntityTooLarge)
	}))
	l.Origin("reader.example.com", nil)
	s.Exec(`cd; echo a=b >small; yes word | head -c 3000000 >large; { cat large; echo " $1 "; cat large; } >leak`, strayKey).OK()
	const rounds = 15
	for _, c := range []struct{ args, want string }{
		{"--data-binary @small https://closed.example.com/", `"rule":"closed"`},
		{"-H Expect:100-continue -T small https://closed.example.com/", `"rule":"closed"`},
		{"-T large https://closed.example.com/", `"rule":"closed"`},
		{"-T - https://closed.example.com/ <large", `"rule":"closed"`},
		{"-T large https://a.example.com/", "too large for us"},
		{"-T leak https://reader.example.com/", `"reason":"secret"`},
	} {
		for _, version := range []string{"--http1.1", "--http2"} {
			r := s.Exec(fmt.Sprintf("cd; for i in $(seq %d); do curl -sS %s %s; done", rounds, version, c.args))
			if n := strings.Count(r.Stdout, c.want); n != rounds || r.Stderr != "" {
				t.Errorf("curl %s %s: %d of %d were answered: %.200s", version, c.args, n, rounds, r.Stderr)
			}
		}
	}
}
