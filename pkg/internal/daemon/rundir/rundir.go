// Package rundir gives each node without a daemon a folder, on which it holds a
// lock for as long as it lives. A folder that can be locked was left by a node
// that was killed. The package must not know what a folder holds.
package rundir

import (
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const runsDir = "runs"

func lockDir(path string, how int) (*os.File, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; err == unix.EINTR; {
		err = unix.Flock(int(dir.Fd()), how)
	}
	if err != nil {
		dir.Close()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return dir, nil
}

// Claim makes a folder in a state folder, and locks it until release.
func Claim(stateDir string) (dir string, release func() error, err error) {
	runs := filepath.Join(stateDir, runsDir)
	if err := os.MkdirAll(runs, 0o700); err != nil {
		return "", nil, err
	}
	// Keeps a sweeper away from the new folder until that has its own lock.
	guard, err := lockDir(runs, unix.LOCK_SH)
	if err != nil {
		return "", nil, err
	}
	defer guard.Close()
	if dir, err = os.MkdirTemp(runs, ""); err != nil {
		return "", nil, err
	}
	lock, err := lockDir(dir, unix.LOCK_EX)
	if err != nil {
		return "", nil, err
	}
	return dir, lock.Close, nil
}

// EachAbandoned calls sweep with every folder whose node is dead, and holds its lock meanwhile.
func EachAbandoned(stateDir string, sweep func(dir string)) {
	runs := filepath.Join(stateDir, runsDir)
	guard, err := lockDir(runs, unix.LOCK_EX)
	if err != nil {
		return
	}
	entries, _ := os.ReadDir(runs)
	var dead []*os.File
	for _, e := range entries {
		if lock, err := lockDir(filepath.Join(runs, e.Name()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			dead = append(dead, lock)
		}
	}
	guard.Close()
	for _, lock := range dead {
		sweep(lock.Name())
		lock.Close()
	}
}
