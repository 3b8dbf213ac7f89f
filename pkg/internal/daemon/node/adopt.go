package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// errLost marks a sandbox that cannot be taken over, now or later.
var errLost = errors.New("lost")

// adoptAgain is how often a sandbox that could not be adopted is tried again.
const adoptAgain = 3 * time.Second

// adopt takes over what an earlier node left, and removes what it left half
// made. A sandbox that cannot be taken over fails alone, and keeps all that it has.
func (n *Node) adopt(ctx context.Context) error {
	err := n.db.Bucket(sandboxBucket).Each(func(id string, value []byte) error {
		var rec record
		err := json.Unmarshal(value, &rec)
		if err != nil {
			rec, err = record{ID: id}, fmt.Errorf("the record of sandbox %s in %s cannot be read; restore a backup, or end it with `weir rm`: %w", id, store.Path(n.dir), err)
		}
		sb := newSandbox(rec)
		n.sandboxes[id], sb.failed = sb, err
		return nil
	})
	if err != nil {
		return err
	}
	n.listUnrecorded()
	entries, err := n.gateways.List(ctx)
	if err != nil {
		return err
	}
	policies := map[string]*enforce.Entry{}
	for _, e := range entries {
		policies[e.ID] = &e
	}
	for _, sb := range n.allSandboxes() {
		err := sb.failure()
		if err == nil {
			err = n.tryAdopt(ctx, sb, policies[sb.id])
			if err != nil && !errors.Is(err, errLost) {
				defer n.background(func() { n.keepAdopting(sb, policies[sb.id]) })
			}
		}
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, errLost):
			n.discard(sb, err.Error())
		case err != nil:
			n.log.Error("a sandbox has no way out; nothing of it was deleted", "sandbox", sb.id, "error", err)
			ev := failure(sb, selfActor, "adopt", err)
			ev.Severity = api.SeverityHigh
			n.Record(ev)
		default:
			defer n.watchAdopted(sb)
		}
	}
	if err := n.sweepStrays(entries); err != nil {
		n.log.Error("cannot clean up after an earlier start", "error", err)
	}
	return nil
}

// watchAdopted watches a sandbox that has been adopted.
func (n *Node) watchAdopted(sb *sandbox) {
	n.awaitClients(sb)
	n.background(func() { n.watch(sb) })
	n.background(func() { n.settle(sb) })
}

func (n *Node) tryAdopt(ctx context.Context, sb *sandbox, policy *enforce.Entry) error {
	sb.lock <- struct{}{}
	defer func() { <-sb.lock }()
	if sb.ctx.Err() != nil {
		return errorf(errLost, "it was removed")
	}
	err := n.adoptSandbox(ctx, sb, policy)
	if err == nil {
		n.note(sb, selfActor, "adopt", "it is "+string(sb.record().State))
	} else if !errors.Is(err, errLost) {
		err = fmt.Errorf("cannot take over sandbox %s: %w", sb.id, err)
	}
	sb.set(func() { sb.failed = err })
	return err
}

func (n *Node) keepAdopting(sb *sandbox, policy *enforce.Entry) {
	for {
		select {
		case <-time.After(adoptAgain):
		case <-n.ctx.Done():
			return
		}
		if err := n.tryAdopt(n.ctx, sb, policy); err == nil {
			n.log.Info("a sandbox has been taken over after all", "sandbox", sb.id)
			n.watchAdopted(sb)
			return
		} else if errors.Is(err, errLost) {
			n.discard(sb, err.Error())
			return
		}
	}
}

func (n *Node) adoptSandbox(ctx context.Context, sb *sandbox, policy *enforce.Entry) error {
	rec := sb.record()
	drv, dir := n.machines.drivers[rec.Driver], machineDir(n.dir, rec.Driver, sb.id)
	// With no port it is gone, and a crash of the host may have torn its files.
	port := n.bridge.Port(sb.id)
	remains := port != nil || rec.State == api.StateAsleep
	switch {
	case drv == nil:
		return fmt.Errorf("this Weir has no driver %q", rec.Driver)
	case rec.State == api.StateStarting || rec.State == stateRemoving:
		return errorf(errLost, "Weir stopped while it was %s", rec.State)
	case n.endsWithNode(rec):
		return errorf(errLost, "its client left")
	case !rec.Expires.IsZero() && time.Now().After(rec.Expires):
		return errorf(errLost, whyExpired)
	case policy == nil && remains:
		return fmt.Errorf("%s has no record of its policy; restore a backup, or end it with `weir rm`", store.Path(n.dir))
	case policy == nil:
		return errorf(errLost, "its policy's state is missing")
	case policy.Problem != "":
		return errors.New(policy.Problem)
	case remains && n.authorities.ring.Has(rec.Authority) != nil:
		return n.authorities.ring.Has(rec.Authority)
	case rec.State == api.StateAsleep:
		// Weir may have stopped with the machine not yet gone, or half woken.
		return n.machines.halt(sb)
	}

	if err := statedir.CheckMachine(dir); err != nil && remains && rec.Link == nil {
		return err
	}
	machine, err := drv.Adopt(ctx, dir)
	if errors.Is(err, driver.ErrGone) {
		return errorf(errLost, "it stopped while Weir was not running")
	} else if err != nil {
		return err
	}
	sb.set(func() { sb.machine = machine })
	if port == nil {
		return errorf(errLost, "its network is gone")
	}
	if err := n.machines.plug(sb, port); err != nil {
		return err
	}
	n.machines.followSyscalls(sb)
	return nil
}

// settle makes an adopted machine agree with its record, since Weir may have
// stopped between changing the one and the other.
func (n *Node) settle(sb *sandbox) {
	err := n.withLock(n.ctx, sb, func(ctx context.Context) error {
		switch sb.record().State {
		case api.StatePaused:
			return sb.currentMachine().Pause(ctx)
		case api.StateRunning:
			return cmp.Or(sb.currentMachine().Resume(ctx), n.machines.thaw(ctx, sb))
		}
		return nil
	})
	if err != nil && n.ctx.Err() == nil && sb.ctx.Err() == nil {
		n.log.Warn("an adopted sandbox does not answer", "sandbox", sb.id, "error", err)
	}
}

// sweepStrays removes whatever belongs to no record.
func (n *Node) sweepStrays(policies []enforce.Entry) error {
	states, snapshots := map[string]api.State{}, n.snapshots.all()
	for _, sb := range n.allSandboxes() {
		states[sb.id] = sb.state()
	}
	awake := func(id string) bool {
		return states[id] == api.StateRunning || states[id] == api.StatePaused || states[id] == api.StateFailed
	}
	errs := []error{
		n.machines.sweep(n.dir, awake),
		sweepDir(n.machines.sleepDir(""), func(id string) bool { return states[id] == api.StateAsleep || states[id] == api.StateFailed }),
		sweepDir(n.snapshots.dir(""), func(id string) bool { return snapshots[id] != nil }),
	}
	for _, e := range policies {
		if states[e.ID] == "" && snapshots[e.ID] == nil {
			errs = append(errs, n.gateways.Remove(e.ID))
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
