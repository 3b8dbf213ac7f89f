// Package conformance is the one suite that both drivers must pass.
// WEIR_TEST_DRIVER chooses between them. A guest needs a shell, the core
// utilities and curl; for all else this binary is mounted into it as a probe.
// A boot is slow under emulation, so tests share sandboxes, and with -short
// they leave out what takes many boots or is the same on both drivers.
package conformance

import (
	"os"
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "probe" {
		probes[os.Args[2]](os.Args[3:])
		os.Exit(0)
	}
	lab.Main(m)
}

// long skips a test under -short.
func long(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("missing: a run without -short")
	}
}

// mountProbe returns the flags that put this binary at /probe.
func mountProbe(t *testing.T) []string {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	return []string{"--mount", self + ":/probe"}
}

// world is a lab with a sandbox that several steps share.
type world struct {
	*lab.Lab
	daemon *lab.Daemon
	box    *lab.Sandbox
}

// step runs one subtest, to which the lab then reports.
func (w *world) step(name string, f func(*testing.T, *world)) {
	parent := w.T.(*testing.T)
	parent.Run(name, func(t *testing.T) {
		w.T = t
		f(t, w)
	})
	w.T = parent
}

// probe runs one of the probes in the sandbox.
func (w *world) probe(args ...string) lab.Result {
	w.T.Helper()
	return w.Do(w.box.Command(append([]string{"/probe", "probe"}, args...)...))
}

// exec runs a script with more flags of `weir exec`.
func (w *world) exec(flags, script string) lab.Result {
	w.T.Helper()
	return w.Weir(append(strings.Fields("exec "+w.box.ID+" "+flags), "--", "sh", "-c", script)...)
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
