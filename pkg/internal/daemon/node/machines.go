package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/gateways"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/host/disk"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// machines starts, saves and stops the machines of sandboxes, and connects them
// to the bridge and the gateways. It changes no stored record, and its callers
// hold the sandbox's lock.
type machines struct {
	// dir is the node's folder, and stateDir the one that nodes share.
	dir, stateDir string
	ephemeral     bool
	drivers       map[string]driver.Driver
	bridge        *bridge.Bridge
	gateways      *gateways.Set
	authorities   *Authorities
	tasks         *tasks
	admission     *admission
	log           hclog.Logger
}

func (m *machines) spec(rec record) driver.Spec {
	var disks []string
	for _, d := range rec.Disks {
		disks = append(disks, m.disks().Path(d.ID))
	}
	return driver.Spec{
		ID: rec.ID, Dir: machineDir(m.dir, rec.Driver, rec.ID),
		Image: rec.Image, Mounts: rec.Mounts, Disks: disks, Limits: rec.Limits, Sudo: rec.Sudo,
		Private: []string{m.stateDir}, Persistent: !m.ephemeral && !rec.endsWithNode(), Later: m.later,
	}
}

// boot gives a sandbox a port and a machine: a new one, or the one that was
// saved in the folder memory. After an error, the caller halts it.
func (m *machines) boot(ctx context.Context, sb *sandbox, memory string, phases *driver.Phases) error {
	rec := sb.record()
	if rec.Helper {
		return m.bootHelper(ctx, sb)
	}
	started, err := m.admission.admit(sb)
	for err != nil && m.admission.dropSpare() {
		started, err = m.admission.admit(sb)
	}
	if err != nil {
		return err
	}
	defer started()
	port, err := m.bridge.NewPort(sb.id, rec.Bandwidth)
	if err != nil {
		return err
	}
	if err := m.plug(sb, port); err != nil {
		return err
	}
	if rec.Link != nil {
		return m.bootAttached(sb, port)
	}
	machine, err := m.start(ctx, sb, port, memory, phases)
	if err != nil {
		return err
	}

	id, syscalls, err := m.identity(ctx, sb)
	if err != nil {
		return err
	}
	phases.End("placeholders")
	frozen := memory != "" && len(rec.Disks) > 0
	if frozen {
		id.Files = nil // they may lie on a disk
	}
	if memory != "" {
		err = initclient.New(machine.Dial).Refresh(ctx, id)
	} else {
		config := m.configure(sb, syscalls)
		config.Identity = id
		err = initclient.New(machine.Dial).Configure(ctx, config)
	}
	if err != nil {
		return err
	}
	phases.End("configure")
	sb.told = &id
	port.AwaitLink()
	phases.End("link")
	m.followSyscalls(sb)
	if frozen && rec.State == api.StateStarting {
		return m.refresh(ctx, sb)
	}
	return nil
}

// start has the driver make a sandbox's machine on a port.
func (m *machines) start(ctx context.Context, sb *sandbox, port *bridge.Port, memory string, phases *driver.Phases) (machine driver.Machine, err error) {
	rec := sb.record()
	spec, drv := m.spec(rec), m.drivers[rec.Driver]
	if spec.Network, err = m.networkOf(rec.Driver, port); err != nil {
		return nil, err
	}
	phases.End("port")
	if spec.Phases = phases; memory == "" {
		machine, err = drv.Start(ctx, spec)
	} else {
		machine, err = drv.Restore(ctx, spec, memory)
	}
	if err == nil {
		sb.set(func() { sb.machine, sb.lastUsed = machine, time.Now() })
	}
	phases.End("machine")
	return machine, err
}

// configure settles what a new guest is told beside its identity. The caller holds the sandbox's lock.
func (m *machines) configure(sb *sandbox, syscalls api.SyscallPolicy) api.GuestConfig {
	rec := sb.record()
	syscalls.Mode = cmp.Or(rec.Syscalls, syscalls.Mode)
	sb.set(func() { sb.rec.Syscalls = syscalls.Mode }) // stored when it runs
	sb.config = api.GuestConfig{
		CA: m.authorities.rootFor(sb), User: rec.User, Dir: rec.Dir, Processes: rec.Limits.Processes,
		Syscalls: syscalls, Disks: rec.guestDisks(), Sudo: rec.Sudo,
	}
	return sb.config
}

// later does a driver's work for later starts, once the start that asked for it has had the processor.
func (m *machines) later(work func(context.Context) error) {
	m.tasks.background(func() {
		if sleepFor(m.tasks.ctx, laterBy) != nil {
			return
		}
		if err := work(m.tasks.ctx); err != nil && m.tasks.ctx.Err() == nil {
			m.log.Warn("sandboxes of this kind will start more slowly", "error", err)
		}
	})
}

const laterBy = 2 * time.Second

// bootHelper is boot for a sandbox that only opens a workspace, and has no port.
func (m *machines) bootHelper(ctx context.Context, sb *sandbox) error {
	rec := sb.record()
	machine, err := m.drivers[rec.Driver].Start(ctx, m.spec(rec))
	if err != nil {
		return err
	}
	sb.set(func() { sb.machine = machine })
	return initclient.New(machine.Dial).Configure(ctx, api.GuestConfig{
		Dir: rec.Dir, Disks: rec.guestDisks(), Syscalls: api.SyscallPolicy{Mode: rec.Syscalls}, Identity: api.GuestIdentity{Hostname: sb.id},
	})
}

// bootAttached is boot for a sandbox that has a Link.
func (m *machines) bootAttached(sb *sandbox, port *bridge.Port) (err error) {
	if l := sb.record().Link; l.Tap != "" {
		mac, _ := net.ParseMAC(l.MAC) // nil if none is given
		err = port.BorrowTap(l.Tap, mac)
	} else {
		err = port.PlugNamespace(l.Namespace, cmp.Or(l.Interface, bridge.GuestInterface))
	}
	if err != nil {
		return as(ErrInvalid, err)
	}
	machine := followPort(m.tasks, port)
	sb.set(func() { sb.machine = machine })
	return nil
}

// halt takes away a sandbox's way out, and then its machine. The caller holds the sandbox's lock.
func (m *machines) halt(sb *sandbox) error {
	machine, rec := sb.currentMachine(), sb.record()
	sb.set(func() { sb.machine = nil })
	err := m.unplug(sb)
	sb.stopSyscalls()
	if machine != nil {
		return errors.Join(err, machine.Destroy())
	}
	for name, driver := range m.drivers {
		if name == rec.Driver || rec.Driver == "" { // a record that cannot be read names none
			err = errors.Join(err, driver.Sweep(machineDir(m.dir, name, sb.id)))
		}
	}
	return err
}

// plug makes a sandbox answer for the traffic from a port.
func (m *machines) plug(sb *sandbox, port *bridge.Port) error {
	sb.set(func() { sb.port = port })
	return m.gateways.Bind(sb.id, port.Addr, sb.record().Authority)
}

// unplug ends a sandbox's traffic. The port goes first, since closing it logs
// the last packets, for which the sandbox must still answer.
func (m *machines) unplug(sb *sandbox) error {
	sb.set(func() { sb.port = nil })
	port := m.bridge.Port(sb.id) // one that could not be adopted has one too
	if port == nil {
		return nil
	}
	defer m.gateways.Unbind(sb.id)
	return port.Close()
}

// identity is what a guest is told about itself, and its syscall rules.
// Placeholders come last, so that a stray --env cannot put a real key in the
// place of one. The caller holds the sandbox's lock.
func (m *machines) identity(ctx context.Context, sb *sandbox) (api.GuestIdentity, api.SyscallPolicy, error) {
	sb.mu.Lock()
	rec, network := sb.rec, sb.port.Guest()
	sb.mu.Unlock()
	setup, err := m.gateways.Identity(ctx, sb.id)
	id := api.GuestIdentity{Hostname: sb.id, Network: &network, Env: slices.Concat(rec.ImageEnv, rec.Env, setup.Env), Files: setup.Files}
	return id, setup.Syscalls, err
}

// refresh thaws a running guest's disks, and tells it its placeholders and the time.
func (m *machines) refresh(ctx context.Context, sb *sandbox) error {
	sb.told = nil
	return m.refreshIfStale(ctx, sb)
}

// refreshIfStale is refresh, if a change of policy or rules has brought other placeholders.
// It leaves out the network, since setting that up again would disturb connections.
func (m *machines) refreshIfStale(ctx context.Context, sb *sandbox) error {
	rec := sb.record()
	if rec.Link != nil {
		return nil // its owner asks with Attachment
	}
	if sb.told == nil {
		if err := m.thaw(ctx, sb); err != nil || rec.Helper {
			return err
		}
	}
	id, _, err := m.identity(ctx, sb)
	if err != nil || sb.told != nil && slices.Equal(id.Env, sb.told.Env) && reflect.DeepEqual(id.Files, sb.told.Files) {
		return err
	}
	id.Hostname, id.Network, sb.told = "", nil, nil
	if err = initclient.New(sb.currentMachine().Dial).Refresh(ctx, id); err == nil {
		sb.told = &id
	}
	return err
}

// resumeAfterSave lets a machine run again that was paused only to be saved. It has a
// deadline of its own, since the saving may have used up the caller's.
func (m *machines) resumeAfterSave(sb *sandbox) error {
	if sb.record().State != api.StateRunning || sb.ctx.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(sb.ctx, recheck)
	defer cancel()
	if err := sb.currentMachine().Resume(ctx); err != nil {
		return err
	}
	return m.refresh(ctx, sb)
}

// saveMemory fills dir with a sandbox's memory and scratch space, and returns
// once they would survive a power cut. It leaves the machine paused, and its disks frozen.
func (m *machines) saveMemory(ctx context.Context, sb *sandbox, dir string) error {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	var err error
	switch machine, rec := sb.currentMachine(), sb.record(); {
	case rec.Helper:
		err = errorf(ErrConflict, "it only opens a workspace")
	case rec.Unflushed:
		err = hint.With(errorf(ErrConflict, "it was paused before it had written its disks back"), "resume it first")
	case machine == nil:
		err = linkTree(m.sleepDir(sb.id), dir)
	default:
		if err = m.freeze(ctx, sb, flushTimeout); err == nil {
			err = machine.Snapshot(ctx, dir)
		}
	}
	if err == nil {
		err = errors.Join(syncTree(dir), syncPath(filepath.Dir(dir)), syncPath(m.dir))
	}
	if err != nil {
		return fmt.Errorf("cannot save sandbox %s: %w", sb.id, err)
	}
	return nil
}

// sleepDir holds a sleeping sandbox's memory.
func (m *machines) sleepDir(id string) string { return filepath.Join(m.dir, "asleep", id) }

// sweep ends every machine of a node's folder that is not to be kept.
func (m *machines) sweep(nodeDir string, keep func(id string) bool) error {
	var errs []error
	for name, driver := range m.drivers {
		entries, _ := os.ReadDir(machineDir(nodeDir, name, "")) // missing until its first machine
		for _, e := range entries {
			if keep(e.Name()) {
				continue
			}
			if err := driver.Sweep(machineDir(nodeDir, name, e.Name())); err != nil {
				errs = append(errs, fmt.Errorf("sandbox %s: %w", e.Name(), err))
			}
		}
	}
	return errors.Join(errs...)
}

// sweepRun removes a private node's folder, ends its machines, and frees their disks.
func (m *machines) sweepRun(dir string) error {
	if err := m.sweep(dir, func(string) bool { return false }); err != nil {
		return err
	}
	if _, err := m.disks().Release(func(w disk.Writer) bool { return w.Node == m.nodeKey(dir) }, nil); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// machineDir is where a driver keeps one machine. The path names the driver,
// so that a machine can be swept with no other record of it.
func machineDir(nodeDir, driver, id string) string {
	return filepath.Join(nodeDir, "machines", driver, id)
}
