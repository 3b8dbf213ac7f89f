package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxSystemFile bounds a file that process 1 reads from the guest.
const maxSystemFile = 8 << 20

// Process 1 has rights that the workload lacks, and works in a tree that the
// workload can change. So it reads only regular files, never passes through a
// link of /proc, and replaces a file instead of writing into it.

func readFile(path string) ([]byte, error) {
	f, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxSystemFile))
}

func openRegular(path string) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOCTTY,
		Resolve: unix.RESOLVE_NO_MAGICLINKS,
	})
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), path)
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = f.Close()
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return f, nil
}

// replace writes a file of the system, unless a mount of the user's covers it.
func replace(path string, data []byte) error {
	err := place(path, data, 0o644, account{}, true)
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.EBUSY) {
		return nil
	}
	return err
}

// place writes a file, and makes the folders above it. It follows links in
// them only if told to.
func place(path string, data []byte, mode uint32, owner account, follow bool) error {
	dir, err := openDir(filepath.Dir(path), owner, follow)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer unix.Close(dir)
	draft := ".weir-" + rand.Text()
	fd, err := unix.Openat(dir, draft, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	f := os.NewFile(uintptr(fd), path)
	_, err = f.Write(data)
	if err = errors.Join(err, f.Chmod(os.FileMode(mode).Perm()), f.Chown(owner.UID, owner.GID), f.Close()); err == nil {
		err = unix.Renameat(dir, draft, dir, filepath.Base(path))
	}
	if err != nil {
		_ = unix.Unlinkat(dir, draft, 0)
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// makeDir makes a folder for its owner, if it is missing.
func makeDir(path string, owner account) error {
	fd, err := openDir(path, owner, true)
	if err != nil {
		return fmt.Errorf("make the folder %s: %w", path, err)
	}
	return unix.Close(fd)
}

// openDir opens a folder. What it has to make is the owner's if it is the
// folder itself or lies in the owner's home.
func openDir(path string, owner account, follow bool) (int, error) {
	how := &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	if follow {
		how.Resolve = unix.RESOLVE_NO_MAGICLINKS
	}
	path = filepath.Join("/", path)
	fd, err := unix.Openat2(unix.AT_FDCWD, path, how)
	if err != unix.ENOENT {
		return fd, err
	}
	above := owner
	if !strings.HasPrefix(path, owner.Home+"/") {
		above = account{}
	}
	parent, err := openDir(filepath.Dir(path), above, follow)
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	name := filepath.Base(path)
	if err := unix.Mkdirat(parent, name, 0o755); err != nil {
		return -1, err
	}
	if err := unix.Fchownat(parent, name, owner.UID, owner.GID, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return -1, err
	}
	return unix.Openat2(parent, name, how)
}
