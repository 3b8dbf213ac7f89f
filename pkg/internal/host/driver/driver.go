// Package driver says what a driver is: something that starts weir-init behind
// a boundary, and can reach it. It knows nothing of rules, credentials or
// traffic, nor of what is said to weir-init: that is package initclient.
package driver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// Driver makes machines of one kind. All that it knows about a machine lies in
// Spec.Dir, and is written there before the thing that it describes is made, so
// that Adopt and Sweep work after Weir was killed at any point.
type Driver interface {
	Name() string
	Capabilities() Capabilities
	// Check says, with the remedy, why this host cannot run such machines.
	Check(ctx context.Context) error
	// Start returns once the machine can be dialled. The context bounds only
	// the start. After an error, nothing is left but Spec.Dir itself.
	Start(ctx context.Context, spec Spec) (Machine, error)
	// Restore is Start from a folder that Machine.Snapshot filled, which it
	// leaves unchanged. The spec may have another ID, Dir and Network. Its Disks
	// must hold what the machine's did then.
	Restore(ctx context.Context, spec Spec, snapshot string) (Machine, error)
	// Adopt finds the machine that an earlier process started in dir. It
	// returns ErrGone if that no longer runs.
	Adopt(ctx context.Context, dir string) (Machine, error)
	// Sweep ends and removes whatever a machine in dir has left, and dir too.
	// It does not mind a dir that is missing or half made.
	Sweep(dir string) error
}

// Capabilities says what a driver can do and what it needs, so that nothing goes by its name.
type Capabilities struct {
	// VM says that a machine has its own kernel, and that Machine.PID is a jailed VMM.
	// It gets Spec.Disks as devices. For any other machine, the host mounts them.
	VM bool
	// Snapshots says that a machine can be saved and restored, and so fork and sleep.
	Snapshots bool
	Link      Link
	// DefaultImage names the image of a machine that is given none.
	DefaultImage func() string
	// Defaults has the CPUs and the memory of a machine that is given none. Zero is no limit.
	Defaults Limits
}

// Link is the kind of device by which a machine meets its port. The zero value is none.
type Link int

// The links.
const (
	// Tap drivers take Network.Namespace and Network.Tap.
	Tap Link = iota + 1
	// Veth drivers call Network.Plug.
	Veth
)

// Machine is a running guest.
type Machine interface {
	// Dial opens a connection to weir-init.
	Dial(ctx context.Context) (net.Conn, error)
	// PID is the host's process that holds the guest: the VMM, or weir-init.
	PID() int
	// Done is closed when the machine has ended, and Err then says why: nil
	// after Destroy.
	Done() <-chan struct{}
	Err() error
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	// Snapshot writes memory and scratch into dir, which exists and is empty,
	// and leaves the machine paused. Open connections may be lost.
	Snapshot(ctx context.Context, dir string) error
	// Destroy ends the machine and sweeps its Dir. It may be called again.
	Destroy() error
}

// ErrGone is what Adopt returns for a machine that no longer runs.
var ErrGone = errors.New("the sandbox is no longer running")

// UnsupportedError names what a driver cannot do. It is errors.ErrUnsupported.
type UnsupportedError struct{ Driver, Feature string }

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("the %s driver does not support %s", e.Driver, e.Feature)
}

func (e *UnsupportedError) Unwrap() error { return errors.ErrUnsupported }

// FindInit returns the path of weir-init: $WEIR_INIT, or the one that was built
// or installed with the running program.
func FindInit() (string, error) {
	if path := os.Getenv("WEIR_INIT"); path != "" {
		if _, err := os.Stat(path); err != nil {
			return "", fmt.Errorf("WEIR_INIT: %w", err)
		}
		return filepath.Abs(path)
	}
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	for _, dir := range []string{".", "../lib/weir", "../libexec/weir"} {
		path := filepath.Join(filepath.Dir(self), dir, "weir-init")
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("weir-init is not beside %s: build both with `make`, or set WEIR_INIT", self)
}
