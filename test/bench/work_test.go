//go:build bench

package bench

import (
	"encoding/base64"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/cgi"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

var projects = flag.String("projects", "", "the folder that make fills with packages for npm and pip")

// A job is a developer's command. Prepare makes what it needs in the lab's folder
// "in", and returns its server. Before and script run in an empty folder, with $IN set.
type job struct {
	prepare        func(*lab.Lab) http.Handler
	before, script string
}

func init() {
	const url = "https://" + host
	for _, j := range []struct {
		name string
		job
	}{
		{"npm-ci", job{npmRegistry, `cp "$IN"/package*.json .`, `npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --registry ` + url + ` && test -e node_modules/jest`}},
		{"pip-install", job{pipIndex, "", `/usr/bin/python3 -m pip install -q --disable-pip-version-check --no-index --find-links ` + url + `/ --target lib -r "$IN/requirements.txt" && test -e lib/django`}},
		{"git-clone", job{gitServer, "", `git clone -q ` + url + `/source.git && test -e source/net/http`}},
		{"git-push", job{gitServer, `cp -r "$IN/source.git" .`, `git -C source.git push -q ` + url + `/empty.git main`}},
	} {
		rows = append(rows, row{name: j.name, unit: "ms", target: 1.1, measure: j.measure})
	}
}

// npmRegistry serves the packages of a lock file from npm's own cache of them.
func npmRegistry(l *lab.Lab) http.Handler {
	var lock struct {
		Packages map[string]map[string]any `json:"packages"`
		Version  int                       `json:"lockfileVersion"`
	}
	if err := json.Unmarshal([]byte(readFile(l, *projects+"/npm/package-lock.json")), &lock); err != nil {
		l.T.Fatal(err)
	}
	for _, p := range lock.Packages {
		if integrity, ok := p["integrity"].(string); ok {
			sum, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(integrity, "sha512-"))
			p["resolved"] = fmt.Sprintf("https://%s/%x/%x/%x", host, sum[:1], sum[1:2], sum[2:])
		}
	}
	text, _ := json.Marshal(lock)
	l.Write("in/package-lock.json", string(text))
	l.Write("in/package.json", readFile(l, *projects+"/npm/package.json"))
	l.T.Logf("%d packages", len(lock.Packages)-1)
	return http.FileServer(http.Dir(*projects + "/npm/cache/_cacache/content-v2/sha512"))
}

func pipIndex(l *lab.Lab) http.Handler {
	l.Write("in/requirements.txt", readFile(l, *projects+"/requirements.txt"))
	return http.FileServer(http.Dir(*projects + "/wheels"))
}

// gitServer has Go's own source, without its tests and their keys, in source.git. Each push finds empty.git empty.
func gitServer(l *lab.Lab) http.Handler {
	l.Write("in/gitconfig", "[safe]\ndirectory = *\n")
	l.T.Log(l.Do(l.Host.Command("sh", "-ec", `git init -q --bare -b main in/source.git; export GIT_DIR=$PWD/in/source.git; cd "$1"
		find . -name '*.go' ! -name '*_test.go' ! -path '*test*/*' -print0 | xargs -0 grep -L 'PRIVATE KEY\|TESTING KEY' | git --work-tree=. update-index --add --stdin
		git --work-tree=. -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -qm first; git repack -qad; git ls-files | wc -l; du -sh "$GIT_DIR"`, "sh", goSource())).OK())
	backend := &cgi.Handler{
		Path: lab.Need(l.T, "git"), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + l.Path("in"), "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent"},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/empty.git/info/refs" {
			l.Do(l.Host.Command("sh", "-ec", "rm -rf in/empty.git; git init -q --bare in/empty.git")).OK()
		}
		r.TransferEncoding = nil // the backend reads to the end
		backend.ServeHTTP(w, r)
	})
}

// measure runs the job in a sandbox of the lab's driver and outside, in turn, while a second sandbox makes
// 20 requests a second. Both runs write to memory, as a namespace sandbox does, and begin with no cache.
func (j job) measure(t *testing.T) result {
	l := lab.New(t)
	origin := l.Origin(host, j.prepare(l), lab.Unrecorded)
	l.Origin("neighbour.example.com", nil, lab.Unrecorded)
	l.Rules(`policy "p" {
	  allow "work" { hosts = ["` + host + `", "neighbour.example.com"] }
	}`)
	daemon := l.Serve("--profiling")
	box, neighbour := daemon.Create("--mount", l.Path("in")+":/in"), daemon.Create().Client()
	l.Write("hosts", origin.Address.String()+" "+host+"\n")
	l.Write("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
	check(t, os.Mkdir(l.Path("out"), 0o755))

	const timed = `rm -rf work; mkdir work; cd work; export HOME=$PWD TMPDIR=$PWD GIT_CONFIG_GLOBAL=$IN/gitconfig
		export GIT_CONFIG_NOSYSTEM=1 PIP_CONFIG_FILE=/dev/null npm_config_globalconfig=/dev/null; eval "$1"
		began=$(date +%s%3N); eval "$2" >&2; echo $(($(date +%s%3N) - began))`
	// With the default send buffer, Debian 12's git garbles large pushes. Guests have this one.
	const outside = `echo 4096 2097152 4194304 >/proc/sys/net/ipv4/tcp_wmem
		mount --bind hosts /etc/hosts; mount --bind nsswitch.conf /etc/nsswitch.conf
		mount -t tmpfs out out; cd out; export IN=$3 PATH=/usr/local/bin:/usr/bin:/bin
		export NODE_EXTRA_CA_CERTS=$4 PIP_CERT=$4 GIT_SSL_CAINFO=$4;`
	ms := func(r lab.Result) (took float64) {
		_, err := fmt.Sscan(r.OK(), &took)
		check(t, err)
		return took
	}
	done := make(chan struct{})
	defer close(done)
	go func() {
		for range 100_000 {
			if resp, err := neighbour.Get("https://neighbour.example.com/"); err == nil {
				_ = drain(resp, 3)
			}
			select {
			case <-done:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	inside := func(time.Duration) float64 {
		return ms(box.Exec("set -e; cd /tmp; IN=/in; "+timed, j.before, j.script))
	}
	r := alternate(t, []trial{
		{"weir", inside},
		{"outside", func(time.Duration) float64 {
			return ms(l.Do(l.Host.Command("unshare", "-m", "sh", "-ec", outside+timed, "sh", j.before, j.script, l.Path("in"), l.CA.File)))
		}},
	})
	(&proxy{lab: l}).profile(t, func(d time.Duration) {
		for began := time.Now(); time.Since(began) < d; {
			inside(d)
		}
	})
	l.WaitFlow(api.Event{Kind: api.KindHTTP, DstHost: "neighbour.example.com", Status: http.StatusOK})
	return r
}
