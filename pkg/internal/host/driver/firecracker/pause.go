package firecracker

import (
	"context"
	"fmt"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"golang.org/x/sys/unix"
)

// Pause stops the VMM's process. Firecracker's own pause is only used around a
// snapshot: in v1.16.1, a resume that follows no snapshot leaves the vsock
// device waiting for ever for the guest to acknowledge a reset (upstream #6100).
// This way, open connections to the guest also last.
func (m *machine) Pause(context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.setStopped(true)
}

func (m *machine) setStopped(stopped bool) error {
	signal := unix.SIGCONT
	if stopped {
		signal = unix.SIGSTOP
	}
	if err := m.process.Signal(signal); err != nil {
		return fmt.Errorf("cannot signal the VMM: %w", err)
	}
	m.stopped = stopped
	return nil
}

// Resume lets the guest run, whether a pause or a snapshot halted it, or nothing did.
func (m *machine) Resume(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.setStopped(false); err != nil {
		return err
	}
	v := m.jail.connect(ctx)
	defer v.close()
	return m.unfreeze(ctx, v)
}

// unfreeze undoes Firecracker's pause.
func (m *machine) unfreeze(ctx context.Context, v *vmm) error {
	info, err := v.GetInstanceInfo(ctx)
	if err != nil {
		return fault(err)
	}
	if state := info.Payload.State; state == nil || *state != models.InstanceInfoStatePaused {
		return nil
	}
	if !m.saved {
		// A Weir was killed between its pause and its snapshot. Saving the devices
		// sends the reset, even though these files then cannot be written.
		_, _ = v.CreateSnapshot(ctx, &models.SnapshotCreateParams{SnapshotPath: new("/"), MemFilePath: new("/")})
	}
	m.saved = false
	_, err = v.PatchVM(ctx, &models.VM{State: new(models.VMStateResumed)})
	return fault(err)
}
