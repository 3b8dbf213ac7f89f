// Package diskcache keeps files that are slow to make and can be made again.
// Several processes may share a folder, and one that is killed leaves no
// half-made entry. It knows nothing of what the files are.
package diskcache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const (
	// version is part of every key.
	version = "1"
	// Unused is how long an entry is kept after its last use.
	Unused = 7 * 24 * time.Hour
	// Draft ends the name of an entry that is being made.
	Draft = ".draft"
	// grace is how long a caller has to open or link the entry that it was given.
	grace = time.Minute
)

// Dir returns the host's cache: $WEIR_CACHE, or /var/cache/weir.
func Dir() string {
	if dir, err := filepath.Abs(os.Getenv("WEIR_CACHE")); err == nil && os.Getenv("WEIR_CACHE") != "" {
		return dir
	}
	return "/var/cache/weir"
}

// Tool finds a program that makes entries, also where only root's PATH looks.
func Tool(name string) (string, error) {
	for _, dir := range []string{"", "/usr/local/bin/", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(dir + name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed", name)
}

// Key names an entry after all that its content depends on.
func Key(parts ...string) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%s%q", version, parts)))
}

// Stamp is a text that changes when the file does.
func Stamp(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	return fmt.Sprint(info.Name(), " ", info.Size(), " ", info.ModTime().UnixNano()), nil
}

// Identity is a text that changes when a file is replaced. Unlike Stamp, it stays when an entry is used.
func Identity(path string) (string, error) {
	var info unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_SIZE|unix.STATX_BTIME, &info); err != nil {
		return "", &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return fmt.Sprint(info.Dev_major, info.Dev_minor, info.Ino, info.Size, info.Btime), nil
}

// Fill sees to it that the file or folder at path exists. If it does not,
// write is called to create it under another name. Entries of the same folder
// that nobody used lately are then dropped.
func Fill(ctx context.Context, path string, write func(path string) error) error {
	if Use(path) {
		return nil
	}
	dir := filepath.Dir(path)
	unlock, err := Lock(ctx, dir)
	if err != nil {
		return err
	}
	defer unlock()
	if Use(path) {
		return nil
	}
	sweep(dir)

	err = write(path + Draft)
	if err == nil {
		err = Sync(path + Draft)
	}
	if err == nil {
		err = os.Chmod(path+Draft, readable(path+Draft))
	}
	if err == nil {
		err = os.Rename(path+Draft, path)
	}
	if err != nil {
		_ = os.RemoveAll(path + Draft)
	}
	return err
}

// readable is an entry's mode, whatever the umask: a jailed process gets a link
// to the file, and only the folder keeps other users out.
func readable(path string) fs.FileMode {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return 0o755
	}
	return 0o444
}

// Use records a use, and tells whether the entry exists.
func Use(path string) bool {
	err := os.Chtimes(path, time.Time{}, time.Now())
	return err == nil || errors.Is(err, unix.EROFS)
}

// sweep runs under the lock, so any draft is a dead process's.
func sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && (strings.HasSuffix(entry.Name(), Draft) || time.Since(info.ModTime()) > Unused) {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}

// Retire drops the entries whose paths begin with family, which a new entry
// replaces. It is for the function that Fill calls.
func Retire(family string) {
	dir, prefix := filepath.Split(family)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), prefix) && time.Since(info.ModTime()) > grace {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}

// Keep drops all but the n entries of a folder that were used last. It is for the function that Fill calls.
func Keep(dir string, n int) {
	entries, _ := os.ReadDir(dir)
	used := map[string]time.Time{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			used[entry.Name()] = info.ModTime()
		}
	}
	names := slices.SortedFunc(maps.Keys(used), func(a, b string) int { return used[b].Compare(used[a]) })
	for _, name := range names[min(n, len(names)):] {
		_ = os.RemoveAll(filepath.Join(dir, name))
	}
}

// WriteFile replaces a file whole or not at all.
func WriteFile(path string, data []byte) error {
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// Sync writes a file to disk, or for a folder, its whole file system.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return unix.Syncfs(int(f.Fd()))
	}
	return f.Sync()
}

// Lock makes the folder if need be, and waits until no other holds its lock.
func Lock(ctx context.Context, dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return func() { _ = f.Close() }, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			select {
			case <-time.After(20 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = context.Cause(ctx)
			}
		}
		_ = f.Close()
		return nil, fmt.Errorf("cannot lock %s: %w", dir, err)
	}
}
