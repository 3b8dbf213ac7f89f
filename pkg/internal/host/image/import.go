package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
)

// maxIndexDepth bounds how deep indexes may name further indexes.
const maxIndexDepth = 4

var archiveSuffix = regexp.MustCompile(`(\.oci)?(\.tar)?(\.(t?gz|t?xz|zst|bz2))?$`)

// Import takes an image from a folder or a tar archive, which may be
// compressed. Either holds an OCI layout, what `docker save` writes, or a root.
func (s *Store) Import(ctx context.Context, source string, o Options) (*Image, error) {
	if o.Name != "" {
		if err := CheckName(o.Name); err != nil {
			return nil, err
		}
	}
	source, err := filepath.Abs(source)
	if err != nil {
		return nil, err
	}
	image, err := s.add(ctx, func(work, root string) (*Image, error) {
		image, err := s.unpackSource(ctx, source, work, root, o.Progress)
		if err == nil {
			image.Source = source
			image.Name = cmp.Or(o.Name, image.Name, archiveSuffix.ReplaceAllString(filepath.Base(source), ""))
		}
		return image, err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot import %s: %w", source, err)
	}
	return image, nil
}

func (s *Store) unpackSource(ctx context.Context, source, work, root string, progress Progress) (*Image, error) {
	info, err := os.Stat(source)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		if image, err := s.importLayout(ctx, source, root, progress); err != errNoLayout {
			return image, err
		}
		return s.importFolder(ctx, source, root, progress)
	}

	unpacked := filepath.Join(work, "archive")
	t, err := newTree(unpacked)
	if err != nil {
		return nil, err
	}
	archive := layer{open: func() (io.ReadCloser, error) { return os.Open(source) }}
	digest, err := t.applyLayer(ctx, archive, &meter{total: info.Size(), progress: progress})
	t.close()
	if err != nil {
		return nil, err
	}
	if t.entries == 0 {
		return nil, errors.New("the archive is empty")
	}
	if image, err := s.importLayout(ctx, unpacked, root, progress); err != errNoLayout {
		return image, err
	}
	return &Image{ID: diskcache.Key(digest), Size: t.bytes}, os.Rename(unpacked, root)
}

func (s *Store) importFolder(ctx context.Context, source, root string, progress Progress) (*Image, error) {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return nil, err
	}
	if _, ok := within(s.dir, source); ok {
		return nil, fmt.Errorf("it holds the image store, %s", s.dir)
	}
	stamp, err := stampAll(ctx, source)
	if err != nil {
		return nil, err
	}
	image := &Image{ID: diskcache.Key(stamp)}
	return image, stage(root, func(c *copier) error {
		return c.copyAll(ctx, source, "", func() {
			if image.Size = c.tree.bytes; progress != nil {
				progress(image.Size, 0)
			}
		})
	})
}

var errNoLayout = errors.New("neither an OCI layout nor a Docker archive")

// layout is a folder with an image's manifests and blobs. Its links cannot lead out.
type layout struct{ *os.Root }

func (s *Store) importLayout(ctx context.Context, dir, root string, progress Progress) (*Image, error) {
	opened, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	l := layout{opened}

	var c contents
	switch {
	case l.has("oci-layout"):
		c, err = l.oci()
	case l.has("manifest.json") && !l.has("etc") && !l.has("bin"):
		c, err = l.docker()
	default:
		return nil, errNoLayout
	}
	if err != nil {
		return nil, err
	}
	config, err := l.document(c.config)
	if err != nil {
		return nil, err
	}
	var layers []layer
	for _, name := range c.layers {
		info, err := l.Stat(name)
		if err != nil {
			return nil, fmt.Errorf("a layer is missing: %w", err)
		}
		layers = append(layers, layer{info.Size(), func() (io.ReadCloser, error) { return l.open(name) }})
	}
	image, err := s.assemble(ctx, root, config, layers, progress)
	if err == nil {
		image.Name = c.name
	}
	return image, err
}

// contents names an image and its files in a layout.
type contents struct {
	name, config string
	layers       []string
}

func several(n int) error {
	return hint.With(fmt.Errorf("it holds %d images", n), "save one image to an archive")
}

func (l layout) docker() (contents, error) {
	var manifest tarball.Manifest
	if err := l.decode("manifest.json", &manifest); err != nil {
		return contents{}, err
	}
	if len(manifest) != 1 {
		return contents{}, several(len(manifest))
	}
	return contents{cmp.Or(manifest[0].RepoTags...), manifest[0].Config, manifest[0].Layers}, nil
}

func (l layout) oci() (c contents, err error) {
	if l.has("manifest.json") {
		return l.docker() // Docker writes both, and only this one with the short name
	}
	file := "index.json"
	for range maxIndexDepth {
		var index v1.IndexManifest
		if err := l.decode(file, &index); err != nil {
			return c, err
		}
		fitting := map[v1.Hash]bool{}
		var chosen v1.Descriptor
		for _, d := range index.Manifests {
			if d.Platform == nil || d.Platform.Satisfies(platform) {
				fitting[d.Digest], chosen = true, d
			}
		}
		if len(fitting) == 0 {
			return c, fmt.Errorf("it has no image for %s", platform)
		} else if len(fitting) > 1 {
			return c, several(len(fitting))
		}
		c.name = cmp.Or(c.name, chosen.Annotations["io.containerd.image.name"])
		if file = blobPath(chosen); chosen.MediaType.IsIndex() {
			continue
		}

		var manifest v1.Manifest
		if err := l.decode(file, &manifest); err != nil {
			return c, err
		}
		c.config = blobPath(manifest.Config)
		for _, d := range manifest.Layers {
			c.layers = append(c.layers, blobPath(d))
		}
		return c, nil
	}
	return c, fmt.Errorf("its indexes nest more than %d deep", maxIndexDepth)
}

func blobPath(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }

func (l layout) has(name string) bool {
	_, err := l.Lstat(name)
	return err == nil
}

// open does not wait for a writer if the file is a pipe.
func (l layout) open(name string) (*os.File, error) {
	return l.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

var namedByDigest = regexp.MustCompile(`(?:^|[/:])([0-9a-f]{64})(?:\.json)?$`)

func (l layout) document(name string) ([]byte, error) {
	f, err := l.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxDocument+1))
	if len(data) > MaxDocument {
		return nil, fmt.Errorf("%.200q is larger than %d MiB", name, MaxDocument>>20)
	}
	if m := namedByDigest.FindStringSubmatch(name); err == nil && m != nil && m[1] != fmt.Sprintf("%x", sha256.Sum256(data)) {
		return nil, fmt.Errorf("%.200q is corrupt: it does not match its digest", name)
	}
	return data, err
}

func (l layout) decode(name string, v any) error {
	data, err := l.document(name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%.200q is corrupt: %w", name, err)
	}
	return nil
}
