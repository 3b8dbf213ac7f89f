package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/daemon/rundir"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/host/disk"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// A disk has one writer at a time: a sandbox of this node, or of another that
// shares the state folder. This file ends a writer's turn without losing its work.

const (
	// flushTimeout is how long a guest may take to write its disks back.
	flushTimeout = 30 * time.Second
	// pauseFlushTimeout is shorter, so that no guest can put off a pause for long.
	pauseFlushTimeout = 3 * time.Second
)

// errHandingOver marks a disk whose writer will be gone in a moment.
var errHandingOver = errors.New("handing over")

func (m *machines) disks() disk.Store { return disk.In(m.stateDir) }

// nodeKey names a node's folder in a disk's record.
func (m *machines) nodeKey(dir string) string {
	key, _ := filepath.Rel(m.stateDir, dir) // it lies within
	return key
}

func (m *machines) writer(rec record) disk.Writer {
	return disk.Writer{Node: m.nodeKey(m.dir), Sandbox: rec.ID, Helper: rec.Helper}
}

// guestDisks tells a guest where its disks go.
func (s shape) guestDisks() (g api.GuestDisks) {
	if len(s.Disks) == 0 {
		return g
	}
	g.AsOwner = s.Helper
	for _, d := range s.Disks {
		g.List = append(g.List, api.GuestDisk{Target: d.Target, Enlarge: d.Enlarge})
	}
	for _, m := range s.Mounts {
		g.Mounts = append(g.Mounts, filepath.Clean(m.Target))
	}
	return g
}

// mayHaveDirtyPages is false for a sandbox that froze its disks when it was paused or put to sleep.
func (r record) mayHaveDirtyPages() bool {
	return len(r.Disks) > 0 && (r.State == api.StateRunning || r.Unflushed)
}

// freeze has a running guest write its disks back and, in a microVM, hold
// further writes until thaw. What it has written then no longer depends on its memory.
func (m *machines) freeze(ctx context.Context, sb *sandbox, timeout time.Duration) error {
	if !sb.record().mayHaveDirtyPages() {
		return nil
	}
	sb.told = nil // so that its next use thaws them
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("its disks were not written back in %v", timeout))
	defer cancel()
	return initclient.New(sb.currentMachine().Dial).Freeze(ctx)
}

func (m *machines) thaw(ctx context.Context, sb *sandbox) error {
	if len(sb.record().Disks) == 0 {
		return nil
	}
	return initclient.New(sb.currentMachine().Dial).Thaw(ctx)
}

// flushDisks comes before a sandbox's machine is ended.
func (n *Node) flushDisks(sb *sandbox) {
	rec := sb.record()
	if !rec.mayHaveDirtyPages() {
		return
	}
	if drv := n.machines.drivers[rec.Driver]; sb.currentMachine() == nil && drv != nil {
		// Its time may have run out while no daemon ran.
		if machine, err := drv.Adopt(context.Background(), machineDir(n.dir, rec.Driver, sb.id)); err == nil {
			sb.set(func() { sb.machine = machine })
		}
	}
	machine := sb.currentMachine()
	if machine == nil || machine.Err() != nil {
		return
	}
	// A guest that is slow to answer gains no time on the network.
	n.gateways.Unbind(sb.id)
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := cmp.Or(machine.Resume(ctx), n.machines.freeze(ctx, sb, flushTimeout)); err != nil {
		n.log.Error("a sandbox's last writes may be lost", "sandbox", sb.id, "error", err)
		n.gateways.Note(failure(sb, selfActor, "flush", err))
	}
}

// releaseDisks frees the disks of a sandbox whose machine has ended.
func (n *Node) releaseDisks(sb *sandbox) error {
	rec := sb.record()
	if len(rec.Disks) == 0 && rec.Driver != "" { // a record that cannot be read names none
		return nil
	}
	// These are on the disks already, unless that write failed.
	enforced, _ := n.gateways.Describe(context.Background(), sb.id)
	node := n.machines.nodeKey(n.dir)
	removed, err := n.machines.disks().Release(func(w disk.Writer) bool { return w.Node == node && w.Sandbox == sb.id }, enforced.Labels)
	for _, r := range removed {
		if len(r.History) > 0 {
			n.note(sb, selfActor, "workspace.remove", diskDetail(r)+": its first copy never arrived whole")
		}
	}
	return err
}

// ownWriter returns this node's sandbox that has a disk, or nil.
func (n *Node) ownWriter(w disk.Writer) *sandbox {
	if w.Node != n.machines.nodeKey(n.dir) {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sandboxes[w.Sandbox]
}

// checkFree refuses a disk that a sandbox has.
func (n *Node) checkFree(r disk.Record) error {
	if !r.InUse() {
		return nil
	}
	err := errorf(ErrConflict, "%s is in use by sandbox %s, and has one writer at a time", r, r.Writer.Sandbox)
	switch sb := n.ownWriter(r.Writer); {
	case r.Writer.Helper || sb != nil && !sb.visible():
		return as(errHandingOver, err)
	case sb != nil:
		return hint.With(err, "wait for that sandbox, or end it with `weir rm %s`", sb.id)
	case r.Writer.Node == n.machines.nodeKey(n.dir): // it has only just ended
		return as(errHandingOver, err)
	case r.Writer.Node == ".":
		return hint.With(err, "that is the daemon's sandbox, so the daemon must be running to use or end it")
	}
	return hint.With(err, "that sandbox belongs to a `weir run --rules`: wait for it to end")
}

// listDisks reads the records, once the disks of writers that no longer exist are free.
func (n *Node) listDisks() ([]disk.Record, error) {
	store, own := n.machines.disks(), n.machines.nodeKey(n.dir)
	rundir.EachAbandoned(n.cfg.StateDir, func(dir string) { _ = n.machines.sweepRun(dir) }) // its disks stay in use
	_, err := store.Release(func(w disk.Writer) bool {
		if w.Node == own {
			return n.ownWriter(w) == nil
		}
		_, err := os.Stat(filepath.Join(n.cfg.StateDir, w.Node))
		return errors.Is(err, fs.ErrNotExist)
	}, nil)
	if err != nil {
		n.log.Error("cannot free the disk of a sandbox that is gone", "error", err)
	}
	return store.List()
}

// changeDisks calls change with every record, under the store's lock.
func (n *Node) changeDisks(ctx context.Context, change func(all []disk.Record) error) error {
	store := n.machines.disks()
	return awaitHandOver(ctx, func() error {
		if _, err := n.listDisks(); err != nil {
			return err
		}
		unlock, err := store.Lock()
		if err != nil {
			return err
		}
		defer unlock()
		all, err := store.List()
		if err != nil {
			return err
		}
		return change(all)
	})
}

// awaitHandOver repeats try for as long as it meets a writer that is on its way out.
func awaitHandOver(ctx context.Context, try func() error) error {
	for began := time.Now(); ; {
		err := try()
		if !errors.Is(err, errHandingOver) || time.Since(began) > handOverWait {
			return err
		}
		if sleepFor(ctx, 10*time.Millisecond+time.Since(began)/10) != nil {
			return err
		}
	}
}

// labelledState is the gateways' state. It puts a sandbox's new labels on its
// disks before the gateway is answered, and so before the data that they mark
// can arrive. No crash then leaves such data on a disk without its label.
type labelledState struct {
	store.Backend
	node *Node
}

func (s labelledState) Put(bucket, key string, value []byte) error {
	var err error
	var stored struct{ Labels []string }
	if bucket == enforce.SandboxBucket && json.Unmarshal(value, &stored) == nil && len(stored.Labels) > 0 {
		m := s.node.machines
		if sb := s.node.ownWriter(disk.Writer{Node: m.nodeKey(s.node.dir), Sandbox: key}); sb != nil {
			for _, d := range sb.record().Disks {
				err = cmp.Or(err, m.disks().Label(d.ID, stored.Labels))
			}
		}
	}
	return cmp.Or(s.Backend.Put(bucket, key, value), err)
}
