package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

// bootInNamespaces is bootVM's twin for a guest on the host's own kernel.
func (g *guest) bootInNamespaces() (func() (io.ReadWriteCloser, error), error) {
	var plan api.GuestRoot
	if err := api.ReadMessage(os.Stdin, api.FrameRequest, &plan); err != nil {
		return nil, err
	}
	listener, err := g.enter(&plan)
	if err := errors.Join(err, reply(os.Stdout, api.GuestReply{}, err)); err != nil {
		return nil, err
	}
	if !plan.Persistent {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(0)
		}()
	}
	return func() (io.ReadWriteCloser, error) { return listener.Accept() }, nil
}

func (g *guest) enter(plan *api.GuestRoot) (net.Listener, error) {
	if plan.Version != api.GuestProtocol {
		return nil, fmt.Errorf("weir-init speaks protocol %d, not %d", api.GuestProtocol, plan.Version)
	}
	// No command may inherit what the host handed over, on purpose or not.
	if err := unix.CloseRange(3, ^uint(0)>>32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return nil, fmt.Errorf("close_range: %w", err)
	}
	for _, fd := range plan.Cgroups {
		g.cgroups = append(g.cgroups, os.NewFile(uintptr(fd), "cgroup"))
	}
	for _, fd := range plan.Disks {
		g.disks = append(g.disks, &disk{mount: fd})
	}
	if plan.OOM != 0 {
		g.oom = os.NewFile(uintptr(plan.OOM), "oom")
	}
	root, err := buildRoot(plan)
	if err != nil {
		return nil, err
	}
	if err := pivot(root); err != nil {
		return nil, fmt.Errorf("enter the root: %w", err)
	}
	socket := os.NewFile(uintptr(plan.Listener), "listener")
	defer socket.Close()
	return net.FileListener(socket)
}

func buildRoot(plan *api.GuestRoot) (string, error) {
	unix.Umask(0o022)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return "", fmt.Errorf("make mounts private: %w", err)
	}
	options := fmt.Sprintf("mode=755,size=%d,nr_inodes=%d", plan.Scratch, max(plan.Scratch>>12, 4096))
	if err := unix.Mount("scratch", plan.Stage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return "", fmt.Errorf("mount the scratch space: %w", err)
	}
	// Relative paths keep the host's out of the guest's mount table.
	const root = "root"
	if err := os.Chdir(plan.Stage); err != nil {
		return "", err
	}
	if err := errors.Join(os.Mkdir(root, 0o755), os.Mkdir("empty", 0o755), unix.Mount(root, root, "", unix.MS_BIND, "")); err != nil {
		return "", err
	}
	for path, target := range plan.Links {
		if err := os.Symlink(target, filepath.Join(root, path)); err != nil {
			return "", err
		}
	}

	image := slices.IndexFunc(plan.Layers, func(l api.GuestLayer) bool { return !l.Image })
	if image < 0 {
		image = len(plan.Layers)
	}
	if err := attachAll(root, plan.Layers[:image]); err != nil {
		return "", err
	}
	if err := mountSystemDirs(root); err != nil {
		return "", err
	}
	return root, attachAll(root, plan.Layers[image:])
}

func attachAll(root string, layers []api.GuestLayer) error {
	for _, layer := range layers {
		if err := attach(root, layer); err != nil {
			return fmt.Errorf("mount %s: %w", layer.Target, err)
		}
		for _, hidden := range layer.Hidden {
			path, err := resolveIn(root, hidden)
			if err == nil {
				err = mask(root, path)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// attach shows a layer to the guest. A folder goes behind an overlay even when
// it is read-only: through a plain read-only mount, the host's sockets and
// named pipes could still be written to.
func attach(root string, layer api.GuestLayer) error {
	defer unix.Close(layer.Mount)
	target, err := mountPoint(root, layer.Target, layer.Dir)
	if err != nil {
		return err
	}
	if !layer.Dir && layer.Image && strings.HasPrefix(layer.Target, "/etc/") {
		// A copy, unlike a mount, can be replaced.
		data, err := os.ReadFile("/proc/self/fd/" + strconv.Itoa(layer.Mount))
		if err != nil {
			return err
		}
		return os.WriteFile(target, data, 0o644)
	}
	if !layer.Dir {
		return unix.MoveMount(layer.Mount, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	n := strconv.Itoa(layer.Mount)
	lower, upper, work := "lower"+n, "upper"+n, "work"+n
	if err := errors.Join(os.Mkdir(lower, 0o755), os.Mkdir(upper, 0o755), os.Mkdir(work, 0o755)); err != nil {
		return err
	}
	if err := unix.MoveMount(layer.Mount, "", unix.AT_FDCWD, lower, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	flags, options := uintptr(unix.MS_RDONLY), "lowerdir="+lower+":empty"
	if layer.Image {
		flags, options = 0, "lowerdir="+lower+",upperdir="+upper+",workdir="+work
	}
	if err := unix.Mount("overlay", target, "overlay", flags|unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("overlayfs does not take this file system: %w", err)
	}
	return nil
}

// pivot makes root the root, and lets go of every mount of the host.
func pivot(root string) error {
	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	return os.Chdir("/")
}
