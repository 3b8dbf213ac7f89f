package policy

import (
	"strings"
	"testing"
)

func TestLFS(t *testing.T) {
	const lfs = "https://a.example/Acme/app.git/info/lfs/"
	const batch, lfsType = "POST " + lfs + "objects/batch | ", " | Content-Type: application/vnd.git-lfs+json; charset=utf-8"
	object := lfs + "objects/" + strings.Repeat("a", 64)
	fetches := []string{batch + `{"operation":"download"}` + lfsType, "GET " + object, "GET " + lfs + "locks"}
	pushes := []string{batch + `{"operation":"upload","ref":{"name":"refs/heads/agent"}}`, "PUT " + object + "/9 | data", "POST " + lfs + "locks | {}", "POST " + lfs + "locks/7/unlock | {}"}
	unclear := []string{
		batch + `{"operation":"download","operation":"upload"}`, batch + `{"operation":"download","Operation":"upload"}`, batch + "{}",
		"POST " + lfs + `objects/batch?operation=upload | {"operation":"download"}`, "GET " + object + " |  | X-HTTP-Method-Override: PUT",
	}
	allow := func(when string) *Policy {
		return compile(t, `allow "a" {; hosts = ["a.example"]; when = git.repo == "acme/app" && `+when+`; }`)
	}

	p := allow(`git.operation == "fetch"`)
	expect(t, p, nobody, "allow", fetches...)
	expect(t, p, nobody, "no_rule", append(pushes, unclear...)...)
	expect(t, allow(`git.operation == "push"`), nobody, "allow", pushes...)

	// A rule that limits a push to some branches admits only the listing of locks that opens one.
	for _, when := range []string{`git.refs == ["refs/heads/agent"]`, `alltrue([for ref in git.refs : startswith(ref, "refs/heads/agent")])`} {
		expect(t, allow(when), nobody, "no_rule", pushes...)
		expect(t, allow(when), nobody, "allow", "POST "+lfs+"locks/verify | {}")
	}
	expect(t, compile(t, open+`deny "main" {; when = contains(git.refs, "refs/heads/main"); }`), nobody, "allow", pushes...)

	p = compile(t, open+`ask "push" {; when = git.operation == "push"; }`)
	expect(t, p, nobody, "ask", append(pushes, unclear...)...)
	expect(t, p, nobody, "allow", fetches...)
}
