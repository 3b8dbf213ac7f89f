package export

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// maxKeep bounds the earlier files of a file sink.
const maxKeep = 1000

// file appends one record a line, and rotates to path.1, path.2 and so on.
type file struct {
	path    string
	maxSize int64
	keep    int
}

func decodeFile(r *hclfile.Reader) transport {
	r.Require("path")
	f := &file{path: r.File("path"), maxSize: r.Size("max_size", 100<<20), keep: r.Int("keep", 5)}
	if f.keep < 1 || f.keep > maxKeep {
		r.Errorf("keep", "keep must be from 1 to %d", maxKeep)
	}
	return f
}

// send opens the file afresh, which lets other programs move it at any time.
func (f *file) send(_ context.Context, records []record) (err error) {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o750); err != nil {
		return err
	}
	for len(records) > 0 && err == nil {
		records, err = f.fill(records)
	}
	return err
}

// fill writes as many records as fit, and rotates the file if some are left.
func (f *file) fill(records []record) (left []record, err error) {
	out, err := os.OpenFile(f.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	if err := unix.Flock(int(out.Fd()), unix.LOCK_EX); err != nil {
		return nil, err
	}
	info, err := out.Stat()
	if err != nil {
		return nil, err
	}
	if named, err := os.Stat(f.path); err != nil || !os.SameFile(info, named) {
		return records, nil // another Weir rotated it meanwhile
	}
	size, err := trimTornLine(out, info.Size())
	if err != nil {
		return nil, err
	}
	regular := info.Mode().IsRegular()
	var text []byte
	for ; len(records) > 0; records = records[1:] {
		used := size + int64(len(text))
		if regular && f.maxSize > 0 && used > 0 && used+int64(len(records[0].text)) >= f.maxSize {
			break
		}
		text = append(append(text, records[0].text...), '\n')
	}
	if _, err := out.Write(text); err != nil || !regular {
		return nil, err
	}
	if err := out.Sync(); err != nil || len(records) == 0 {
		return nil, err
	}
	return records, f.rotate()
}

// trimTornLine cuts off a line that a crash left torn. The spool still has its record.
func trimTornLine(f *os.File, size int64) (int64, error) {
	for _, window := range []int64{1, maxBatchBytes} {
		tail := make([]byte, min(window, size))
		if _, err := f.ReadAt(tail, size-int64(len(tail))); err != nil || size == 0 {
			return size, err
		}
		if bytes.HasSuffix(tail, []byte("\n")) {
			return size, nil
		}
		torn := tail[bytes.LastIndexByte(tail, '\n')+1:]
		if window > 1 && int64(len(torn)) < window && (torn[0] == '{' || bytes.HasPrefix(torn, []byte("CEF:"))) {
			size -= int64(len(torn))
			return size, f.Truncate(size)
		}
	}
	_, err := f.WriteString("\n")
	return size + 1, err
}

func (f *file) rotate() error {
	for n := f.keep - 1; n > 0; n-- {
		err := os.Rename(fmt.Sprintf("%s.%d", f.path, n), fmt.Sprintf("%s.%d", f.path, n+1))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.Rename(f.path, f.path+".1")
}

func (f *file) probe(context.Context) error {
	path := f.path
	for !exists(path) && path != "/" {
		path = filepath.Dir(path)
	}
	if err := unix.Access(path, unix.W_OK); err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}

func (f *file) close() {}
