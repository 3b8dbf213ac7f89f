package node

import (
	"context"
	"io"
)

// Capture writes a sandbox's frames to w as pcapng, until ctx ends, the sandbox
// sleeps or ends, or count frames are written (0: any number).
func (n *Node) Capture(ctx context.Context, actor, id string, w io.Writer, count int) error {
	b, err := n.find(id)
	if err != nil {
		return err
	}
	b.mu.Lock()
	port := b.port
	b.mu.Unlock()
	if port == nil {
		return errorf(ErrConflict, "sandbox %s is asleep, and has no network", id)
	}
	n.audit(b, actor, "capture", "")
	return port.Capture(ctx, w, count)
}
