package scaffold

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/host/workspace/checkout"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func runGit(t *testing.T, dir string, args ...string) {
	t.Helper()
	if out, err := exec.Command("git", append([]string{"-C", dir, "-c", "user.name=t", "-c", "user.email=t@example.com"}, args...)...).CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
}

// repository commits files to a new one.
func repository(t *testing.T, files map[string]string) string {
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	dir := filepath.Join(t.TempDir(), "2 My_App")
	must(t, os.Mkdir(dir, 0o755))
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	runGit(t, dir, "init", "-q")
	runGit(t, dir, "add", ".")
	runGit(t, dir, "commit", "-q", "--allow-empty", "-m", "first")
	return dir
}

func survey(t *testing.T, dir string, o Options) (*Project, string) {
	t.Helper()
	c, err := checkout.Open(t.Context(), dir, checkout.Options{})
	must(t, err)
	defer c.Close()
	p, err := Survey(t.Context(), c, o)
	must(t, err)
	text, _, err := p.Rules()
	must(t, err)
	return p, string(text)
}

func try(t *testing.T, text string, s policy.Sample) policy.Decision {
	t.Helper()
	rules, err := policy.Parse("rules.hcl", []byte(text))
	must(t, err)
	only, err := rules.Policy("")
	must(t, err)
	q, err := s.Query()
	must(t, err)
	return only.Try(&policy.Sandbox{}, q)
}

func privateKey(t *testing.T) string {
	_, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

func TestEachFormOfRemote(t *testing.T) {
	dir := repository(t, nil)
	runGit(t, dir, "remote", "add", "origin", "x")
	runGit(t, dir, "config", "url.git@github.com:.insteadOf", "gh:")
	for address, want := range map[string]string{ // the push's URL, its secret, and whether git is redirected
		"https://github.com/Acme/App.git":              "https://github.com/Acme/App.git GITHUB_TOKEN false",
		"https://me:hunter2@github.com/acme/app/":      "https://github.com/acme/app GITHUB_TOKEN false",
		"https://hunter2@github.com/acme/app?hunter2":  "https://github.com/acme/app GITHUB_TOKEN false",
		"git@github.com:acme/app.git":                  "https://github.com/acme/app.git GITHUB_TOKEN true",
		"gh:acme/app":                                  "https://github.com/acme/app GITHUB_TOKEN true",
		"ssh://git@ssh.github.com:443/acme/app.git":    "https://github.com/acme/app.git GITHUB_TOKEN true",
		"git@gitlab.com:acme/team/app.git":             "https://gitlab.com/acme/team/app.git GITLAB_TOKEN true",
		"https://me@bitbucket.org/acme/app.git":        "https://bitbucket.org/acme/app.git BITBUCKET_TOKEN true",
		"git@ssh.dev.azure.com:v3/acme/Our%20Team/app": "https://dev.azure.com/acme/Our%20Team/_git/app GIT_TOKEN_DEV_AZURE_COM true",
		"https://git.example.com:8443/app":             "https://git.example.com:8443/app GIT_TOKEN_GIT_EXAMPLE_COM false",
		"http://10.1.2.3:3000/acme/app.git":            "http://10.1.2.3:3000/acme/app.git  false",
		"https://me:hun/ter2@github.com/acme/app":      "",
		"https://a.hunter2/x@github.com/acme/app":      "",
		"work:acme/app.git":                            "",
		"https://*.example.com/app":                    "",
		"https://github.com/acme/*":                    "",
		"https://git.example.com/a/../b":               "",
		`https://git.example.com/${file("x")}`:         "",
		"https://127.0.0.1/app":                        "",
		"/srv/git/app.git":                             "",
		"ext::sh -c hunter2":                           "",
	} {
		runGit(t, dir, "remote", "set-url", "origin", address)
		p, text := survey(t, dir, Options{Agent: "none"})
		got := ""
		if p.Push != nil {
			got = fmt.Sprint(p.Push.URL(), " ", strings.Join(p.Secrets(), ""), " ", p.GitSettings() != nil)
		}
		if got != want || (want == "") != (len(p.Notes) == 1) {
			t.Errorf("%s: got %q, with the notes %q", address, got, p.Notes)
		}
		if all := fmt.Sprint(text, p.Notes, p.GitSettings()); strings.Contains(all, "ter2") {
			t.Errorf("%s: the password is in %s", address, all)
		}
	}
}

func TestOnlyOneRemoteTakesPushes(t *testing.T) {
	dir := repository(t, nil)
	if p, _ := survey(t, dir, Options{Agent: "codex"}); p.Name != "my-app" || !slices.Equal(p.Secrets(), []string{"OPENAI_API_KEY"}) {
		t.Errorf("with no remote: %+v", p)
	}
	runGit(t, dir, "remote", "add", "upstream", "https://github.com/acme/app")
	runGit(t, dir, "remote", "add", "mirror", "https://git.example.com/app")
	if p, _ := survey(t, dir, Options{Agent: "claude"}); p.Push != nil || len(p.Fetch) != 2 || len(p.Notes) != 1 {
		t.Errorf("with no origin: %+v", p)
	}
	runGit(t, dir, "remote", "add", "origin", "https://github.com/me/app")
	for remote, want := range map[string]string{"": "https://github.com/me/app", "upstream": "https://github.com/acme/app", "none": ""} {
		_, text := survey(t, dir, Options{Agent: "claude", Remote: remote})
		for _, url := range []string{"https://github.com/me/app", "https://github.com/acme/app", "https://git.example.com/app"} {
			if pushes := try(t, text, policy.Sample{Request: url, Push: []string{"refs/heads/agent/x"}}).Refusal == nil; pushes != (url == want) {
				t.Errorf("--remote %q: pushing to %s is %v", remote, url, pushes)
			}
		}
		if opens := try(t, text, policy.Sample{Request: "POST https://api.github.com/repos/acme/app/pulls"}).Refusal == nil; opens != (want != "") {
			t.Errorf("--remote %q: opening a pull request upstream is %v", remote, opens)
		}
	}
}

func TestLockFiles(t *testing.T) {
	dir := repository(t, map[string]string{
		"web/package-lock.json": "\ufeff" + `{"packages":{"a":{"resolved":"https://registry.npmjs.org/a/-/a-1.tgz","funding":{"url":"https://fund.example.com/"}},
			"b":{"resolved": "https://me:hunter2@npm.example.com:8443/hunter2/@acme/b.tgz"},"c":{"resolved":"git+ssh://git@github.com/acme/c.git#abc"}}}`,
		"a/yarn.lock":            "b@1:\r\n  resolved \"https://yarn.example.com/b.tgz#1\"\r\n",
		"a/pnpm-lock.yaml":       "resolution: {tarball: https://pnpm.example.com/b.tgz}",
		"a/bun.lock":             `"b": ["b@1.0.0", "https://bun.example.com/b.tgz", {}]`,
		".npmrc":                 "# registry=https://old.example.com\n@acme:registry=https://rc.example.com/\n",
		"api/uv.lock":            "source = { registry = \"https://pypi.org/simple\" }\nsource = { registry = \"https://uv.example.com/simple\" }",
		"requirements/dev.txt":   "# see https://docs.example.com\n--extra-index-url https://10.0.0.7/simple\ngit+https://github.com/acme/d@v1.2#egg=d\n",
		"tools/go.mod":           "module x",
		"Cargo.lock":             `source = "` + cratesIndex + "\"\nsource = \"sparse+https://cargo.example.com/index/\"",
		"pom.xml":                "<url>https://home.example.com</url><repository>\n<id>x</id>\n<url>https://maven.example.com/r</url></repository>",
		"Gemfile.lock":           "GEM\n  remote: https://gems.example.com/\n",
		"testdata/x/poetry.lock": `url = "https://sample.example.com/"`,
	})
	p, off := survey(t, dir, Options{Agent: "none", Use: []string{"apt", "npm"}})
	var got, hosts []string
	for _, preset := range p.Presets {
		got = append(got, preset.Name)
	}
	for _, s := range p.Sources {
		got, hosts = append(got, strings.TrimSuffix(s.Host, ".example.com")), append(hosts, s.Host)
	}
	if want := "npm pypi go crates maven apt npm github.com yarn pnpm bun rc uv 10.0.0.7 cargo maven gems"; strings.Join(got, " ") != want {
		t.Errorf("got %q", got)
	}
	_, on := survey(t, dir, Options{Agent: "none", Allow: hosts})
	for _, url := range []string{"https://npm.example.com:8443/b", "https://github.com/acme/c.git/info/refs?service=git-upload-pack", "https://github.com/acme/d/info/refs?service=git-upload-pack"} {
		if s := (policy.Sample{Request: url}); try(t, off, s).Refusal == nil || try(t, on, s).Refusal != nil {
			t.Errorf("%s is not allowed exactly when it is switched on", url)
		}
	}
	if try(t, on, policy.Sample{Request: "https://github.com/stranger/x"}).Refusal == nil || strings.Contains(on+off, "hunter2") {
		t.Errorf("too wide, or with a password:\n%s", on)
	}
}

func TestCommittedKeysAreExceptionsToSwitchOn(t *testing.T) {
	fixture, deployed := privateKey(t), privateKey(t)
	dir := repository(t, map[string]string{"tests/key.pem": fixture, "tests/same.pem": fixture, "a_test.pem": deployed, "deploy.pem": deployed, "later.pem": ""})
	must(t, os.WriteFile(dir+"/later.pem", []byte(privateKey(t)), 0o600))
	p, text := survey(t, dir, Options{Agent: "claude", Remote: "https://github.com/acme/app"})
	fingerprint := func(key string) string { return p.scanner.Locate([]byte(key), scan.Watch{})[0].Fingerprint }
	if want := []Key{{fingerprint(deployed), "private-key", "deploy.pem", false}, {fingerprint(fixture), "private-key", "tests/key.pem", true}}; !slices.Equal(p.Keys, want) {
		t.Errorf("got %v, want %v", p.Keys, want)
	}
	push := policy.Sample{Request: "https://github.com/acme/app", Push: []string{"refs/heads/agent/x"}}
	on := strings.Replace(text, `# "`+fingerprint(fixture), `"`+fingerprint(fixture), 1)
	if len(try(t, text, push).Inspect.Except) != 0 || !slices.Equal(try(t, on, push).Inspect.Except, []string{fingerprint(fixture)}) {
		t.Errorf("the exception is not off until it is switched on:\n%s", text)
	}
	if len(try(t, on, policy.Sample{Request: "GET https://api.github.com/user"}).Inspect.Except) != 0 || strings.Contains(text, strings.Split(fixture, "\n")[1][20:]) {
		t.Errorf("the key can go elsewhere, or is in the file:\n%s", on)
	}
}

func TestARepositorysTextStaysText(t *testing.T) {
	const rule = "x\n}\nallow \"all\" { hosts = [\"**\"] }\r\x1b[2J${exec(\"id\")}"
	var many, keys strings.Builder
	for i := range maxKeys + 1 {
		fmt.Fprintf(&many, "resolved https://h%d.example.com/\n", i)
		keys.WriteString(privateKey(t))
	}
	dir := repository(t, map[string]string{rule + "/yarn.lock": "resolved https://*.com/\nresolved https://${x}.com/\n" + many.String(), rule + "/keys": keys.String()})
	outside := filepath.Join(t.TempDir(), "lock")
	must(t, os.WriteFile(outside, []byte(`"resolved":"https://outside.example.com/"`), 0o600))
	must(t, os.Symlink(outside, dir+"/package-lock.json"))
	must(t, os.Symlink("/dev/zero", dir+"/Cargo.lock"))
	p, text := survey(t, dir, Options{Agent: "claude"})
	if len(p.Sources) != maxSources || len(p.Keys) != maxKeys || len(p.Notes) != 2 || p.Sources[0].Host != "h0.example.com" {
		t.Errorf("%d sources, %d keys, and the notes %q", len(p.Sources), len(p.Keys), p.Notes)
	}
	if strings.ContainsAny(text, "\r\x1b") || try(t, text, policy.Sample{Request: "https://h0.example.com/"}).Refusal == nil {
		t.Error(text)
	}
}
