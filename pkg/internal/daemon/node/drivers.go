package node

import (
	"context"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/driver/firecracker"
	"github.com/weirproject/weir/pkg/internal/host/driver/namespace"
	"github.com/weirproject/weir/pkg/internal/host/image"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// Drivers returns every driver, by name. Making one does not look at the host.
func Drivers(cfg *config.Config) map[string]driver.Driver {
	return map[string]driver.Driver{
		config.Firecracker: Firecracker(cfg),
		config.Namespace:   namespace.New(),
	}
}

// Firecracker returns the driver for microVMs.
func Firecracker(cfg *config.Config) *firecracker.Driver {
	return firecracker.New(firecracker.Config(cfg.VM))
}

// networkOf says how a driver's machine meets its port.
func (n *Node) networkOf(drv string, port *bridge.Port) (driver.Network, error) {
	if drv == config.Namespace {
		return driver.Network{Guest: port.Guest(), Plug: port.PlugVeth}, nil
	}
	// The driver hands the tap on to its jail's user.
	return driver.Network{Guest: port.Guest(), Namespace: n.bridge.NamespacePath(), Tap: port.Name}, port.PlugTap(0, 0)
}

// useImage fills in what the image says, for the sandbox with that id.
func (n *Node) useImage(ref, id string, s *shape) error {
	img, err := image.Open("").Use(ref, machineDir(n.dir, s.Driver, id))
	if err != nil {
		return as(ErrInvalid, err)
	}
	s.Image, s.ImageEnv, s.Entrypoint, s.Cmd = img.Root, img.Env, img.Entrypoint, img.Cmd
	if s.User == "" {
		s.User = img.User
	}
	if s.Dir == "" {
		s.Dir = img.WorkingDir
	}
	return nil
}

// imageName also names the image that a driver uses when it is given none.
func (s shape) imageName() string {
	switch {
	case s.Link != nil:
		return "none"
	case s.Image.Ref != "":
		return s.Image.Ref
	case s.Driver == config.Namespace:
		return driver.HostImage
	}
	return image.Default()
}

// followSyscalls starts the syscall log of a sandbox's machine. The caller holds the turn.
func (n *Node) followSyscalls(sb *sandbox) {
	if sb.record().Syscalls != api.SyscallsOff {
		log := initclient.New(sb.currentMachine().Dial).FollowSyscalls(context.Background(), n.mask, sb.enforced.Log)
		sb.set(func() { sb.syscalls = log })
	}
}

func (sb *sandbox) stopSyscalls() {
	var log *initclient.SyscallLog
	sb.set(func() { log, sb.syscalls = sb.syscalls, nil })
	log.Close()
}
