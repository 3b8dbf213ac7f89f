package namespace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestHostImageHasProgramsAndNoData(t *testing.T) {
	t.Setenv("HOST_ONLY", "1")
	b := start(t, driver.Spec{}, api.GuestConfig{User: "root"})
	b.sh(`awk 'BEGIN {}' # through /etc/alternatives
		test -z "$HOST_ONLY$(ls -A /root)"
		for path in /etc/shadow /etc/ssh /var/lib /var/log /home/*/ /dev/kmsg /dev/loop0; do test ! -e $path || exit 1; done
		grep -q '^CapBnd:.0000000000000000' /proc/self/status
		echo changed >/usr/weir-test`)
	if _, err := os.Stat("/usr/weir-test"); err == nil {
		t.Error("the guest has written to the host's /usr")
	}
}

func TestMountsAreReadOnlyThroughAndThrough(t *testing.T) {
	needDriver(t)
	// This thread gets mounts of its own, and ends with the test.
	runtime.LockOSThread()
	source := t.TempDir()
	must(t, unix.Unshare(unix.CLONE_NEWNS), unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		os.Mkdir(source+"/sub dir", 0o777), unix.Mount("tmpfs", source+"/sub dir", "tmpfs", 0, "mode=777"),
		os.WriteFile(source+"/sub dir/f", []byte("below"), 0o666), os.WriteFile(source+"/file", []byte("file"), 0o666),
		os.Mkdir(source+"/state", 0o755), os.WriteFile(source+"/state/key", nil, 0o644))
	defer unix.Unmount(source+"/sub dir", unix.MNT_DETACH) //nolint:errcheck // the thread's end does it too
	listener, err := net.Listen("unix", source+"/s")
	must(t, err, os.Chmod(source+"/s", 0o777))
	defer listener.Close()
	control, err := net.Dial("unix", source+"/s")
	must(t, err, control.Close())

	b := start(t, driver.Spec{
		Mounts:  []driver.Mount{{Source: source, Target: "/src"}, {Source: source + "/file", Target: "/one/file"}},
		Private: []string{source + "/state"},
	}, api.GuestConfig{})
	out := b.sh(`cat "/src/sub dir/f" /one/file; ls /src/state
		for path in /src/file "/src/sub dir/f" "/src/sub dir/new" /one/file; do (echo x >"$path") 2>&1 | grep -q Read-only; done
		test -S /src/s; curl -sm5 --unix-socket /src/s http://localhost/ || echo " $?"`)
	if out != "belowfile 7\n" { // 7: could not connect
		t.Errorf("got %q", out)
	}
}

func TestADiskOrAFolderCanBeTheImage(t *testing.T) {
	needDriver(t)
	tree, disk := t.TempDir(), filepath.Join(t.TempDir(), "disk")
	must(t, os.WriteFile(tree+"/marker", []byte("from the image"), 0o644))
	if out, err := exec.Command("mkfs.erofs", disk, tree).CombinedOutput(); err != nil {
		t.Fatalf("mkfs.erofs, of erofs-utils: %v: %s", err, out)
	}
	for _, image := range []driver.Image{{Dir: tree}, {Disk: disk}} {
		b := start(t, driver.Spec{Image: image}, api.GuestConfig{})
		if out, _ := b.run(api.GuestCommand{Args: []string{api.GuestPack, "/marker"}}); !strings.Contains(out, "from the image") {
			t.Errorf("%+v: %.100q", image, out)
		}
	}
	if entries, _ := os.ReadDir(tree); len(entries) != 1 {
		t.Errorf("the image has changed: %v", entries)
	}
}

func leftBehind(t *testing.T, dir string, r record) {
	t.Helper()
	for _, path := range append(r.Cgroups.dirs(), dir, fmt.Sprintf("/proc/%d/ns/mnt", r.PID)) {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is left behind", path)
		}
	}
}

func TestAFailedStartLeavesNothing(t *testing.T) {
	needDriver(t)
	junk := filepath.Join(t.TempDir(), "junk")
	must(t, os.WriteFile(junk, make([]byte, 8192), 0o644))
	for want, spec := range map[string]driver.Spec{
		"is corrupt":            {Image: driver.Image{Disk: junk}},
		"cannot cover":          {Mounts: []driver.Mount{{Source: junk, Target: "/usr"}}},
		"no such file":          {Mounts: []driver.Mount{{Source: junk + "x", Target: "/x"}}},
		"needs /proc/1":         {Mounts: []driver.Mount{{Source: junk, Target: "/a/../proc/1"}}},
		"connect the sandbox: ": {Network: driver.Network{Plug: func(*os.File) error { return errors.New("no port") }}},
	} {
		spec.ID, spec.Dir = fmt.Sprint("failing", os.Getpid()), filepath.Join(t.TempDir(), "machine")
		if _, err := New().Start(t.Context(), spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		planned, _ := planCgroups(spec.ID)
		for _, dir := range append(planned.dirs(), spec.Dir) {
			if left, _ := filepath.Glob(dir[:len(dir)-6] + "*"); left != nil {
				t.Errorf("%s: %v is left behind", want, left)
			}
		}
	}
}

func TestAGuestIsAdoptedPausedAndSwept(t *testing.T) {
	b := start(t, driver.Spec{Persistent: true}, api.GuestConfig{})
	b.sh(`sleep 600 & echo $! >pid`)
	first := b.Machine.(*machine)
	must(t, first.lifeline.Close())

	adopted, err := New().Adopt(t.Context(), b.dir)
	must(t, err)
	b.Client = initclient.New(adopted.Dial)
	must(t, adopted.Pause(t.Context()), adopted.Resume(t.Context()))
	b.sh(`kill -0 $(cat pid)`)
	if err := adopted.Snapshot(t.Context(), t.TempDir()); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("snapshot: %v", err)
	}

	must(t, adopted.Pause(t.Context()), New().Sweep(b.dir), New().Sweep(b.dir))
	<-adopted.Done()
	leftBehind(t, b.dir, first.record)
	if _, err := New().Adopt(t.Context(), b.dir); !errors.Is(err, driver.ErrGone) {
		t.Errorf("adopting it again: %v", err)
	}
}

func TestAGuestEndsWithItsStarter(t *testing.T) {
	b := start(t, driver.Spec{}, api.GuestConfig{})
	p, err := b.Exec(t.Context(), api.GuestCommand{Args: []string{"sleep", "600"}})
	must(t, err, b.Machine.(*machine).lifeline.Close())
	if _, err := p.Relay(t.Context(), nil); !errors.Is(err, initclient.ErrLost) {
		t.Errorf("the command: %v", err)
	}
	if <-b.Done(); b.Err() == nil {
		t.Error("the machine gives no reason")
	}
}

func TestSweepSparesAProcessThatHasOnlyThePID(t *testing.T) {
	other := exec.CommandContext(t.Context(), "sleep", "600")
	dir := t.TempDir()
	must(t, other.Start())
	must(t, (&record{PID: other.Process.Pid, Birth: "an earlier boot/1"}).save(dir), New().Sweep(dir), other.Process.Signal(unix.SIGTERM))
	if err := other.Wait(); err == nil || err.Error() != "signal: terminated" {
		t.Errorf("it ended with %v", err)
	}
}

func TestRefreshFollowsNoLinkOfTheWorkloads(t *testing.T) {
	files := []api.GuestFile{{Path: "~/.config/key", Data: []byte("one")}}
	b := start(t, driver.Spec{}, api.GuestConfig{Identity: api.GuestIdentity{Files: files}})
	must(t, b.Refresh(t.Context(), api.GuestIdentity{Files: files, Env: []string{"NEW=two"}}))
	if out := b.sh(`cat .config/key; echo $NEW; rm -r .config; ln -s /etc .config`); out != "onetwo\n" {
		t.Errorf("got %q", out)
	}
	if err := b.Refresh(t.Context(), api.GuestIdentity{Files: files}); err == nil {
		t.Error("the file was written through a link")
	}
}

func TestRootCannotEndProcessOne(t *testing.T) {
	b := start(t, driver.Spec{}, api.GuestConfig{User: "0"})
	b.sh(`for n in $(seq 64); do kill -$n 1; done`)
	b.sh(`if cat /proc/1/environ || echo x >>/proc/1/exe; then exit 1; fi`)
}

func FuzzParseMounts(f *testing.F) {
	f.Add(`36 35 98:0 / /mnt/a\040b rw master:1 - ext3 /dev/root rw` + "\n4:cpu,cpuacct:/a")
	f.Fuzz(func(t *testing.T, table string) {
		if len(parseMounts(table)) > strings.Count(table, "\n")+1 || !filepath.IsAbs(ownGroup(table, "cpu")) {
			t.Fail()
		}
	})
}

// BenchmarkStart is from nothing to the end of a first command, and back to nothing.
func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		sb := start(b, driver.Spec{}, api.GuestConfig{})
		sb.sh("")
		must(b, sb.Destroy())
	}
}

// BenchmarkSyscalls runs three workloads under each mode, while the host reads the log.
func BenchmarkSyscalls(b *testing.B) {
	for _, work := range [][2]string{
		{"100k-calls", "dd if=/dev/zero of=/dev/null bs=1 count=50000"},
		{"200-programs", "for i in $(seq 200); do /bin/true; done"},
		{"python-start", "python3 -c 'import json, ssl, urllib.request'"},
	} {
		for _, mode := range []api.SyscallMode{api.SyscallsOff, api.SyscallsNotable, api.SyscallsAll} {
			b.Run(work[0]+"/"+string(mode), func(b *testing.B) {
				sb := start(b, driver.Spec{}, api.GuestConfig{Syscalls: api.SyscallPolicy{Mode: mode}})
				defer sb.FollowSyscalls(context.Background(), func(*api.Event) {}, func(*api.GuestSyscall) {}).Close()
				for b.Loop() {
					sb.sh(work[1])
				}
			})
		}
	}
}
