package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Limits on an image, over all its layers.
const (
	MaxBytes   = 128 << 30
	MaxEntries = 4_000_000
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// tree is a folder into which layers are unpacked. The kernel resolves every
// path as if the folder were the root, so that no link leads out of it.
type tree struct {
	root    int
	bytes   int64
	entries int
	// quota, unless zero, bounds the bytes and what the entries cost.
	quota int64
	// fresh holds what the current layer wrote, which its whiteouts spare.
	fresh map[string]bool
	// folders get their times last, since each new entry changes them.
	folders map[string]*tar.Header
}

func newTree(dir string) (*tree, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return nil, err
	}
	root, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return &tree{root: root, folders: map[string]*tar.Header{}}, err
}

func (t *tree) close() {
	for name, h := range t.folders {
		if dir, err := t.open(path.Dir(name)); err == nil {
			_ = setTime(dir, path.Base(name), h) // a later layer may have removed it
			_ = unix.Close(dir)
		}
	}
	_ = unix.Close(t.root)
}

// apply unpacks a tar stream as one layer.
func (t *tree) apply(ctx context.Context, layer io.Reader) error {
	t.fresh = map[string]bool{}
	archive := tar.NewReader(layer)
	for {
		h, err := archive.Next()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return fmt.Errorf("not a whole tar archive: %w", err)
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := t.add(h, archive, true); err != nil {
			return fmt.Errorf("entry %.200q: %w", h.Name, err)
		}
	}
}

func (t *tree) add(h *tar.Header, content io.Reader, whiteouts bool) error {
	if t.entries++; t.entries > MaxEntries {
		return fmt.Errorf("the image has more than %d entries", MaxEntries)
	}
	if h.Size > MaxBytes-t.bytes {
		return fmt.Errorf("the image is larger than %d GiB", MaxBytes>>30)
	}
	if t.bytes += max(h.Size, 0); t.quota > 0 && t.bytes+int64(t.entries)*entryCost > t.quota {
		return fmt.Errorf("the image is larger than the %d MiB that are left of your quota", t.quota>>20)
	}
	name, err := inside(h.Name)
	if err != nil || name == "." || h.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	parent, base := path.Dir(name), path.Base(name)
	dir, err := t.mkdirAll(parent)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(dir) }()

	if whiteouts {
		for p := name; p != "." && !t.fresh[p]; p = path.Dir(p) {
			t.fresh[p] = true
		}
		if base == opaqueMarker {
			return t.hideChildren(fdPath(dir), parent)
		}
		if hidden, ok := strings.CutPrefix(base, whiteoutPrefix); ok {
			if hidden == "" || hidden == "." || hidden == ".." {
				return errors.New("it is a whiteout that names no file")
			}
			return t.hide(fdPath(dir)+"/"+hidden, path.Join(parent, hidden))
		}
	}
	if h.Typeflag == tar.TypeDir {
		t.folders[name] = h
	}
	return t.create(dir, base, h, content)
}

// inside returns an entry's name relative to the root.
func inside(name string) (string, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	if !filepath.IsLocal(name) {
		return "", errors.New("it leads out of the image")
	}
	return name, nil
}

func (t *tree) create(dir int, base string, h *tar.Header, content io.Reader) error {
	var old unix.Stat_t
	exists := unix.Fstatat(dir, base, &old, unix.AT_SYMLINK_NOFOLLOW) == nil
	merges := exists && h.Typeflag == tar.TypeDir && old.Mode&unix.S_IFMT == unix.S_IFDIR
	if exists && !merges {
		if err := os.RemoveAll(fdPath(dir) + "/" + base); err != nil {
			return err
		}
	}

	var err error
	switch h.Typeflag {
	case tar.TypeDir:
		if !merges {
			err = unix.Mkdirat(dir, base, 0o700)
		}
	case tar.TypeReg, tar.TypeGNUSparse:
		err = writeFile(dir, base, content)
	case tar.TypeSymlink:
		err = unix.Symlinkat(h.Linkname, dir, base)
	case tar.TypeFifo:
		err = unix.Mkfifoat(dir, base, 0o600)
	case tar.TypeLink:
		return t.link(h.Linkname, dir, base)
	default:
		return nil // a device: guests get a /dev of their own
	}
	if err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		// A user namespace that does not map the owner gives EINVAL.
		if err := unix.Fchownat(dir, base, h.Uid, h.Gid, unix.AT_SYMLINK_NOFOLLOW); err != nil && err != unix.EINVAL {
			return err
		}
	}
	if h.Typeflag != tar.TypeSymlink {
		if err := unix.Fchmodat(dir, base, uint32(h.Mode&0o7777), 0); err != nil {
			return err
		}
	}
	return setTime(dir, base, h)
}

func writeFile(dir int, base string, content io.Reader) error {
	fd, err := unix.Openat(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), base)
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}

func setTime(dir int, base string, h *tar.Header) error {
	at := unix.Timespec{Sec: h.ModTime.Unix()}
	return unix.UtimesNanoAt(dir, base, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
}

func (t *tree) link(target string, dir int, base string) error {
	target, err := inside(target)
	if err != nil {
		return err
	}
	from, err := t.open(path.Dir(target))
	if err == nil {
		err = unix.Linkat(from, path.Base(target), dir, base, 0)
		_ = unix.Close(from)
	}
	if err != nil {
		return fmt.Errorf("cannot link to %.200q: %w", target, err)
	}
	return nil
}

// hide removes what lower layers put at name, which is at onHost.
func (t *tree) hide(onHost, name string) error {
	if !t.fresh[name] {
		return os.RemoveAll(onHost)
	}
	if info, err := os.Lstat(onHost); err != nil || !info.IsDir() {
		return nil
	}
	return t.hideChildren(onHost, name)
}

func (t *tree) hideChildren(onHost, name string) error {
	children, err := os.ReadDir(onHost)
	for _, child := range children {
		err = errors.Join(err, t.hide(onHost+"/"+child.Name(), path.Join(name, child.Name())))
	}
	return err
}

func (t *tree) open(name string) (int, error) {
	how := &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	}
	for {
		// EAGAIN: something was renamed or mounted, anywhere, while ".." was followed.
		if fd, err := unix.Openat2(t.root, name, how); err != unix.EAGAIN && err != unix.EINTR {
			return fd, err
		}
	}
}

func (t *tree) mkdirAll(name string) (int, error) {
	fd, err := t.open(name)
	if err != unix.ENOENT || name == "." {
		return fd, err
	}
	parent, err := t.mkdirAll(path.Dir(name))
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(parent) }()
	if err := unix.Mkdirat(parent, path.Base(name), 0o755); err == unix.EEXIST {
		return -1, fmt.Errorf("%.200q is a link to a folder that the image does not have", name)
	} else if err != nil {
		return -1, err
	}
	if err := unix.Fchmodat(parent, path.Base(name), 0o755, 0); err != nil {
		return -1, err
	}
	return t.open(name)
}

func fdPath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

// copier puts files of the host into a tree, and keeps their hard links.
type copier struct {
	tree *tree
	seen map[[2]uint64]string
}

func newCopier(t *tree) *copier { return &copier{t, map[[2]uint64]string{}} }

// copy adds one file, link or empty folder under a name.
func (c *copier) copy(onHost, name string) error {
	info, err := os.Lstat(onHost)
	if err != nil || info.Mode()&(os.ModeSocket|os.ModeDevice) != 0 {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	h := &tar.Header{
		Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: info.ModTime(),
	}
	var content io.Reader
	switch inode := [2]uint64{stat.Dev, stat.Ino}; {
	case info.IsDir():
		h.Typeflag = tar.TypeDir
	case info.Mode()&os.ModeSymlink != 0:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = os.Readlink(onHost); err != nil {
			return err
		}
	case !info.Mode().IsRegular():
		h.Typeflag = tar.TypeFifo
	case c.seen[inode] == name:
		return nil
	case c.seen[inode] != "" && stat.Nlink > 1:
		h.Typeflag, h.Linkname = tar.TypeLink, c.seen[inode]
	default:
		f, err := os.OpenFile(onHost, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer f.Close()
		h.Typeflag, h.Size, content = tar.TypeReg, info.Size(), f
		c.seen[inode] = name
	}
	if err := c.tree.add(h, content, false); err != nil {
		return fmt.Errorf("cannot copy %q: %w", onHost, err)
	}
	return nil
}

// copyAll adds a file, or a folder with all that is in it. It calls copied after each entry.
func (c *copier) copyAll(ctx context.Context, onHost, name string, copied func()) error {
	return filepath.WalkDir(onHost, func(file string, _ os.DirEntry, err error) error {
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		rest, err := filepath.Rel(onHost, file)
		if err != nil {
			return err
		}
		defer copied()
		return c.copy(file, path.Join(name, rest))
	})
}
