package main

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

func init() { builtins[api.GuestExport] = export }

// perSandbox are the files that name one sandbox, and that the next is given anew.
var perSandbox = []string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/etc/machine-id"}

// export writes the root's own file system, without the named paths and
// without whatever is mounted in it. The guest runs on meanwhile.
func export(without []string) error {
	root, err := statx("/")
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(os.Stdout, api.MaxFrame)
	e := &exporter{Writer: tar.NewWriter(buffer), seen: map[[3]uint64]string{}}
	err = filepath.WalkDir("/", func(path string, entry fs.DirEntry, err error) error {
		var stat *unix.Statx_t
		if err == nil {
			stat, err = statx(path)
		}
		switch {
		case err != nil:
		case stat.Mnt_id != root.Mnt_id && entry.IsDir():
			return fs.SkipDir
		case stat.Mnt_id == root.Mnt_id && !slices.Contains(without, path):
			err = e.add(path, stat)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(e.Close(), buffer.Flush())
}

func statx(path string) (*unix.Statx_t, error) {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &stat); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return &stat, nil
}

type exporter struct {
	*tar.Writer
	// seen has the first name of each file that has several.
	seen map[[3]uint64]string
}

func (e *exporter) add(path string, stat *unix.Statx_t) (err error) {
	h := &tar.Header{
		Name: "." + path, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: time.Unix(stat.Mtime.Sec, 0),
	}
	inode := [3]uint64{uint64(stat.Dev_major), uint64(stat.Dev_minor), stat.Ino}
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR:
		h.Typeflag = tar.TypeDir
	case kind == unix.S_IFLNK:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = os.Readlink(path); err != nil {
			return err
		}
	case kind != unix.S_IFREG, strings.HasPrefix(path, "/run/"):
		return nil // it belongs to a running process
	case e.seen[inode] != "" && stat.Nlink > 1:
		h.Typeflag, h.Linkname = tar.TypeLink, e.seen[inode]
	default:
		h.Typeflag, h.Size = tar.TypeReg, int64(stat.Size)
		if err = e.addFile(path, h); err == nil && stat.Nlink > 1 {
			e.seen[inode] = h.Name
		}
		return err
	}
	return e.WriteHeader(h)
}

func (e *exporter) addFile(path string, h *tar.Header) error {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := e.WriteHeader(h); err != nil {
		return err
	}
	if _, err = io.CopyN(e, f, h.Size); err == io.EOF {
		return fmt.Errorf("%s became shorter while it was read: stop what writes to it, and try again", path)
	}
	return err
}
