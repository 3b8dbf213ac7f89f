//go:build kvm

package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/image"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

const patience = 10 * time.Minute

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSpec(t testing.TB) driver.Spec {
	t.Helper()
	if _, err := exec.LookPath("firecracker"); err != nil {
		t.Skip("no firecracker is on PATH")
	}
	dir := filepath.Join(t.TempDir(), "machine")
	t.Cleanup(func() { must(t, New(Config{}).Sweep(dir)) })
	return driver.Spec{ID: "test", Dir: dir, Limits: driver.Limits{Memory: 192 << 20, Scratch: 16 << 20}}
}

func shell(t testing.TB, m driver.Machine, script string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var out, errs bytes.Buffer
	p, err := initclient.New(m.Dial).Exec(ctx, api.GuestCommand{Args: []string{"sh", "-c", script}})
	must(t, err)
	defer p.Close()
	must(t, p.Send(api.FrameStdin, nil))
	_, err = p.Relay(ctx, func(kind api.FrameKind, data []byte) error {
		if kind == api.FrameStderr {
			errs.Write(data)
		} else {
			out.Write(data)
		}
		return nil
	})
	must(t, err)
	return strings.TrimSpace(out.String() + errs.String())
}

func expect(t *testing.T, m driver.Machine, script, want string) {
	t.Helper()
	if got := shell(t, m, script); !strings.Contains(got, want) {
		t.Errorf("%s printed %q, want %q in it", script, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func nothingLeft(t *testing.T, dir string) {
	t.Helper()
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		t.Errorf("%s still holds %v", dir, entries)
	}
	for _, cgroup := range newJail(dir).cgroups() {
		if _, err := os.Stat(cgroup); err == nil {
			t.Errorf("the cgroup %s is left", cgroup)
		}
	}
}

func procFile(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(data)
}

func TestProbe(t *testing.T) {
	newSpec(t)
	must(t, New(Config{}).Probe(t.Context()))
}

// TestMachine takes one guest through its life, because a boot is slow under emulation.
func TestMachine(t *testing.T) {
	ctx, drv, spec, shared := t.Context(), New(Config{}), newSpec(t), t.TempDir()
	must(t, os.Mkdir(shared+"/state", 0o700))
	for name, text := range map[string]string{"code": "mounted", "state/key": "private"} {
		must(t, os.WriteFile(filepath.Join(shared, name), []byte(text), 0o600))
	}
	spec.Mounts = []driver.Mount{{Source: shared, Target: "/srv/a folder"}, {Source: shared + "/code", Target: "/srv/file"}}
	spec.Private, spec.Persistent = []string{shared + "/state"}, true
	m, err := drv.Start(ctx, spec)
	must(t, err)
	must(t, initclient.New(m.Dial).Configure(ctx, api.GuestConfig{}))

	t.Run("the VMM is jailed", func(t *testing.T) {
		status := procFile(m.PID(), "status")
		for _, want := range []string{fmt.Sprint("Uid:\t", newJail(spec.Dir).uid), "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"} {
			if !strings.Contains(status, want) {
				t.Errorf("its status lacks %q:\n%s", want, status)
			}
		}
		for _, kind := range []string{"mnt", "pid", "net", "ipc", "uts"} {
			ours, _ := os.Readlink("/proc/self/ns/" + kind)
			if theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", m.PID(), kind)); err != nil || ours == theirs {
				t.Errorf("its %s namespace is ours: %v", kind, err)
			}
		}
		if cgroups := procFile(m.PID(), "cgroup"); !strings.Contains(cgroups, cgroupParent) {
			t.Errorf("it is in no cgroup of its own:\n%s", cgroups)
		}
		if _, err := os.Stat(fmt.Sprintf("/proc/%d/root/etc", m.PID())); err == nil {
			t.Error("it sees the host's root")
		}
	})
	t.Run("the default image has everyday tools", func(t *testing.T) {
		expect(t, m, `curl --version | awk 'NR == 1 { print "found", $1 }'`, "found curl")
	})
	t.Run("mounts are read-only and hide what is private", func(t *testing.T) {
		expect(t, m, `cd "/srv/a folder"; cat code /srv/file; ls; echo .`, "mountedmountedcode\n.")
		expect(t, m, `echo x >/srv/file`, "Read-only")
	})
	t.Run("scratch is capped", func(t *testing.T) {
		expect(t, m, `fallocate -l 4M /tmp/a && echo fits; fallocate -l 20M /tmp/b; rm /tmp/a /tmp/b`, "fits\nfallocate: fallocate failed: No space left")
	})
	t.Run("a pause keeps connections", func(t *testing.T) {
		var out bytes.Buffer
		p, err := initclient.New(m.Dial).Exec(ctx, api.GuestCommand{Args: []string{"cat"}})
		must(t, err)
		defer p.Close()
		must(t, m.Pause(ctx))
		eventually(t, "the VMM stopped", func() bool { return strings.Contains(procFile(m.PID(), "status"), "T (stopped)") })
		must(t, m.Resume(ctx))
		must(t, errors.Join(p.Send(api.FrameStdin, []byte("after")), p.Send(api.FrameStdin, nil)))
		if _, err := p.Relay(ctx, func(_ api.FrameKind, data []byte) error { out.Write(data); return nil }); err != nil || out.String() != "after" {
			t.Errorf("cat printed %q: %v", out.String(), err)
		}
	})
	t.Run("a snapshot on a full disk leaves the guest running", func(t *testing.T) {
		small := t.TempDir()
		must(t, unix.Mount("small", small, "tmpfs", 0, "size=1m"))
		defer func() { must(t, unix.Unmount(small, 0)) }()
		if err := m.Snapshot(ctx, small); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("got %v, want no space", err)
		}
		nothingLeft(t, small)
		expect(t, m, "echo alive", "alive")
	})

	sleeper := shell(t, m, `echo before >/tmp/note; setsid sleep 9999 </dev/null >/dev/null 2>&1 & echo $!`)
	snapshot := t.TempDir()
	must(t, m.Snapshot(ctx, snapshot))
	must(t, m.Resume(ctx))

	t.Run("forks run beside their parent", func(t *testing.T) {
		expect(t, m, `echo parent >/tmp/note; cat /tmp/note`, "parent")
		var random [2]string
		for i := range random {
			fork, err := drv.Restore(ctx, newSpec(t), snapshot)
			must(t, err)
			began := time.Now().Unix()
			must(t, initclient.New(fork.Dial).Refresh(ctx, api.GuestIdentity{}))
			random[i] = shell(t, fork, `cat /proc/sys/kernel/random/uuid`)
			expect(t, fork, `cat /proc/`+sleeper+`/comm /tmp/note /srv/file; echo fork >/tmp/note`, "sleep\nbefore\nmounted")
			if now, _ := strconv.ParseInt(shell(t, fork, "date +%s"), 10, 64); now < began-1 {
				t.Errorf("its clock is %d s behind", began-now)
			}
		}
		if random[0] == random[1] || len(random[0]) != 36 {
			t.Errorf("the forks drew %q", random)
		}
		expect(t, m, `cat /tmp/note`, "parent")
	})
	t.Run("a machine that is not persistent dies with its process", func(t *testing.T) {
		dir := newSpec(t).Dir
		owner := exec.Command(os.Args[0], "-test.run=^TestOwner$")
		owner.Env = append(os.Environ(), "OWNER_DIR="+dir, "OWNER_SNAPSHOT="+snapshot)
		if out, _ := owner.CombinedOutput(); !bytes.Contains(out, []byte("restored")) {
			t.Fatalf("the owner printed %s", out)
		}
		eventually(t, "the VMM ended", func() bool { return !newJail(dir).occupied() })
		must(t, drv.Sweep(dir))
		nothingLeft(t, dir)
	})
	t.Run("a corrupt snapshot is refused", func(t *testing.T) {
		f, err := os.OpenFile(filepath.Join(snapshot, memoryFile), os.O_WRONLY, 0)
		must(t, err)
		_, err = f.WriteAt([]byte("rot"), 100<<20)
		must(t, errors.Join(err, f.Close()))
		other := newSpec(t)
		if _, err := drv.Restore(ctx, other, snapshot); err == nil || !strings.Contains(err.Error(), `"memory" does not match`) {
			t.Errorf("got %v", err)
		}
		nothingLeft(t, other.Dir)
	})

	adopted, err := New(Config{}).Adopt(ctx, spec.Dir)
	must(t, err)
	t.Run("it is adopted, even half-way through a snapshot", func(t *testing.T) {
		v := newJail(spec.Dir)
		v.Program = m.(*machine).jail.Program
		_, err := v.connect(ctx).PatchVM(ctx, &models.VM{State: new(models.VMStatePaused)})
		must(t, err)
		must(t, adopted.Resume(ctx))
		expect(t, adopted, `cat /proc/`+sleeper+`/comm`, "sleep")
	})
	t.Run("the death of the VMM is reported", func(t *testing.T) {
		must(t, unix.Kill(adopted.PID(), unix.SIGKILL))
		for _, m := range []driver.Machine{m, adopted} {
			if <-m.Done(); m.Err() == nil {
				t.Error("it gave no reason")
			}
		}
		if _, err := drv.Adopt(ctx, spec.Dir); !errors.Is(err, driver.ErrGone) {
			t.Errorf("Adopt gave %v", err)
		}
		must(t, adopted.Destroy())
		nothingLeft(t, spec.Dir)
	})
}

// TestOwner is a process that restores a machine, and is killed.
func TestOwner(t *testing.T) {
	if dir := os.Getenv("OWNER_DIR"); dir != "" {
		_, err := New(Config{}).Restore(t.Context(), driver.Spec{ID: "owned", Dir: dir}, os.Getenv("OWNER_SNAPSHOT"))
		must(t, err)
		fmt.Println("restored")
		must(t, unix.Kill(os.Getpid(), unix.SIGKILL))
	}
}

func TestFailedBoots(t *testing.T) {
	newSpec(t)
	whole, err := image.Disk(t.Context(), t.TempDir(), image.KeepOwners)
	must(t, err)
	disk, err := os.ReadFile(whole)
	must(t, err)
	copy(disk[1024+128:], bytes.Repeat([]byte{0xff}, 512)) // the root's inode
	rotten := filepath.Join(t.TempDir(), "rotten")
	must(t, os.WriteFile(rotten, disk, 0o644))

	for name, c := range map[string]struct {
		config Config
		disk   string
		want   string
	}{
		"a corrupt image":      {Config{}, rotten, `did not boot: .*the image may be corrupt`},
		"a guest that is mute": {Config{BootTimeout: time.Millisecond}, whole, `no answer in 1ms.*--driver namespace`},
		"a jailer that fails":  {Config{Jailer: "false"}, whole, `the VMM ended \(exit status 1\)`},
	} {
		t.Run(name, func(t *testing.T) {
			spec := newSpec(t)
			spec.Image.Disk = c.disk
			_, err := New(c.config).Start(t.Context(), spec)
			if got := fmt.Sprint(err, " ", hint.Of(err)); !regexp.MustCompile(c.want).MatchString(got) {
				t.Errorf("got %s, want %s", got, c.want)
			}
			nothingLeft(t, spec.Dir)
		})
	}
}
