//go:build kvm

package microvm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

func needFirecracker(t testing.TB) {
	if lab.Driver != "firecracker" {
		t.Skip("missing: Firecracker; run `make test-kvm`")
	}
}

func bootedSnapshots() []string {
	files, _ := filepath.Glob(filepath.Join(os.Getenv("WEIR_CACHE"), "booted/*/memory"))
	return slices.DeleteFunc(files, func(file string) bool { return strings.Contains(file, ".draft/") })
}

// restored tells whether a sandbox's VMM runs from a snapshot's memory.
func restored(l *life, box *lab.Sandbox) bool {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", l.show(box).PID))
	l.must(err)
	return strings.Contains(string(maps), "/memory\n")
}

// awaitBooted starts a sandbox and, unless that was a restore, returns the booted snapshot that it leads to.
func (l *life) awaitBooted(flags ...string) (memory string) {
	before := bootedSnapshots()
	box := l.daemon.Create(flags...)
	if !restored(l, box) {
		l.Eventually("a booted snapshot", func() bool {
			memory = strings.Join(slices.DeleteFunc(bootedSnapshots(), func(file string) bool { return slices.Contains(before, file) }), "")
			return memory != ""
		})
	}
	l.Weir("rm", box.ID).OK()
	return memory
}

// vmmMemory is a sandbox's VMM's proportional set size in MiB: a page that several share is divided among them.
func (l *life) vmmMemory(box *lab.Sandbox) (size float64) {
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", l.show(box).PID))
	l.must(err)
	_, rest, _ := strings.Cut(string(rollup), "\nPss:")
	_, err = fmt.Sscan(rest, &size)
	l.must(err)
	return size / 1024
}

func TestBootedSnapshots(t *testing.T) {
	l := newLife(t)
	// No other test has this size.
	start := func(volume string) []string {
		return []string{"--memory", "322M", "--volume", volume + ":/data", "--env", "NOTE=of-the-first-sandbox"}
	}
	memory := l.awaitBooted(start("first")...)
	if memory == "" {
		t.Fatal("control: the first start was a restore")
	}
	t.Cleanup(func() { _ = os.RemoveAll(filepath.Dir(memory)) })

	a, b := l.daemon.Create(start("a")...), l.daemon.Create(start("b")...)
	l.step("each copy is a sandbox of its own", func(t *testing.T) {
		const identity = `cat /proc/sys/kernel/hostname /proc/sys/kernel/random/boot_id /etc/machine-id /sys/class/net/eth0/address
			od -An -N16 -tx8 -w16 /dev/urandom; echo "$KEY"`
		ofA, ofB := strings.Split(a.Exec(identity).OK(), "\n"), strings.Split(b.Exec(identity).OK(), "\n")
		for i := range ofA {
			if ofA[i] == ofB[i] {
				t.Errorf("both have %q", ofA[i])
			}
		}
		for _, box := range []*lab.Sandbox{a, b} {
			if !restored(l, box) {
				t.Error("it was booted")
			}
			before := time.Now().Unix()
			if now, _ := strconv.ParseInt(box.Exec(`date +%s`).OK(), 10, 64); now < before-3 || now > time.Now().Unix()+3 {
				t.Errorf("its clock is %d s off", now-before)
			}
			l.reaches(box)
		}
		a.Exec(`echo of-a >/data/note`).OK()
		b.Exec(`test ! -e /data/note`).OK()
	})
	l.step("the snapshot holds nothing of a sandbox", func(t *testing.T) {
		holds := func(text string) bool { return exec.Command("grep", "-qaF", text, memory).Run() == nil }
		if !holds("console=ttyS0") || holds("of-the-first-sandbox\n"+a.Env("KEY")) {
			t.Error("it lacks the kernel's arguments, or has a sandbox's environment")
		}
	})
	l.step("freed memory goes back to the host", func(t *testing.T) {
		idle := l.vmmMemory(a)
		a.Exec(`dd if=/dev/zero of=/dev/shm/f bs=1M count=128`).OK()
		full := l.vmmMemory(a)
		if full < idle+100 {
			t.Fatalf("control: 128 MiB more in the guest took it from %.0f to %.0f MiB", idle, full)
		}
		a.Exec(`rm /dev/shm/f`).OK()
		l.Eventually("most of it to come back", func() bool { return l.vmmMemory(a) < full-90 })
		t.Logf("MiB: %.0f idle, %.0f full, %.0f after", idle, full, l.vmmMemory(a))
	})
	l.Weir("rm", a.ID, b.ID).OK()
	l.step("a damaged one is dropped, and the sandbox boots", func(t *testing.T) {
		l.must(os.Truncate(filepath.Join(filepath.Dir(memory), "state"), 100))
		box := l.daemon.Create(start("a")...)
		box.Exec(`cat /data/note`).Has("of-a")
		l.daemon.WaitOutput("a booted snapshot was dropped")
		if slices.Contains(bootedSnapshots(), memory) {
			t.Error("it is still there")
		}
	})
}
