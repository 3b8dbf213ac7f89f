package image

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/weirproject/weir/pkg/internal/host/diskcache"
)

// Limits on how an image is described.
const (
	MaxLayers   = 256
	MaxDocument = 8 << 20
)

// Progress is told how many bytes have been read, and of how many. The total is
// zero when it is not known.
type Progress func(done, total int64)

// layer is a tar stream, which may be compressed.
type layer struct {
	size int64
	open func() (io.ReadCloser, error)
}

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// assemble unpacks an OCI or Docker image at root, and checks each layer
// against the digest that the image's configuration gives for it.
func (s *Store) assemble(ctx context.Context, root string, rawConfig []byte, layers []layer, progress Progress) (*Image, error) {
	file, err := v1.ParseConfigFile(bytes.NewReader(rawConfig))
	switch {
	case err != nil:
		return nil, fmt.Errorf("its configuration is corrupt: %w", err)
	case file.OS != "" && file.OS != platform.OS || file.Architecture != "" && file.Architecture != platform.Architecture:
		return nil, fmt.Errorf("it is for %.40s/%.40s, and this host is %s", file.OS, file.Architecture, platform)
	case len(layers) > MaxLayers:
		return nil, fmt.Errorf("its %d layers are past the limit of %d", len(layers), MaxLayers)
	case len(layers) != len(file.RootFS.DiffIDs):
		return nil, fmt.Errorf("it has %d layers, but its configuration lists %d", len(layers), len(file.RootFS.DiffIDs))
	}
	t, err := newTree(root)
	if err != nil {
		return nil, err
	}
	defer t.close()
	t.quota = s.quota

	m := &meter{progress: progress}
	for _, l := range layers {
		m.total += l.size
	}
	for i, l := range layers {
		digest, err := t.applyLayer(ctx, l, m)
		if want := file.RootFS.DiffIDs[i].String(); err == nil && digest != want {
			err = fmt.Errorf("it is corrupt: its digest is %s, not %s", digest, want)
		}
		if err != nil {
			return nil, fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
		}
	}
	c := file.Config
	return &Image{
		ID: diskcache.Key(string(rawConfig)), Size: t.bytes,
		Env: c.Env, User: c.User, WorkingDir: c.WorkingDir, Entrypoint: c.Entrypoint, Cmd: c.Cmd,
	}, nil
}

// applyLayer returns the digest of the tar stream.
func (t *tree) applyLayer(ctx context.Context, l layer, m *meter) (string, error) {
	packed, err := l.open()
	if err != nil {
		return "", err
	}
	defer packed.Close()
	plain, err := decompress(io.TeeReader(packed, m))
	if err != nil {
		return "", err
	}
	defer plain.Close()

	sum := sha256.New()
	if err := t.apply(ctx, io.TeeReader(plain, sum)); err != nil {
		return "", err
	}
	// What follows the last entry is padding, and the checksums of the outer formats.
	if _, err := io.CopyN(sum, plain, MaxDocument); err == nil {
		return "", fmt.Errorf("more than %d MiB follow its last entry", MaxDocument>>20)
	} else if err != io.EOF {
		return "", fmt.Errorf("it is corrupt: %w", err)
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), nil
}

// decompress goes by content, since media types are often wrong or absent.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	head, _ := buffered.Peek(10) // a read error comes again with the next read
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")):
		d, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return d.IOReadCloser(), nil
	case bytes.HasPrefix(head, []byte("\xfd7zXZ\x00")):
		d, err := xz.NewReader(buffered)
		return io.NopCloser(d), err
	case bytes.HasPrefix(head, []byte("BZh")) && bytes.HasSuffix(head, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	}
	return io.NopCloser(buffered), nil
}

// meter counts what is written to it.
type meter struct {
	done, total int64
	progress    Progress
}

func (m *meter) Write(p []byte) (int, error) {
	if m.done += int64(len(p)); m.progress != nil {
		m.progress(m.done, m.total)
	}
	return len(p), nil
}
