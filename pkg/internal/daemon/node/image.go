package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
	"github.com/weirproject/weir/pkg/internal/host/image"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// Each method on images takes their owner, who is empty for the operator. See image.Store.For.

// sudoScratch is the default scratch space of a microVM that is meant to install things. Its file is sparse.
const sudoScratch = 8 << 30

func (s shape) defaultScratch() int64 {
	if s.Sudo && drivers.Capabilities(s.Driver).VM {
		return sudoScratch
	}
	return driver.DefaultScratch
}

// useImage fills in what the image says, for the sandbox with that id.
func (m *machines) useImage(owner, ref, id string, s *shape) error {
	img, err := image.Open("").For(owner).Use(ref, machineDir(m.dir, s.Driver, id))
	if err != nil {
		return as(ErrInvalid, err)
	}
	s.Image, s.ImageEnv, s.Entrypoint, s.Cmd, s.ImageLabels = img.Root, img.Env, img.Entrypoint, img.Cmd, img.Labels
	s.User, s.Dir = cmp.Or(s.User, img.User), cmp.Or(s.Dir, img.WorkingDir)
	switch {
	case !s.Sudo:
	case drivers.Capabilities(s.Driver).VM:
		s.Limits.Scratch = cmp.Or(s.Limits.Scratch, s.defaultScratch())
	case s.imageName() == driver.HostImage:
		s.Image.Packages, err = image.HostPackagesDisk(context.Background())
	}
	return err
}

// Images lists the images that an owner may use.
func (n *Node) Images(owner string) ([]api.Image, error) {
	return image.Open("").For(owner).Describe()
}

// RemoveImage forgets one of an owner's images.
func (n *Node) RemoveImage(ctx context.Context, actor, owner, ref string) error {
	err := image.Open("").For(owner).Remove(ctx, ref)
	if errors.Is(err, image.ErrNotFound) {
		return as(ErrNotFound, err)
	} else if err == nil {
		n.auditOwned(owner, actor, "image.remove", ref)
	}
	return err
}

// PullImage fetches an image from a registry.
func (n *Node) PullImage(ctx context.Context, who Caller, spec api.PullSpec, progress image.Progress) (api.Image, error) {
	if who.Developer() && (spec.PlainHTTP || !image.Within(spec.Reference, who.Allowance.Registries)) {
		return api.Image{}, hint.With(errorf(ErrForbidden, "%s may pull only with TLS, and from these registries: %s",
			who.Owner, cmp.Or(strings.Join(who.Allowance.Registries, ", "), "none")), "the operator can pull the image, or grant its registry")
	}
	limit, end, err := n.beginSaving(ctx, who, "an image")
	if err != nil {
		return api.Image{}, err
	}
	defer end()
	img, err := image.Open("").For(who.Owner).UpTo(limit).Pull(ctx, spec.Reference, image.Options{Name: spec.Name, PlainHTTP: spec.PlainHTTP, Progress: progress})
	if err != nil {
		return api.Image{}, n.unlessStopping(ctx, as(ErrInvalid, err))
	}
	n.auditOwned(who.Owner, who.Actor, "image.pull", img.Source)
	return img.Describe(), nil
}

// CommitImage saves a sandbox's root as an image. The sandbox runs on meanwhile.
func (n *Node) CommitImage(ctx context.Context, who Caller, id, name string, progress image.Progress) (api.ImageProgress, error) {
	sb, err := n.find(id)
	if err != nil {
		return api.ImageProgress{}, err
	}
	rec := sb.record()
	if rec.Link != nil || rec.imageName() == driver.HostImage {
		return api.ImageProgress{}, hint.With(errorf(ErrConflict, "sandbox %s has no image of its own to save: it runs on its host's programs", sb.id),
			"prepare one that was made with --image %s, or with a pulled image", image.Base)
	}
	if err := image.CheckName(name); err != nil {
		return api.ImageProgress{}, as(ErrInvalid, err)
	}
	limit, err := rec.rootLimit(ctx)
	if err != nil {
		return api.ImageProgress{}, err
	}
	space, end, err := n.beginSaving(ctx, who, "an image")
	if err != nil {
		return api.ImageProgress{}, err
	}
	defer end()
	machine, err := n.use(ctx, sb, who.Actor)
	if err != nil {
		return api.ImageProgress{}, err
	}
	defer sb.set(func() { sb.users, sb.lastUsed = sb.users-1, time.Now() })
	root, err := initclient.New(machine.Dial).Export(ctx)
	if err != nil {
		return api.ImageProgress{}, sb.explain(ctx, err)
	}
	defer root.Close()

	img, leftOut, err := image.Open("").For(who.Owner).UpTo(space).Commit(ctx, image.Commit{
		Image: rec.asImage(name), Root: root, Limit: limit, Progress: progress,
		Private: func() (image.Private, error) { return n.privateOf(ctx, sb) },
	})
	if err != nil {
		return api.ImageProgress{}, n.unlessStopping(ctx, as(ErrConflict, fmt.Errorf("cannot commit sandbox %s: %w", sb.id, err)))
	}
	n.note(sb, who.Actor, "image.commit", name)
	result := api.ImageProgress{Image: new(img.Describe()), LeftOutCount: len(leftOut)}
	for _, path := range leftOut[:min(len(leftOut), api.MaxLeftOut)] {
		result.LeftOut = append(result.LeftOut, initclient.Printable(path, 500))
	}
	return result, nil
}

// rootLimit bounds what an honest guest can send as its root, with room for an archive's headers.
func (r record) rootLimit(ctx context.Context) (limit int64, err error) {
	source := cmp.Or(r.Image.Disk, r.Image.Dir)
	if r.imageName() == image.Base {
		source, err = image.BaseDisk(ctx) // the guest's own may have left the cache
	}
	return 2 * (diskUsage(source) + cmp.Or(r.Limits.Scratch, driver.DefaultScratch)), err
}

// asImage has the sandbox's settings, but not its --env, which may be confidential.
func (r record) asImage(name string) image.Image {
	img := image.Image{Name: name, Source: r.ID, Env: r.ImageEnv, User: r.User, Entrypoint: r.Entrypoint, Cmd: r.Cmd}
	if !strings.HasPrefix(r.Dir+"/", api.WorkspaceDir+"/") {
		img.WorkingDir = r.Dir
	}
	return img
}

// privateOf is asked after a guest has sent its files, so that it covers all that they can hold.
func (n *Node) privateOf(ctx context.Context, sb *sandbox) (image.Private, error) {
	placeholders, err := n.gateways.Placeholders(ctx, sb.id)
	if err != nil {
		return image.Private{}, err
	}
	enforced, err := n.gateways.Describe(ctx, sb.id)
	return image.Private{CA: n.authorities.rootFor(sb), Placeholders: placeholders, Labels: enforced.Labels}, err
}
