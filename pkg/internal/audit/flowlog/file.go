package flowlog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// file appends sealed records to one path. Every append holds the file's lock
// and starts from what is really there, so that processes can share it.
type file struct {
	path    string
	maxSize int64
	keep    int
	// reserves says that disk is kept allocated past the file's end.
	reserves bool

	f      *os.File
	stream bool  // a terminal, a pipe or a shared descriptor: it cannot be read back
	size   int64 // as this process left it; -1 if unknown
	head   Link
	lines  []byte
	// reserve is how much is to be allocated past the end, and allocated is up to
	// where that is known to be so. Full says why no more could be had.
	reserve, allocated int64
	full               error
	// unsynced is the first record since the last sync, or zero.
	unsynced uint64
	// syncErr is the failure of a sync that nobody has been told of.
	syncErr error
}

func (w *file) open() error {
	if w.f != nil {
		_ = w.f.Close()
	}
	info, err := os.Stat(w.path)
	w.stream = err == nil && !info.Mode().IsRegular() || isDescriptor(w.path)
	mode := os.O_RDWR | os.O_CREATE
	if w.stream {
		mode = os.O_WRONLY
	}
	w.size = -1
	w.f, err = os.OpenFile(w.path, mode|os.O_APPEND, 0o600)
	return err
}

func isDescriptor(path string) bool {
	return path == "/dev/stdout" || path == "/dev/stderr" ||
		strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/self/fd/")
}

// lock takes the lock of the file that the path names now, which after a
// rotation is not the one that was open, and catches up with its end.
func (w *file) lock() error {
	for {
		if w.f == nil {
			if err := w.open(); err != nil {
				return err
			}
		}
		if w.stream {
			return nil
		}
		if err := unix.Flock(int(w.f.Fd()), unix.LOCK_EX); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return fmt.Errorf("lock %s: %w", w.path, err)
		}
		held, err := w.f.Stat()
		if err != nil {
			return err
		}
		if named, err := os.Stat(w.path); err == nil && os.SameFile(held, named) {
			return w.catchUp(held.Size())
		}
		// Another process may have written to it before it was moved.
		if w.catchUp(held.Size()) == nil && w.reserves {
			_ = w.f.Truncate(w.size) // which hands its reserve back
		}
		w.syncErr = cmp.Or(w.syncErr, w.f.Sync())
		if err := w.open(); err != nil {
			return err
		}
	}
}

func (w *file) unlock() {
	if w.f != nil && !w.stream {
		_ = unix.Flock(int(w.f.Fd()), unix.LOCK_UN)
	}
}

// catchUp finds the last record, and mends a line that a crash left torn.
func (w *file) catchUp(size int64) error {
	if size == w.size {
		return nil
	}
	head, torn, err := lastRecord(w.f, size)
	if err != nil {
		return err
	}
	if s, whole := unseal(torn); whole {
		head, size = s.Link, size+1
		_, err = w.f.WriteString("\n")
	} else if len(torn) > 0 {
		size -= int64(len(torn))
		err = w.f.Truncate(size)
	}
	if err != nil {
		return err
	}
	if size == 0 {
		head = w.inherit()
	}
	w.head, w.size, w.allocated = head, size, 0
	return nil
}

// inherit returns the link that an empty file continues from.
func (w *file) inherit() Link {
	old := rotated(w.path)
	if len(old) == 0 {
		return w.head
	}
	if head, err := Head(old[len(old)-1]); err == nil && head.Seq > w.head.Seq {
		return head
	}
	return w.head
}

// Head returns the link of the last whole record in a file.
func Head(path string) (Link, error) {
	f, err := os.Open(path)
	if err != nil {
		return Link{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return Link{}, err
	}
	head, _, err := lastRecord(f, info.Size())
	return head, err
}

// lastRecord returns the last record's link and what follows the last newline.
func lastRecord(f *os.File, size int64) (head Link, torn []byte, err error) {
	for _, window := range []int64{8 << 10, 2 * maxLine} {
		tail := make([]byte, min(window, size))
		if _, err := f.ReadAt(tail, size-int64(len(tail))); err != nil {
			return head, nil, err
		}
		lines := bytes.Split(tail, []byte("\n"))
		torn, lines = lines[len(lines)-1], lines[:len(lines)-1]
		for _, line := range slices.Backward(lines) {
			if s, ok := unseal(line); ok {
				return s.Link, torn, nil
			}
		}
		start := bytes.TrimRight(tail, "\x00")
		start = start[:min(len(start), len(recordStart))]
		if size <= window && len(lines) == 0 && strings.HasPrefix(recordStart, string(start)) {
			return head, torn, nil
		}
	}
	return head, nil, fmt.Errorf("%s holds something other than a flow log: move it away, or name another file", f.Name())
}

const recordStart = `{"schema":`

// append seals and writes a batch of ranked lines. It returns those that are not
// in the file: all after an error, or those for which a full disk has no room.
func (w *file) append(batch []byte) (rest []byte, err error) {
	defer w.unlock()
	if err := w.lock(); err != nil {
		return batch, err
	}
	room := w.allocate(len(batch))
	if !w.stream && w.full == nil && w.maxSize > 0 && w.size >= w.maxSize {
		if err := w.rotate(); err != nil {
			return batch, err
		}
		room = w.allocate(len(batch))
	}
	head := w.head
	w.lines = w.lines[:0]
	for line := range bytes.Lines(batch) {
		if w.full != nil && room-int64(len(w.lines)+len(line)+maxSeal) < rank(line[0]).floor(w.reserve) {
			rest = append(rest, line...)
			continue
		}
		w.lines = head.seal(w.lines, line[1:len(line)-1], w.size == 0 && len(w.lines) == 0)
	}
	if len(w.lines) == 0 {
		return rest, nil
	}
	if _, err := w.f.Write(w.lines); err != nil {
		if !w.stream {
			_ = w.f.Truncate(w.size)
		}
		w.size = -1
		return batch, err
	}
	w.unsynced = cmp.Or(w.unsynced, w.head.Seq+1)
	w.head, w.size = head, w.size+int64(len(w.lines))
	return rest, nil
}

// rotate renames the file after its last seq, and locks a new one.
func (w *file) rotate() error {
	if err := os.Rename(w.path, fmt.Sprintf("%s.%020d", w.path, w.head.Seq)); err != nil {
		return err
	}
	old := rotated(w.path)
	for _, name := range old[:max(0, len(old)-max(w.keep, 1))] {
		if err := os.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return w.lock()
}

// rotated lists the earlier files of the log at path, oldest first.
func rotated(path string) (names []string) {
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, e := range entries {
		seq, ok := strings.CutPrefix(e.Name(), filepath.Base(path)+".")
		if ok && len(seq) == 20 && strings.Trim(seq, "0123456789") == "" {
			names = append(names, path+"."+seq)
		}
	}
	return names
}

// sync returns the first of the records that it was for. If it fails, the kernel
// may have dropped them, and the next sync will not say so.
func (w *file) sync() (first uint64, err error) {
	first, err = w.unsynced, w.syncErr
	w.unsynced, w.syncErr = 0, nil
	if first > 0 && w.f != nil && !w.stream {
		err = cmp.Or(err, w.f.Sync())
	}
	return first, err
}
