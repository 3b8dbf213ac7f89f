//go:build bench

package scan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// gitleaks scans a folder, and returns the names of the files with findings
// and the processor time that it took.
func gitleaks(t *testing.T, dir string) (map[string]bool, time.Duration) {
	report := filepath.Join(t.TempDir(), "report.json")
	cmd := exec.Command(os.Getenv("GITLEAKS"), "dir", "--no-banner", "--exit-code=0", "--report-path", report, dir)
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("GITLEAKS=%s: %v\n%s", cmd.Path, err, out)
	}
	var found []struct{ File string }
	if text, _ := os.ReadFile(report); json.Unmarshal(text, &found) != nil {
		t.Fatalf("gitleaks reported %q", text)
	}
	files := map[string]bool{}
	for _, f := range found {
		files[filepath.Base(f.File)] = true
	}
	return files, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

func write(t *testing.T, dir, name string, b []byte) {
	if err := os.WriteFile(filepath.Join(dir, name), b, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestComparePlanted(t *testing.T) {
	const copies = 3
	r, dir := seeded(40), t.TempDir()
	kinds, ways := slices.Sorted(maps.Keys(samples)), slices.Sorted(maps.Keys(encodings))
	name := func(kind, way string, i int) string { return fmt.Sprintf("%s,%s,%d.txt", kind, way, i) }
	ours := map[string]bool{}
	for _, kind := range kinds {
		for i := range copies {
			// Nothing around the secret gives it away.
			line := `value = "` + fill(r, samples[kind]) + `"` + "\n"
			for _, way := range ways {
				text := encodings[way](line)
				write(t, dir, name(kind, way, i), []byte(text))
				ours[name(kind, way, i)] = whole(shipped, text).has(kind)
			}
		}
	}
	theirs, _ := gitleaks(t, dir)
	both := slices.DeleteFunc(kinds, func(kind string) bool {
		return !theirs[name(kind, "plain", 0)] && !theirs[name(kind, "plain", 1)] && !theirs[name(kind, "plain", 2)]
	})
	t.Logf("gitleaks knows %d of Weir's %d kinds; %d secrets of those in each encoding", len(both), len(samples), copies*len(both))
	var allOurs, allTheirs int
	for _, way := range ways {
		var weir, other int
		for _, kind := range both {
			for i := range copies {
				if ours[name(kind, way, i)] {
					weir++
				} else {
					t.Logf("missed %s", name(kind, way, i))
				}
				if theirs[name(kind, way, i)] {
					other++
				}
			}
		}
		t.Logf("%-16s Weir %3d   gitleaks %3d", way, weir, other)
		if allOurs, allTheirs = allOurs+weir, allTheirs+other; weir < other || len(both) < 30 {
			t.Errorf("%s: Weir found fewer", way)
		}
	}
	t.Logf("in all: Weir %d, gitleaks %d, of %d", allOurs, allTheirs, copies*len(both)*len(ways))
}

var privateKey = regexp.MustCompile(`(PRIVATE|TESTING) KEY( BLOCK)?-----(?s:.{0,200})[A-Za-z0-9+/]{40}`)

var ordinary = map[string]string{
	".go": "source", ".py": "source", ".js": "source", ".ts": "source", ".c": "source", ".h": "source", ".s": "source",
	".md": "source", ".html": "source", ".yaml": "source", ".json": "JSON", ".sum": "lockfiles", ".lock": "lockfiles",
	".mjs": "source", ".cjs": "source", ".pyi": "source", ".map": "JSON", ".css": "source", ".txt": "source", ".po": "source",
	".whl": "archives", ".tgz": "archives", ".so": "binaries",
	".png": "images", ".jpg": "images", ".jpeg": "images", ".gif": "images", ".svg": "images",
}

// holdsAWSKey has a key id and its secret that nothing marks as examples. gitleaks reports them too.
const holdsAWSKey = "/google/externalaccount/aws_test.go"

// TestCompareOrdinary reads the Go distribution, the source of Weir's own
// dependencies, and packages of PyPI and npm, packed and unpacked: each file as
// it is, and as a prompt would carry it. It leaves out the files
// in which those projects keep keys of the real form for their tests.
func TestCompareOrdinary(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-test", "-f", "{{with .Module}}{{if not .Main}}{{.Dir}}{{end}}{{end}}", "../../../../...").Output()
	if err != nil {
		t.Fatal(err)
	}
	packages := os.Getenv("PACKAGES")
	if packages == "" {
		t.Fatal("PACKAGES is not set; run make bench-scanner")
	}
	roots := append(strings.Fields(string(out)), goEnv(t, "GOROOT"), packages)
	slices.Sort(roots)
	var (
		sizes        = map[string]int{}
		flags        = map[string]int{}
		flagged      = map[string]string{}
		total, keyed int
	)
	check := func(path string, body []byte) {
		f := new(findings)
		_, _ = io.Copy(io.Discard, shipped.Guard(inPieces(string(body), 16<<10), nil, f.watch()))
		_ = shipped.Whole(body, nil, f.watch())
		for _, found := range f.list {
			if flags[found.Detail]++; found.Precise {
				t.Errorf("%s is refused: %s", path, found.Detail)
			} else {
				flagged[path] = found.Detail
			}
		}
	}
	visit := func(path string, entry fs.DirEntry, err error) error {
		kind := ordinary[filepath.Ext(path)]
		if err != nil || kind == "" || !entry.Type().IsRegular() {
			return err
		}
		b, err := os.ReadFile(path)
		if privateKey.Match(b) || strings.HasSuffix(path, holdsAWSKey) {
			keyed++
			return nil
		}
		if strings.HasSuffix(path, "-lock.json") {
			kind = "lockfiles"
		}
		sizes[kind], total = sizes[kind]+len(b), total+len(b)
		check(path, b)
		if kind == "images" || kind == "archives" || kind == "binaries" {
			b = []byte(b64(string(b)))
		}
		prompt, _ := json.Marshal(string(b))
		check(path, prompt)
		return err
	}
	for _, root := range slices.Compact(roots) {
		if err := filepath.WalkDir(root+"/", visit); err != nil {
			t.Fatal(err)
		}
	}
	// Compressed pixels are as good as random, and chance matches need volume.
	check("random bytes in base64", []byte(b64(string(randomBytes(75e6)))))
	t.Logf("%d MB of files: %v; %d files with a key left out; and 100 MB of random base64", total/1e6, sizes, keyed)
	t.Logf("flags, counted for each of four passes: %v", flags)
	for _, path := range slices.Sorted(maps.Keys(flagged)) {
		t.Logf("flagged %s: %s", path, flagged[path])
	}
	if total < 200e6 {
		t.Error("less than 200 MB were read")
	}
}

func processorTime() time.Duration {
	var u syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u)
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

func TestCompareSpeed(t *testing.T) {
	dir, empty := t.TempDir(), t.TempDir()
	var bodies [][]byte
	var size float64
	// gitleaks takes a second or two to start, which must be small beside its scan.
	for piece := range slices.Chunk(bytes.Repeat(sourceInJSON(t, 8<<20), 12), 100<<10) {
		write(t, dir, fmt.Sprint(len(bodies), ".txt"), piece)
		bodies, size = append(bodies, piece), size+float64(len(piece))/1e6
	}
	var ratios []float64
	for range 3 {
		const passes = 10
		_, startUp := gitleaks(t, empty)
		_, theirs := gitleaks(t, dir)
		before := processorTime()
		for range passes {
			for _, b := range bodies {
				_ = shipped.Whole(b, nil, Watch{})
			}
		}
		ours, other := size*passes/(processorTime()-before).Seconds(), size/(theirs-startUp).Seconds()
		t.Logf("%.1f MB of source in JSON: Weir %.0f MB/s, gitleaks %.2f MB/s", size, ours, other)
		ratios = append(ratios, ours/other)
	}
	slices.Sort(ratios)
	t.Logf("median ratio: %.0f", ratios[1])
}
