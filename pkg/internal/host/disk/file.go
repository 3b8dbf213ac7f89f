package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
)

const (
	// MinSize leaves room for files beside the journal.
	MinSize = 16 << 20
	// headroom is what no reservation takes of the host's disk, so that the
	// state and the flow log can still be written.
	headroom = 128 << 20
	// unmountTimeout bounds the wait for the kernel to write back and unmount a file system.
	unmountTimeout = 2 * time.Minute
)

// ErrNoSpace is the cause of a reservation that the host's disk has no room for.
var ErrNoSpace = errors.New("the host's disk is too full")

// RoundSize returns the least size, from size up, that a disk can have.
func RoundSize(size int64) int64 {
	const unit = 1 << 20
	return max((size+unit-1)&^(unit-1), MinSize)
}

// Format gives a stored record an empty ext4 file system, with a journal.
func (s Store) Format(ctx context.Context, r Record) error {
	mkfs, err := diskcache.Tool("mkfs.ext4")
	if err != nil {
		return hint.With(err, "it makes the disk of a workspace or a volume: apt install e2fsprogs")
	}
	path := s.Path(r.ID)
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, r.Size)); err != nil {
		return err
	}
	// A new file reads as zeros, so neither the journal nor the inode tables need
	// writing. With meta_bg, the file system can be enlarged without limit.
	out, err := exec.CommandContext(ctx, mkfs, "-q", "-F", "-m0", "-b4096", "-i8192", "-I256", "-O", "^resize_inode,meta_bg",
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard", path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %.500s", err, strings.TrimSpace(string(out)))
	}
	return syncPath(filepath.Dir(path))
}

// Reserve allocates all of a disk's file on the host, and extends it to size if
// it is shorter. A guest's write is acknowledged long before it reaches the
// file, so a hole that could not be filled then would lose it unnoticed.
func (s Store) Reserve(id string, size int64) error {
	f, err := os.OpenFile(s.Path(id), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	var host unix.Statfs_t
	length, err := f.Seek(0, io.SeekEnd)
	if err := errors.Join(err, unix.Fstatfs(int(f.Fd()), &host)); err != nil {
		return err
	}
	size = max(size, length)
	need, free := size-s.Allocated(id), max(0, int64(host.Bavail)*host.Bsize-headroom)
	if need > free {
		return fmt.Errorf("%w: it needs %d MiB more, and %s has %d MiB to spare", ErrNoSpace, need>>20, s.dir, free>>20)
	}
	for err = unix.EINTR; err == unix.EINTR; {
		err = unix.Fallocate(int(f.Fd()), 0, 0, size)
	}
	if err == unix.ENOSPC || err == unix.EDQUOT {
		return fmt.Errorf("%w: %w", ErrNoSpace, err)
	} else if err != nil {
		return &os.PathError{Op: "reserve space for", Path: f.Name(), Err: err}
	}
	return f.Sync()
}

// settle waits until the host has unmounted a disk, writes it back, and frees
// what Reserve took and no guest wrote to.
func (s Store) settle(id string) error {
	f, err := OpenExclusive(s.Path(id))
	if err != nil {
		return err
	}
	defer f.Close()
	if err := errors.Join(f.Sync(), f.Chown(0, 0)); err != nil {
		return err
	}
	// A page that was only read would count as data.
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
	var from int64
	punch := func(start, end int64) (err error) {
		if start > from {
			err = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, start-from)
		}
		from = end
		return err
	}
	// Space that cannot be freed is no reason to keep the disk from its next sandbox.
	if size, err := eachExtent(f, punch); err == nil {
		_ = punch(size, size)
	}
	return nil
}

// OpenExclusive opens a disk's file once no loop device has it. A device that
// is given the result holds its lock until the file system is unmounted.
func OpenExclusive(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	for began := time.Now(); ; time.Sleep(time.Millisecond + time.Since(began)/20) {
		if err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			return f, nil
		}
		if err != unix.EWOULDBLOCK || time.Since(began) > unmountTimeout {
			return nil, errors.Join(fmt.Errorf("%s is still mounted: %w", path, err), f.Close())
		}
	}
}

// Allocated returns the space that a disk takes on the host, reserved or written.
func (s Store) Allocated(id string) int64 {
	var stat unix.Stat_t
	_ = unix.Stat(s.Path(id), &stat) // a missing file takes none
	return stat.Blocks * 512
}

// Used returns how much of a disk has been written to.
func (s Store) Used(id string) (used int64) {
	if f, err := os.Open(s.Path(id)); err == nil {
		defer f.Close()
		_, _ = eachExtent(f, func(start, end int64) error { used += end - start; return nil })
	}
	return used
}

// eachExtent visits the parts of a file that hold data, and returns its size.
func eachExtent(f *os.File, visit func(start, end int64) error) (size int64, err error) {
	for end := int64(0); ; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return f.Seek(0, io.SeekEnd)
		}
		if err == nil {
			end, err = f.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			err = visit(start, end)
		}
		if err != nil {
			return 0, err
		}
	}
}

// copySparse makes no reflink, since a write to a shared block needs space that Reserve has not taken.
func copySparse(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	// Reserved space counts as data once it is in the page cache, where reading ahead would put all of it.
	_ = errors.Join(unix.Fadvise(int(in.Fd()), 0, 0, unix.FADV_DONTNEED), unix.Fadvise(int(in.Fd()), 0, 0, unix.FADV_RANDOM))
	buffer := make([]byte, 1<<20)
	size, err := eachExtent(in, func(start, end int64) error {
		_, err := io.CopyBuffer(io.NewOffsetWriter(out, start), io.NewSectionReader(in, start, end-start), buffer)
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(out.Truncate(size), out.Sync(), syncPath(filepath.Dir(to)))
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}
