package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/dev/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

// memoryDir spares the tests a store's sync of a whole disk.
func memoryDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "image")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// archiveOf takes "folder/", "file=text", "symlink->target" and "hardlink=>target".
func archiveOf(entries ...string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, entry := range entries {
		h, text, found := tar.Header{Mode: 0o755}, "", false
		if h.Name, h.Linkname, found = strings.Cut(entry, "->"); found {
			h.Typeflag = tar.TypeSymlink
		} else if h.Name, h.Linkname, found = strings.Cut(entry, "=>"); found {
			h.Typeflag = tar.TypeLink
		} else {
			h.Name, text, _ = strings.Cut(entry, "=")
			h.Size = int64(len(text))
		}
		if w.WriteHeader(&h) == nil {
			_, _ = io.WriteString(w, text)
		}
	}
	_ = w.Close()
	return out.Bytes()
}

// listing is the files and links of a tree, written as archiveOf takes them.
func listing(root string) string {
	var entries []string
	_ = filepath.WalkDir(root, func(path string, e fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, root+"/")
		if target, notLink := os.Readlink(path); notLink == nil {
			entries = append(entries, name+"->"+target)
		} else if err == nil && e.Type().IsRegular() {
			text, _ := os.ReadFile(path)
			entries = append(entries, name+"="+string(text))
		}
		return nil
	})
	return strings.Join(entries, " ")
}

const sampleFiles = "bin->usr/bin etc/kept=1 opaque/new=2 usr/bin/same=2 usr/bin/tool=2"

func sample(t *testing.T, arch string) v1.Image {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, Config: v1.Config{
		Env: []string{"A=1"}, User: "app", WorkingDir: "/etc", Entrypoint: []string{"tool"}, Cmd: []string{"--help"},
	}})
	must(t, err)
	for _, archive := range [][]byte{
		archiveOf("usr/bin/tool=1", "bin->usr/bin", "etc/kept=1", "etc/gone=1", "opaque/old=1"),
		archiveOf("bin/tool=2", "usr/bin/same=>bin/tool", "etc/.wh.gone", "opaque/new=2", "opaque/.wh..wh..opq"),
	} {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil })
		must(t, err)
		image, err = mutate.AppendLayers(image, layer)
		must(t, err)
	}
	return image
}

func checkSample(t *testing.T, s *Store, ref string) {
	t.Helper()
	image, err := s.Use(ref, "/nowhere")
	must(t, err)
	if got := listing(image.Root.Dir); got != sampleFiles {
		t.Errorf("it holds %s", got)
	}
	got := slices.Concat(image.Env, []string{image.User, image.WorkingDir}, image.Entrypoint, image.Cmd)
	if strings.Join(got, " ") != "A=1 app /etc tool --help" {
		t.Errorf("its settings are %q", got)
	}
	if CheckTools() == nil {
		must(t, CheckDisk(image.Root.Disk))
	}
}

func TestPull(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	var rot, locked atomic.Bool
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, password, _ := r.BasicAuth(); {
		case locked.Load() && user+":"+password != "user:pass":
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case rot.Load() && strings.Contains(r.URL.Path, "/blobs/"):
			reply := httptest.NewRecorder()
			inner.ServeHTTP(reply, r)
			if body := reply.Body.Bytes(); body[0] != '{' {
				body[len(body)/2] ^= 1
			}
			_, _ = w.Write(reply.Body.Bytes())
		default:
			inner.ServeHTTP(w, r)
		}
	}))
	defer server.Close()
	host := server.Listener.Addr().String()
	ref := host + "/agent:1"
	tag, err := name.NewTag(ref)
	must(t, err, remote.WriteIndex(tag, mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: sample(t, "s390x"), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
		mutate.IndexAddendum{Add: sample(t, platform.Architecture), Descriptor: v1.Descriptor{Platform: &platform}},
	)))

	s := Open(memoryDir(t))
	_, err = s.Pull(t.Context(), host+"/absent", Options{})
	fails(t, err, "NAME_UNKNOWN")
	rot.Store(true)
	_, err = s.Pull(t.Context(), ref, Options{})
	fails(t, err, "layer 1 of 2")
	rot.Store(false)
	locked.Store(true)
	_, err = s.Pull(t.Context(), ref, Options{})
	fails(t, err, "401")
	if left := listing(s.dir); left != "" {
		t.Errorf("the failures left %s", left)
	}

	must(t, os.WriteFile(os.Getenv("DOCKER_CONFIG")+"/config.json", []byte(`{"auths":{"`+host+`":{"username":"user","password":"pass"}}}`), 0o600))
	var done, total int64
	_, err = s.Pull(t.Context(), ref, Options{Progress: func(d, t int64) { done, total = d, t }})
	must(t, err)
	if checkSample(t, s, ref); done != total || total == 0 {
		t.Errorf("the progress ended at %d of %d", done, total)
	}
}

func TestImportOfImages(t *testing.T) {
	dir, s, image := t.TempDir(), Open(memoryDir(t)), sample(t, platform.Architecture)
	_, err := ocilayout.Write(dir+"/layout", mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: image}))
	must(t, err, tarball.WriteToFile(dir+"/saved.tar", name.MustParseReference("agent:2"), image))
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	w := tar.NewWriter(zip)
	must(t, w.AddFS(os.DirFS(dir+"/layout")), w.Close(), zip.Close(), os.WriteFile(dir+"/packed.oci.tar.gz", packed.Bytes(), 0o600))
	for source, ref := range map[string]string{"layout": "layout", "saved.tar": "agent:2", "packed.oci.tar.gz": "packed"} {
		_, err := s.Import(t.Context(), filepath.Join(dir, source), Options{})
		must(t, err)
		checkSample(t, s, ref)
	}
	must(t, tarball.WriteToFile(dir+"/other.tar", name.MustParseReference("other"), sample(t, "s390x")))
	_, err = s.Import(t.Context(), dir+"/other.tar", Options{})
	fails(t, err, "it is for linux/s390x")
}

func TestImportOfBadArchives(t *testing.T) {
	s, file := Open(memoryDir(t)), filepath.Join(t.TempDir(), "bad.tar")
	for want, content := range map[string][]byte{
		"is empty":                nil,
		"not a whole tar archive": bytes.Repeat([]byte("text"), 500),
		"unexpected EOF":          archiveOf("a=" + strings.Repeat("x", 2000))[:1000],
		"leads out":               archiveOf("../a=1"),
		"names no file":           archiveOf("a/.wh..."),
		"is corrupt":              archiveOf("oci-layout={}", "index.json={"),
		"holds 2 images":          archiveOf("manifest.json=[{},{}]"),
	} {
		must(t, os.WriteFile(file, content, 0o600))
		_, err := s.Import(t.Context(), file, Options{})
		fails(t, err, want)
	}
	if left := listing(s.dir); left != "" {
		t.Errorf("they left %s", left)
	}
}

func TestImportOnFullDisk(t *testing.T) {
	dir, source := t.TempDir(), t.TempDir()
	if err := unix.Mount("small", dir, "tmpfs", 0, "size=1m"); err != nil {
		t.Skip("missing: the right to mount a small file system:", err)
	}
	defer func() { must(t, unix.Unmount(dir, 0)) }()
	// The first fails in the tree, and the second in the disk that is made of it.
	for _, size := range []int{2 << 20, 700 << 10} {
		must(t, os.WriteFile(source+"/large", bytes.Repeat([]byte{1}, size), 0o600))
		_, err := Open(dir).Import(t.Context(), source, Options{Name: "large"})
		fails(t, err, "space")
		if listing(dir) != "" {
			t.Error("files are left")
		}
	}
}

func TestRemoveSparesWhatIsInUse(t *testing.T) {
	grace := pinGrace
	pinGrace = 0
	defer func() { pinGrace = grace }()
	s, source, user := Open(memoryDir(t)), t.TempDir(), t.TempDir()
	must(t, os.WriteFile(source+"/a", []byte("1"), 0o600))
	for _, name := range []string{"one", "two", "three"} {
		_, err := s.Import(t.Context(), source, Options{Name: name})
		must(t, err)
	}
	image, err := s.Use("one:latest", user)
	must(t, err, s.Remove(t.Context(), "one"))
	fails(t, s.Remove(t.Context(), "one"), `no image "one"`)
	must(t, os.WriteFile(source+"/a", []byte("2"), 0o600), s.Remove(t.Context(), "two"))
	_, err = s.Import(t.Context(), source, Options{Name: "three"})
	if must(t, err); listing(image.Root.Dir) != "a=1" {
		t.Error("an image in use was changed")
	}
	if must(t, os.Remove(user), s.Remove(t.Context(), "three")); listing(image.Root.Dir) != "" {
		t.Error("an image that nothing needs was kept")
	}
}

func TestDiskFollowsItsSource(t *testing.T) {
	if err := CheckTools(); err != nil && os.Getenv("CI") == "" {
		t.Skip("missing:", err)
	}
	t.Setenv("WEIR_CACHE", memoryDir(t))
	source := t.TempDir()
	must(t, os.Mkdir(source+"/state", 0o700), os.WriteFile(source+"/state/key", []byte("private text"), 0o600))
	disk := func(text string) string {
		if text != "" {
			must(t, os.WriteFile(source+"/code", []byte(text), 0o600))
		}
		path, err := Disk(t.Context(), source, KeepOwners, source+"/state")
		must(t, err)
		if data, _ := os.ReadFile(path); !bytes.Contains(data, []byte(text)) || bytes.Contains(data, []byte("private text")) {
			t.Errorf("the disk lacks %q, or holds what is private", text)
		}
		return path
	}
	if first := disk("first text"); disk("") != first || disk("a second text") == first {
		t.Error("it is not made again exactly when its source changes")
	}
	must(t, os.Truncate(disk(""), 2000))
	fails(t, CheckDisk(disk("")), "cut short")
}

// FuzzUnpack writes entries that name a neighbouring folder in every way, as two layers.
func FuzzUnpack(f *testing.F) {
	for _, seed := range []string{
		"../outside/file=2", "OUTSIDE/file=2", "a->OUTSIDE a/file=2", "a->../outside a/new=2", "a->OUTSIDE/file a=2",
		"a=>../outside/file a=2", "a->OUTSIDE b=>a/file", "a->OUTSIDE/file b=>a", "a->OUTSIDE|a/.wh.file", "a->.. b->a/outside|b/.wh..wh..opq",
		"a->OUTSIDE|a/", "a/b/ a->../outside", ".wh...", "a->a a/b=1",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, layers string) {
		dir := memoryDir(t)
		outside := dir + "/outside"
		must(t, os.Mkdir(outside, 0o700), os.WriteFile(outside+"/file", []byte("1"), 0o600))
		tree, err := newTree(dir + "/root")
		must(t, err)
		for layer := range strings.SplitSeq(strings.ReplaceAll(layers, "OUTSIDE", outside), "|") {
			_ = tree.apply(t.Context(), bytes.NewReader(archiveOf(strings.Fields(layer)...))) // a refusal is as good
		}
		tree.close()
		var folder, file unix.Stat_t
		must(t, unix.Stat(outside, &folder), unix.Stat(outside+"/file", &file))
		entries, _ := os.ReadDir(dir)
		if listing(outside) != "file=1" || len(entries) != 2 || folder.Mode&0o777 != 0o700 || file.Mode&0o777 != 0o600 || file.Nlink != 1 || folder.Mtim.Sec == 0 {
			t.Errorf("it changed its neighbour: %s", listing(dir))
		}
	})
}

const sampleStatus = `Package: shell
Status: install ok installed
Essential: yes
Pre-Depends: libc:any (>= 2), absent | awk

Package: libc
Status: install ok installed
Depends: shell

Package: mawk
Status: install ok installed
Provides: awk

Package: absent
Status: deinstall ok config-files

Package: unasked
Status: install ok installed
`

func TestClosure(t *testing.T) {
	var names []string
	for _, p := range closure(parseStatus(sampleStatus), []string{"unknown"}) {
		names = append(names, p.name)
	}
	if got := strings.Join(names, " "); got != "shell libc mawk" {
		t.Errorf("got %s", got)
	}
}

func FuzzStatus(f *testing.F) {
	f.Add(sampleStatus)
	f.Fuzz(func(t *testing.T, status string) {
		if installed := parseStatus(status); len(closure(installed, BasePackages)) > len(installed) {
			t.Error("a package was chosen twice")
		}
	})
}
