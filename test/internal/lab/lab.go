// Package lab is the fake internet on which every black-box test runs. It
// knows Weir only as a user does: through its binary, its files and its log.
//
// Each Lab is two network namespaces of its own, joined by one link and to
// nothing else, so tests run in parallel and no packet can leave:
//
//	Host (198.51.100.2)               Internet (198.51.100.1)
//	weir and its sandboxes  <------>  DNS server   198.51.100.53
//	                                  origins      203.0.113.x, or 10.20.1.x if Private
//
// The addresses are from the ranges for documentation, which belong to nobody.
// Weir dials those only if an upstream block opens them, so Rules adds one for
// the origins, and guests know the origins by stand-ins. Weir's system roots
// are the lab's CA. A test reads:
//
//	l := lab.New(t)
//	origin := l.Origin("api.example.com", nil)
//	l.Rules(`policy "p" {
//	  allow "api" { hosts = ["api.example.com"] }
//	}`)
//	l.Run("curl -sS https://api.example.com/hello").OK()
//	l.WaitFlow(api.Event{Path: "/hello", Verdict: api.VerdictAllow})
//	got := origin.Last()
//
// A helper that cannot do its job fails the test. Whatever it starts is ended
// with the test. These variables change what is tested:
//
//	WEIR_TEST_BIN       a folder with prebuilt binaries (default: build them)
//	WEIR_TEST_RELEASE   one with those of the last release (default: tools/build-commit's)
//	WEIR_TEST_DRIVER    the sandboxes' driver (default: namespace)
//	WEIR_TEST_IMAGE     their image (default: the driver's)
//	WEIR_TEST_SETTINGS  more text for weir.hcl
//	WEIR_TEST_PATIENCE  how long one step may take (default: 90s)
package lab

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var (
	// Driver and Image are what sandboxes are made with.
	Driver = cmp.Or(os.Getenv("WEIR_TEST_DRIVER"), "namespace")
	Image  = os.Getenv("WEIR_TEST_IMAGE")
	// Patience bounds every wait. Only a failing test ever uses it up.
	Patience = 90 * time.Second

	built string // the folder that Main removes
)

// Main is the TestMain of a package that uses the lab.
func Main(m *testing.M) {
	if err := isolate(); err != nil {
		fmt.Fprintln(os.Stderr, "these tests need root, to make network namespaces (`make test` uses sudo):", err)
		os.Exit(1)
	}
	if d, err := time.ParseDuration(os.Getenv("WEIR_TEST_PATIENCE")); err == nil {
		Patience = d
	}
	status := m.Run()
	if built != "" {
		_ = os.RemoveAll(built)
	}
	os.Exit(status)
}

// isolate starts the test binary afresh in an empty network namespace, so that
// even a socket opened outside any lab leads nowhere.
func isolate() error {
	const marker = "WEIR_TEST_ISOLATED_PID"
	pid := strconv.Itoa(os.Getpid())
	if os.Getenv(marker) == pid {
		return netlink.LinkSetUp(loopback)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	if err := errors.Join(unix.Unshare(unix.CLONE_NEWNET), os.Setenv(marker, pid)); err != nil {
		return err
	}
	return unix.Exec(self, os.Args, os.Environ())
}

var binaries = sync.OnceValues(func() (dir string, err error) {
	if dir := os.Getenv("WEIR_TEST_BIN"); dir != "" {
		return filepath.Abs(dir)
	}
	if built, err = os.MkdirTemp("", "weir-bin"); err != nil {
		return "", err
	}
	// A pattern with "..." would make Go download the whole module graph, and there is no network here.
	const module = "github.com/weirproject/weir"
	build := exec.Command("go", "build", "-ldflags=-s -w", "-buildvcs=false", "-o", built+"/",
		module+"/cmd/weir", module+"/cmd/weir-cni", module+"/vm/weir-init")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building Weir: %w\n%s", err, out)
	}
	return built, os.Chmod(built, 0o755)
})

// Binary returns the path of one of the project's programs, such as "weir".
func Binary(t testing.TB, name string) string {
	t.Helper()
	dir, err := binaries()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, name)
}

// Missing skips the test for want of something, or fails it when CI is set.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal("missing: " + what)
	}
	t.Skip("missing: " + what)
}

// Need returns the path of a program, which may be given as a path itself.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, program)
	}
	return path
}

// Lab is one test's world.
type Lab struct {
	T testing.TB
	// Dir holds the rules, settings, state and log, and is where programs start.
	Dir string
	// Host is where Weir runs, and Internet is all that it can reach.
	Host, Internet *Network
	DNS            *DNS
	CA             *CA
	// Build, if set, is a folder with other binaries for all of Weir's commands.
	Build string

	mu        sync.Mutex
	env       []string
	addresses int
	said      Buffer // all that Weir's commands printed, guests' output included
}

// New makes a lab. Call t.Parallel first.
func New(t testing.TB) *Lab {
	t.Helper()
	// t.TempDir's names are too long for a Unix socket, and only root may enter them.
	dir, err := os.MkdirTemp("", "lab")
	l := &Lab{T: t, Dir: dir}
	l.check(err)
	l.check(os.Chmod(dir, 0o755))
	t.Cleanup(func() {
		if t.Failed() {
			flows, _ := os.ReadFile(l.LogPath())
			t.Logf("the end of the flow log:\n%s", tail(withoutChain(string(flows))))
		}
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	l.connect()
	l.DNS = l.NewDNS(DNSAddress)
	l.CA = l.NewCA("ca.pem")
	l.Settings("")
	return l
}

func (l *Lab) check(err error) {
	if err != nil {
		l.T.Helper()
		l.T.Fatal(err)
	}
}

// Path returns the path of a name in Dir.
func (l *Lab) Path(name string) string { return filepath.Join(l.Dir, name) }

// Write replaces a file in Dir at one stroke, and returns its path.
func (l *Lab) Write(name, text string) string {
	l.T.Helper()
	path := l.Path(name)
	l.check(os.MkdirAll(filepath.Dir(path), 0o755))
	l.check(os.WriteFile(path+".new", []byte(text), 0o644))
	l.check(os.Rename(path+".new", path))
	return path
}

// openOrigins is the block that lets Weir dial the origins, Private ones excepted.
// A host that a test's own upstream block covers needs OriginNetwork in that block.
const openOrigins = `
upstream "lab" {
  hosts    = ["**"]
  networks = ["` + OriginNetwork + `", "` + originNetwork6 + `"]
}
`

// Rules writes rules.hcl, which Run and Serve use: text, and then an upstream
// block for "**" that opens the origins' networks.
func (l *Lab) Rules(text string) string {
	return l.Write("rules.hcl", strings.Replace(text, strings.TrimSpace(openOrigins), "", 1)+"\n"+openOrigins)
}

// Settings writes weir.hcl: the lab's resolver and state folder, then text.
func (l *Lab) Settings(text string) string {
	return l.Write("weir.hcl", fmt.Sprintf("state_dir = %q\nresolvers = [\"%s:53\"]\n%s\n%s\n",
		l.Path("state"), DNSAddress, os.Getenv("WEIR_TEST_SETTINGS"), text))
}

// Setenv sets a variable, such as a real secret, for Weir's later commands.
func (l *Lab) Setenv(name, value string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.env = append(l.env, name+"="+value)
}

// Eventually waits until done returns true.
func (l *Lab) Eventually(what string, done func() bool) {
	l.T.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			l.T.Fatalf("waited %v for %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// NoLeak fails the test if a secret is in the flow log, in the state folder, or
// in anything that Weir or a guest has printed.
func (l *Lab) NoLeak(secrets ...string) {
	l.T.Helper()
	search := func(where string, text []byte) {
		for _, secret := range secrets {
			if bytes.Contains(text, []byte(secret)) {
				l.T.Errorf("the secret %q is in %s", secret, where)
			}
		}
	}
	search("what was printed", []byte(l.said.String()))
	for _, root := range []string{l.LogPath(), l.Path("state")} {
		_ = filepath.WalkDir(root, func(path string, e fs.DirEntry, err error) error {
			if err == nil && e.Type().IsRegular() {
				eachExtent(path, func(data []byte) { search(path, data) })
			}
			return nil
		})
	}
}

// eachExtent leaves out a file's holes, since a workspace's disk is gigabytes of them.
func eachExtent(path string, each func([]byte)) {
	f, err := os.Open(path)
	if err != nil {
		return
	}
	defer f.Close()
	for end := int64(0); ; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if err == nil {
			end, err = f.Seek(start, unix.SEEK_HOLE)
		}
		if err != nil {
			return // there is no more
		}
		data := make([]byte, end-start)
		n, _ := f.ReadAt(data, start)
		each(data[:n])
	}
}

// tail shortens text for a failure's message.
func tail(text string) string {
	const most = 6000
	if len(text) > most {
		return "…" + text[len(text)-most:]
	}
	return text
}

func withoutChain(log string) string {
	var b strings.Builder
	for line := range strings.Lines(log) {
		line, _, _ = strings.Cut(line, `,"hash":`)
		_, line, _ = strings.Cut(line, `"kind":`)
		b.WriteString(line + "\n")
	}
	return b.String()
}
