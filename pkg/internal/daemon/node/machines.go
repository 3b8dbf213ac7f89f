package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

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

// sweepRun removes a private node's folder, and ends its machines.
func (n *Node) sweepRun(dir string) error {
	if err := n.sweepMachines(dir, func(string) bool { return false }); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}
