package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Each ephemeral node has a folder in runsDir, and holds a lock on it for as
// long as it lives. A folder that can be locked was left by a node that was
// killed, and the next node to start sweeps it.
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

// claimRun moves the node into a folder of its own.
func (n *Node) claimRun() error {
	runs := filepath.Join(n.cfg.StateDir, runsDir)
	if err := os.MkdirAll(runs, 0o700); err != nil {
		return err
	}
	// Keeps a sweeper away from the new folder until that has its own lock.
	guard, err := lockDir(runs, unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer guard.Close()
	if n.dir, err = os.MkdirTemp(runs, ""); err != nil {
		return err
	}
	lock, err := lockDir(n.dir, unix.LOCK_EX)
	if err != nil {
		return err
	}
	n.atClose(func() error {
		defer lock.Close()
		return n.sweepRun(n.dir)
	})
	return nil
}

// sweepRuns does its best: what it cannot remove must not keep a node from starting.
func (n *Node) sweepRuns() {
	runs := filepath.Join(n.cfg.StateDir, runsDir)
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
		if err := n.sweepRun(lock.Name()); err != nil {
			n.log.Error("cannot clean up after an earlier run", "folder", lock.Name(), "error", err)
		}
		lock.Close()
	}
}

func (n *Node) sweepRun(dir string) error {
	if err := n.sweepMachines(dir, func(string) bool { return false }); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// machineDir is where a driver keeps one machine. The path names the driver,
// so that a machine can be swept with no other record of it.
func machineDir(nodeDir, driver, id string) string {
	return filepath.Join(nodeDir, "machines", driver, id)
}

// sweepMachines ends every machine of a node's folder that is not to be kept.
func (n *Node) sweepMachines(nodeDir string, keep func(id string) bool) error {
	var errs []error
	for name, driver := range n.drivers {
		entries, _ := os.ReadDir(machineDir(nodeDir, name, "")) // missing until its first machine
		for _, e := range entries {
			if keep(e.Name()) {
				continue
			}
			if err := driver.Sweep(machineDir(nodeDir, name, e.Name())); err != nil {
				errs = append(errs, fmt.Errorf("sandbox %s: %w", e.Name(), err))
			}
		}
	}
	return errors.Join(errs...)
}
