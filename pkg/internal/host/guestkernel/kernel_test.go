package guestkernel

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

const sampleELF = elfMagic + " and a kernel"

// bzImage wraps sampleELF as the kernel's build does.
func bzImage(format string) []byte {
	var payload bytes.Buffer
	var w io.WriteCloser
	switch format {
	case "gzip":
		w = gzip.NewWriter(&payload)
	case "zstd":
		w, _ = zstd.NewWriter(&payload)
	case "xz":
		w, _ = xz.NewWriter(&payload)
	}
	_, _ = io.WriteString(w, sampleELF)
	_ = w.Close()
	if format != "gzip" {
		payload.Write(binary.LittleEndian.AppendUint32(nil, uint32(len(sampleELF))))
	}
	header := make([]byte, 1024+16)
	header[setupSectorsAt] = 1
	copy(header[headerMagicAt:], "HdrS")
	binary.LittleEndian.PutUint32(header[payloadOffsetAt:], 16)
	binary.LittleEndian.PutUint32(header[payloadLengthAt:], uint32(payload.Len()))
	return append(header, payload.Bytes()...)
}

func TestUnpack(t *testing.T) {
	for _, format := range []string{"gzip", "zstd", "xz"} {
		image := bzImage(format)
		if elf, err := unpack(image); err != nil || string(elf) != sampleELF {
			t.Errorf("%s: got %q, %v", format, elf, err)
		}
		if _, err := unpack(image[:len(image)-1]); err == nil || !strings.Contains(err.Error(), "cut short") {
			t.Errorf("%s, cut short: got %v", format, err)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(bzImage("gzip"))
	f.Add(bzImage("zstd"))
	f.Fuzz(func(t *testing.T, image []byte) {
		if elf, err := unpack(image); err == nil && !bytes.HasPrefix(elf, []byte(elfMagic)) {
			t.Error("it returned no ELF file")
		}
	})
}

func TestFind(t *testing.T) {
	dir := t.TempDir()
	if _, err := Find(dir); err == nil {
		t.Error("an empty folder has a kernel")
	}
	for _, step := range [][2]string{
		{"6.9.0-amd64", "6.9.0-amd64"},
		{"6.12.0-amd64", "6.12.0-amd64"},
		{"6.1.0-9-cloud-amd64", "6.1.0-9-cloud-amd64"},
		{"6.1.0-10-cloud-amd64", "6.1.0-10-cloud-amd64"},
		{"7.0.0-amd64", "6.1.0-10-cloud-amd64"},
	} {
		added, want := step[0], step[1]
		if err := errors.Join(os.MkdirAll(filepath.Join(dir, "usr/lib/modules", added), 0o700), os.MkdirAll(dir+"/boot", 0o700),
			os.WriteFile(dir+"/boot/vmlinuz-"+added, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
		if k, err := Find(dir); err != nil || k.Release != want {
			t.Errorf("after %s: got %v, %v, want %s", added, k, err, want)
		}
	}
}

func TestLoadNamesWhatIsMissing(t *testing.T) {
	k := &Kernel{Modules: t.TempDir()}
	if err := os.WriteFile(k.Modules+"/modules.builtin", []byte("kernel/drivers/virtio-blk.ko\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if modules, err := k.Load("virtio_blk", "vmgenid?"); err != nil || len(modules) != 0 {
		t.Errorf("got %v, %v", modules, err)
	}
	if _, err := k.Load("erofs"); err == nil || !strings.Contains(err.Error(), "no module erofs") {
		t.Errorf("got %v", err)
	}
}
