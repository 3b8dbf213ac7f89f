//go:build interop

package interop

import (
	"embed"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// clientsDir is where tools/interop/clients.sh installs.
const (
	clientsDir   = "/var/cache/weir-dev/clients"
	clientPython = clientsDir + "/venv/bin/python"
)

// clientKey is the real secret, which a guest knows only as $KEY.
const clientKey = "real-9QmT4vXc7LpB2nRw8KdY5hZs3JfA6uEg"

//go:embed testdata/clients
var clientScripts embed.FS

// clientLab allows one host, and holds clientKey for it.
func clientLab(t *testing.T, host string) *lab.Lab {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("KEY", clientKey)
	l.Rules(fmt.Sprintf(`credential "token" "key" {
	  env    = "KEY"
	  hosts  = [%[1]q]
	  secret = env("KEY")
	}
	policy "p" {
	  credentials = ["key"]
	  allow "host" { hosts = [%[1]q] }
	}`, host))
	return l
}

// clientScript puts a file of testdata/clients in the folder that a guest finds at /mnt/scripts.
func clientScript(l *lab.Lab, name string) string {
	text, err := clientScripts.ReadFile("testdata/clients/" + name)
	if err != nil {
		l.T.Fatal(err)
	}
	return l.Write("scripts/"+name, string(text))
}

// runClient runs a script in a sandbox, and demands that Weir refused nothing
// at the host and gave away no secret.
func runClient(l *lab.Lab, host, script string, flags ...string) lab.Result {
	l.T.Helper()
	l.Write("scripts/.keep", "")
	r := l.Run("set -e; cd\n"+script, append(flags, "--mount", l.Path("scripts")+":/mnt/scripts")...)
	r.OK()
	l.WaitFlow(api.Event{Kind: api.KindHTTP, DstHost: host, Verdict: api.VerdictAllow})
	for _, ev := range l.Flows(api.Event{DstHost: host}) {
		if ev.Verdict == api.VerdictDeny && ev.QType != "HTTPS" || ev.Reason == api.ReasonUnscannable {
			l.T.Errorf("%s %s: %s: %s", ev.Method, ev.Path, ev.Reason, ev.Detail)
		}
	}
	l.NoLeak(clientKey)
	return r
}

func runPythonClient(l *lab.Lab, host, script string) lab.Result {
	l.T.Helper()
	return runClient(l, host, lab.Need(l.T, clientPython)+" "+script, "--mount", clientsDir+":"+clientsDir)
}

// installed returns the folder of a toolchain, and the flags that show it to a
// guest if the host's image does not have it.
func installed(t *testing.T, program string) (bin string, flags []string) {
	path, err := filepath.EvalSymlinks(lab.Need(t, program))
	if err != nil {
		t.Fatal(err)
	}
	if strings.HasPrefix(path, "/usr/") || strings.HasPrefix(path, "/opt/") {
		return filepath.Dir(path), nil
	}
	return "/mnt/toolchain/bin", []string{"--mount", filepath.Dir(filepath.Dir(path)) + ":/mnt/toolchain"}
}

// demandKey answers 401 unless the real key is in the request.
func demandKey(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		if password != clientKey && r.Header.Get("Authorization") != "Bearer "+clientKey && r.Header.Get("X-Api-Key") != clientKey {
			w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
			http.Error(w, "no key", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// mirror answers with the length of the request's body, and with its key.
var mirror = demandKey(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	n, _ := io.Copy(io.Discard, r.Body)
	if r.URL.Path == "/moved" {
		http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
		return
	}
	_, _ = fmt.Fprintf(w, "got %d bytes, %s\n", n, r.Header.Get("Authorization"))
}))

func TestCurl(t *testing.T) {
	const host = "api.example.com"
	l := clientLab(t, host)
	lab.Need(t, "curl")
	l.Origin(host, mirror)
	runClient(l, host, `
		call() { curl -fsSL -H "Authorization: Bearer $KEY" -w 'over %{http_version}\n' "$@" | sed "s/$KEY/the placeholder/" | xargs; }
		head -c 3000000 /dev/urandom >file
		call --http1.1 https://api.example.com/moved
		call --http2 --compressed --json '{"a":1}' https://api.example.com/
		call --http1.1 -H 'Expect: 100-continue' -T file https://api.example.com/
		call --http2 -T - https://api.example.com/ <file
	`).Has(
		"got 0 bytes, Bearer the placeholder over 1.1", "got 7 bytes, Bearer the placeholder over 2",
		"got 3000000 bytes, Bearer the placeholder over 1.1", "got 3000000 bytes, Bearer the placeholder over 2",
	)
}

func TestPythonRequestsAndHTTPX(t *testing.T) {
	const host = "api.example.com"
	l := clientLab(t, host)
	l.Origin(host, mirror)
	clientScript(l, "web.py")
	runPythonClient(l, host, "/mnt/scripts/web.py").Has("urllib ok", "requests ok", "httpx HTTP/1.1 ok", "httpx HTTP/2 ok")
}

func TestJava(t *testing.T) {
	const host = "api.example.com"
	l := clientLab(t, host)
	l.Origin(host, mirror)
	clientScript(l, "Fetch.java")
	// Debian's own, since a JDK in a home folder is not part of the image.
	runClient(l, host, lab.Need(t, "/usr/bin/java")+" /mnt/scripts/Fetch.java").Has("HTTP_2 got 5 bytes", "HttpsURLConnection got 0 bytes")
}

func TestChromium(t *testing.T) {
	const host = "www.example.com"
	l := clientLab(t, host)
	l.Origin(host, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			http.SetCookie(w, &http.Cookie{Name: "session", Value: "c2Vzc2lvbi0xMjM0", Secure: true})
			_, _ = io.WriteString(w, `<!doctype html><body><script src="/script.js"></script>`)
		} else if c, err := r.Cookie("session"); err == nil {
			w.Header().Set("Content-Type", "text/javascript")
			_, _ = fmt.Fprintf(w, `document.body.append("%s over " + performance.getEntriesByType("navigation")[0].nextHopProtocol)`, c.Value)
		}
	}))
	// Chromium's own sandbox needs user namespaces, which a guest cannot make.
	runClient(l, host, lab.Need(t, "chromium")+` --headless --no-sandbox --disable-gpu --no-first-run \
		--disable-background-networking --disable-component-update --disable-sync --dump-dom https://www.example.com/`,
	).Has("c2Vzc2lvbi0xMjM0 over h2")
}

func TestGRPC(t *testing.T) {
	const host = "grpc.example.com"
	l := clientLab(t, host)
	address := l.Address(host).String() + ":443"
	cert, key := l.CA.IssueFiles(host)
	server := l.Internet.Command(lab.Need(t, clientPython), clientScript(l, "grpc_server.py"), address, cert, key, clientKey)
	l.Start(server).WaitPort(l.Internet, address)
	clientScript(l, "grpc_client.py")
	runPythonClient(l, host, "/mnt/scripts/grpc_client.py").Has("unary ok", "both ways ok", "compressed ok", "status ok")
}
