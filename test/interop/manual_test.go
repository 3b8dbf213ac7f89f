//go:build interop

package interop

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

// TestNpm and TestGitOverHTTPS show that wider rules pass what is refused here.
func TestTheManualsFirstPolicyDoesWhatItSays(t *testing.T) {
	l := newGitLab(t)
	page, err := os.ReadFile("../../docs/rules.md")
	if err != nil {
		t.Fatal(err)
	}
	_, rules, _ := strings.Cut(string(page), "```hcl\n")
	rules, _, _ = strings.Cut(rules, "```")
	l.Rules(rules)
	l.Setenv("GITHUB_TOKEN", forgeToken)

	l.forge("github.com")
	index := servePackages(pipFiles("https://files.pythonhosted.org"))
	l.Origin("pypi.org", index)
	l.Origin("files.pythonhosted.org", index)
	registry := l.Origin(npmHost, servePackages(npmFiles()))
	l.Origin("example.com", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("another host was reached") }))

	lab.Need(t, "npm")
	bin, flags := installed(t, "node")
	s := l.Serve().Create(append(flags, "--mount", clientsDir+":"+clientsDir)...)
	s.Exec(`set -e; cd; git clone -q https://agent:$GITHUB_TOKEN@github.com/acme/app.git`).OK()
	run := func(script string) lab.Result {
		t.Helper()
		return s.Exec(`set -e; cd ~/app; PATH=$1:$PATH; `+script, bin)
	}

	run(lab.Need(t, clientPython) + " " + pipInstall).Has("hello from pip").OK()
	run(`echo '{"name":"mine","version":"1.0.0","files":[]}' >package.json
		npm install --no-update-notifier hello; node -e 'require("hello")'`).Has("hello from npm").OK()
	run(`git add package.json; git -c user.name=B -c user.email=b@example.com commit -qm second; git push origin HEAD:agent`).OK()

	run(`echo //` + npmHost + `/:_authToken=mine >.npmrc; npm publish --no-update-notifier`).Fails("403")
	if got := registry.Last(); got.Method == http.MethodPut {
		t.Errorf("the registry got %s %s", got.Method, got.URI)
	}
	for _, refs := range []string{"HEAD:main", "HEAD:other", ":agent"} {
		run("git push origin " + refs).Fails()
	}
	run(`git ls-remote https://agent:$GITHUB_TOKEN@github.com/acme/lib.git`).Fails("403")
	run(`curl -s https://example.com/`).Has("no_rule")
	l.expectRefs("app", "agent=second main=first")
}
