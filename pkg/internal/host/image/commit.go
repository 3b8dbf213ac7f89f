package image

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/host/diskcache"
)

const (
	// entryCost and folderCost are what an entry is taken to need of the host's disk, beside its content.
	entryCost, folderCost = 512, 4096
	// maxFolderNames bounds the paths of a guest's folders together, which are held in memory.
	maxFolderNames = 128 << 20
)

// Commit is a sandbox's root on its way to becoming an image.
type Commit struct {
	// Image has the name, the source and the settings.
	Image Image
	// Root is a tar stream from the guest, of which at most Limit bytes are taken.
	Root  io.Reader
	Limit int64
	// Private is asked once all of Root has been read.
	Private  func() (Private, error)
	Progress Progress
}

// Private is what an image must not take over from a sandbox, and the labels that it must.
type Private struct {
	// CA is Weir's certificate, as PEM.
	CA           []byte
	Placeholders []string
	Labels       []string
}

// Commit stores an image. It also returns the files that it left out because they held a placeholder.
func (s *Store) Commit(ctx context.Context, c Commit) (_ *Image, leftOut []string, err error) {
	if err := CheckName(c.Image.Name); err != nil {
		return nil, nil, err
	}
	image, err := s.add(ctx, func(_, root string) (*Image, error) {
		t, err := newTree(root)
		if err != nil {
			return nil, err
		}
		t.quota = s.quota
		err = t.applyGuest(ctx, io.TeeReader(c.Root, &meter{progress: c.Progress}), c.Limit)
		t.close()
		if err != nil {
			return nil, err
		}
		private, err := c.Private()
		if err == nil {
			leftOut, err = scrub(ctx, root, private)
		}
		image := c.Image
		image.ID, image.Size, image.Labels, image.Committed = diskcache.Key(rand.Text()), t.bytes, private.Labels, true
		return &image, err
	})
	return image, leftOut, err
}

// applyGuest is apply for a stream that has no whiteouts, and in which a folder precedes what it holds.
func (t *tree) applyGuest(ctx context.Context, stream io.Reader, limit int64) error {
	tooLarge := fmt.Errorf("the sandbox sent more than the %d MiB that its image and scratch space can hold; a sparse file counts in full", limit>>20)
	bounded := &io.LimitedReader{R: stream, N: limit}
	left, names := limit, 0
	for archive := tar.NewReader(bounded); ; {
		h, err := archive.Next()
		if err == io.EOF {
			// What follows is only the news of how the guest's command ended.
			if _, err = io.Copy(io.Discard, bounded); err == nil && t.entries == 0 {
				err = errors.New("the sandbox sent no files")
			}
			if bounded.N > 0 {
				return err
			}
		}
		if bounded.N <= 0 {
			return tooLarge
		}
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		if left -= entryCost + min(max(h.Size, 0), limit); h.Typeflag == tar.TypeDir {
			left, names = left-folderCost, names+len(h.Name)
		}
		if left < 0 {
			return tooLarge
		}
		if names > maxFolderNames {
			return fmt.Errorf("the paths of the sandbox's folders take more than %d MiB", maxFolderNames>>20)
		}
		if err := t.addGuestEntry(h, archive); err != nil {
			return fmt.Errorf("entry %.200q: %w", h.Name, err)
		}
	}
}

func (t *tree) addGuestEntry(h *tar.Header, content io.Reader) error {
	name, err := inside(h.Name)
	if err != nil {
		return err
	}
	// Or one entry could make thousands of folders.
	parent, err := t.open(path.Dir(name))
	if err != nil {
		return fmt.Errorf("its folder has not come before it: %w", err)
	}
	_ = unix.Close(parent)
	// The name is copied, since it may be part of a far larger header.
	plain := &tar.Header{Name: strings.Clone(name), Typeflag: h.Typeflag, Size: h.Size, Mode: h.Mode, Uid: h.Uid, Gid: h.Gid, ModTime: h.ModTime}
	if h.Typeflag != tar.TypeDir {
		plain.Linkname = h.Linkname
	}
	return t.add(plain, content, false)
}
