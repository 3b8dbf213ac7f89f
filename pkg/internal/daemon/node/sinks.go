package node

import (
	"context"
	"path/filepath"

	"github.com/weirproject/weir/pkg/internal/audit/export"
)

// openSinks follows openFlowLog, so that the sinks close after all that logs, and before the log.
func (n *Node) openSinks(ctx context.Context) (err error) {
	if n.sinks, err = export.Start(ctx, n.cfg.Sinks, n.flows, filepath.Join(n.dir, "spool"), n.log); err != nil {
		return err
	}
	n.atClose(func() error {
		n.sinks.Close()
		return nil
	})
	return nil
}

// ReadableFlowLog returns the path of the flow log, with every event so far in it.
func (n *Node) ReadableFlowLog() (string, error) {
	if n.flows.Path() == "" {
		return "", errorf(ErrConflict, "the flow log is not an ordinary file, so it cannot be read back")
	}
	n.gateways.Flush()
	_ = n.flows.Sync() // what could be written is still worth reading
	return n.flows.Path(), nil
}
