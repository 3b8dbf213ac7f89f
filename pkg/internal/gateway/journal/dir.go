package journal

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// folder is in memory. A write to a mapped file on a disk can wait for that disk,
// and would stop the whole gateway with it.
const folder = "/dev/shm"

// Dir is the journals that belong to one flow log. Their names start with it.
type Dir string

// For returns the journals of whoever owns a path: a state folder, or a log.
func For(path string) Dir {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	// Containers may share the folder, and have like paths.
	var stat unix.Stat_t
	_ = unix.Stat(filepath.Dir(path), &stat)
	sum := sha256.Sum256(fmt.Append(nil, path, stat.Ino))
	return Dir(fmt.Sprintf("%s/weir-journal-%x", folder, sum[:8]))
}

// size follows the host's memory, though only what is used takes any.
func size() int64 {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // it fails only for a bad pointer
	return min(max(int64(host.Totalram)*int64(host.Unit)/32, 16<<20), MaxSize) &^ (1<<20 - 1)
}

// Create makes a journal for the gateway with a process id. It is locked for as
// long as any process has it open or mapped, and List finds it only once it is whole.
func (d Dir) Create(pid int) (f *os.File, name string, err error) {
	name = fmt.Sprintf("%s.%d.%s", d, pid, rand.Text())
	if f, err = os.OpenFile(filepath.Dir(name), os.O_RDWR|unix.O_TMPFILE, 0o600); err != nil {
		return nil, "", fmt.Errorf("cannot make a journal: %w", err)
	}
	_, err = f.WriteString(magic)
	if err = errors.Join(err, f.Truncate(size()), unix.Flock(int(f.Fd()), unix.LOCK_EX)); err == nil {
		err = unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", f.Fd()), unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW)
	}
	if err != nil {
		return nil, "", errors.Join(fmt.Errorf("cannot make a journal in %s: %w", filepath.Dir(name), err), f.Close())
	}
	return f, name, nil
}

// List returns the journals' names, each with its gateway's process id. Anyone may
// write to their folder, so it leaves out what is not this user's own.
func (d Dir) List() map[string]int {
	names, _ := filepath.Glob(string(d) + ".*") // the pattern is sound
	list := map[string]int{}
	for _, name := range names {
		info, err := os.Lstat(name)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		var pid int
		if stat := info.Sys().(*syscall.Stat_t); int(stat.Uid) == os.Geteuid() && stat.Nlink == 1 {
			_, _ = fmt.Sscanf(name[len(d):], ".%d.", &pid)
			list[name] = pid
		}
	}
	return list
}

// ErrInUse means that some process still has a journal.
var ErrInUse = errors.New("the journal is in use")

// Claim opens and locks a journal that no process has.
func Claim(name string) (*os.File, error) {
	f, err := os.OpenFile(name, os.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		err = ErrInUse
	} else if unix.Fstat(int(f.Fd()), &stat) != nil || stat.Nlink == 0 || int(stat.Uid) != os.Geteuid() {
		err = os.ErrNotExist // another process has recovered it meanwhile
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
