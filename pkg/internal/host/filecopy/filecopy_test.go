package filecopy

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
)

func archive(entries ...tar.Header) []byte {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, h := range entries {
		if err := w.WriteHeader(&h); err != nil {
			panic(err)
		}
		_, _ = w.Write(bytes.Repeat([]byte("x"), int(h.Size)))
	}
	_ = w.Close()
	return buf.Bytes()
}

func dir(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o7777} }
func file(name string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o7777, Size: 3}
}
func link(name, to string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: to}
}

func receive(data []byte, target string) ([]string, error) {
	d, err := Receive(bytes.NewReader(data), target, 64<<10)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	return d.Skipped, d.Commit()
}

func names(t *testing.T, dir string) (list []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		list = append(list, e.Name())
	}
	return list
}

var hostile = map[string][]byte{
	"empty":            nil,
	"no top":           archive(file("a")),
	"second top":       archive(dir("."), dir(".")),
	"parent":           archive(dir("."), file("../evil")),
	"parent itself":    archive(dir("."), dir(".."), file("../evil")),
	"absolute":         archive(dir("."), file("/evil")),
	"unclean":          archive(dir("."), dir("a"), file("a/../b")),
	"through a link":   archive(dir("."), link("a", "."), file("a/b")),
	"over a link":      archive(dir("."), link("a", "b"), file("a")),
	"folder over link": archive(dir("."), link("a", "."), dir("a")),
	"below a file":     archive(file("."), file("a")),
	"top is a link":    archive(link(".", "x")),
	"hard link":        archive(dir("."), tar.Header{Name: "a", Typeflag: tar.TypeLink, Linkname: "../x"}),
	"device":           archive(dir("."), tar.Header{Name: "a", Typeflag: tar.TypeBlock}),
	"too large":        archive(tar.Header{Name: ".", Typeflag: tar.TypeReg, Size: 64<<10 + 1}),
	"too long":         archive(dir("."), file(strings.Repeat("a", MaxPath+1))),
	"cut short":        archive(dir("."), file("a"))[:1025],
}

func TestAHostileArchiveLeavesNothing(t *testing.T) {
	for name, data := range hostile {
		base := t.TempDir()
		if _, err := receive(data, base+"/out"); err == nil {
			t.Errorf("%s: accepted", name)
		}
		if left := names(t, base); left != nil {
			t.Errorf("%s: left %v", name, left)
		}
	}
}

func TestOnlyLinksThatStayInsideAreKept(t *testing.T) {
	out := t.TempDir() + "/out"
	skipped, err := receive(archive(dir("."), file("f"), dir("d"), link("d/up", "../f"), link("d/far", "../../f"),
		link("self", "."), link("chain", "self/.."), link("absolute", "/etc")), out)
	if err != nil || !slices.Equal(skipped, []string{"d/far", "chain", "absolute"}) {
		t.Fatalf("skipped %v, %v", skipped, err)
	}
	if info, err := os.Stat(out + "/d/up"); err != nil || info.Mode()&^0o755 != 0 {
		t.Errorf("the file behind the link: %v, %v", info, err)
	}
}

func TestMergingLosesNothing(t *testing.T) {
	from, to, elsewhere := t.TempDir(), t.TempDir(), t.TempDir()
	for path, text := range map[string]string{from + "/a": "new", from + "/z/b": "new", to + "/a": "old", to + "/kept": "old"} {
		_ = os.MkdirAll(filepath.Dir(path), 0o755)
		_ = os.WriteFile(path, []byte(text), 0o644)
	}
	_ = os.Symlink(elsewhere, to+"/z")
	var stream bytes.Buffer
	if err := api.WriteTree(&stream, from, nil); err != nil {
		t.Fatal(err)
	}
	read := func(name string) string {
		data, _ := os.ReadFile(to + "/" + name)
		return string(data)
	}
	if _, err := receive(stream.Bytes(), to); err == nil || read("a") != "old" || names(t, elsewhere) != nil {
		t.Fatalf("with a link in the way: %v, and a is %s", err, read("a"))
	}
	_ = os.Remove(to + "/z")
	if _, err := receive(stream.Bytes(), to); err != nil || read("a")+read("z/b")+read("kept") != "newnewold" || len(names(t, to)) != 3 {
		t.Fatalf("%v: %v", err, names(t, to))
	}
}

func FuzzReceive(f *testing.F) {
	f.Add(archive(dir("."), dir("d"), link("d/l", "../f"), file("f")))
	for _, data := range hostile {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		base, _ := filepath.EvalSymlinks(t.TempDir())
		_, _ = receive(data, base+"/out")
		_ = filepath.Walk(base, func(path string, info fs.FileInfo, err error) error {
			if err != nil || path == base {
				return nil
			}
			if real, err := filepath.EvalSymlinks(path); err == nil && !strings.HasPrefix(real+"/", base+"/out/") {
				t.Errorf("%s leads to %s", path, real)
			}
			if info.Mode().Type() != fs.ModeSymlink && info.Mode()&^(fs.ModeDir|0o755) != 0 {
				t.Errorf("%s has the mode %v", path, info.Mode())
			}
			return nil
		})
	})
}
