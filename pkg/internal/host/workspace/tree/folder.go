// Package tree is what both ends of a workspace share: reading a folder without
// following links, the stream of files between the ends, and the three-way update of
// a folder. It knows nothing of git's repositories, or of which end it runs on.
package tree

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Mode is a file's type and permissions, as stat(2) has them. Zero means that there is no file.
type Mode uint32

// The modes that git tells apart, and a folder's.
const (
	Plain   Mode = unix.S_IFREG | 0o644
	Program Mode = unix.S_IFREG | 0o755
	Link    Mode = unix.S_IFLNK
	Dir     Mode = unix.S_IFDIR
)

// IsRegular reports whether m is a regular file's.
func (m Mode) IsRegular() bool { return m&unix.S_IFMT == unix.S_IFREG }

// IsFile reports whether m is a regular file's or a link's: whether it has content.
func (m Mode) IsFile() bool { return m.IsRegular() || m.Git() == Link }

// Git drops the permissions that are no change: all but whether a file's owner may run it.
func (m Mode) Git() Mode {
	switch {
	case !m.IsRegular():
		return m & unix.S_IFMT
	case m&0o100 != 0:
		return Program
	}
	return Plain
}

// Stat is what tells, without reading a file, that it has not changed. Times are in nanoseconds.
type Stat struct {
	Mode                    Mode
	Size, Modified, Changed int64
}

// StatOf converts what the kernel gives.
func StatOf(st *unix.Stat_t) Stat {
	return Stat{Mode: Mode(st.Mode), Size: st.Size, Modified: st.Mtim.Nano(), Changed: st.Ctim.Nano()}
}

// Sum is the SHA-256 of a file's content, or of a link's target.
type Sum [sha256.Size]byte

// Version is one state of a path. The zero value means that nothing is there.
type Version struct {
	Mode Mode
	Sum  Sum
}

// Copy is io.Copy that also returns the Sum of what it copied.
func Copy(w io.Writer, r io.Reader) (Sum, error) {
	h, buf := sha256.New(), buffers.Get().(*buffer)
	defer buffers.Put(buf)
	_, err := io.CopyBuffer(io.MultiWriter(h, w), struct{ io.Reader }{r}, buf[:])
	return Sum(h.Sum(nil)), err
}

// Folder reaches the files below a folder by paths with slashes. The kernel sees to it
// that no path passes through a link or leaves the folder.
type Folder struct {
	Path string
	fd   int
}

// OpenFolder opens a folder. Call Close.
func OpenFolder(dir string) (*Folder, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	return &Folder{Path: dir, fd: fd}, nil
}

// Close closes the folder.
func (f *Folder) Close() error { return unix.Close(f.fd) }

func (f *Folder) open(name string, flags int, perm Mode) (fd int, err error) {
	how := &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC | unix.O_NOFOLLOW), Mode: uint64(perm), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS}
	if name == "" {
		name = "."
	}
	for {
		if fd, err = unix.Openat2(f.fd, name, how); err != unix.EINTR {
			return fd, err
		}
	}
}

func failed(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

// isAbsent is also true of a path that leads through a file or a link.
func isAbsent(err error) bool { return err == unix.ENOENT || err == unix.ENOTDIR || err == unix.ELOOP }

// Lstat returns the zero Stat if nothing is there.
func (f *Folder) Lstat(name string) (Stat, error) {
	fd, err := f.open(name, unix.O_PATH, 0)
	if isAbsent(err) {
		return Stat{}, nil
	} else if err != nil {
		return Stat{}, failed("open", name, err)
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	err = unix.Fstat(fd, &st)
	return StatOf(&st), failed("stat", name, err)
}

// File reads exactly Size bytes: a regular file's content, or a link's target.
// It does without os.File, which costs as much again as a small file's reading.
type File struct {
	Stat
	// Target is a link's.
	Target string
	name   string
	fd     int
	at     int64
}

// Open opens what is at a path. If that is not a file, the File has only a Mode. Call Close.
func (f *Folder) Open(name string) (*File, error) {
	file := &File{name: name}
	var err error
	if file.fd, err = f.open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0); err == unix.ELOOP || err == unix.ENXIO {
		file.fd, err = f.open(name, unix.O_PATH, 0)
	}
	if isAbsent(err) {
		return &File{fd: -1}, nil
	} else if err != nil {
		return nil, failed("open", name, err)
	}
	var st unix.Stat_t
	err = unix.Fstat(file.fd, &st)
	if file.Stat = StatOf(&st); err == nil && file.Mode.Git() == Link {
		target, n := make([]byte, unix.PathMax), 0
		n, err = unix.Readlinkat(file.fd, "", target)
		file.Target, file.Size = string(target[:max(n, 0)]), int64(n)
	} else if !file.Mode.IsRegular() {
		file.Size = 0
	}
	if err != nil {
		file.Close()
		return nil, failed("read", name, err)
	}
	return file, nil
}

func (f *File) Read(p []byte) (n int, err error) {
	if f.at == f.Size {
		return 0, io.EOF
	}
	if p = p[:min(int64(len(p)), f.Size-f.at)]; f.Target != "" {
		n = copy(p, f.Target[f.at:])
	} else if n, err = unix.Pread(f.fd, p, f.at); err != nil {
		return 0, failed("read", f.name, err)
	} else if n == 0 && len(p) > 0 {
		return 0, fmt.Errorf("%s became shorter while it was read: try again", f.name)
	}
	f.at += int64(n)
	return n, nil
}

// Close closes the file.
func (f *File) Close() {
	if f.fd >= 0 {
		_ = unix.Close(f.fd)
	}
}

// Version reads what is at a path.
func (f *Folder) Version(name string) (Version, Stat, error) {
	file, err := f.Open(name)
	if err != nil {
		return Version{}, Stat{}, err
	}
	defer file.Close()
	v := Version{Mode: file.Mode.Git()}
	if file.Mode.IsFile() {
		v.Sum, err = Copy(io.Discard, file)
	}
	return v, file.Stat, err
}

// Text returns a regular file's content. It returns "" for all else, and for a file past limit.
func (f *Folder) Text(name string, limit int64) string {
	file, err := f.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	if !file.Mode.IsRegular() || file.Size > limit {
		return ""
	}
	text, _ := io.ReadAll(file)
	return string(text)
}

// Owner is who new files belong to. A nil Owner is this process.
type Owner struct{ UID, GID int }

func (o *Owner) give(fd int) error {
	if o == nil {
		return nil
	}
	return unix.Fchown(fd, o.UID, o.GID)
}

// Create makes a new file, and the folders above it.
func (f *Folder) Create(name string, content io.Reader, perm Mode, owner *Owner) (Sum, error) {
	dir, last := Split(name)
	parent, err := f.OpenDir(dir, owner)
	if err != nil {
		return Sum{}, err
	}
	defer unix.Close(parent)
	fd, err := unix.Openat(parent, last, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(perm))
	if err != nil {
		return Sum{}, failed("create", name, err)
	}
	file := os.NewFile(uintptr(fd), path.Join(f.Path, name))
	sum, err := Copy(file, content)
	return sum, errors.Join(err, owner.give(fd), file.Close())
}

// OpenDir opens a folder below f, making it and those above it as needed. The caller closes the descriptor.
func (f *Folder) OpenDir(dir string, owner *Owner) (int, error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY
	fd, err := f.open(dir, flags, 0)
	if err != unix.ENOENT || dir == "" {
		return fd, failed("open", dir, err)
	}
	above, name := Split(dir)
	parent, err := f.OpenDir(above, owner)
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	if err := unix.Mkdirat(parent, name, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
		return -1, failed("mkdir", dir, err)
	}
	if fd, err = f.open(dir, flags, 0); err == nil {
		if err = owner.give(fd); err != nil {
			_ = unix.Close(fd)
		}
	}
	return fd, failed("open", dir, err)
}

// Split returns a path's folder, which is "" at the top, and its last name.
func Split(name string) (dir, last string) {
	dir, last = path.Split(name)
	return strings.TrimSuffix(dir, "/"), last
}

// Join is the reverse of Split.
func Join(dir, last string) string {
	if dir == "" {
		return last
	}
	return dir + "/" + last
}

// Within reports whether name is dir or lies below it.
func Within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (dir == "" || rest == "" || rest[0] == '/')
}
