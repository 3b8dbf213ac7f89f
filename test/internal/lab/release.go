package lab

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// LastRelease is the commit whose state, sandboxes and clients must keep working.
const LastRelease = "5ba7785"

// Release returns the path of a program of the last release, such as "weir".
func Release(t testing.TB, name string) string {
	t.Helper()
	dir := cmp.Or(os.Getenv("WEIR_TEST_RELEASE"), "/var/cache/weir-dev/builds/"+LastRelease)
	// It cannot be built here, since a test has no network for its modules.
	if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
		Missing(t, "a build of release "+LastRelease+", which `tools/build-commit` makes from a clone that has it")
	}
	return filepath.Join(dir, name)
}

// Installed is the path from which the daemon starts, once Install was called.
func (l *Lab) Installed() string { return l.Path("bin/weir") }

// Install replaces the program at Installed, and puts the weir-init from beside
// it there too. A daemon that runs is not told. Other commands are still today's.
func (l *Lab) Install(weir string) {
	l.T.Helper()
	l.check(os.MkdirAll(l.Path("bin"), 0o755))
	for name, from := range map[string]string{"weir": weir, "weir-init": filepath.Join(filepath.Dir(weir), "weir-init")} {
		if _, err := os.Stat(from); err != nil && name != "weir" {
			continue
		}
		to := l.Path("bin/" + name)
		if os.Link(from, to+".new") != nil {
			// Not written here, where a fork could hold it open and keep it from running.
			l.check(exec.Command("cp", "-p", from, to+".new").Run())
		}
		l.check(os.Rename(to+".new", to))
		_ = os.Remove(to + ".new") // it stays if both were one file
	}
}

// ServeRelease is Serve with the last release. To move on from it, Stop the
// daemon, Install today's Binary, and Start it.
func (l *Lab) ServeRelease(flags ...string) *Daemon {
	l.T.Helper()
	l.Install(Release(l.T, "weir"))
	return l.Serve(flags...)
}

// Gateways returns the ids of the daemon's gateway processes, the oldest first.
func (d *Daemon) Gateways() []int { return children(d.Cmd.Process.Pid, "confined-gateway") }

// E2B returns the ids of the daemon's processes for E2B's SDKs, the oldest first.
func (d *Daemon) E2B() []int { return children(d.Cmd.Process.Pid, "confined-e2b") }

// Processes returns the ids of the daemon, its gateways and the API's front process.
func (d *Daemon) Processes() []int {
	return append([]int{d.Cmd.Process.Pid}, children(d.Cmd.Process.Pid, "confined-gateway", "confined-front")...)
}

// children returns the live children of a process whose first argument is one of
// commands, the oldest first.
func children(parent int, commands ...string) (pids []int) {
	started := map[int]int{}
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		stat := Stat(pid)
		if stat == nil || stat[4] != strconv.Itoa(parent) {
			continue
		}
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if args := strings.Split(string(line), "\x00"); len(args) > 1 && slices.Contains(commands, args[1]) {
			started[pid], _ = strconv.Atoi(stat[22])
			pids = append(pids, pid)
		}
	}
	slices.SortFunc(pids, func(a, b int) int { return cmp.Or(started[a]-started[b], a-b) })
	return pids
}

// Stat returns the fields of /proc/PID/stat from the third on, at their numbers
// in proc(5), or nil if there is no such process.
func Stat(pid int) []string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return nil
	}
	return append(make([]string, 3), strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))...)
}
