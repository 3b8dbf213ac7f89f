//go:build interop

package interop

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/cgi"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// Each client checks a digest of what it downloads, so no byte may change.

// packagePayload makes a package span many reads.
var packagePayload = func() string {
	b := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return string(b)
}()

func servePackages(files map[string]string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if content, ok := files[r.URL.Path]; ok {
			http.ServeContent(w, r, r.URL.Path, time.Time{}, strings.NewReader(content))
		} else {
			http.NotFound(w, r)
		}
	})
}

func zipPackage(files map[string]string) string {
	var b bytes.Buffer
	z := zip.NewWriter(&b)
	for name, content := range files {
		w, _ := z.Create(name)
		_, _ = io.WriteString(w, content)
	}
	_ = z.Close()
	return b.String()
}

func tarPackage(files map[string]string) string {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	w := tar.NewWriter(z)
	for name, content := range files {
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))})
		_, _ = io.WriteString(w, content)
	}
	_, _ = w.Close(), z.Close()
	return b.String()
}

// pipFiles is an index with the package hello, whose wheel is under base.
func pipFiles(base string) map[string]string {
	const file = "/packages/hello-1.0-py3-none-any.whl"
	wheel := zipPackage(map[string]string{
		"hello.py": `print("hello from pip")`, "hello.bin": packagePayload, "hello-1.0.dist-info/RECORD": "",
		"hello-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: hello\nVersion: 1.0\n",
		"hello-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	})
	return map[string]string{
		"/simple/hello/": fmt.Sprintf(`<!DOCTYPE html><a href="%s#sha256=%x">hello</a>`, base+file, sha256.Sum256([]byte(wheel))),
		file:             wheel,
	}
}

const pipInstall = "-m pip install --disable-pip-version-check --target . hello; " + clientPython + " -m hello"

func TestPip(t *testing.T) {
	const host = "pypi.org"
	l := clientLab(t, host)
	l.Origin(host, servePackages(pipFiles("")))
	runPythonClient(l, host, pipInstall).Has("hello from pip")
}

const npmHost = "registry.npmjs.org"

// npmFiles is a registry that has the package hello, and would take the package mine.
func npmFiles() map[string]string {
	tarball := tarPackage(map[string]string{
		"package/package.json": `{"name":"hello","version":"1.0.0"}`, "package/index.js": `console.log("hello from npm")`, "package/bin": packagePayload,
	})
	sum := sha512.Sum512([]byte(tarball))
	return map[string]string{
		"/hello": fmt.Sprintf(`{"name":"hello","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"hello","version":"1.0.0",
			"dist":{"tarball":"https://%s/hello.tgz","integrity":"sha512-%s"}}}}`, npmHost, base64.StdEncoding.EncodeToString(sum[:])),
		"/hello.tgz": tarball, "/-/npm/v1/security/advisories/bulk": "{}", "/mine": "{}",
	}
}

func TestNpm(t *testing.T) {
	l := clientLab(t, npmHost)
	origin := l.Origin(npmHost, demandKey(servePackages(npmFiles())))
	lab.Need(t, "npm")
	bin, flags := installed(t, "node")
	runClient(l, npmHost, "PATH="+bin+`:$PATH
		echo "//registry.npmjs.org/:_authToken=$KEY" >.npmrc
		mkdir mine; cd mine
		echo '{"name":"mine","version":"1.0.0"}' >package.json
		npm install --no-update-notifier hello
		node -e 'require("hello")'
		npm publish --no-update-notifier
	`, flags...).Has("hello from npm", "+ mine@1.0.0")
	if got := origin.Last(); got.Method != http.MethodPut {
		t.Errorf("the last request is %s %s", got.Method, got.URI)
	}
}

func TestGoModules(t *testing.T) {
	const host, mod = "proxy.golang.org", "module example.com/hello\n"
	l := clientLab(t, host)
	files := map[string]string{"example.com/hello@v1.0.0/data": packagePayload, "example.com/hello@v1.0.0/go.mod": mod}
	l.Origin(host, servePackages(map[string]string{
		"/example.com/hello/@v/v1.0.0.info": `{"Version":"v1.0.0"}`, "/example.com/hello/@v/v1.0.0.mod": mod,
		"/example.com/hello/@v/v1.0.0.zip": zipPackage(files),
	}))
	sum := sha256.Sum256(fmt.Appendf(nil, "%x  example.com/hello@v1.0.0/data\n%x  example.com/hello@v1.0.0/go.mod\n",
		sha256.Sum256([]byte(packagePayload)), sha256.Sum256([]byte(mod))))
	bin, flags := installed(t, "go")
	runClient(l, host, "PATH="+bin+`:$PATH
		go telemetry off
		GOPROXY=https://proxy.golang.org GONOSUMDB=example.com go mod download -json example.com/hello@v1.0.0
	`, flags...).Has("h1:" + base64.StdEncoding.EncodeToString(sum[:]))
}

func TestApt(t *testing.T) {
	const host = "deb.example.com"
	l := clientLab(t, host)
	lab.Need(t, "apt-get")
	files, index := map[string]string{}, ""
	// apt asks for all three before it reads a reply.
	for _, name := range []string{"one", "two", "three"} {
		deb := name + packagePayload
		files["/"+name+".deb"] = deb
		index += fmt.Sprintf("Package: %s\nVersion: 1\nArchitecture: all\nFilename: %[1]s.deb\nSize: %d\nSHA256: %x\n\n", name, len(deb), sha256.Sum256([]byte(deb)))
	}
	files["/Packages"] = index
	files["/Release"] = fmt.Sprintf("Date: Mon, 01 Jan 2024 00:00:00 UTC\nSHA256:\n %x %d Packages\n", sha256.Sum256([]byte(index)), len(index))
	l.Origin(host, servePackages(files))
	runClient(l, host, `
		for scheme in http https; do (
			mkdir $scheme; cd $scheme
			mkdir -p etc/apt/apt.conf.d etc/apt/preferences.d var/lib/apt/lists/partial var/cache/apt/archives/partial
			echo "deb [trusted=yes] $scheme://deb.example.com /" >etc/apt/sources.list
			apt-get -o Dir=$PWD -o APT::Update::Error-Mode=any update
			apt-get -o Dir=$PWD download one two three
			echo $scheme: *.deb
		) done
	`).Has("http: one_1_all.deb three_1_all.deb two_1_all.deb", "https: one_1_all.deb three_1_all.deb two_1_all.deb")
}

// gitServer is git's own CGI program, which needs to be told a body's length.
func gitServer(l *lab.Lab) http.Handler {
	backend := &cgi.Handler{
		Path: lab.Need(l.T, "git"), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + l.Dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent"},
	}
	return demandKey(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			r = r.Clone(r.Context())
			r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
			backend.ServeHTTP(w, r)
		}
	}))
}

func TestGitPushOf50MB(t *testing.T) {
	const host = "git.example.com"
	const setUp = `
		git config --global user.name agent; git config --global user.email agent@example.com
		git config --global core.compression 1
		git init -q -b main work; cd work
	`
	for _, version := range []string{"HTTP/1.1", "HTTP/2"} {
		t.Run(strings.ReplaceAll(version, "/", ""), func(t *testing.T) {
			l := clientLab(t, host)
			origin := l.Origin(host, gitServer(l))
			git := func(args ...string) string { return l.Do(l.Internet.Command("git", args...)).OK() }
			git("init", "-q", "--bare", "-b", "main", "repo.git")
			git("-C", "repo.git", "config", "receive.unpackLimit", "1")
			pushed := runClient(l, host, setUp+"git config --global http.version "+version+`
				head -c 50000000 /dev/urandom >large; git add .; git commit -qm large
				git push -q https://git.example.com/repo.git main
				git clone -q https://git.example.com/repo.git ../copy
				cmp large ../copy/large
				git rev-parse HEAD
			`).OK()
			probed := false
			for _, r := range origin.Requests() {
				probed = probed || string(r.Body) == "0000"
			}
			if got := git("-C", "repo.git", "rev-parse", "main"); got != pushed || !probed {
				t.Errorf("the server is at %s, the client at %s; probed: %v", got, pushed, probed)
			}

			l.Run("set -e; cd" + setUp + `
				{ seq 1000; echo sk_live_$(head -c 16 /dev/urandom | od -An -tx1 | tr -d ' '); } >settings
				git add .; git commit -qm settings
				git push https://git.example.com/repo.git main:leak
			`).Fails("[remote rejected]")
			l.WaitFlow(api.Event{Verdict: api.VerdictDeny, Reason: api.ReasonSecret, Detector: "stripe-key"})
			if _, err := os.Stat(l.Path("repo.git/refs/heads/leak")); err == nil {
				t.Error("the commit with a secret arrived")
			}
		})
	}
}
