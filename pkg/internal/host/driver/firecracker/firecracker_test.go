package firecracker

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/dev/isolate"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

func TestMain(m *testing.M) { isolate.Main(m) }

func TestCopyKeepsContentAndDropsZeros(t *testing.T) {
	dir := t.TempDir()
	from, to := filepath.Join(dir, "from"), filepath.Join(dir, "to")
	rapid.Check(t, func(t *rapid.T) {
		content := make([]byte, rapid.IntRange(1, 2*copyBuffer+pageSize).Draw(t, "size"))
		marks := rapid.SliceOfN(rapid.IntRange(0, len(content)-1), 0, 6).Draw(t, "marks")
		for _, at := range marks {
			content[at] = 1
		}
		if err := errors.Join(os.RemoveAll(to), os.WriteFile(from, content, 0o600)); err != nil {
			t.Fatal(err)
		}
		written, err := copyFile(from, to, 0o600)
		if got, _ := os.ReadFile(to); err != nil || !bytes.Equal(got, content) {
			t.Fatal("the copy differs:", err)
		}
		if read, err := scan(to, func([]byte, int64) error { return nil }); err != nil || read != written {
			t.Fatalf("the copy's digest is %v, the original's %v: %v", read, written, err)
		}
		if info, _ := os.Stat(to); info.Sys().(*syscall.Stat_t).Blocks*512 > int64(len(marks)+1)*64<<10 {
			t.Fatal("zeros take room")
		}
	})
}

func TestCopyFollowsNoLink(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(os.WriteFile(dir+"/file", []byte("host"), 0o644), os.Symlink(dir+"/file", dir+"/link")); err != nil {
		t.Fatal(err)
	}
	if err := linkOrCopy(dir+"/file", dir+"/a"); err != nil {
		t.Error(err)
	}
	if err := linkOrCopy(dir+"/link", dir+"/b"); err == nil {
		t.Error("a link was followed")
	}
}

func TestLimits(t *testing.T) {
	for want, limits := range map[string]driver.Limits{"at most 32 CPUs": {CPUs: 33}, "at least 128 MiB": {Memory: 64 << 20}} {
		_, err := New(Config{}).Start(t.Context(), driver.Spec{ID: "a", Dir: t.TempDir(), Limits: limits})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAdoptAndSweepOfHalfMadeFolder(t *testing.T) {
	for _, record := range []string{"", `{"version":1,"prog`, `{"version":1,"program":"firecracker"}`} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, jailFile), []byte(record), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := New(Config{}).Adopt(t.Context(), dir); !errors.Is(err, driver.ErrGone) {
			t.Errorf("%q: Adopt gave %v", record, err)
		}
		if err := New(Config{}).Sweep(dir); err != nil {
			t.Error(err)
		}
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%q: the folder is left", record)
		}
	}
}

func TestLastWordsStayText(t *testing.T) {
	got := lastWords("booting\r\nweir-init: \x1b[2Jno root\r\n[ 1.0] Kernel panic - not syncing\r\n")
	if want := `: "weir-init: \x1b[2Jno root"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzManifest(f *testing.F) {
	f.Add([]byte(`{"version":1,"cpus":1,"memory":134217728,"disks":["disk0"],"files":{"memory":{"size":134217728}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if record, err := parseManifest(data); err == nil && strings.ContainsAny(strings.Join(record.Disks, ""), "/.") {
			t.Errorf("it names the disks %q", record.Disks)
		}
	})
}

func FuzzMountOnCommandLine(f *testing.F) {
	f.Add("/a folder/\"x\" init=/bin/sh -- 100%", true)
	f.Fuzz(func(t *testing.T, target string, folder bool) {
		_, _ = api.ParseBootMounts(target)
		mount := api.BootMount{Target: target, Folder: folder}
		got, err := api.ParseBootMounts(KernelArgs + " " + mount.String())
		if err != nil || len(got) != 1 || got[0] != mount || strings.ContainsAny(mount.String(), " \"\n\x00") {
			t.Errorf("%q came back as %v: %v", mount, got, err)
		}
	})
}
