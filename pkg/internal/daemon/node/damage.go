package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
)

// checkState refuses a state folder that has lost something, before anything is
// written to it. It reports whether a daemon has had its state there.
func checkState(o Options) (restart bool, err error) {
	if o.Ephemeral {
		return false, nil
	}
	dir, found := o.Config.StateDir, statedir.Check(o.Config)
	if err := errors.Join(found.Err(), statedir.CheckSystemdKey(dir)); err != nil {
		return false, err
	}
	if !found.Started && store.Unfinished(dir) {
		return false, os.Truncate(store.Path(dir), 0)
	}
	return store.Exists(dir), nil
}

// markState notes that a daemon's state folder is complete.
func (n *Node) markState() {
	if n.ephemeral {
		return
	}
	if err := statedir.Mark(n.dir); err != nil {
		n.log.Warn("cannot mark the state folder as complete", "error", err)
	}
}

// listUnrecorded lists as failed each sandbox that has files and no record. A record is
// stored before the files and deleted after them, so the state file has lost it.
func (n *Node) listUnrecorded() {
	machines, asleep := statedir.Subfolders(machineDir(n.dir, "", ""), 2), statedir.Subfolders(n.machines.sleepDir(""), 1)
	for _, dir := range append(machines, asleep...) {
		if id := filepath.Base(dir); n.sandboxes[id] == nil {
			sb := newSandbox(record{ID: id})
			sb.failed = fmt.Errorf("%s has no record of sandbox %s, whose files are in %s; restore a backup that has it, or end it with `weir rm`", store.Path(n.dir), id, dir)
			n.sandboxes[id] = sb
		}
	}
}
