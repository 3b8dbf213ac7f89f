package firecracker

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// probeTimeout is several times what a boot takes on real hardware.
const probeTimeout = 5 * time.Second

const bootIDFile = "/proc/sys/kernel/random/boot_id"

// Probe says whether a microVM boots on this host, by booting one without disks
// or network: /dev/kvm may open and yet be unable to run a kernel. A success is
// remembered until the host restarts.
func (d *Driver) Probe(ctx context.Context) error {
	p, err := d.findAll()
	if err != nil {
		return err
	}
	p.timeout = cmp.Or(p.timeout, probeTimeout)
	bootID, err := os.ReadFile(bootIDFile)
	if err != nil {
		return err
	}
	// The cache's lock lets one probe run at a time, so all can use one folder.
	dir := filepath.Join(diskcache.Dir(), "probes")
	spec := driver.Spec{ID: "probe", Dir: filepath.Join(diskcache.Dir(), "probe")}
	return diskcache.Fill(ctx, filepath.Join(dir, diskcache.Key(string(bootID), p.kernel.File, p.firecracker)), func(path string) error {
		defer func() { _ = d.Sweep(spec.Dir) }()
		if err := d.Sweep(spec.Dir); err != nil {
			return err
		}
		files, err := p.kernel.Prepare(ctx, p.init, false)
		if err != nil {
			return err
		}
		guest := &plan{files: files, args: KernelArgs + " " + api.BootProbe}
		if _, err := p.boot(ctx, spec, shape{CPUs: 1, Memory: 2 * MinMemory}, guest, awaitProbe); err != nil {
			return err
		}
		return os.WriteFile(path, nil, 0o444)
	})
}

func awaitProbe(ctx context.Context, m *machine) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-m.done:
	}
	if strings.Contains(m.output, api.BootProbeReply) {
		return nil
	}
	return m.err
}
