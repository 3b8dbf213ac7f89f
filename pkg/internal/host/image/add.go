package image

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/weirproject/weir/pkg/internal/host/diskcache"
)

// add stores the image that build unpacks at root. It may use the folder work,
// and must fill in the image's ID and Name.
func (s *Store) add(ctx context.Context, build func(work, root string) (*Image, error)) (*Image, error) {
	work, release, err := s.workFolder(ctx)
	if err != nil {
		return nil, needsRoot(err)
	}
	defer release()
	draft := filepath.Join(work, "image")
	if err := os.MkdirAll(filepath.Join(draft, usersFolder), 0o700); err != nil {
		return nil, err
	}

	root := filepath.Join(draft, treeFolder)
	image, err := build(work, root)
	if err == nil {
		err = CheckName(image.Name)
	}
	if err == nil && CheckTools() == nil {
		err = writeDisk(ctx, filepath.Join(draft, diskFile), root, KeepOwners)
	}
	if err == nil {
		err = diskcache.Sync(draft)
	}
	if err != nil {
		return nil, err
	}
	image.Created, image.Owner = time.Now().UTC().Truncate(time.Second), s.owner
	return image, s.update(ctx, func(x *index) error {
		x.Images[image.key()] = image
		dir := filepath.Join(s.dir, image.ID)
		if _, err := os.Stat(filepath.Join(dir, treeFolder)); err != nil {
			return errors.Join(os.RemoveAll(dir), os.Rename(draft, dir))
		}
		// Sandboxes may run from the same tree. A new disk mends a corrupt one.
		if err := os.Rename(filepath.Join(draft, diskFile), filepath.Join(dir, diskFile)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}

// workFolder returns a new, locked folder, so that a slow source holds up no
// other. It first removes those that nobody holds, which killed processes left.
func (s *Store) workFolder(ctx context.Context) (work string, release func(), err error) {
	incoming := filepath.Join(s.dir, "incoming")
	unlockAll, err := diskcache.Lock(ctx, incoming)
	if err != nil {
		return "", nil, err
	}
	defer unlockAll()
	noWait, cancel := context.WithCancel(ctx)
	cancel()
	others, _ := os.ReadDir(incoming)
	for _, other := range others {
		dir := filepath.Join(incoming, other.Name())
		if unlock, err := diskcache.Lock(noWait, dir); err == nil {
			_ = os.RemoveAll(dir)
			unlock()
		}
	}
	work = filepath.Join(incoming, rand.Text())
	unlock, err := diskcache.Lock(ctx, work)
	return work, func() {
		_ = os.RemoveAll(work)
		unlock()
	}, err
}
