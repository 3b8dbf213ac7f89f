package node

import (
	"errors"
	"fmt"
	"os"

	"github.com/weirproject/weir/pkg/api"
)

// Remove ends a sandbox, and returns once nothing is left of it.
func (n *Node) Remove(actor, id string) error {
	if err := n.enter(); err != nil {
		return err
	}
	defer n.leave()
	n.mu.Lock()
	b := n.boxes[id] // one whose removal has failed may be tried again
	n.mu.Unlock()
	if b == nil {
		return notFound(id)
	}
	return n.destroy(b, actor, "it was removed")
}

// discard is a removal that nobody waits for.
func (n *Node) discard(b *box, why string) {
	if n.enter() != nil {
		return // Close or the next node does it
	}
	defer n.leave()
	if err := n.destroy(b, selfActor, why); err != nil {
		n.log.Error("cannot remove a sandbox", "sandbox", b.id, "why", why, "error", err)
	}
}

// destroy may be called at any point of a sandbox's life, and again.
func (n *Node) destroy(b *box, actor, why string) error {
	b.end(fmt.Errorf("sandbox %s has ended: %s", b.id, why))
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	if b.gone {
		return nil
	}
	started := b.record().State != api.StateStarting
	// A full disk must not stop a removal, which is how space is freed. A
	// machine that is gone tells the next node as much.
	_ = n.saveState(b, stateRemoving)
	if err := errors.Join(n.halt(b), os.RemoveAll(n.sleepDir(b.id))); err != nil {
		return fmt.Errorf("cannot remove sandbox %s: %w", b.id, err)
	}
	if started {
		n.note(b, actor, "remove", why)
	}
	if err := n.tenants.Remove(b.id); err != nil {
		return err
	}
	if err := n.db.Bucket(boxBucket).Delete(b.id); err != nil {
		return err
	}
	b.gone = true
	n.mu.Lock()
	delete(n.boxes, b.id)
	n.mu.Unlock()
	n.pruneAuthorities()
	return nil
}

// halt takes away a sandbox's way out, and then its machine. The caller holds the turn.
func (n *Node) halt(b *box) error {
	machine, rec := b.currentMachine(), b.record()
	b.set(func() { b.machine = nil })
	err := b.unplug()
	b.stopSyscalls()
	if machine != nil {
		return errors.Join(err, machine.Destroy())
	}
	if driver := n.drivers[rec.Driver]; driver != nil {
		err = errors.Join(err, driver.Sweep(machineDir(n.dir, rec.Driver, b.id)))
	}
	return err
}
