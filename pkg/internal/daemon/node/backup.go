package node

import (
	"github.com/weirproject/weir/pkg/internal/daemon/backup"
)

// Backup copies the node's state, with its keys.
func (n *Node) Backup(actor string) (*backup.Archive, error) {
	if n.ephemeral {
		return nil, errorf(ErrConflict, "this Weir keeps no state")
	}
	// Logged first, so that the log has a record from which a restore reads on.
	n.audit(nil, actor, "state.backup", "")
	a, err := backup.Take(n.cfg, n.db, n.flows.Path())
	if err != nil {
		return nil, as(ErrConflict, err)
	}
	return a, nil
}
