package firecracker

// A booted snapshot is a guest that has mounted its image and been told nothing:
// no name, address, certificate or placeholder. A start that finds one restores it.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"github.com/weirproject/weir/pkg/internal/host/diskcache"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// MaxBooted is how many booted snapshots the host keeps. The one that was used longest ago goes first.
const MaxBooted = 8

// bootedDir names a booted snapshot after all that its memory depends on. The host's
// boot is part of that, since a restore needs the same processor and KVM.
func (p *parts) bootedDir(s shape, guest *plan, sizes []int64) (string, error) {
	hostBoot, err := os.ReadFile(bootIDFile)
	if err != nil {
		return "", err
	}
	key := []string{string(hostBoot), guest.args, guest.files.ELF, guest.files.Initramfs, guest.scratch, fmt.Sprint(s, guest.disks)}
	program, err := diskcache.Stamp(p.firecracker)
	if err != nil {
		return "", err
	}
	for _, file := range append([]string{p.firecracker}, guest.disks...) {
		id, err := diskcache.Identity(file)
		if err != nil {
			return "", err
		}
		key = append(key, id)
	}
	return filepath.Join(diskcache.Dir(), "booted", diskcache.Key(append(key, program, fmt.Sprint(sizes))...)), nil
}

func sizesOf(files []string) (sizes []int64, err error) {
	for _, file := range files {
		info, err := os.Stat(file)
		if err != nil {
			return nil, err
		}
		sizes = append(sizes, info.Size())
	}
	return sizes, nil
}

// startBooted restores a booted snapshot. Without one it boots, and has one made for the next start.
func (d *Driver) startBooted(ctx context.Context, p *parts, spec driver.Spec, s shape, guest *plan) (*machine, error) {
	sizes, err := sizesOf(spec.Disks)
	if err != nil {
		return nil, err
	}
	dir, err := p.bootedDir(s, guest, sizes)
	if err != nil {
		return nil, err
	}
	var unusable error
	if diskcache.Use(dir) {
		shared := guest.share(&s)
		shared[stateFile], shared[memoryFile] = filepath.Join(dir, stateFile), filepath.Join(dir, memoryFile)
		m, err := p.restore(ctx, spec, s, shared, filepath.Join(dir, scratchFile))
		if unusable = err; err == nil || ctx.Err() != nil {
			return m, err
		}
	}
	m, err := p.boot(ctx, spec, s, guest, awaitInit)
	if err != nil {
		return nil, err
	}
	spec.Later(func(ctx context.Context) error {
		if unusable != nil {
			d.unbootable.Store(dir, true)
			return errors.Join(fmt.Errorf("a booted snapshot was dropped: %w", unusable), os.RemoveAll(dir))
		}
		// One is made at a time, and one that has failed is not tried again.
		if _, failed := d.unbootable.Load(dir); failed || !d.booting.TryLock() {
			return nil
		}
		defer d.booting.Unlock()
		err := diskcache.Fill(ctx, dir, func(draft string) error {
			diskcache.Keep(filepath.Dir(dir), MaxBooted-1)
			return d.writeBooted(ctx, p, s, guest, sizes, draft)
		})
		if err != nil {
			d.unbootable.Store(dir, true)
			return fmt.Errorf("cannot make a booted snapshot: %w", err)
		}
		return nil
	})
	return m, nil
}

// writeBooted boots a guest that belongs to nobody, with a tap that leads nowhere
// and blank writable disks of these sizes, and saves it in dir.
func (d *Driver) writeBooted(ctx context.Context, p *parts, s shape, guest *plan, sizes []int64, dir string) error {
	// The cache's lock lets one of these run at a time, so all can use one folder.
	spec := driver.Spec{ID: "booted", Dir: filepath.Join(diskcache.Dir(), "booting")}
	defer func() { _ = d.Sweep(spec.Dir) }()
	if err := cmp.Or(d.Sweep(spec.Dir), os.Mkdir(spec.Dir, 0o700), os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	for i, size := range sizes {
		blank := filepath.Join(spec.Dir, writableFile(i))
		if err := cmp.Or(os.WriteFile(blank, nil, 0o600), os.Truncate(blank, size)); err != nil {
			return err
		}
		spec.Disks = append(spec.Disks, blank)
	}
	if s.Network {
		netns, err := loneTap(loneTapName)
		if err != nil {
			return err
		}
		defer netns.Close()
		spec.Network = driver.Network{Namespace: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), netns.Fd()), Tap: loneTapName}
	}
	tracked := *guest
	tracked.trackWrites = true
	m, err := p.boot(ctx, spec, s, &tracked, awaitInit)
	if err != nil {
		return err
	}
	defer m.kill()
	if err := m.warm(ctx); err != nil {
		return err
	}
	v := m.jail.connect(ctx)
	defer v.close()
	// The first difference is all that the guest has written, so its size is not that of the memory.
	_, err = m.saveFiles(ctx, v, dir, models.SnapshotCreateParamsSnapshotTypeDiff)
	return err
}
