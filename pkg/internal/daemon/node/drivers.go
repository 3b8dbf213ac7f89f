package node

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
	"github.com/weirproject/weir/pkg/internal/host/driver/firecracker"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// Drivers returns every driver, by name. Making one does not look at the host.
func Drivers(cfg *config.Config) map[string]driver.Driver {
	return drivers.All(firecracker.Config(cfg.VM))
}

// Firecracker returns the driver for microVMs.
func Firecracker(cfg *config.Config) *firecracker.Driver {
	return firecracker.New(firecracker.Config(cfg.VM))
}

// networkOf plugs a port in the way that a driver's machine meets it.
func (m *machines) networkOf(drv string, port *bridge.Port) (driver.Network, error) {
	switch drivers.Capabilities(drv).Link {
	case driver.Veth:
		return driver.Network{Guest: port.Guest(), Plug: port.PlugVeth}, nil
	case driver.Tap:
		// The driver hands the tap on to its jail's user.
		return driver.Network{Guest: port.Guest(), Namespace: m.bridge.NamespacePath(), Tap: port.Name}, port.PlugTap(0, 0)
	}
	return driver.Network{}, fmt.Errorf("the %s driver does not say how its sandboxes meet the bridge", drv)
}

// canSnapshot refuses a feature that rests on snapshots, and names a driver that has them.
func canSnapshot(drv, feature string) error {
	if drivers.Capabilities(drv).Snapshots {
		return nil
	}
	able := slices.DeleteFunc(drivers.Names(), func(name string) bool { return !drivers.Capabilities(name).Snapshots })
	return hint.With(&driver.UnsupportedError{Driver: drv, Feature: feature}, "use --driver %s", strings.Join(able, " or "))
}

// imageName also names the image that a driver uses when it is given none.
func (s shape) imageName() string {
	if s.Image.Ref != "" {
		return s.Image.Ref
	}
	if name := drivers.Capabilities(s.Driver).DefaultImage; name != nil {
		return name()
	}
	return "none"
}

// followSyscalls starts the syscall log of a sandbox's machine. The caller holds the sandbox's lock.
func (m *machines) followSyscalls(sb *sandbox) {
	if sb.record().Syscalls != api.SyscallsOff {
		log := initclient.New(sb.currentMachine().Dial).FollowSyscalls(context.Background(), func(ev *api.Event) {
			ev.Sandbox = sb.id
			m.gateways.Log(ev)
		}, func(call *api.GuestSyscall) { m.gateways.NoteProcess(sb.id, call) })
		sb.set(func() { sb.syscalls = log })
	}
}

func (sb *sandbox) stopSyscalls() {
	var log *initclient.SyscallLog
	sb.set(func() { log, sb.syscalls = sb.syscalls, nil })
	log.Close()
}
