package broker

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAskPass(t *testing.T) {
	g := newGuest(t, `
		credential "token" "wide" {
		  env    = "WIDE"
		  hosts  = ["*.example.com", "**.corp.example", "a*b.**.odd.example", "10.0.0.0/8"]
		  secret = file("wide")
		}
		credential "token" "named" {
		  env    = "NAMED"
		  hosts  = ["git.example.com", "192.0.2.7"]
		  secret = file("named")
		}
		credential "token" "plain" {
		  env             = "PLAIN"
		  hosts           = ["plain.example"]
		  secret          = file("plain")
		  allow_plaintext = true
		}`, "wide", "wide-8KdY5hZs3JfA6uEg9QmT4vXc", "named", "it's $(3JfA6uEg9QmT4vXc8KdY5hZs)", "plain", "plain-9QmT4vXc8KdY5hZs3JfA6uEg")
	wide, named, plain := g.env("WIDE"), g.env("NAMED"), g.env("PLAIN")
	for prompt, want := range map[string]string{
		`Username for 'https://git.example.com': `:                "x-access-token",
		`Password for 'https://me@git.example.com': `:             named,
		`Password for "https://me@Git.Example.com:8443/a/b.git"`:  named,
		`Password for 'https://me@example.org@git.example.com': `: named,
		`Password for 'https://me@192.0.2.7': `:                   named,
		`Password for 'https://me@other.example.com': `:           wide,
		`Password for 'https://me@a.b.corp.example': `:            wide,
		`Password for 'http://me@plain.example': `:                plain,
		`Password for 'https://me@plain.example': `:               plain,
		`Password for 'http://me@git.example.com': `:              "",
		`Password for 'https://me@a.b.example.com': `:             "",
		`Password for 'https://me@example.com': `:                 "",
		`Password for 'https://me@a.b.c.odd.example': `:           "",
		`Username for 'https://git.example.com.evil.example': `:   "",
		`Password for 'https://git.example.com@evil.example': `:   "",
		`Password for 'https://git.example.com/@evil.example': `:  "",
		`Password for 'cert:///git.example.com': `:                "",
	} {
		out, err := exec.CommandContext(t.Context(), "sh", "-c", string(g.Files()[0].Content), "askpass", prompt).Output()
		if got := strings.TrimSuffix(string(out), "\n"); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v; want %q", prompt, got, err, want)
		}
	}
}
