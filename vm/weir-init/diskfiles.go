package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// These notes lie at the top of a disk.
const (
	ownerNote = "owner"
	nssNote   = "nss"
)

// owner is the user of the last sandbox that had a disk.
type owner struct{ uid, gid int }

func (o owner) String() string { return fmt.Sprintf("%d:%d", o.uid, o.gid) }

// readOwner returns root for a new disk.
func readOwner(top string) (o owner) {
	text, _ := os.Readlink(filepath.Join(top, ownerNote))
	_, _ = fmt.Sscanf(text, "%d:%d", &o.uid, &o.gid)
	return o
}

// changeOwner gives the last user's files to the next. Those of other users,
// such as a container's, stay theirs.
func changeOwner(top string, to owner) error {
	from := readOwner(top)
	if from == to {
		return nil
	}
	for _, dir := range []string{dataDir, metaDir} {
		// One file that cannot be changed must not keep the rest from its user.
		_ = filepath.Walk(filepath.Join(top, dir), func(path string, info fs.FileInfo, err error) error {
			if err != nil {
				return nil
			}
			if stat := info.Sys().(*syscall.Stat_t); int(stat.Uid) == from.uid {
				gid := -1
				if int(stat.Gid) == from.gid {
					gid = to.gid
				}
				_ = os.Lchown(path, to.uid, gid)
			}
			return nil
		})
	}
	return writeNote(filepath.Join(top, ownerNote), to.String())
}

// copyTree copies the files, folders and links within from, but not what is mounted there.
func copyTree(from, to string) error {
	top, err := mountID(from)
	if err != nil {
		return err
	}
	return filepath.Walk(from, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if id, err := mountID(path); err != nil || id != top {
			if err == nil && info.IsDir() {
				return fs.SkipDir
			}
			return err
		}
		twin := to + strings.TrimPrefix(path, from)
		switch {
		case info.IsDir():
			err = os.MkdirAll(twin, 0o700)
		case info.Mode().IsRegular():
			err = copyContent(path, twin)
		case info.Mode()&fs.ModeSymlink != 0:
			var link string
			if link, err = os.Readlink(path); err == nil {
				err = os.Symlink(link, twin)
			}
		default:
			return nil
		}
		if stat := info.Sys().(*syscall.Stat_t); err == nil {
			err = os.Lchown(twin, int(stat.Uid), int(stat.Gid))
		}
		if err == nil && info.Mode()&fs.ModeSymlink == 0 {
			err = errors.Join(os.Chmod(twin, info.Mode()&(fs.ModePerm|fs.ModeSticky)), os.Chtimes(twin, info.ModTime(), info.ModTime()))
		}
		return err
	})
}

func mountID(path string) (uint64, error) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_MNT_ID, &stat)
	return stat.Mnt_id, err
}

func copyContent(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// noteNSS notes on a volume that Weir is about to put the browser's trust in its
// certificate there. The next sandbox may have another certificate.
func (g *guest) noteNSS() error {
	path := filepath.Join(g.user.Home, nssPath)
	for _, d := range slices.Backward(g.disks) { // the innermost first
		if rest, within := strings.CutPrefix(path, d.target+"/"); within {
			if _, err := os.Lstat(path); err == nil || d.isWorkspace() {
				return nil
			}
			return writeNote(fmt.Sprintf("/proc/self/fd/%d/%s", d.top.Fd(), nssNote), rest)
		}
	}
	return nil
}

// removeNSS takes the file that noteNSS noted off a disk.
func removeNSS(top string) error {
	note := filepath.Join(top, nssNote)
	path, err := os.Readlink(note)
	if err != nil {
		return nil
	}
	data, err := os.OpenRoot(filepath.Join(top, dataDir))
	if err != nil {
		return err
	}
	defer data.Close()
	_ = data.Remove(path) // the guest may have
	return os.Remove(note)
}
