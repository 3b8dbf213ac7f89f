package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"
)

// ErrDamaged means that the file is not as it was written.
var ErrDamaged = errors.New("damaged")

// Path returns the file that holds the state in dir.
func Path(dir string) string { return filepath.Join(dir, FileName) }

func damaged(path, format string, args ...any) error {
	return fmt.Errorf("%s is %w: %s", path, ErrDamaged, fmt.Sprintf(format, args...))
}

// guard runs work, which reads the file through a memory map. The library trusts
// what it finds there, so damage shows as a panic or a SIGBUS.
func guard(path string, work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = damaged(path, "a page is missing or unreadable")
		}
	}()
	return work()
}

// run is guard for an open file. After damage the library may have been left locked, so it is not entered again.
func (db *DB) run(transaction func(func(*bolt.Tx) error) error, work func(*bolt.Tx) error) error {
	if err := db.damage.Load(); err != nil {
		return *err
	}
	err := guard(db.path, func() error { return transaction(work) })
	if errors.Is(err, ErrDamaged) {
		db.damage.Store(&err)
	}
	return err
}

// header is the start of each of the file's first two pages, which commits write in turn.
type header struct {
	_             [24]byte
	PageSize      uint32
	_             [28]byte
	Pages, _, Sum uint64
}

func readHeader(f *os.File, at int64) (h header, ok bool) {
	const pageHeader = 16
	raw := make([]byte, binary.Size(h))
	if _, err := f.ReadAt(raw, at); err != nil {
		return h, false
	}
	_, _ = binary.Decode(raw, binary.NativeEndian, &h) // the size is right
	sum := fnv.New64a()
	_, _ = sum.Write(raw[pageHeader : len(raw)-8])
	return h, h.Sum == sum.Sum64()
}

// checkHeaders finds what the library passes over: it takes an empty file for a new
// one, and with one header damaged it goes back a commit, which may be a revocation.
func checkHeaders(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	first, ok := readHeader(f, 0)
	second, okToo := readHeader(f, int64(first.PageSize))
	info, err := f.Stat()
	if err != nil {
		return err
	}
	switch want := int64(max(first.Pages, second.Pages)) * int64(first.PageSize); {
	case info.Size() == 0:
		return damaged(path, "it is empty")
	case ok && info.Size() < want:
		return damaged(path, "it is cut short, at %d bytes of %d", info.Size(), want)
	case !ok || !okToo:
		return damaged(path, "its header is not that of a state file")
	}
	return nil
}

// Unfinished reports whether the file in dir is smaller than any that was ever
// complete, as a first start that was killed may leave it.
func Unfinished(dir string) bool {
	info, err := os.Stat(Path(dir))
	return err == nil && info.Size() < 4*int64(os.Getpagesize())
}

// Check reads the whole of the state in dir, changes nothing, and calls visit for
// each entry. Of a file that is in use it reads only the headers, and returns ErrLocked.
func Check(dir string, visit func(bucket, key string, value []byte)) error {
	path := Path(dir)
	// Twice, since a header may be read while it is being written.
	if checkHeaders(path) != nil {
		if err := checkHeaders(path); err != nil {
			return err
		}
	}
	b, err := openBolt(path, bolt.Options{ReadOnly: true, PreLoadFreelist: true, Timeout: 50 * time.Millisecond})
	if err != nil {
		return err
	}
	defer b.Close() // a panic in a read leaves no lock held
	return (&DB{path: path}).run(b.View, func(tx *bolt.Tx) error {
		// The walk comes first, since tx.Check's goroutine is not guarded.
		err := tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			return bucket.ForEach(func(key, value []byte) error {
				if value = bytes.Clone(value); string(name) != metaBucket {
					visit(string(name), string(key), value)
				}
				return nil
			})
		})
		for fault := range tx.Check() {
			err = fault
		}
		if err != nil {
			return damaged(path, "its pages do not fit together")
		}
		if meta := tx.Bucket([]byte(metaBucket)); meta != nil {
			return knownVersion(path, meta.Get([]byte(versionKey)))
		}
		return nil
	})
}

func openBolt(path string, o bolt.Options) (b *bolt.DB, err error) {
	var file *os.File
	o.OpenFile = func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		file, err = os.OpenFile(name, flag, mode)
		return file, err
	}
	err = guard(path, func() (err error) {
		b, err = bolt.Open(path, 0o600, &o)
		return err
	})
	switch {
	case errors.Is(err, ErrDamaged):
		unlock(file)
		return nil, err
	case errors.Is(err, bolterrors.ErrTimeout):
		err = ErrLocked
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", path, err)
	}
	return b, nil
}

// unlock lets go of a file that the library has left mapped, which would keep its lock.
func unlock(f *os.File) {
	_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
	_ = f.Close()
}

// Lock keeps every Weir off the state in dir, damaged or not, until the lock is
// closed. It returns ErrLocked if one is using it, and no lock if there is no file.
func Lock(dir string) (io.Closer, error) {
	f, err := os.Open(Path(dir))
	if errors.Is(err, os.ErrNotExist) {
		return io.NopCloser(nil), nil
	} else if err != nil {
		return nil, err
	}
	// Shared, which is enough to keep a daemon out, and lets Check in.
	if unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", f.Name(), ErrLocked), f.Close())
	}
	return f, nil
}

// Copy returns the file as it is between two commits.
func (db *DB) Copy() ([]byte, error) {
	var file bytes.Buffer
	err := db.run(db.bolt.View, func(tx *bolt.Tx) error {
		_, err := tx.WriteTo(&file)
		return err
	})
	return file.Bytes(), err
}
