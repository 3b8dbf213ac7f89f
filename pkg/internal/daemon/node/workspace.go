package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/lookup"
	"github.com/weirproject/weir/pkg/internal/host/disk"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// findWorkspace takes a workspace's id, the id or name of a sandbox that has or
// had it, or the start of either id. A name means the last sandbox that bore it.
func (n *Node) findWorkspace(all []disk.Record, owner, text string) (disk.Record, error) {
	search := lookup.Search{Kind: "workspace or sandbox", Text: text}
	byID := map[string]disk.Record{}
	var uses []disk.Use
	for _, r := range all {
		if r.Kind() == disk.Workspace && Sees(owner, r.Owner) {
			byID[r.ID], uses = r, append(uses, r.History...)
			search.Add(r.ID, "")
			for _, use := range r.History {
				byID[use.Sandbox] = r
			}
		}
	}
	slices.SortFunc(uses, func(a, b disk.Use) int { return a.Since.Compare(b.Since) })
	for _, use := range uses {
		search.Add(use.Sandbox, nameFor(owner, byID[use.Sandbox].Owner, use.Name))
	}
	for _, sb := range n.allSandboxes() {
		if rec := sb.record(); Sees(owner, sb.owner) && sb.visible() && !rec.Helper {
			search.Add(sb.id, nameFor(owner, sb.owner, rec.Name))
		}
	}
	id, err := search.ID()
	r, found := byID[id]
	switch {
	case err != nil || found:
		return r, as(ErrInvalid, err)
	case id != "":
		err = errorf(ErrNotFound, "sandbox %s has no workspace", id)
	default:
		err = errorf(ErrNotFound, "there is no workspace %q, nor one of a sandbox with that id or name", text)
	}
	return r, hint.With(err, "`weir workspace ls` lists them")
}

// findVolume takes a name or an id.
func findVolume(all []disk.Record, owner, text string) (disk.Record, error) {
	for _, r := range all {
		if r.Kind() == disk.Volume && (r.Name == text && r.Owner == owner || r.ID == text && Sees(owner, r.Owner)) {
			return r, nil
		}
	}
	return disk.Record{}, hint.With(errorf(ErrNotFound, "there is no volume %q", text), "`weir volume ls` lists them")
}

func (n *Node) findDisk(all []disk.Record, owner string, kind disk.Kind, text string) (disk.Record, error) {
	if kind == disk.Volume {
		return findVolume(all, owner, text)
	}
	return n.findWorkspace(all, owner, text)
}

// OwnDisk returns the id of the workspace or the volume that an owner means.
func (n *Node) OwnDisk(owner string, kind disk.Kind, text string) (string, error) {
	all, err := n.listDisks()
	if err != nil {
		return "", err
	}
	r, err := n.findDisk(all, owner, kind, text)
	return r.ID, err
}

func (n *Node) workspaceRecord(text string) (disk.Record, error) {
	all, err := n.listDisks()
	if err != nil {
		return disk.Record{}, err
	}
	return n.findWorkspace(all, "", text)
}

func (n *Node) describeDisk(r disk.Record) api.Workspace {
	w := api.Workspace{
		ID: r.ID, Owner: r.Owner, State: api.DiskKept, Origin: r.Origin, Driver: r.Driver, Image: r.Image, Labels: r.Labels,
		Size: r.Size, Used: n.machines.disks().Used(r.ID), Created: r.Created, LastUsed: r.LastUsed,
	}
	if r.InUse() && !r.Writer.Helper {
		w.State, w.Sandbox = api.DiskInUse, r.Writer.Sandbox
	}
	if r.Unreadable != nil {
		w.State, w.Problem = api.DiskFailed, r.Unreadable.Error()
	} else if !r.Complete {
		w.State = api.DiskIncomplete
	}
	for _, use := range r.History {
		w.Name, w.Sandboxes = cmp.Or(use.Name, w.Name), append(w.Sandboxes, use.Sandbox)
	}
	return w
}

// Workspace describes one workspace.
func (n *Node) Workspace(text string) (api.Workspace, error) {
	r, err := n.workspaceRecord(text)
	if err != nil {
		return api.Workspace{}, err
	}
	return n.describeDisk(r), nil
}

// Workspaces describes the workspaces that an owner sees, oldest first.
func (n *Node) Workspaces(owner string) ([]api.Workspace, error) {
	list := []api.Workspace{}
	all, err := n.listDisks()
	for _, r := range all {
		if r.Kind() == disk.Workspace && Sees(owner, r.Owner) {
			r.Origin.Ignore = ""
			list = append(list, n.describeDisk(r))
		}
	}
	return list, err
}

// Volumes describes the volumes that an owner sees, oldest first.
func (n *Node) Volumes(owner string) ([]api.Volume, error) {
	list := []api.Volume{}
	all, err := n.listDisks()
	for _, r := range all {
		if r.Kind() == disk.Volume && Sees(owner, r.Owner) {
			d := n.describeDisk(r)
			list = append(list, api.Volume{
				ID: d.ID, Name: r.Name, Owner: r.Owner, State: d.State, Problem: d.Problem, Sandbox: d.Sandbox, Driver: d.Driver,
				Labels: d.Labels, Size: d.Size, Used: d.Used, Created: d.Created, LastUsed: d.LastUsed,
			})
		}
	}
	return list, err
}

// OpenWorkspace returns a workspace whose Sandbox can run commands in it, until
// release. If no sandbox has it, that is a helper: a sandbox with no policy,
// credentials or network, which requests share and which ends with the last.
func (n *Node) OpenWorkspace(ctx context.Context, who Caller, text string) (w api.Workspace, release func(), err error) {
	var r disk.Record
	var sb *sandbox
	err = awaitHandOver(ctx, func() (err error) {
		if r, err = n.workspaceRecord(text); err != nil || r.Unreadable != nil {
			return cmp.Or(err, as(ErrConflict, r.Unreadable))
		}
		if !r.InUse() {
			sb, err = n.startHelper(ctx, who, r)
			return err
		}
		if sb = n.ownWriter(r.Writer); sb != nil && Sees(who.Owner, sb.owner) && sb.visible() && sb.open() {
			return nil
		}
		return n.checkFree(r)
	})
	if err != nil {
		return w, nil, n.unlessStopping(ctx, err)
	}
	w = n.describeDisk(r)
	w.Sandbox = sb.id
	return w, sync.OnceFunc(func() {
		if sb.close() {
			n.background(func() { n.discard(sb, "the workspace was closed") })
		}
	}), nil
}

// open counts one more request that uses a helper, unless the last has left it.
// The request that starts a helper is not counted.
func (sb *sandbox) open() bool {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.rec.Helper && sb.sharers < 0 {
		return false
	}
	sb.sharers++
	return true
}

// close undoes open, and says whether the sandbox is a helper that nobody needs.
func (sb *sandbox) close() bool {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.sharers--
	return sb.rec.Helper && sb.sharers < 0
}

func (n *Node) startHelper(ctx context.Context, who Caller, r disk.Record) (*sandbox, error) {
	id := newID("sb")
	spec := api.SandboxSpec{Driver: r.Driver, Image: r.Image, Workspace: &api.WorkspaceSpec{ID: r.ID}, TTL: new(api.Duration), Syscalls: api.SyscallsOff}
	if who.Developer() && !n.strongEnough(spec.Driver) {
		spec.Driver = n.cfg.Driver
	}
	s, err := n.shapeOf(ctx, who, id, spec)
	if errors.Is(err, ErrInvalid) { // its image has been removed since, or is another owner's
		spec.Image = shape{Driver: spec.Driver}.imageName()
		s, err = n.shapeOf(ctx, who, id, spec)
	}
	if err != nil {
		return nil, err
	}
	s.Helper, s.User = true, ""
	return n.create(ctx, who, id, spec, origin{shape: s}, lease{Leased: true})
}

// CompleteWorkspace writes a workspace's first copy to disk, and from then on keeps it.
func (n *Node) CompleteWorkspace(ctx context.Context, actor, text string) (api.Workspace, error) {
	r, err := n.workspaceRecord(text)
	if err != nil || r.Complete {
		return n.describeDisk(r), err
	}
	sb := n.ownWriter(r.Writer)
	if sb == nil {
		return api.Workspace{}, cmp.Or(as(ErrConflict, r.Unreadable), n.checkFree(r))
	}
	err = n.withLock(ctx, sb, func(ctx context.Context) error {
		if sb.record().State == api.StateRunning {
			if err := initclient.New(sb.currentMachine().Dial).Flush(ctx); err != nil {
				return err
			}
		}
		r.Complete = true
		return n.machines.disks().Update(r.ID, func(r *disk.Record) error { r.Complete = true; return nil })
	})
	if err != nil {
		return api.Workspace{}, err
	}
	n.note(sb, actor, "workspace.complete", r.ID)
	return n.describeDisk(r), nil
}

// changeFreeDisk changes a disk that no sandbox has, and logs that.
func (n *Node) changeFreeDisk(ctx context.Context, actor string, kind disk.Kind, text, action string, change func(disk.Record) (detail string, err error)) error {
	if err := n.enter(); err != nil {
		return err
	}
	defer n.leave()
	var detail, owner string
	err := n.changeDisks(ctx, func(all []disk.Record) error {
		r, err := n.findDisk(all, "", kind, text)
		if err = cmp.Or(err, n.checkFree(r)); err == nil {
			owner = r.Owner
			detail, err = change(r)
		}
		return err
	})
	if err == nil {
		n.auditOwned(owner, actor, kind.Noun()+"."+action, detail)
	}
	return err
}

// RemoveDisk deletes a workspace or a volume that no sandbox has.
func (n *Node) RemoveDisk(ctx context.Context, actor string, kind disk.Kind, text string) error {
	return n.changeFreeDisk(ctx, actor, kind, text, "remove", func(r disk.Record) (string, error) {
		return diskDetail(r), n.machines.disks().Remove(r.ID)
	})
}

// UnlabelDisk takes a label off a workspace or a volume that no sandbox has.
func (n *Node) UnlabelDisk(ctx context.Context, actor string, kind disk.Kind, text, label string) error {
	return n.changeFreeDisk(ctx, actor, kind, text, "unlabel", func(r disk.Record) (string, error) {
		i := slices.Index(r.Labels, label)
		if i < 0 {
			return "", errorf(ErrNotFound, "%s has no label %q", r, label)
		}
		r.Labels = slices.Delete(r.Labels, i, i+1)
		return cmp.Or(r.Name, r.ID) + ": " + label, n.machines.disks().Put(r)
	})
}
