package inside

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// receive takes the first copy.
func (c *Command) receive() error {
	if c.base.saved > 0 || len(c.base.entries) > 0 {
		return errors.New("the workspace has had its first copy")
	}
	in, files := tree.NewReader(c.Stdin, math.MaxInt64), newCreator(c.folder)
	defer files.close()
	state, err := in.Each(func(r tree.Record) (err error) {
		switch r.Kind {
		case tree.KindExtra:
			_, err = files.create(r, in)
		case tree.KindFile:
			content, e := c.base.keep(r.Path, r.Mode, r.Size, in)
			e.Stat, err = files.create(r, content)
			c.base.entries = append(c.base.entries, e)
		default:
			err = tree.Unexpected(r)
		}
		return err
	})
	if err != nil {
		return err
	}
	c.base.state = state
	// The daemon flushes the whole disk when it is told that the copy is complete.
	if err := c.base.save(false); err != nil {
		return err
	}
	return os.Link(filepath.Join(c.Meta, originIndex), filepath.Join(c.Meta, firstIndex))
}

// creator makes files with as few system calls as it can. It keeps the latest folder open.
type creator struct {
	folder *tree.Folder
	dir    string
	fd     int
	buf    []byte
}

func newCreator(f *tree.Folder) *creator {
	return &creator{folder: f, fd: -1, buf: make([]byte, 256<<10)}
}

func (c *creator) close() {
	if c.fd >= 0 {
		_ = unix.Close(c.fd)
	}
	c.fd = -1
}

// create makes a new file, link or folder, and returns a file's or link's Stat.
func (c *creator) create(r tree.Record, content io.Reader) (_ tree.Stat, err error) {
	dir, last := tree.Split(r.Path)
	if r.Mode.Git() == tree.Dir {
		dir = r.Path
	}
	if c.fd < 0 || dir != c.dir {
		c.close()
		if c.fd, err = c.folder.OpenDir(dir, nil); err != nil {
			return tree.Stat{}, err
		}
		c.dir = dir
	}
	var st unix.Stat_t
	if r.Mode.IsRegular() {
		err = c.write(last, r, content, &st)
	} else if r.Mode.Git() == tree.Link {
		if _, err = io.ReadFull(content, c.buf[:r.Size]); err == nil {
			err = cmp.Or(unix.Symlinkat(string(c.buf[:r.Size]), c.fd, last), unix.Fstatat(c.fd, last, &st, unix.AT_SYMLINK_NOFOLLOW))
		}
	}
	if err != nil {
		return tree.Stat{}, &fs.PathError{Op: "write", Path: r.Path, Err: err}
	}
	return tree.StatOf(&st), nil
}

func (c *creator) write(last string, r tree.Record, content io.Reader, st *unix.Stat_t) error {
	fd, err := unix.Openat(c.fd, last, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(r.Mode&0o777|0o400))
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for left := r.Size; left > 0; {
		piece := c.buf[:min(left, int64(len(c.buf)))]
		if _, err := io.ReadFull(content, piece); err != nil {
			return err
		}
		for left -= int64(len(piece)); len(piece) > 0; {
			n, err := unix.Write(fd, piece)
			if err != nil {
				return err
			}
			piece = piece[n:]
		}
	}
	// Build tools go by these times. They also make any later write show, however soon it comes.
	if r.Modified != 0 {
		t := unix.NsecToTimespec(r.Modified)
		if err := unix.UtimesNanoAt(c.fd, last, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
	}
	return unix.Fstat(fd, st)
}
