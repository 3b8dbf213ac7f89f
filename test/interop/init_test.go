//go:build interop

package interop

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

// TestInitsRulesServeGit takes a checkout with an SSH remote and a committed key, and runs
// git under the rules and with the flags that weir init gives.
func TestInitsRulesServeGit(t *testing.T) {
	l := newGitLab(t)
	l.forge("git.example.com")
	l.Setenv("GIT_TOKEN_GIT_EXAMPLE_COM", forgeToken)
	l.shell(`git clone -q repos/acme/app.git app; cd app; git remote set-url origin git@git.example.com:acme/app.git
		mkdir tests; cp ../other_key tests/key; git add .; git -c user.name=A -c user.email=a@example.com commit -qm fixture`)
	_, printed, _ := strings.Cut(l.Weir("init", "--agent", "none", l.Path("app")).Has("private-key in tests/key").OK(), "and then run:")
	words := slices.DeleteFunc(strings.Fields(printed), func(word string) bool { return word == `\` })
	flags := words[2:slices.Index(words, "-t")]
	flags = slices.Delete(flags, slices.Index(flags, "--name"), slices.Index(flags, "--name")+2)

	rules := l.read("app/weir-rules.hcl")
	l.Rules(rules)
	s := l.Serve().Create(slices.Concat(flags, []string{"--driver", lab.Driver})...)
	s.Exec(`git fetch && git push origin origin/main:refs/heads/agent/clean`).OK()
	s.Exec(`git push origin HEAD:agent/key`).Fails("private key")

	l.Rules(regexp.MustCompile(`# ("[0-9a-f]{16}")`).ReplaceAllString(rules, "$1"))
	l.Weir("rules", "reload").OK()
	s.Exec(`git push origin HEAD:agent/key`).OK()
	s.Exec(`git push origin HEAD:main`).Fails()
	l.expectRefs("app", "agent/clean=first agent/key=fixture main=first")
}
