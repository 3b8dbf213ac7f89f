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
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
)

const (
	snapshotBucket = "snapshots"
	// MaxSnapshots bounds how many snapshots a node keeps.
	MaxSnapshots = 1000
)

// snapshot is a stored snapshot. It has a policy record of its own, which keeps the
// lineage's placeholders and budgets when every sandbox of it is gone.
type snapshot struct {
	About api.Snapshot `json:"about"`
	Shape shape        `json:"shape"`

	// inUse is held for reading while a sandbox starts from the snapshot.
	inUse      sync.RWMutex
	removed    bool
	unreadable error
}

func (n *Node) snapshotDir(id string) string { return filepath.Join(n.dir, "snapshots", id) }

func (n *Node) loadSnapshots() error {
	return n.db.Bucket(snapshotBucket).Each(func(id string, value []byte) error {
		s := &snapshot{}
		if err := json.Unmarshal(value, s); err != nil {
			// It keeps its files, and can be listed and removed.
			s = &snapshot{About: api.Snapshot{ID: id}, unreadable: fmt.Errorf("the record of snapshot %s: %w", id, err)}
			n.log.Error("a snapshot cannot be used", "error", s.unreadable)
		}
		n.snapshots[id] = s
		return nil
	})
}

// saveMemory fills dir with a sandbox's memory and scratch space, and returns
// once they would survive a power cut. It leaves the machine paused.
func (n *Node) saveMemory(ctx context.Context, sb *sandbox, dir string) error {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	var err error
	if machine := sb.currentMachine(); machine != nil {
		err = machine.Snapshot(ctx, dir)
	} else {
		err = linkTree(n.sleepDir(sb.id), dir)
	}
	if err == nil {
		err = errors.Join(syncTree(dir), syncPath(filepath.Dir(dir)), syncPath(n.dir))
	}
	if err != nil {
		return fmt.Errorf("cannot save sandbox %s: %w", sb.id, err)
	}
	return nil
}

// linkTree copies at no cost, since a restore never changes a snapshot's files.
func linkTree(from, to string) error {
	return filepath.WalkDir(from, func(path string, e fs.DirEntry, err error) error {
		target := to + strings.TrimPrefix(path, from)
		switch {
		case err != nil:
			return err
		case e.IsDir():
			return os.MkdirAll(target, 0o700)
		}
		return os.Link(path, target)
	})
}

func syncTree(dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return syncPath(path)
	})
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

func diskUsage(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return size
}

// capture saves a sandbox into the folder of the snapshot id, lets it carry on,
// and calls keep before anything else can change it.
func (n *Node) capture(ctx context.Context, id, snapshotID, feature string, keep func(context.Context, *sandbox) error) error {
	_, err := n.change(ctx, id, func(ctx context.Context, sb *sandbox) error {
		if err := cmp.Or(canSnapshot(sb.record().Driver, feature), sb.checkUnused()); err != nil {
			return err
		}
		if err := errors.Join(n.saveMemory(ctx, sb, n.snapshotDir(snapshotID)), n.resumeAfterSave(sb)); err != nil {
			return err
		}
		return keep(ctx, sb)
	})
	if err != nil {
		return errors.Join(err, os.RemoveAll(n.snapshotDir(snapshotID)))
	}
	return nil
}

// Snapshot saves a sandbox, which carries on. The name may be empty.
func (n *Node) Snapshot(ctx context.Context, actor, id, name string) (api.Snapshot, error) {
	if name != "" && (!validName.MatchString(name) || strings.HasPrefix(name, "snap-")) {
		return api.Snapshot{}, errorf(ErrInvalid, "a snapshot's name is up to 63 letters, digits, and . _ / -, and does not begin with snap-")
	}
	s := &snapshot{About: api.Snapshot{ID: newID("snap"), Name: name, Sandbox: id, Created: time.Now().UTC()}}
	n.mu.Lock()
	err := n.checkSnapshotLimits(name)
	n.mu.Unlock()
	if err != nil {
		return api.Snapshot{}, err
	}
	err = n.capture(ctx, id, s.About.ID, "snapshots", func(ctx context.Context, sb *sandbox) error {
		about := n.describe(sb)
		s.Shape = sb.record().shape
		s.About.Policy, s.About.Driver, s.About.Image = about.Policy, about.Driver, about.Image
		s.About.Size = diskUsage(n.snapshotDir(s.About.ID))
		if err := n.gateways.Add(enforce.Spec{ID: s.About.ID, Parent: sb.id, Snapshot: true}); err != nil {
			return err
		}
		if err := n.keepSnapshot(s); err != nil {
			return errors.Join(err, n.gateways.Remove(s.About.ID))
		}
		n.audit(sb, actor, "snapshot", s.About.ID)
		return nil
	})
	return s.About, err
}

// checkSnapshotLimits is called with n.mu held.
func (n *Node) checkSnapshotLimits(name string) error {
	if len(n.snapshots) >= MaxSnapshots {
		return errorf(ErrConflict, "there are %d snapshots already, which is the limit", MaxSnapshots)
	}
	if n.snapshotNamed(name) != nil {
		return errorf(ErrConflict, "there is a snapshot %q already", name)
	}
	return nil
}

func (n *Node) keepSnapshot(s *snapshot) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.checkSnapshotLimits(s.About.Name); err != nil {
		return err
	}
	if err := n.db.Bucket(snapshotBucket).PutJSON(s.About.ID, s); err != nil {
		return err
	}
	n.snapshots[s.About.ID] = s
	return nil
}

// snapshotNamed takes a name or an id, and is called with n.mu held.
func (n *Node) snapshotNamed(name string) *snapshot {
	for id, s := range n.snapshots {
		if name != "" && (id == name || s.About.Name == name) {
			return s
		}
	}
	return nil
}

func (n *Node) findSnapshot(name string) (*snapshot, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if s := n.snapshotNamed(name); s != nil {
		return s, nil
	}
	return nil, noSnapshot(name)
}

func noSnapshot(name string) error {
	return hint.With(errorf(ErrNotFound, "there is no snapshot %q", name), "`weir snapshot ls` lists them")
}

// Snapshots lists the snapshots, oldest first.
func (n *Node) Snapshots() []api.Snapshot {
	n.mu.Lock()
	defer n.mu.Unlock()
	list := []api.Snapshot{}
	for _, s := range n.snapshots {
		list = append(list, s.About)
	}
	slices.SortFunc(list, func(a, b api.Snapshot) int { return a.Created.Compare(b.Created) })
	return list
}

// RemoveSnapshot deletes a snapshot. The sandboxes that came from it run on.
func (n *Node) RemoveSnapshot(actor, name string) error {
	if err := n.enter(); err != nil {
		return err
	}
	defer n.leave()
	s, err := n.findSnapshot(name)
	if err != nil {
		return err
	}
	s.inUse.Lock()
	defer s.inUse.Unlock()
	id := s.About.ID
	// The files go first, so that this works on a full disk.
	if err := os.RemoveAll(n.snapshotDir(id)); err != nil {
		return err
	}
	if err := n.db.Bucket(snapshotBucket).Delete(id); err != nil {
		return err
	}
	s.removed = true
	n.mu.Lock()
	delete(n.snapshots, id)
	n.mu.Unlock()
	n.authorities.prune()
	n.audit(nil, actor, "snapshot.remove", id)
	return n.gateways.Remove(id)
}

// checkInherited refuses what a guest's saved memory has settled already.
func checkInherited(spec api.SandboxSpec, s shape) error {
	if spec.Driver == s.Driver {
		spec.Driver = ""
	}
	if spec.Image == s.imageName() {
		spec.Image = ""
	}
	spec.From, spec.Policy, spec.Env, spec.Tags, spec.TTL, spec.Idle = "", "", nil, nil, nil, 0
	if !reflect.ValueOf(spec).IsZero() {
		return hint.With(errorf(ErrInvalid, "a sandbox keeps the driver, image, mounts, user, folder, limits and syscall mode of the one that it comes from"),
			"give only --policy, --env, --tag, --ttl and --idle")
	}
	return nil
}

func (n *Node) restore(ctx context.Context, actor string, spec api.SandboxSpec, l lease) (*sandbox, error) {
	s, err := n.findSnapshot(spec.From)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(as(ErrConflict, s.unreadable), checkInherited(spec, s.Shape)); err != nil {
		return nil, err
	}
	s.inUse.RLock()
	defer s.inUse.RUnlock()
	if s.removed {
		return nil, noSnapshot(spec.From)
	}
	return n.create(ctx, actor, newID("sb"), spec, origin{parent: s.About.ID, memory: n.snapshotDir(s.About.ID), shape: s.Shape}, l)
}

// Fork starts a copy of a sandbox beside it.
func (n *Node) Fork(ctx context.Context, actor, id string, spec api.SandboxSpec) (api.Sandbox, error) {
	parent, err := n.find(id)
	if err != nil {
		return api.Sandbox{}, err
	}
	from := origin{parent: id, shape: parent.record().shape}
	if spec.From != "" {
		return api.Sandbox{}, errorf(ErrInvalid, "a fork comes from its parent, not from a snapshot")
	}
	if err := cmp.Or(as(ErrInvalid, checkSpec(spec)), checkInherited(spec, from.shape)); err != nil {
		return api.Sandbox{}, err
	}
	// With no record, the folder is swept at the next start if Weir is killed.
	passing := newID("fork")
	from.memory = n.snapshotDir(passing)
	if err := n.capture(ctx, id, passing, "forks", func(context.Context, *sandbox) error { return nil }); err != nil {
		return api.Sandbox{}, err
	}
	defer os.RemoveAll(from.memory)
	sb, err := n.create(ctx, actor, newID("sb"), spec, from, lease{})
	if err != nil {
		return api.Sandbox{}, err
	}
	return n.describe(sb), nil
}
