package firecracker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/image"
)

// A snapshot is a folder with these files, the scratch disk, and links to the
// read-only disks. The manifest is written last.
const (
	snapshotVersion = 1
	manifestFile    = "manifest.json"
	stateFile       = "state"
	memoryFile      = "memory"
	// newPrefix marks what the VMM is writing: it may run from an older memoryFile.
	newPrefix = "new-"

	snapshotTimeout = 30 * time.Minute
)

var savedFiles = []string{stateFile, memoryFile, scratchFile}

type manifest struct {
	Version int `json:"version"`
	shape
	Files map[string]digest `json:"files"`
}

// Snapshot implements driver.Machine. After an error, dir is empty again and
// the machine is as it was.
func (m *machine) Snapshot(ctx context.Context, dir string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := context.Cause(ctx); err != nil {
		return err
	}
	// Firecracker cannot be interrupted, and must not be left half-way.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), snapshotTimeout)
	defer cancel()
	v := m.jail.connect(ctx)
	defer v.close()

	wasHalted := m.stopped || m.saved
	err := m.setStopped(false)
	if err == nil {
		err = m.save(ctx, v, dir)
	}
	if err == nil {
		return nil
	}
	for _, name := range slices.Concat(savedFiles, m.jail.Disks) {
		_ = os.Remove(filepath.Join(dir, name))
	}
	if !wasHalted && m.Err() == nil {
		err = errors.Join(err, m.unfreeze(ctx, v))
	}
	return fmt.Errorf("cannot take a snapshot: %w", cmp.Or(m.Err(), err))
}

// saveFiles pauses the guest, and writes its state, memory and scratch disk into dir.
func (m *machine) saveFiles(ctx context.Context, v *vmm, dir, kind string) (map[string]digest, error) {
	j := m.jail
	sources := map[string]string{stateFile: newPrefix + stateFile, memoryFile: newPrefix + memoryFile, scratchFile: scratchFile}
	defer func() {
		_ = os.Remove(j.path(sources[stateFile]))
		_ = os.Remove(j.path(sources[memoryFile]))
	}()
	if _, err := v.PatchVM(ctx, &models.VM{State: new(models.VMStatePaused)}); err != nil {
		return nil, fault(err)
	}
	params := &models.SnapshotCreateParams{SnapshotType: kind, SnapshotPath: new(sources[stateFile]), MemFilePath: new(sources[memoryFile])}
	if _, err := v.CreateSnapshot(ctx, params); err != nil {
		return nil, fault(err)
	}
	m.saved = true

	// These are copied, not moved, so that the VMM has no hold on what others run from.
	digests := map[string]digest{}
	for name, source := range sources {
		d, err := copyFile(j.path(source), filepath.Join(dir, name), 0o444)
		if err == nil {
			err = diskcache.Sync(filepath.Join(dir, name))
		}
		if err != nil {
			return nil, err
		}
		digests[name] = d
	}
	return digests, nil
}

func (m *machine) save(ctx context.Context, v *vmm, dir string) error {
	j := m.jail
	digests, err := m.saveFiles(ctx, v, dir, models.SnapshotCreateParamsSnapshotTypeFull)
	if err != nil {
		return err
	}
	for _, name := range j.Disks {
		if err := linkOrCopy(j.path(name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	data, err := json.Marshal(manifest{snapshotVersion, j.shape, digests})
	if err != nil {
		return err
	}
	// The files can be read by any VMM that is given a link, so the folder guards them.
	if err := os.Chmod(dir, 0o700); err != nil {
		return err
	}
	return diskcache.WriteFile(filepath.Join(dir, manifestFile), data)
}

// Restore implements driver.Driver. The image, the mounts and the limits are
// the snapshot's, whatever the spec says. Machines restored from one snapshot
// share its memory until they write to it.
func (d *Driver) Restore(ctx context.Context, spec driver.Spec, snapshot string) (driver.Machine, error) {
	spec.Mounts = nil
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	p, err := d.findVMM()
	if err != nil {
		return nil, err
	}
	record, err := d.verify(snapshot)
	if err != nil {
		return nil, hint.With(fmt.Errorf("the snapshot in %s is corrupt: %w", snapshot, err), "remove it, and start a new sandbox")
	}
	if record.Network != (spec.Network.Tap != "") {
		return nil, errors.New("a microVM cannot gain or lose its network interface in a restore")
	}
	if record.Writable != len(spec.Disks) {
		return nil, errors.New("a microVM cannot gain or lose a workspace or a volume in a restore")
	}
	shared := map[string]string{}
	for _, name := range append([]string{stateFile, memoryFile}, record.Disks...) {
		shared[name] = filepath.Join(snapshot, name)
	}
	spec.Phases.End("disks")
	m, err := p.restore(ctx, spec, record.shape, shared, filepath.Join(snapshot, scratchFile))
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (p *parts) restore(ctx context.Context, spec driver.Spec, s shape, shared map[string]string, scratch string) (*machine, error) {
	m, err := p.run(ctx, spec, s, shared, scratch, func(ctx context.Context, m *machine, v *vmm) error {
		if err := v.load(ctx, spec.Network.Tap); err != nil {
			return hint.With(err, "a snapshot needs the kind of CPU, and a Firecracker of the snapshot format, that it was taken with")
		}
		spec.Phases.End("load")
		return awaitInit(ctx, m)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot restore the microVM: %w", err)
	}
	return m, nil
}

var diskName = regexp.MustCompile(`^disk\d+$`)

func parseManifest(data []byte) (*manifest, error) {
	var record manifest
	if err := json.Unmarshal(data, &record); err != nil {
		return nil, fmt.Errorf("%s: %w", manifestFile, err)
	}
	if record.Version != snapshotVersion {
		return nil, fmt.Errorf("it has version %d, and this Weir knows %d", record.Version, snapshotVersion)
	}
	if record.CPUs < 1 || record.CPUs > MaxCPUs || record.Memory < MinMemory || record.Memory != record.Files[memoryFile].Size ||
		len(record.Disks) == 0 || slices.ContainsFunc(record.Disks, func(name string) bool { return !diskName.MatchString(name) }) {
		return nil, fmt.Errorf("%s describes no machine", manifestFile)
	}
	return &record, nil
}

// verify reads a snapshot whole the first time, and again when it has changed,
// so that starts from a template do not pay for it.
func (d *Driver) verify(dir string) (*manifest, error) {
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return nil, err
	}
	record, err := parseManifest(data)
	if err != nil {
		return nil, err
	}
	for _, name := range record.Disks {
		if err := image.CheckDisk(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	stamp := string(data)
	for _, name := range savedFiles {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		stamp += fmt.Sprint(" ", info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano())
	}
	if known, _ := d.verified.Load(dir); known == diskcache.Key(stamp) {
		return record, nil
	}
	for _, name := range savedFiles {
		got, err := scan(filepath.Join(dir, name), func([]byte, int64) error { return nil })
		if err != nil {
			return nil, err
		}
		if got != record.Files[name] {
			return nil, fmt.Errorf("its file %q does not match its checksum", name)
		}
	}
	d.verified.Range(func(other, _ any) bool {
		if _, err := os.Stat(other.(string)); err != nil {
			d.verified.Delete(other)
		}
		return true
	})
	d.verified.Store(dir, diskcache.Key(stamp))
	return record, nil
}
