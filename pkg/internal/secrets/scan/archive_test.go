package scan

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"hash/crc32"
	"io"
	"os/exec"
	"runtime"
	"strings"
	"testing"
)

// zipOf writes its members as a stream has them, with the sizes behind each.
func zipOf(method uint16, members ...string) string {
	var b bytes.Buffer
	z := zip.NewWriter(&b)
	for _, m := range members {
		_, _ = io.WriteString(must(z.CreateHeader(&zip.FileHeader{Name: "a/file", Method: method})), m)
	}
	_ = z.Close()
	return b.String()
}

func zipped(members ...string) string { return zipOf(zip.Deflate, members...) }

// rawZip has a member that is compressed already, with its size before it, and a deflated one.
func rawZip(method, flags uint16, packed, second string) string {
	var b bytes.Buffer
	z := zip.NewWriter(&b)
	h := &zip.FileHeader{Name: "file", Method: method, Flags: flags, CRC32: crc32.ChecksumIEEE([]byte(packed)), CompressedSize64: uint64(len(packed))}
	_, _ = io.WriteString(must(z.CreateRaw(h)), packed)
	_, _ = io.WriteString(must(z.Create("second")), second)
	_ = z.Close()
	return b.String()
}

func tarred(members ...string) string {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, m := range members {
		_ = w.WriteHeader(&tar.Header{Name: "file", Size: int64(len(m))})
		_, _ = io.WriteString(w, m)
	}
	_ = w.Close()
	return b.String()
}

func piped(t testing.TB, command string) func(string) string {
	return func(s string) string {
		words := strings.Fields(command)
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Stdin = strings.NewReader(s)
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v", command, err)
		}
		return string(out)
	}
}

func TestArchives(t *testing.T) {
	secret := fill(seeded(60), samples["stripe-key"])
	filler := noise(4, 70<<10)
	xz, bz := piped(t, "xz -1"), piped(t, "bzip2 -1")
	small := zipped(prose)
	for name, pack := range map[string]func(string) string{
		"zip":           func(s string) string { return zipped(prose, "", s, prose) },
		"stored zip":    func(s string) string { return zipOf(zip.Store, small, compress("gzip", s)) },
		"sized zip":     func(s string) string { return rawZip(zip.Store, 0, compress("gzip", s), prose) },
		"bzip2 in zip":  func(s string) string { return rawZip(12, 0, bz(s), prose) },
		"xz in zip":     func(s string) string { return rawZip(95, 0, xz(s), prose) },
		"xz":            xz,
		"xz -9":         piped(t, "xz -9 --check=sha256 --block-size=50000"),
		"two xz":        func(s string) string { return xz(prose) + xz(s) },
		"bzip2":         bz,
		"jar in tar.gz": func(s string) string { return compress("gzip", tarred(small, prose, zipped(prose, s), small)) },
		"tar.xz in zip": func(s string) string { return zipped(xz(tarred(bz(prose), xz(prose), bz(s)))) },
		"jar in war":    func(s string) string { return zipped(small, "%41", zipped(zipped(s))) },
	} {
		clean, dirty := pack(filler), pack(filler+secret+" "+filler)
		for way, wrap := range map[string]func(string) string{
			"alone":        func(s string) string { return s },
			"in multipart": func(s string) string { return "--b\r\n\r\n" + small + "\r\n--b\r\n\r\n" + s + "\r\n--b--\r\n" },
			"in a form":    func(s string) string { return "a=" + inForm("data:a/b;base64,"+b64(s)) + "&b=c" },
			"in base64": func(s string) string {
				return `{"type":"a\/b","data":"` + inJSON("\n"+wrapped(b64(s), 76, "\n")) + `"}`
			},
		} {
			clean, dirty := wrap(clean), wrap(dirty)
			if out, f, err := guarded(shipped, inPieces(clean, 4999)); err != nil || out != clean || len(f.list)+len(whole(shipped, clean).list) > 0 {
				t.Errorf("%s %s, clean: %v, %v, %v", name, way, err, f.list, whole(shipped, clean).list)
			}
			out, _, err := guarded(shipped, inPieces(dirty, 4999))
			if f := whole(shipped, dirty); err != errStop || !f.precise() || f.unscannable() {
				t.Errorf("%s %s: %v, %v", name, way, err, f.list)
			}
			if whole(Builtin().Scanner([]Held{{"start", []byte(secret[:12])}}), out).precise() {
				t.Errorf("%s %s: the secret left", name, way)
			}
			if !whole(shipped, clean[:len(clean)*2/3]).unscannable() {
				t.Errorf("%s %s: damage went unreported", name, way)
			}
		}
	}
}

func TestLargeArchiveFlows(t *testing.T) {
	secret := fill(seeded(61), samples["stripe-key"])
	body := "--b\r\n\r\n" + zipOf(zip.Store, string(randomBytes(maxUncleared+1<<20)), compress("gzip", prose+prose+secret)) + "\r\n--b--"
	if out, f, err := guarded(shipped, inPieces(body, chunkSize)); err != errStop || f.unscannable() || len(out) < maxUncleared {
		t.Errorf("%v after %d bytes: %v", err, len(out), f.list)
	}
}

func TestUnreadableMembersHideNoOthers(t *testing.T) {
	secret := prose + prose + fill(seeded(62), samples["stripe-key"])
	for name, archive := range map[string]string{
		"encrypted": rawZip(zip.Deflate, 1, noise(5, 999), secret), "PPMd": rawZip(98, 0, noise(5, 999), secret),
	} {
		if f := whole(shipped, archive); !f.unscannable() || !f.precise() {
			t.Errorf("%s: %v", name, f.list)
		}
	}
}

func TestArchiveBombs(t *testing.T) {
	zeros := strings.Repeat("\x00", freeExpansion+8<<20)
	for name, bomb := range map[string]string{
		"zip in zip": zipped(zipped(zeros)), "xz": piped(t, "xz -0")(zeros), "bzip2": piped(t, "bzip2 -1")(zeros),
		"many dictionaries": strings.Repeat(piped(t, "xz -9")("a"), 2000),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		f := whole(shipped, bomb)
		if runtime.ReadMemStats(&after); !f.unscannable() || after.TotalAlloc-before.TotalAlloc > 256*maxWindow {
			t.Errorf("%s: %v, %d bytes allocated", name, f.list, after.TotalAlloc-before.TotalAlloc)
		}
	}
}
