package image

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func guestStream(entries ...*tar.Header) io.Reader {
	var stream bytes.Buffer
	archive := tar.NewWriter(&stream)
	for _, h := range entries {
		_ = archive.WriteHeader(h)
		_, _ = archive.Write(make([]byte, min(h.Size, 1<<20)))
	}
	_ = archive.Close()
	return &stream
}

func commitTo(t *testing.T, s *Store, name string, root io.Reader) (*Image, error) {
	image, _, err := s.Commit(t.Context(), Commit{
		Image: Image{Name: name}, Root: root, Limit: 256 << 10, Private: func() (Private, error) { return Private{}, nil },
	})
	return image, err
}

func TestAHostileGuestCommitsNothing(t *testing.T) {
	outside := t.TempDir()
	var folders []*tar.Header
	for i := range 100 {
		folders = append(folders, &tar.Header{Name: strings.Repeat("d", i+1), Typeflag: tar.TypeDir})
	}
	for want, root := range map[string]io.Reader{
		"leads out of the image": guestStream(&tar.Header{Name: "../x"}),
		`"link/x": its folder`:   guestStream(&tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: outside}, &tar.Header{Name: "link/x"}),
		`"a/b/c": its folder`:    guestStream(&tar.Header{Name: "a/b/c"}),
		"sent more than":         guestStream(&tar.Header{Name: "huge", Size: 1 << 60}),
		"scratch space can hold": guestStream(folders...),
		"a sparse file counts":   io.MultiReader(guestStream(&tar.Header{Name: "x"}), bytes.NewReader(make([]byte, 1<<20))),
		"sent no files":          guestStream(),
		"the command failed":     io.MultiReader(guestStream(&tar.Header{Name: "x"}), iotest.ErrReader(errors.New("the command failed"))),
	} {
		s := Open(t.TempDir())
		if _, err := commitTo(t, s, "x", root); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if left, _ := filepath.Glob(s.dir + "/*/*"); left != nil {
			t.Errorf("%s: left %v", want, left)
		}
	}
	if written, _ := os.ReadDir(outside); len(written) > 0 {
		t.Errorf("wrote %v outside", written)
	}
}

func TestOwnersHaveTheirOwnImages(t *testing.T) {
	dir, err := os.MkdirTemp("/dev/shm", "images") // a store syncs its whole file system
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	operator := Open(dir)
	ann, bob := operator.For("ann"), operator.For("bob")
	ids := map[*Store]string{}
	for _, s := range []*Store{operator, ann} {
		image, err := commitTo(t, s, "tools", guestStream(&tar.Header{Name: "x"}))
		if err != nil {
			t.Fatal(err)
		}
		ids[s] = image.ID
	}
	if _, err := operator.Import(t.Context(), t.TempDir(), Options{Name: "shared"}); err != nil {
		t.Fatal(err)
	}
	for s, id := range ids {
		if image, err := s.Find("tools"); err != nil || image.ID != id {
			t.Errorf("%q finds %v, %v", s.owner, image, err)
		}
	}
	for _, ref := range []string{"tools", "ann tools", ids[ann], ids[operator]} {
		if _, err := bob.Find(ref); !errors.Is(err, ErrNotFound) || !errors.Is(bob.Remove(t.Context(), ref), ErrNotFound) {
			t.Errorf("bob reaches %s", ref)
		}
	}
	if list, _ := bob.List(); len(list) != 1 || list[0].Name != "shared" || bob.Remove(t.Context(), "shared") == nil {
		t.Errorf("bob has %v, or removed the operator's", list)
	}
	if err := operator.Remove(t.Context(), ids[ann]); err != nil {
		t.Error(err)
	}
}

func TestScrubGoesByContent(t *testing.T) {
	der := []byte(strings.Repeat("certificate ", 20) + "with a signature that no other file has")
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte(strings.Repeat("a throwaway key ", 10))}))
	const token, other = "ghp_PLACEHOLDER_0123456789abcdefghij", "-----BEGIN CERTIFICATE-----\nb3RoZXI=\n-----END CERTIFICATE-----\n"
	encoded := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	const gone = "(gone)"
	files := map[string][2]string{
		"bundle":      {other + "\n" + ca, other},
		"anchor":      {ca, gone},
		"policy.json": {encoded(string(der)), gone},
		"cert9.db":    {"\x00" + string(der) + "\x00", gone},
		"cacerts":     {"\x00" + string(der), ""},
		"innocent":    {"ghp_PLACEHOLDER_ " + other, "ghp_PLACEHOLDER_ " + other},
		"p-basic0":    {encoded(token), gone},
		"p-basic1":    {encoded(":" + token), gone},
		"p-basic2":    {encoded("u:" + token + "\n"), gone},
		"p-key.json":  {strings.ReplaceAll(key, "\n", `\n`), gone},
		"p-straddles": {strings.Repeat("x", 256<<10-10) + token, gone},
	}
	root := t.TempDir()
	want := []string{"/p-link"}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(root, name), []byte(text[0]), 0o600); err != nil {
			t.Fatal(err)
		}
		if strings.HasPrefix(name, "p-") {
			want = append(want, "/"+name)
		}
	}
	err := os.Link(root+"/p-basic0", root+"/p-link")
	leftOut, failed := scrub(t.Context(), root, Private{CA: []byte(ca), Placeholders: []string{token, key}})
	if slices.Sort(want); err != nil || failed != nil || !slices.Equal(leftOut, want) {
		t.Errorf("left out %v, not %v: %v, %v", leftOut, want, err, failed)
	}
	for name, text := range files {
		got, err := os.ReadFile(filepath.Join(root, name))
		if err != nil {
			got = []byte(gone)
		}
		if string(got) != text[1] {
			t.Errorf("%s holds %.100q", name, got)
		}
	}
}

func TestAptSourcesNameTheDistributionsArchive(t *testing.T) {
	for release, want := range map[string]string{
		"ID=debian\nVERSION_CODENAME=trixie\n":                          "deb http://deb.debian.org/debian-security trixie-security main\n",
		"ID=linuxmint\nVERSION_CODENAME=xia\nUBUNTU_CODENAME=\"noble\"": "deb http://archive.ubuntu.com/ubuntu noble main universe\n",
	} {
		if got := aptSources(release, "amd64"); !strings.Contains(got, want) {
			t.Errorf("%q gives %q", release, got)
		}
	}
}
