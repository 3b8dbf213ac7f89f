package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

// bootVM takes a microVM from its initramfs into its root, and listens for the host.
func (g *guest) bootVM() (accept func() (io.ReadWriteCloser, error), err error) {
	for kind, dir := range map[string]string{"devtmpfs": "/dev", "proc": "/proc"} {
		if err := mountAt(dir, kind, kind, 0, ""); err != nil {
			return nil, err
		}
	}
	commandLine, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return nil, err
	}
	if slices.Contains(strings.Fields(string(commandLine)), api.BootProbe) {
		fmt.Println(api.BootProbeReply)
		drainConsole()
		return nil, unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}
	defer func() {
		if err != nil {
			// The panic that follows the exit would overtake a message that is still queued.
			fmt.Fprintln(os.Stderr, "weir-init:", err)
			drainConsole()
		}
	}()

	mounts, err := api.ParseBootMounts(string(commandLine))
	if err != nil {
		return nil, err
	}
	if err := loadModules(); err != nil {
		return nil, err
	}
	// Listening first lets the host wait for an answer instead of polling.
	if accept, err = listenVsock(); err != nil {
		return nil, fmt.Errorf("listen on vsock: %w", err)
	}
	const root = "/root"
	if err := mountRoot(root); err != nil {
		return nil, err
	}
	for i, mount := range mounts {
		if err := mountDisk(root, diskDevice(2+i), mount); err != nil {
			return nil, fmt.Errorf("mount %s: %w", mount.Target, err)
		}
	}
	for word := range strings.FieldsSeq(string(commandLine)) {
		if word == api.BootDisk {
			g.disks = append(g.disks, &disk{device: filepath.Base(diskDevice(2 + len(mounts) + len(g.disks)))})
		}
	}
	// An initramfs cannot be pivoted from.
	return accept, errors.Join(os.Chdir(root), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/"))
}

func drainConsole() { _ = unix.IoctlSetInt(unix.Stdout, unix.TCSBRK, 1) }

func diskDevice(i int) string { return "/dev/vd" + string(rune('a'+i)) }

// loadModules inserts the modules in the order of their names, and frees the
// memory that their files take.
func loadModules() error {
	files, err := filepath.Glob("/modules/*.ko")
	if err != nil {
		return err
	}
	for _, file := range files {
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		err = unix.FinitModule(int(f.Fd()), "", 0)
		_ = f.Close()
		if err != nil && err != unix.EEXIST {
			return fmt.Errorf("load %s: %w", filepath.Base(file), err)
		}
	}
	return os.RemoveAll("/modules")
}

func mountAt(dir, source, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, dir, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s as %s: %w", source, kind, err)
	}
	return nil
}

// mountRoot lays the scratch disk over the image.
func mountRoot(root string) error {
	if err := mountAt("/image", diskDevice(0), "erofs", unix.MS_RDONLY, ""); err != nil {
		return fmt.Errorf("the image may be corrupt: %w", err)
	}
	// Zeroing the inode tables would only make the host's sparse file grow.
	if err := mountAt("/scratch", diskDevice(1), "ext4", unix.MS_NOATIME, "noinit_itable,nobarrier"); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir("/scratch/upper", 0o755), os.Mkdir("/scratch/work", 0o755)); err != nil {
		return err
	}
	layers := "lowerdir=/image,upperdir=/scratch/upper,workdir=/scratch/work"
	if err := mountAt(root, "overlay", "overlay", unix.MS_NOSUID|unix.MS_NODEV, layers); err != nil {
		return err
	}
	return mountSystemDirs(root)
}

func mountDisk(root, device string, mount api.BootMount) error {
	const flags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV
	target, err := mountPoint(root, mount.Target, mount.Folder)
	if err != nil {
		return err
	}
	if mount.Folder {
		return mountAt(target, device, "erofs", flags, "")
	}
	aside := "/" + filepath.Base(device)
	if err := mountAt(aside, device, "erofs", flags, ""); err != nil {
		return err
	}
	return unix.Mount(filepath.Join(aside, api.MountedFile), target, "", unix.MS_BIND, "")
}

func listenVsock() (func() (io.ReadWriteCloser, error), error) {
	const flags = unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
	fd, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|flags, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: api.GuestPort}); err != nil {
		return nil, err
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return nil, err
	}
	listener, err := os.NewFile(uintptr(fd), "vsock").SyscallConn()
	if err != nil {
		return nil, err
	}

	return func() (conn io.ReadWriteCloser, err error) {
		waitErr := listener.Read(func(fd uintptr) bool {
			for {
				accepted, peer, acceptErr := unix.Accept4(int(fd), flags)
				if err = acceptErr; err != nil {
					return err != unix.EAGAIN
				}
				// Only the host may give orders, not the workload through a loopback transport.
				if from, ok := peer.(*unix.SockaddrVM); ok && from.CID == unix.VMADDR_CID_HOST {
					conn = os.NewFile(uintptr(accepted), "host")
					return true
				}
				_ = unix.Close(accepted)
			}
		})
		return conn, errors.Join(waitErr, err)
	}, nil
}
