package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/guestkernel"
	"github.com/weirproject/weir/pkg/internal/host/image"
)

// Files in the jail's root.
const (
	kernelFile    = "vmlinux"
	initramfsFile = "initramfs"
	scratchFile   = "scratch"
)

const (
	// KernelArgs make a panic end the VMM, and skip hardware that is not there.
	KernelArgs = "console=ttyS0 quiet reboot=k panic=-1 pci=off swiotlb=noforce cryptomgr.notests " +
		"i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd i8042.nokbd"
	// writebackArgs have a guest write a page to its disk within three seconds, not thirty-five.
	writebackArgs = " sysctl.vm.dirty_expire_centisecs=200 sysctl.vm.dirty_writeback_centisecs=100"
	// maxKernelArgs leaves room, in the kernel's 2048 bytes, for what Firecracker adds.
	maxKernelArgs = 1400
	guestCID      = 3
)

// plan is a guest's files and command line.
type plan struct {
	files guestkernel.Boot
	args  string
	// disks are read-only: the image, and then the mounts.
	disks   []string
	scratch string
	// trackWrites has KVM note which pages the guest writes.
	trackWrites bool
}

// Start implements driver.Driver.
func (d *Driver) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	s, err := shapeOf(spec)
	if err != nil {
		return nil, err
	}
	p, err := d.findAll()
	if err != nil {
		return nil, err
	}
	guest, err := p.plan(ctx, spec)
	if err != nil {
		return nil, err
	}
	spec.Phases.End("disks")
	var m *machine
	// A mount is a copy of a folder as it is now, which the next start may not share.
	if d.config.AlwaysBoot || spec.Later == nil || len(spec.Mounts) > 0 {
		m, err = p.boot(ctx, spec, s, guest, awaitInit)
	} else {
		m, err = d.startBooted(ctx, p, spec, s, guest)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

func awaitInit(ctx context.Context, m *machine) error { return m.await(ctx, m.ping) }

func shapeOf(spec driver.Spec) (shape, error) {
	s := shape{
		CPUs:    cmp.Or(spec.Limits.CPUs, DefaultCPUs),
		Memory:  cmp.Or(spec.Limits.Memory, DefaultMemory) &^ (1<<20 - 1),
		Network: spec.Network.Tap != "", Writable: len(spec.Disks),
	}
	switch {
	case s.CPUs > MaxCPUs:
		return s, fmt.Errorf("a microVM has at most %d CPUs", MaxCPUs)
	case s.Memory < MinMemory:
		return s, fmt.Errorf("a microVM needs at least %d MiB of memory", MinMemory>>20)
	}
	return s, spec.Validate()
}

func (p *parts) plan(ctx context.Context, spec driver.Spec) (*plan, error) {
	files, err := p.kernel.Prepare(ctx, p.init, spec.Sudo)
	if err != nil {
		return nil, err
	}
	guest := &plan{files: files, args: KernelArgs}
	private := append(slices.Clip(spec.Private), spec.Dir)
	if err := guest.addImage(ctx, spec.Image, private); err != nil {
		return nil, err
	}
	// A mount must come after the one that it lies in.
	mounts := slices.SortedFunc(slices.Values(spec.Mounts), func(a, b driver.Mount) int {
		return cmp.Compare(filepath.Clean(a.Target), filepath.Clean(b.Target))
	})
	for _, mount := range mounts {
		info, err := os.Stat(mount.Source)
		if err != nil {
			return nil, err
		}
		disk, err := image.Disk(ctx, mount.Source, api.GuestUID, private...)
		if err != nil {
			return nil, fmt.Errorf("mount %s: %w", mount.Source, err)
		}
		guest.mount(disk, api.BootMount{Target: mount.Target, Folder: info.IsDir()})
	}
	if len(guest.disks)-1+len(spec.Disks) > MaxMounts {
		return nil, fmt.Errorf("a microVM has at most %d mounts, volumes and workspaces, of which the image takes %d", MaxMounts, len(guest.disks)-1-len(mounts))
	}
	if len(spec.Disks) > 0 {
		guest.args += writebackArgs + strings.Repeat(" "+api.BootDisk, len(spec.Disks))
	}
	if len(guest.args) > maxKernelArgs {
		return nil, fmt.Errorf("the mounts' targets are too long: together they may take about %d bytes", maxKernelArgs-len(KernelArgs))
	}
	for _, disk := range guest.disks {
		if err := image.CheckDisk(disk); err != nil {
			return nil, hint.With(err, "remove that file, and pull or import the image again if it was one")
		}
	}

	size := cmp.Or(spec.Limits.Scratch, driver.DefaultScratch)
	guest.scratch = filepath.Join(diskcache.Dir(), "disks", "scratch-"+diskcache.Key(fmt.Sprint(size)))
	return guest, diskcache.Fill(ctx, guest.scratch, func(path string) error { return p.writeScratch(ctx, path, size) })
}

func (g *plan) addImage(ctx context.Context, root driver.Image, private []string) (err error) {
	var disk string
	var parts map[string]string
	switch {
	case root.Disk != "":
		disk = root.Disk
	case root.Dir != "":
		disk, err = image.Disk(ctx, root.Dir, image.KeepOwners)
	case cmp.Or(root.Ref, image.Default()) == driver.HostImage:
		disk, parts, err = image.HostDisks(ctx, private)
	default:
		disk, err = image.BaseDisk(ctx)
	}
	g.disks = []string{disk}
	for path, part := range parts {
		g.mount(part, api.BootMount{Target: path, Folder: true})
	}
	return err
}

func (g *plan) mount(disk string, at api.BootMount) {
	g.disks = append(g.disks, disk)
	g.args += " " + at.String()
}

// share gives the read-only disks their names in the jail, and notes those in s.
func (g *plan) share(s *shape) map[string]string {
	shared := map[string]string{}
	s.Disks = nil
	for i, disk := range g.disks {
		name := fmt.Sprint("disk", i)
		shared[name], s.Disks = disk, append(s.Disks, name)
	}
	return shared
}

// writeScratch makes an empty, sparse file system. It needs no journal, since
// it dies with the guest.
func (p *parts) writeScratch(ctx context.Context, path string, size int64) error {
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size)); err != nil {
		return fmt.Errorf("cannot make a scratch disk of %d bytes: %w", size, err)
	}
	out, err := exec.CommandContext(ctx, p.mkfsExt4, "-q", "-F", "-m0", "-b4096", "-i8192",
		"-O", "^has_journal,^resize_inode,sparse_super2", "-E", "lazy_itable_init=1,num_backup_sb=0", path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("cannot make a scratch disk: mkfs.ext4: %w: %.500s", err, strings.TrimSpace(string(out)))
	}
	return nil
}

// boot starts a kernel, and returns when ready does.
func (p *parts) boot(ctx context.Context, spec driver.Spec, s shape, guest *plan, ready func(context.Context, *machine) error) (*machine, error) {
	shared := guest.share(&s)
	shared[kernelFile], shared[initramfsFile] = guest.files.ELF, guest.files.Initramfs
	config := sdk.Config{
		VMID: spec.ID, KernelImagePath: kernelFile, InitrdPath: initramfsFile, KernelArgs: guest.args,
		MachineCfg:   models.MachineConfiguration{VcpuCount: new(int64(s.CPUs)), MemSizeMib: new(s.Memory >> 20), TrackDirtyPages: guest.trackWrites},
		VsockDevices: []sdk.VsockDevice{{ID: "guest", Path: guestSocket, CID: guestCID}},
	}
	for i, name := range s.Disks {
		config.Drives = append(config.Drives, drive(name, true))
		if i == 0 {
			config.Drives = append(config.Drives, drive(scratchFile, false))
		}
	}
	for i := range spec.Disks {
		d := drive(writableFile(i), false)
		d.CacheType = new(models.DriveCacheTypeWriteback) // by default, a guest's flush does nothing
		config.Drives = append(config.Drives, d)
	}
	if s.Network {
		config.NetworkInterfaces = sdk.NetworkInterfaces{{
			StaticConfiguration: &sdk.StaticNetworkConfiguration{HostDevName: spec.Network.Tap, MacAddress: spec.Network.Guest.MAC},
		}}
	}

	m, err := p.run(ctx, spec, s, shared, guest.scratch, func(ctx context.Context, m *machine, v *vmm) error {
		if err := v.boot(ctx, config); err != nil {
			return err
		}
		spec.Phases.End("load")
		return ready(ctx, m)
	})
	if err != nil {
		return nil, fmt.Errorf("the microVM did not boot: %w", err)
	}
	return m, nil
}

func writableFile(i int) string { return fmt.Sprint("writable", i) }

func drive(name string, readOnly bool) models.Drive {
	return models.Drive{DriveID: &name, PathOnHost: &name, IsReadOnly: &readOnly, IsRootDevice: new(false)}
}

// errSilent is the cause of a start that ran out of time.
var errSilent = errors.New("the guest gave no answer")

// run makes a jail with the shared files and a copy of scratch, starts a VMM in
// it, and has start bring up the guest. After an error the folder is empty.
func (p *parts) run(ctx context.Context, spec driver.Spec, s shape, shared map[string]string, scratch string,
	start func(context.Context, *machine, *vmm) error,
) (m *machine, err error) {
	j := newJail(spec.Dir)
	if j.occupied() {
		return nil, fmt.Errorf("a VMM already runs in %s", spec.Dir)
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, j.end(), j.empty())
		}
	}()
	if err := errors.Join(j.empty(), j.create(p, s)); err != nil {
		return nil, err
	}
	for name, file := range shared {
		if err := j.share(file, name); err != nil {
			return nil, err
		}
	}
	if scratch != "" {
		if err := j.clone(scratch, scratchFile); err != nil {
			return nil, err
		}
	}
	for i, file := range spec.Disks {
		if err := j.lend(file, writableFile(i)); err != nil {
			return nil, err
		}
	}
	spec.Phases.End("jail")
	if m, err = j.launch(p, spec); err != nil {
		return nil, err
	}

	timeout := cmp.Or(p.timeout, DefaultBootTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w in %s", errSilent, timeout))
	defer cancel()
	v := j.connect(ctx)
	defer v.close()
	err = m.await(ctx, func(ctx context.Context) error {
		conn, err := j.dial(ctx, apiSocket)
		if err == nil {
			_ = conn.Close()
		}
		return err
	})
	if spec.Phases.End("vmm"); err == nil {
		err = start(ctx, m, v)
	}
	spec.Phases.End("guest")
	if err != nil {
		return nil, m.explain(cmp.Or(context.Cause(ctx), err))
	}
	return m, nil
}

// explain ends a machine that failed to start, and adds what its console says.
func (m *machine) explain(err error) error {
	// A VMM that is dying breaks its connections first.
	select {
	case <-m.done:
	case <-time.After(50 * time.Millisecond):
	}
	if !strings.HasPrefix(err.Error(), "firecracker:") {
		err = cmp.Or(m.Err(), err)
	}
	m.kill()
	switch {
	case strings.Contains(m.output, "weir-init:"):
		return err
	case strings.Contains(m.output, "Out of memory") || strings.Contains(m.output, "deadlocked on memory"):
		return hint.With(err, "give it more --memory")
	case errors.Is(err, errSilent):
		return hint.With(fmt.Errorf("%w%s", err, lastWords(m.output)),
			"/dev/kvm opens, but may be unable to run a stock kernel, as in some cloud VMs. Use a host with full KVM, "+
				"raise %s if this one is only slow, "+weaker, TimeoutEnv)
	case strings.Contains(m.output, "KVM_EXIT") || strings.Contains(m.output, "Unexpected exit reason"):
		return hint.With(err, "/dev/kvm opens, but cannot run this kernel. Use a host with full KVM, "+weaker)
	}
	return err
}
