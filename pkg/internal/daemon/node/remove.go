package node

import (
	"errors"
	"fmt"
	"os"

	"github.com/weirproject/weir/pkg/api"
)

// Remove ends a sandbox, and returns once nothing is left of it but its workspace and volumes.
func (n *Node) Remove(actor, id string) error {
	if err := n.enter(); err != nil {
		return err
	}
	defer n.leave()
	sb, err := n.lookUp("", id) // one whose removal has failed may be tried again
	if err != nil {
		return err
	}
	return n.destroy(sb, actor, "it was removed")
}

// discard is a removal that nobody waits for.
func (n *Node) discard(sb *sandbox, why string) {
	if n.enter() != nil {
		return // Close or the next node does it
	}
	defer n.leave()
	if err := n.destroy(sb, selfActor, why); err != nil {
		n.log.Error("cannot remove a sandbox", "sandbox", sb.id, "why", why, "error", err)
	}
}

// destroy may be called at any point of a sandbox's life, and again.
func (n *Node) destroy(sb *sandbox, actor, why string) error {
	sb.end(n.endOf(sb, why))
	sb.lock <- struct{}{}
	defer func() { <-sb.lock }()
	if sb.gone {
		return nil
	}
	started := sb.record().State != api.StateStarting
	n.flushDisks(sb)
	// A full disk must not stop a removal, which is how space is freed. A
	// machine that is gone tells the next node as much.
	_ = n.saveState(sb, stateRemoving)
	if err := errors.Join(n.machines.halt(sb), os.RemoveAll(n.machines.sleepDir(sb.id))); err != nil {
		return fmt.Errorf("cannot remove sandbox %s: %w", sb.id, err)
	}
	if err := n.releaseDisks(sb); err != nil {
		return err
	}
	if started {
		n.note(sb, actor, "remove", why)
	}
	if err := n.gateways.Remove(sb.id); err != nil {
		return err
	}
	if err := n.db.Bucket(sandboxBucket).Delete(sb.id); err != nil {
		return err
	}
	sb.gone = true
	n.mu.Lock()
	delete(n.sandboxes, sb.id)
	n.mu.Unlock()
	n.authorities.prune()
	return nil
}
