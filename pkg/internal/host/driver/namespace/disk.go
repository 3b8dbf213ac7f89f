package namespace

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/host/disk"
)

// loopAttempts bounds the race with other programs for a free loop device.
const loopAttempts = 64

// mountDisk returns a detached mount of an erofs file.
func mountDisk(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	loop, err := attachLoop(file, os.O_RDONLY, unix.LO_FLAGS_READ_ONLY)
	if err != nil {
		return nil, fmt.Errorf("attach %s to a loop device: %w", path, err)
	}
	defer loop.Close()
	config, err := unix.Fsopen("erofs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("the host's kernel cannot read erofs (%w): load the erofs module", err)
	}
	defer unix.Close(config)
	err = errors.Join(unix.FsconfigSetString(config, "source", loop.Name()), unix.FsconfigSetFlag(config, "ro"))
	if err == nil {
		err = unix.FsconfigCreate(config)
	}
	if err != nil {
		return nil, fmt.Errorf("the disk %s is corrupt (%w): import or pull the image again", path, err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(mount), path), nil
}

// mountWritable returns a detached mount of a workspace or a volume. Only the
// host's own kernel has ever written that file system.
func mountWritable(path string) (*os.File, error) {
	file, err := disk.OpenExclusive(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// Direct I/O keeps each page from being cached twice.
	loop, err := attachLoop(file, os.O_RDWR, unix.LO_FLAGS_DIRECT_IO)
	if err != nil {
		return nil, fmt.Errorf("attach %s to a loop device: %w", path, err)
	}
	defer loop.Close()
	config, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("the host's kernel cannot mount ext4 (%w): load the ext4 module", err)
	}
	defer unix.Close(config)
	err = errors.Join(unix.FsconfigSetString(config, "source", loop.Name()),
		unix.FsconfigSetFlag(config, "noinit_itable"), unix.FsconfigSetString(config, "errors", "remount-ro"))
	if err == nil {
		err = unix.FsconfigCreate(config)
	}
	if err != nil {
		return nil, fmt.Errorf("the disk %s is corrupt (%w): repair it with e2fsck", path, err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOATIME)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(mount), path), nil
}

// attachLoop returns a loop device that frees itself when its last user goes.
func attachLoop(file *os.File, access int, flags uint32) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := &unix.LoopConfig{Fd: uint32(file.Fd()), Info: unix.LoopInfo64{Flags: flags | unix.LO_FLAGS_AUTOCLEAR}}
	for range loopAttempts {
		n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		loop, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", n), access, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(loop.Fd()), config); err == nil {
			return loop, nil
		}
		_ = loop.Close()
		if err != unix.EBUSY {
			return nil, err
		}
	}
	return nil, unix.EBUSY
}
