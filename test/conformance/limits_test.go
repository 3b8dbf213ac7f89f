package conformance

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// TestLimits uses a small sandbox that logs every call.
func TestLimits(t *testing.T) {
	w := &world{Lab: lab.New(t)}
	w.Rules(`policy "none" {}`)
	w.daemon = w.Serve()
	w.box = w.daemon.Create(append(mountProbe(t), strings.Fields("--memory 192M --cpus 1 --processes 40 --scratch 16M --syscalls all")...)...)

	w.step("every syscall", func(t *testing.T, w *world) {
		w.probe("repeat", "2000").OK()
		w.Eventually("2000 calls were counted", func() bool {
			calls := 0
			for _, ev := range w.syscalls("getppid", api.VerdictAllow) {
				calls += max(ev.Count, 1)
			}
			return calls == 2000
		})
		if records := len(w.syscalls("getppid", "")); records > 200 {
			t.Errorf("they took %d records", records)
		}
	})
	w.step("scratch", func(t *testing.T, w *world) {
		w.box.Exec(`dd if=/dev/zero of=/tmp/f bs=1M count=4`).OK()
		w.box.Exec(`dd if=/dev/zero of=/tmp/f bs=1M count=20`).Fails("No space left")
		w.Weir("cp", w.Write("large", strings.Repeat("x", 1<<20)), w.box.ID+":/tmp").Fails("no space left")
		w.box.Exec(`rm /tmp/f`).OK()
	})
	w.step("memory", func(t *testing.T, w *world) {
		equal(t, "the status", w.probe("eat").Has("out of memory").Code, 128+9)
		equal(t, "what another kill prints", w.box.Exec(`kill -KILL $$`).Stderr, "")
	})
	w.step("processes", func(t *testing.T, w *world) {
		n, err := strconv.Atoi(w.box.Exec(`n=0; (while [ $n -lt 100 ]; do sleep 600 & echo $! >>pids; n=$((n+1)); done) 2>/dev/null
			n=0; while read pid; do kill $pid; n=$((n+1)); done <pids; echo $n`).OK())
		if err != nil || n < 20 || n > 40 {
			t.Errorf("it started %d processes, %v", n, err)
		}
	})
	w.step("CPUs", func(t *testing.T, w *world) {
		if lab.Driver != "namespace" {
			equal(t, "processors", w.box.Exec(`grep -c ^processor /proc/cpuinfo`).OK(), "1")
			return
		}
		var quotas []string
		_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ os.DirEntry, _ error) error {
			if name := filepath.Base(path); strings.Contains(path, "/weir-"+w.box.ID) && (name == "cpu.max" || name == "cpu.cfs_quota_us") {
				quota, _ := os.ReadFile(path)
				quotas = append(quotas, strings.Fields(string(quota))[0])
			}
			return nil
		})
		equal(t, "microseconds in each tenth of a second", strings.Join(quotas, " "), "100000")
	})
}

// TestRun needs no daemon, and logs no calls but refuses them all the same.
func TestRun(t *testing.T) {
	l := lab.New(t)
	l.Origin("docs.example.com", nil)
	l.Rules(`policy "docs" {
	  allow "docs" { hosts = ["docs.example.com"] }
	}`)
	r := l.Run(`curl -sS https://docs.example.com/; /probe probe calls; exit 3`, append(mountProbe(t), "--syscalls", "off")...)
	equal(t, "the status", r.Has("ok\n", "bpf=EPERM", "setns=EPERM", "getpgid= ").Code, 3)
	equal(t, "requests in the log", len(l.Flows(api.Event{Kind: api.KindHTTP})), 1)
	equal(t, "calls in the log", len(l.Flows(api.Event{Kind: api.KindSyscall})), 0)
}
