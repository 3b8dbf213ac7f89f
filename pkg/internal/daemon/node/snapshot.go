package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
)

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
		if err := cmp.Or(canSnapshot(sb.record().Driver, feature), sb.checkUnused(), n.checkCopyable(sb, feature)); err != nil {
			return err
		}
		dir := n.snapshots.dir(snapshotID)
		err := n.machines.saveMemory(ctx, sb, dir)
		if workspace := sb.record().workspace(); err == nil && workspace != "" {
			err = n.machines.disks().Export(workspace, filepath.Join(dir, savedWorkspace))
		}
		if err := errors.Join(err, n.machines.resumeAfterSave(sb)); err != nil {
			return err
		}
		return keep(ctx, sb)
	})
	if err != nil {
		return errors.Join(err, os.RemoveAll(n.snapshots.dir(snapshotID)))
	}
	return nil
}

// checkCopyable refuses a sandbox whose disks cannot go with a copy of its memory.
func (n *Node) checkCopyable(sb *sandbox, feature string) error {
	rec := sb.record()
	if volumes := rec.volumes(); len(volumes) > 0 {
		return hint.With(errorf(ErrConflict, "sandbox %s has the volume %s, which has one writer at a time, and so allows no %s", sb.id, volumes[0].Name, feature),
			"leave out --volume, and keep those files in the workspace or in scratch space")
	}
	if id := rec.workspace(); id != "" && !n.machines.disks().Get(id).Complete {
		return errorf(ErrConflict, "the first copy into workspace %s has not arrived whole", id)
	}
	return nil
}

// Snapshot saves a sandbox, which carries on. The name may be empty.
func (n *Node) Snapshot(ctx context.Context, who Caller, id, name string) (api.Snapshot, error) {
	if name != "" && (!validName.MatchString(name) || strings.HasPrefix(name, "snap-")) {
		return api.Snapshot{}, errorf(ErrInvalid, "a snapshot's name is up to 63 letters, digits, and . _ / -, and does not begin with snap-")
	}
	s := &snapshot{About: api.Snapshot{ID: newID("snap"), Name: name, Owner: who.Owner, Created: time.Now().UTC()}}
	if err := n.snapshots.check(who, name); err != nil {
		return api.Snapshot{}, err
	}
	limit, end, err := n.beginSaving(ctx, who, "a snapshot")
	if err != nil {
		return api.Snapshot{}, err
	}
	defer end()
	err = n.capture(ctx, id, s.About.ID, "snapshots", func(ctx context.Context, sb *sandbox) error {
		about := n.describe(sb)
		s.Shape = sb.record().shape
		s.About.Sandbox, s.About.Policy, s.About.Driver, s.About.Image = sb.id, about.Policy, about.Driver, about.Image
		s.About.Size = diskUsage(n.snapshots.dir(s.About.ID))
		if limit > 0 && s.About.Size > limit {
			return noSpace(who, limit, "this snapshot")
		}
		if err := n.gateways.Add(enforce.Spec{ID: s.About.ID, Owner: who.Owner, Parent: sb.id, Snapshot: true}); err != nil {
			return err
		}
		if err := n.snapshots.add(who, s); err != nil {
			return errors.Join(err, n.gateways.Remove(s.About.ID))
		}
		n.audit(sb, who.Actor, "snapshot", s.About.ID)
		return nil
	})
	return s.About, err
}

// Snapshots lists the snapshots that an owner sees, oldest first.
func (n *Node) Snapshots(owner string) []api.Snapshot { return n.snapshots.list(owner) }

// OwnSnapshot returns the id of the snapshot that an owner means.
func (n *Node) OwnSnapshot(owner, text string) (string, error) {
	s, err := n.snapshots.find(owner, text)
	if err != nil {
		return "", err
	}
	return s.About.ID, nil
}

// RemoveSnapshot deletes a snapshot. The sandboxes that came from it run on.
func (n *Node) RemoveSnapshot(actor, name string) error {
	if err := n.enter(); err != nil {
		return err
	}
	defer n.leave()
	s, err := n.snapshots.find("", name)
	if err != nil {
		return err
	}
	s.inUse.Lock()
	defer s.inUse.Unlock()
	id := s.About.ID
	if err := n.snapshots.remove(s); err != nil {
		return err
	}
	n.authorities.prune()
	n.auditOwned(s.About.Owner, actor, "snapshot.remove", id)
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
	spec.Name, spec.From, spec.Policy, spec.Env, spec.Tags, spec.TTL, spec.Idle = "", "", "", nil, nil, nil, 0
	spec.Metadata, spec.Narrow, spec.PauseAfter = nil, nil, 0
	if !reflect.ValueOf(spec).IsZero() {
		return hint.With(errorf(ErrInvalid, "a sandbox keeps the driver, image, mounts, workspace, user, folder, limits and syscall mode of the one that it comes from"),
			"give only --name, --policy, --env, --tag, --ttl and --idle")
	}
	return nil
}

func (n *Node) restore(ctx context.Context, who Caller, spec api.SandboxSpec, l lease) (*sandbox, error) {
	s, err := n.snapshots.find(who.Owner, spec.From)
	if errors.Is(err, ErrNotFound) && slices.Contains(who.Allowance.Snapshots, spec.From) {
		if granted, _ := n.snapshots.find("", spec.From); granted != nil && granted.About.Owner == "" {
			s, err = granted, nil
		}
	}
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(as(ErrConflict, s.unreadable), checkInherited(spec, s.Shape)); err != nil {
		return nil, err
	}
	if spec, err = n.confineCopy(ctx, who, spec, s.About.ID, s.Shape); err != nil {
		return nil, err
	}
	s.inUse.RLock()
	defer s.inUse.RUnlock()
	if s.removed {
		return nil, noSnapshot(spec.From)
	}
	return n.create(ctx, who, newID("sb"), spec, origin{parent: s.About.ID, memory: n.snapshots.dir(s.About.ID), shape: s.Shape}, l)
}

// Fork starts a copy of a sandbox beside it.
func (n *Node) Fork(ctx context.Context, who Caller, id string, spec api.SandboxSpec) (api.Sandbox, error) {
	parent, err := n.find(id)
	if err != nil {
		return api.Sandbox{}, err
	}
	from := origin{parent: parent.id, shape: parent.record().shape}
	if spec.From != "" {
		return api.Sandbox{}, errorf(ErrInvalid, "a fork comes from its parent, not from a snapshot")
	}
	if err := cmp.Or(as(ErrInvalid, checkSpec(spec)), checkInherited(spec, from.shape)); err != nil {
		return api.Sandbox{}, err
	}
	if spec, err = n.confineCopy(ctx, who, spec, parent.id, from.shape); err != nil {
		return api.Sandbox{}, err
	}
	// With no record, the folder is swept at the next start if Weir is killed.
	passing := newID("fork")
	from.memory = n.snapshots.dir(passing)
	if err := n.capture(ctx, parent.id, passing, "forks", func(context.Context, *sandbox) error { return nil }); err != nil {
		return api.Sandbox{}, err
	}
	defer os.RemoveAll(from.memory)
	sb, err := n.create(ctx, who, newID("sb"), spec, from, lease{})
	if err != nil {
		return api.Sandbox{}, err
	}
	return n.describe(sb), nil
}
