package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// errLost marks a sandbox that cannot be taken over, now or later.
var errLost = errors.New("lost")

// adopt takes over what an earlier node left, and removes what it left half
// made. No traffic is served until it returns.
func (n *Node) adopt(ctx context.Context) error {
	if err := n.loadSnapshots(); err != nil {
		return err
	}
	err := n.db.Bucket(boxBucket).Each(func(id string, value []byte) error {
		var rec record
		if err := json.Unmarshal(value, &rec); err != nil {
			return fmt.Errorf("the record of sandbox %s: %w", id, err)
		}
		n.boxes[id] = newBox(rec)
		return nil
	})
	if err != nil {
		return err
	}
	for _, b := range n.allBoxes() {
		switch err := n.adoptBox(ctx, b); {
		case errors.Is(err, errLost):
			n.discard(b, err.Error())
		case err != nil:
			// It may work at the next start, so the sandbox is not given up.
			return fmt.Errorf("cannot take over sandbox %s: %w", b.id, err)
		default:
			n.note(b, selfActor, "adopt", "it is "+string(b.record().State))
		}
	}
	if err := n.sweepStrays(); err != nil {
		n.log.Error("cannot clean up after an earlier start", "error", err)
	}
	for _, b := range n.allBoxes() {
		n.background(func() { n.watch(b) })
		n.background(func() { n.settle(b) })
	}
	return nil
}

func (n *Node) adoptBox(ctx context.Context, b *box) error {
	rec := b.record()
	drv := n.drivers[rec.Driver]
	b.tenant = n.tenants.Get(b.id)
	switch {
	case drv == nil:
		return fmt.Errorf("this Weir has no driver %q", rec.Driver)
	case rec.State == api.StateStarting || rec.State == stateRemoving:
		return errorf(errLost, "Weir stopped while it was %s", rec.State)
	case rec.Leased:
		return errorf(errLost, "its client left")
	case !rec.Expires.IsZero() && time.Now().After(rec.Expires):
		return errorf(errLost, whyExpired)
	case b.tenant == nil:
		return errorf(errLost, "its policy's state is missing")
	case rec.State == api.StateAsleep:
		// Weir may have stopped with the machine not yet gone, or half woken.
		return n.halt(b)
	}

	machine, err := drv.Adopt(ctx, machineDir(n.dir, rec.Driver, b.id))
	if errors.Is(err, driver.ErrGone) {
		return errorf(errLost, "it stopped while Weir was not running")
	} else if err != nil {
		return err
	}
	b.set(func() { b.machine = machine })
	port := n.bridge.Port(b.id)
	if port == nil {
		return errorf(errLost, "its network is gone")
	}
	b.plug(port)
	n.followSyscalls(b)
	return nil
}

// settle makes an adopted machine agree with its record, since Weir may have
// stopped between changing the one and the other.
func (n *Node) settle(b *box) {
	err := n.withTurn(n.ctx, b, func(ctx context.Context) error {
		switch b.record().State {
		case api.StatePaused:
			return b.currentMachine().Pause(ctx)
		case api.StateRunning:
			return b.currentMachine().Resume(ctx)
		}
		return nil
	})
	if err != nil && n.ctx.Err() == nil && b.ctx.Err() == nil {
		n.log.Warn("an adopted sandbox does not answer", "sandbox", b.id, "error", err)
	}
}

// sweepStrays removes whatever belongs to no record.
func (n *Node) sweepStrays() error {
	states := map[string]api.State{}
	for _, b := range n.allBoxes() {
		states[b.id] = b.record().State
	}
	awake := func(id string) bool { return states[id] == api.StateRunning || states[id] == api.StatePaused }
	errs := []error{
		n.sweepMachines(n.dir, awake),
		sweepDir(n.sleepDir(""), func(id string) bool { return states[id] == api.StateAsleep }),
		sweepDir(n.snapshotDir(""), func(id string) bool { return n.snapshots[id] != nil }),
	}
	for _, t := range n.tenants.All() {
		if states[t.ID] == "" && n.snapshots[t.ID] == nil {
			errs = append(errs, n.tenants.Remove(t.ID))
		}
	}
	for _, port := range n.bridge.Ports() {
		if !awake(port.ID) {
			errs = append(errs, port.Close())
		}
	}
	return errors.Join(errs...)
}

func sweepDir(dir string, keep func(name string) bool) (err error) {
	entries, _ := os.ReadDir(dir) // missing until its first use
	for _, e := range entries {
		if !keep(e.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, e.Name())))
		}
	}
	return err
}
