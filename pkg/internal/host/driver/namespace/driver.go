// Package namespace is the driver that confines a guest with Linux namespaces
// and control groups, on the host's own kernel. It mounts nothing in the host's
// mount namespace, so that a guest's mounts end with its processes. It knows
// nothing of the bridge but Network.Plug.
package namespace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/hostkernel"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

const (
	// Name is the driver's name on the command line.
	Name = "namespace"
	// DefaultMemory is a guest's memory, scratch space included, unless it asks for more or less.
	DefaultMemory = 2 << 30

	startTimeout = time.Minute
	socketName   = "init.sock"
	logName      = "init.log"

	ownNamespaces = unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC |
		unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
)

// Driver makes sandboxes of namespaces.
type Driver struct{}

// New returns the driver.
func New() driver.Driver { return Driver{} }

func (Driver) Name() string { return Name }

func (Driver) Capabilities() driver.Capabilities {
	return driver.Capabilities{Link: driver.Veth, DefaultImage: func() string { return driver.HostImage }, Defaults: driver.Limits{Memory: DefaultMemory}}
}

func (Driver) Check(context.Context) error {
	if os.Geteuid() != 0 {
		return errors.New("the namespace driver needs root: run weir with sudo")
	}
	if err := hostkernel.Check(hostkernel.Release()); err != nil {
		return err
	}
	overlay, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("the namespace driver cannot use overlayfs (%w): load the overlay module, and in a container run it privileged", err)
	}
	_ = unix.Close(overlay)
	if _, err := planCgroups("check"); err != nil {
		return err
	}
	_, err = driver.FindInit()
	return err
}

func (Driver) Restore(context.Context, driver.Spec, string) (driver.Machine, error) {
	return nil, errNoSnapshots
}

var errNoSnapshots = &driver.UnsupportedError{Driver: Name, Feature: "snapshots, forks or sleeping: use --driver firecracker"}

func (d Driver) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(spec.Dir, 0o700); err != nil {
		return nil, err
	}
	m := newMachine(spec.Dir)
	if err := m.start(ctx, spec); err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	return m, nil
}

// handover collects the files that weir-init inherits.
type handover []*os.File

// add returns the number that weir-init will know f by.
func (h *handover) add(f *os.File) int {
	*h = append(*h, f)
	return 2 + len(*h)
}

func (h *handover) close() {
	for _, f := range *h {
		_ = f.Close()
	}
}

func (m *machine) start(ctx context.Context, spec driver.Spec) (err error) {
	if m.record.Cgroups, err = planCgroups(spec.ID); err != nil {
		return err
	}
	if err := m.record.save(m.dir); err != nil {
		return err
	}
	var files handover
	defer files.close()
	plan := &api.GuestRoot{
		Version: api.GuestProtocol, Stage: spec.Dir, Persistent: spec.Persistent,
		Scratch: cmp.Or(spec.Limits.Scratch, driver.DefaultScratch),
	}
	if err := m.record.Cgroups.create(spec.Limits, plan, &files); err != nil {
		return fmt.Errorf("limit the sandbox: %w", err)
	}
	if err := openRoot(spec, plan, &files); err != nil {
		return err
	}
	for _, path := range spec.Disks {
		mount, err := mountWritable(path)
		if err != nil {
			return err
		}
		plan.Disks = append(plan.Disks, files.add(mount))
	}
	listener, err := listen(m.dir)
	if err != nil {
		return fmt.Errorf("listen in %s: %w", m.dir, err)
	}
	plan.Listener = files.add(listener)

	answers, err := m.spawn(&files)
	if err != nil {
		return fmt.Errorf("start weir-init: %w", err)
	}
	defer answers.Close()
	// Until it has its plan, weir-init ends with this process. So no guest runs
	// that the record does not name.
	if err := m.record.save(m.dir); err != nil {
		return err
	}
	if err := api.WriteMessage(m.lifeline, api.FrameRequest, plan); err != nil {
		return fmt.Errorf("start weir-init: %w", err)
	}
	if plug := spec.Network.Plug; plug != nil {
		netns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", m.record.PID))
		if err == nil {
			err = errors.Join(plug(netns), netns.Close())
		}
		if err != nil {
			// If weir-init has failed, its reason is the better one.
			return cmp.Or(await(ctx, answers), fmt.Errorf("connect the sandbox: %w", err))
		}
	}
	return await(ctx, answers)
}

func await(ctx context.Context, answers *os.File) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = answers.Close() })()
	if err := initclient.ReadReply(answers); err != nil {
		return fmt.Errorf("build the sandbox: %w", cmp.Or(ctx.Err(), err))
	}
	return nil
}

// spawn starts weir-init, and returns its standard output.
func (m *machine) spawn(files *handover) (answers *os.File, err error) {
	path, err := driver.FindInit()
	if err != nil {
		return nil, err
	}
	// Through a read-only mount, no guest can ever write to the host's weir-init.
	program, err := cloneMount(path, 0, nil)
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: fmt.Sprintf("/proc/self/fd/%d", files.add(program)), Args: []string{api.GuestInNamespaces},
		Env: []string{"GOMAXPROCS=2"}, Dir: "/", ExtraFiles: *files,
		SysProcAttr: &syscall.SysProcAttr{Cloneflags: ownNamespaces, Setsid: true},
	}
	log, err := os.OpenFile(filepath.Join(m.dir, logName), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	stdin, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	m.lifeline = lifeline
	answers, stdout, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, log

	if err = cmd.Start(); err == nil {
		err = m.own(cmd.Process)
	}
	if err != nil {
		_ = answers.Close()
		return nil, err
	}
	return answers, nil
}

func listen(dir string) (socket *os.File, err error) {
	err = withSocketPath(dir, func(path string) error {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if err != nil {
			return err
		}
		defer listener.Close()
		listener.SetUnlinkOnClose(false)
		socket, err = listener.File()
		return errors.Join(err, os.Chmod(path, 0o600))
	})
	return socket, err
}

// withSocketPath gives use a path that is short enough for a socket's address,
// however deep dir lies.
func withSocketPath(dir string, use func(path string) error) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), socketName))
}

func (Driver) Adopt(_ context.Context, dir string) (driver.Machine, error) {
	m := newMachine(dir)
	err := m.record.load(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, driver.ErrGone
	}
	if err == nil {
		err = m.watch()
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (Driver) Sweep(dir string) error {
	m := newMachine(dir)
	err := m.record.load(dir)
	if err == nil {
		err = m.watch()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, driver.ErrGone) {
		return err
	}
	return m.Destroy()
}
