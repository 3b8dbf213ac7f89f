package node

import (
	"context"
	"io"
)

// Capture writes a sandbox's frames to w as pcapng, until ctx ends, the sandbox
// sleeps or ends, or count frames are written (0: any number).
func (n *Node) Capture(ctx context.Context, actor, id string, w io.Writer, count int) error {
	sb, err := n.find(id)
	if err != nil {
		return err
	}
	sb.mu.Lock()
	port := sb.port
	sb.mu.Unlock()
	if port == nil {
		return errorf(ErrConflict, "sandbox %s is asleep, and has no network", id)
	}
	n.audit(sb, actor, "capture", "")
	return port.Capture(ctx, w, count)
}
