// Package firecracker runs each sandbox in a Firecracker microVM, under the
// jailer. It knows nothing of rules or traffic, and of weir-init only how to
// tell that it is up.
package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/guestkernel"
	"github.com/weirproject/weir/pkg/internal/host/image"
)

// Name is the driver's name.
const Name = "firecracker"

// Defaults and limits.
const (
	DefaultCPUs        = 1
	DefaultMemory      = 512 << 20
	DefaultBootTimeout = 20 * time.Second

	// MaxCPUs is Firecracker's limit. MinMemory is what a distribution's kernel boots in.
	MaxCPUs   = 32
	MinMemory = 128 << 20
	// MaxMounts is how many interrupts are left for disks.
	MaxMounts = 12
)

// TimeoutEnv names the variable that replaces DefaultBootTimeout.
const TimeoutEnv = "WEIR_BOOT_TIMEOUT"

const weaker = "or use --driver namespace, which shares the host's kernel"

// Config says where the driver's parts are. Its zero value finds them.
type Config struct {
	// Kernel is what guestkernel.Find takes.
	Kernel string
	// Firecracker and Jailer are programs. By default they are found on PATH.
	Firecracker, Jailer string
	// BootTimeout bounds the wait for a guest's first answer.
	BootTimeout time.Duration
	// AlwaysBoot does without booted snapshots.
	AlwaysBoot bool
}

// Driver is a driver.Driver.
type Driver struct {
	config Config
	// verified holds, by folder, the stamp of each snapshot whose checksums were right.
	verified sync.Map
	// booting is held while a booted snapshot is made, and unbootable has the folders of those that failed.
	booting    sync.Mutex
	unbootable sync.Map
}

var _ driver.Driver = (*Driver)(nil)

// New returns a driver. It looks at the host only when it is used.
func New(config Config) *Driver { return &Driver{config: config} }

// Name implements driver.Driver.
func (d *Driver) Name() string { return Name }

// Capabilities implements driver.Driver.
func (d *Driver) Capabilities() driver.Capabilities {
	return driver.Capabilities{
		VM: true, Snapshots: true, Link: driver.Tap, DefaultImage: image.Default,
		Defaults: driver.Limits{CPUs: DefaultCPUs, Memory: DefaultMemory},
	}
}

// parts is what the driver found on the host.
type parts struct {
	firecracker, jailer string
	timeout             time.Duration

	// These are needed only for a boot.
	kernel   *guestkernel.Kernel
	init     string
	mkfsExt4 string
}

// Check implements driver.Driver. It boots nothing: see Probe.
func (d *Driver) Check(context.Context) error {
	_, err := d.findAll()
	return err
}

func (d *Driver) findAll() (*parts, error) {
	p, err := d.findVMM()
	if err != nil {
		return nil, err
	}
	if p.kernel, err = guestkernel.Find(d.config.Kernel); err != nil {
		return nil, err
	}
	if p.init, err = driver.FindInit(); err != nil {
		return nil, err
	}
	if p.mkfsExt4, err = diskcache.Tool("mkfs.ext4"); err != nil {
		return nil, hint.With(err, "it makes a microVM's scratch disk: apt install e2fsprogs")
	}
	return p, image.CheckTools()
}

func (d *Driver) findVMM() (p *parts, err error) {
	if runtime.GOARCH != "amd64" {
		return nil, hint.With(errors.New("Weir's microVMs need an x86-64 host"), "use one, "+weaker) //nolint:staticcheck // a name
	}
	if os.Geteuid() != 0 {
		return nil, hint.With(errors.New("starting a microVM takes root"), "run it with sudo")
	}
	kvm, err := unix.Open("/dev/kvm", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, hint.With(fmt.Errorf("this host has no KVM: /dev/kvm: %w", err),
			"switch on virtualization in the firmware, or nested virtualization in a cloud VM; "+weaker)
	}
	_ = unix.Close(kvm)

	p = &parts{timeout: d.config.BootTimeout}
	if p.firecracker, err = findProgram(cmp.Or(d.config.Firecracker, "firecracker")); err != nil {
		return nil, err
	}
	if p.jailer, err = findProgram(cmp.Or(d.config.Jailer, "jailer")); err != nil {
		return nil, err
	}
	if text := os.Getenv(TimeoutEnv); p.timeout == 0 && text != "" {
		if p.timeout, err = time.ParseDuration(text); err != nil || p.timeout <= 0 {
			return nil, fmt.Errorf("%s is %q, which is not a duration such as 90s", TimeoutEnv, text)
		}
	}
	return p, nil
}

// findProgram follows links, because the jailer names its folders after the real file.
func findProgram(name string) (string, error) {
	path, err := diskcache.Tool(name)
	if err != nil {
		return "", hint.With(err, "`weir setup` installs firecracker and jailer from https://github.com/firecracker-microvm/firecracker/releases; "+weaker)
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// Adopt implements driver.Driver.
func (d *Driver) Adopt(_ context.Context, dir string) (driver.Machine, error) {
	j, err := readJail(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, driver.ErrGone
	} else if err != nil {
		return nil, err
	}
	m, err := j.adopt()
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Sweep implements driver.Driver.
func (d *Driver) Sweep(dir string) error {
	if err := newJail(dir).end(); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}
