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
	err := n.db.Bucket(sandboxBucket).Each(func(id string, value []byte) error {
		var rec record
		if err := json.Unmarshal(value, &rec); err != nil {
			return fmt.Errorf("the record of sandbox %s: %w", id, err)
		}
		n.sandboxes[id] = newSandbox(rec)
		return nil
	})
	if err != nil {
		return err
	}
	for _, sb := range n.allSandboxes() {
		switch err := n.adoptSandbox(ctx, sb); {
		case errors.Is(err, errLost):
			n.discard(sb, err.Error())
		case err != nil:
			// It may work at the next start, so the sandbox is not given up.
			return fmt.Errorf("cannot take over sandbox %s: %w", sb.id, err)
		default:
			n.note(sb, selfActor, "adopt", "it is "+string(sb.record().State))
		}
	}
	if err := n.sweepStrays(); err != nil {
		n.log.Error("cannot clean up after an earlier start", "error", err)
	}
	for _, sb := range n.allSandboxes() {
		n.awaitClients(sb)
		n.background(func() { n.watch(sb) })
		n.background(func() { n.settle(sb) })
	}
	return nil
}

func (n *Node) adoptSandbox(ctx context.Context, sb *sandbox) error {
	rec := sb.record()
	drv := n.drivers[rec.Driver]
	sb.enforced = n.registry.Get(sb.id)
	switch {
	case drv == nil:
		return fmt.Errorf("this Weir has no driver %q", rec.Driver)
	case rec.State == api.StateStarting || rec.State == stateRemoving:
		return errorf(errLost, "Weir stopped while it was %s", rec.State)
	case n.endsWithNode(rec):
		return errorf(errLost, "its client left")
	case !rec.Expires.IsZero() && time.Now().After(rec.Expires):
		return errorf(errLost, whyExpired)
	case sb.enforced == nil:
		return errorf(errLost, "its policy's state is missing")
	case rec.State == api.StateAsleep:
		// Weir may have stopped with the machine not yet gone, or half woken.
		return n.halt(sb)
	}

	machine, err := drv.Adopt(ctx, machineDir(n.dir, rec.Driver, sb.id))
	if errors.Is(err, driver.ErrGone) {
		return errorf(errLost, "it stopped while Weir was not running")
	} else if err != nil {
		return err
	}
	sb.set(func() { sb.machine = machine })
	port := n.bridge.Port(sb.id)
	if port == nil {
		return errorf(errLost, "its network is gone")
	}
	sb.plug(port)
	n.followSyscalls(sb)
	return nil
}

// settle makes an adopted machine agree with its record, since Weir may have
// stopped between changing the one and the other.
func (n *Node) settle(sb *sandbox) {
	err := n.withTurn(n.ctx, sb, func(ctx context.Context) error {
		switch sb.record().State {
		case api.StatePaused:
			return sb.currentMachine().Pause(ctx)
		case api.StateRunning:
			return sb.currentMachine().Resume(ctx)
		}
		return nil
	})
	if err != nil && n.ctx.Err() == nil && sb.ctx.Err() == nil {
		n.log.Warn("an adopted sandbox does not answer", "sandbox", sb.id, "error", err)
	}
}

// sweepStrays removes whatever belongs to no record.
func (n *Node) sweepStrays() error {
	states := map[string]api.State{}
	for _, sb := range n.allSandboxes() {
		states[sb.id] = sb.record().State
	}
	awake := func(id string) bool { return states[id] == api.StateRunning || states[id] == api.StatePaused }
	errs := []error{
		n.sweepMachines(n.dir, awake),
		sweepDir(n.sleepDir(""), func(id string) bool { return states[id] == api.StateAsleep }),
		sweepDir(n.snapshotDir(""), func(id string) bool { return n.snapshots[id] != nil }),
	}
	for _, enforced := range n.registry.All() {
		if states[enforced.ID] == "" && n.snapshots[enforced.ID] == nil {
			errs = append(errs, n.registry.Remove(enforced.ID))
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
