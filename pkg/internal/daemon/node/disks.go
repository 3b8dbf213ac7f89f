package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/disk"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
)

const (
	// MaxDisks bounds how many workspaces and volumes a host keeps.
	MaxDisks = 4096
	// maxHistory is how many of its last sandboxes a workspace can be found by.
	maxHistory = 256
	// handOverWait is how long a request waits for a disk that is about to be free.
	handOverWait = 2 * time.Minute
	// savedWorkspace is the folder, within a snapshot's, that holds its workspace.
	savedWorkspace = "workspace"
)

var validVolume = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// sandboxDisk is a sandbox's workspace, or one of its volumes.
type sandboxDisk struct {
	// ID is empty until the sandbox has claimed the disk.
	ID     string `json:"id,omitempty"`
	Volume string `json:"volume,omitempty"`
	Target string `json:"target"`
	// Enlarge is the disk's new size. Its record has that only once the guest has grown the file system.
	Enlarge int64 `json:"enlarge,omitempty"`
}

// workspace returns the id of the workspace, if there is one.
func (s shape) workspace() string {
	if len(s.Disks) > 0 && s.Disks[0].Volume == "" {
		return s.Disks[0].ID
	}
	return ""
}

func (s shape) volumes() (list []api.VolumeMount) {
	for _, d := range s.Disks {
		if d.Volume != "" {
			list = append(list, api.VolumeMount{Name: d.Volume, Target: d.Target})
		}
	}
	return list
}

// planDisks checks what a spec asks for, and lists it: the workspace first.
func (n *Node) planDisks(spec api.SandboxSpec, s *shape) error {
	var errs []error
	checkSize := func(size int64) {
		if size != 0 && (size < disk.MinSize || size > n.cfg.Disks.MaxSize) {
			errs = append(errs, hint.With(fmt.Errorf("a workspace or a volume has between %d and %d MiB", disk.MinSize>>20, n.cfg.Disks.MaxSize>>20),
				"the upper limit is max_size, in the settings' disks block"))
		}
	}
	if w := spec.Workspace; w != nil {
		switch o := w.Origin; {
		case w.ID != "" && o != (api.WorkspaceOrigin{}):
			return errors.New("a workspace that exists keeps its origin")
		case max(len(o.Host), len(o.Path)) > api.MaxOriginPath || len(o.Ignore) > api.MaxOriginIgnore:
			return fmt.Errorf("a workspace's origin is past the limit of %d bytes for its host and its path, or of %d for what it ignores", api.MaxOriginPath, api.MaxOriginIgnore)
		}
		checkSize(w.Size)
		s.Disks, s.Dir = []sandboxDisk{{Target: api.WorkspaceDir}}, cmp.Or(s.Dir, api.WorkspaceDir)
	}
	if len(spec.Volumes) > driver.MaxMounts {
		return fmt.Errorf("%d volumes are past the limit of %d", len(spec.Volumes), driver.MaxMounts)
	}
	for _, v := range spec.Volumes {
		d := sandboxDisk{Volume: v.Name, Target: path.Clean(v.Target)}
		if err := checkVolume(d, s.Disks); err != nil {
			return fmt.Errorf("volume %.80q: %w", v.Name, err)
		}
		checkSize(v.Size)
		s.Disks = append(s.Disks, d)
	}
	for _, m := range spec.Mounts {
		if target := path.Clean(m.Target); slices.ContainsFunc(s.Disks, func(d sandboxDisk) bool { return d.Target == target }) {
			return fmt.Errorf("mount %s:%s: the workspace or a volume has the same target", m.Source, m.Target)
		}
	}
	return cmp.Or(errs...)
}

func checkVolume(d sandboxDisk, others []sandboxDisk) error {
	switch {
	case !validVolume.MatchString(d.Volume) || strings.HasPrefix(d.Volume, string(disk.Volume)+"-"):
		return errors.New("a name is up to 63 letters, digits, and . _ -, and does not begin with vol-")
	case len(d.Target) > api.MaxOriginPath || strings.ContainsRune(d.Target, 0):
		return errors.New("its target is no path")
	case slices.ContainsFunc(others, func(o sandboxDisk) bool { return o.Volume == d.Volume || o.Target == d.Target }):
		return errors.New("its name or its target is given twice")
	case d.Target == api.WorkspaceDir:
		return fmt.Errorf("%s is for a workspace", api.WorkspaceDir)
	case path.IsAbs(d.Target):
		return driver.CheckTarget(d.Target)
	case d.Target != "~" && !strings.HasPrefix(d.Target, "~/"):
		return errors.New("its target must be an absolute path, or begin with ~ for the user's home")
	}
	return nil
}

// claim is a disk that a new sandbox is to have.
type claim struct {
	disk.Record
	fresh   bool
	enlarge int64
}

// claimDisks makes a starting sandbox the writer of its disks, makes those that
// are new, and returns their labels. After an error, destroy releases them.
func (n *Node) claimDisks(ctx context.Context, who Caller, sb *sandbox, spec api.SandboxSpec, from origin) (labels []string, err error) {
	rec, store := sb.record(), n.machines.disks()
	if len(rec.Disks) == 0 {
		return nil, nil
	}
	var claims []claim
	err = n.changeDisks(ctx, func(all []disk.Record) (err error) {
		if claims, err = n.chooseDisks(who, all, rec, spec, from); err != nil {
			return err
		}
		for _, c := range claims {
			if err := store.Put(c.Record); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	claimed := slices.Clone(rec.Disks)
	for i, c := range claims {
		claimed[i].ID, claimed[i].Enlarge, labels = c.ID, c.enlarge, append(labels, c.Labels...)
		switch {
		case c.fresh && from.memory != "":
			err = store.Import(filepath.Join(from.memory, savedWorkspace), c.ID)
		case c.fresh:
			err = store.Format(ctx, c.Record)
		}
		// A helper does without the space: on a full host, it is how the work gets out.
		if err == nil {
			if err = store.Reserve(c.ID, c.enlarge); errors.Is(err, disk.ErrNoSpace) && rec.Helper {
				err = nil
			} else if errors.Is(err, disk.ErrNoSpace) {
				err = hint.With(as(ErrConflict, err), "free some space (see `weir workspace ls` and `weir volume ls`), or give a new one a smaller size")
			}
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c, err)
		}
	}
	return labels, n.save(sb, func(r *record) { r.Disks = claimed })
}

// chooseDisks returns the records of rec's disks as they are to be stored.
func (n *Node) chooseDisks(who Caller, all []disk.Record, rec record, spec api.SandboxSpec, from origin) (claims []claim, err error) {
	now, vm := time.Now().UTC(), drivers.Capabilities(rec.Driver).VM
	for _, d := range rec.Disks {
		var c claim
		var size int64
		switch {
		case d.Volume != "":
			size = spec.Volumes[slices.IndexFunc(spec.Volumes, func(v api.VolumeMount) bool { return v.Name == d.Volume })].Size
			if c.Record, err = findVolume(all, rec.Owner, d.Volume); err != nil {
				c = claim{Record: disk.Record{ID: newID(string(disk.Volume)), Name: d.Volume}, fresh: true}
			}
		case from.memory != "":
			c = claim{Record: disk.Exported(filepath.Join(from.memory, savedWorkspace), newID(string(disk.Workspace))), fresh: true}
			c.Writer, c.History, c.Complete = disk.Writer{}, nil, false
		case spec.Workspace.ID != "":
			if c.Record, err = n.findWorkspace(all, rec.Owner, spec.Workspace.ID); err != nil {
				return nil, err
			}
			size = spec.Workspace.Size
		default:
			c, size = claim{Record: disk.Record{ID: newID(string(disk.Workspace)), Origin: spec.Workspace.Origin}, fresh: true}, spec.Workspace.Size
		}
		if err := cmp.Or(as(ErrConflict, c.Unreadable), n.checkFree(c.Record)); err != nil {
			return nil, err
		}
		if c.Untrusted && !vm {
			return nil, hint.With(errorf(ErrConflict, "%s has been in a microVM, so the %s driver refuses it: the host mounts no file system that a guest could have forged", c, rec.Driver),
				"use --driver %s", drivers.Default)
		}
		if c.fresh {
			c.Owner, c.Created, c.Driver, c.Size = rec.Owner, now, rec.Driver, disk.RoundSize(cmp.Or(c.Size, size, n.cfg.Disks.Size))
		} else if size > c.Size {
			c.enlarge = disk.RoundSize(size)
		}
		if vm {
			c.Untrusted, c.Driver = true, rec.Driver
		}
		c.Writer = n.machines.writer(rec)
		claims = append(claims, c)
	}
	if rec.Helper {
		return claims, nil
	}
	return claims, n.checkQuota(who, all, claims)
}

// checkQuota holds new claims to the caller's quota, and to the host's.
func (n *Node) checkQuota(who Caller, all []disk.Record, claims []claim) error {
	var taken, asked int64
	for _, c := range claims {
		asked += max(c.Size, c.enlarge)
	}
	others := slices.DeleteFunc(slices.Clone(all), func(r disk.Record) bool {
		return slices.ContainsFunc(claims, func(c claim) bool { return c.ID == r.ID })
	})
	if err := n.checkOwnQuota(who, others, len(claims), asked); err != nil {
		return err
	}
	for _, r := range others {
		taken += n.spaceOf(r)
	}
	const remedy = "`weir workspace ls` and `weir volume ls` show what could be removed"
	if len(claims)+len(others) > MaxDisks {
		return hint.With(errorf(ErrConflict, "there are %d workspaces and volumes already, which is the limit", MaxDisks), remedy)
	}
	if total := n.cfg.Disks.Total; taken+asked > total {
		return hint.With(errorf(ErrConflict, "workspaces and volumes take %d MiB of their quota of %d MiB, and this sandbox needs %d MiB", taken>>20, total>>20, asked>>20),
			remedy+"; or raise total, in the settings' disks block")
	}
	return nil
}

// keepDisks notes that a sandbox has started with its disks, which from then
// on outlive it. A workspace that waits for its first copy does not yet.
func (n *Node) keepDisks(sb *sandbox, actor string, spec api.SandboxSpec) error {
	rec := sb.record()
	if rec.Helper {
		return nil
	}
	for _, d := range rec.Disks {
		var kept disk.Record
		action := "attach"
		err := n.machines.disks().Update(d.ID, func(r *disk.Record) error {
			if !r.Complete {
				action = "create"
			}
			r.Driver, r.Image, r.LastUsed, r.Size = rec.Driver, rec.imageName(), time.Now().UTC(), max(r.Size, d.Enlarge)
			r.Complete = d.Volume != "" || spec.Workspace == nil || spec.Workspace.Origin == api.WorkspaceOrigin{}
			if d.Volume == "" {
				r.History = append(r.History[max(0, len(r.History)+1-maxHistory):], disk.Use{Sandbox: sb.id, Name: rec.Name, Since: r.LastUsed})
			}
			kept = *r
			return nil
		})
		if err != nil {
			return err
		}
		n.note(sb, actor, kept.Kind().Noun()+"."+action, diskDetail(kept))
	}
	return nil
}

// diskDetail describes a disk in a control record.
func diskDetail(r disk.Record) string {
	detail := fmt.Sprintf("%s, %d MiB", cmp.Or(r.Name, r.ID), r.Size>>20)
	if r.Origin.Path != "" {
		detail += fmt.Sprintf(", from %.300q", r.Origin.Host+":"+r.Origin.Path)
	}
	if len(r.Labels) > 0 {
		detail += ", labelled " + strings.Join(r.Labels, " ")
	}
	return detail
}
