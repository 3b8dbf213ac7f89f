package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	// maxLinks is how many symbolic links one path may pass, as in the kernel.
	maxLinks = 40
)

var (
	devices = map[string]uint64{
		"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
		"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0),
	}
	deviceLinks = map[string]string{
		"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1",
		"stderr": "/proc/self/fd/2", "ptmx": "pts/ptmx",
	}
	// Root can write these without any capability, or learn of the host from them.
	sealed = []string{"proc/sys", "proc/sysrq-trigger", "proc/bus", "proc/fs", "proc/irq", "proc/pressure", "proc/mtrr"}
	masked = []string{
		"proc/acpi", "proc/asound", "proc/cmdline", "proc/dynamic_debug", "proc/interrupts", "proc/kallsyms",
		"proc/kcore", "proc/key-users", "proc/keys", "proc/kmsg", "proc/kpagecgroup", "proc/kpagecount",
		"proc/kpageflags", "proc/latency_stats", "proc/sched_debug", "proc/scsi", "proc/slabinfo",
		"proc/timer_list", "proc/vmallocinfo",
		"sys/firmware", "sys/devices/virtual/dmi", "sys/devices/virtual/powercap",
	}
)

// mountSystemDirs gives a root that is about to be entered its /proc, /sys, /dev and /tmp.
func mountSystemDirs(root string) error {
	unix.Umask(0)
	defer unix.Umask(0o022)
	for _, m := range []struct {
		kind, target string
		flags        uintptr
		data         string
	}{
		{"proc", "/proc", inert, ""},
		{"sysfs", "/sys", inert | unix.MS_RDONLY, ""},
		{"tmpfs", "/dev", unix.MS_NOSUID | unix.MS_NOEXEC, "mode=755,size=64k"},
		{"devpts", "/dev/pts", unix.MS_NOSUID | unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,max=256"},
		{"tmpfs", "/dev/shm", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777,size=256m"},
	} {
		path, err := mountPoint(root, m.target, true)
		if err == nil && path != filepath.Join(root, m.target) {
			err = errors.New("the image has a link there")
		}
		if err == nil {
			err = unix.Mount(m.kind, path, m.kind, m.flags, m.data)
		}
		if err != nil {
			return fmt.Errorf("mount %s: %w", m.target, err)
		}
	}

	var errs []error
	for name, number := range devices {
		errs = append(errs, unix.Mknod(filepath.Join(root, "dev", name), unix.S_IFCHR|0o666, int(number)))
	}
	for name, target := range deviceLinks {
		errs = append(errs, os.Symlink(target, filepath.Join(root, "dev", name)))
	}
	for _, name := range sealed {
		errs = append(errs, seal(filepath.Join(root, name)))
	}
	for _, name := range masked {
		errs = append(errs, mask(root, filepath.Join(root, name)))
	}
	for _, name := range []string{"/tmp", "/var/tmp", "/run/lock"} {
		path, err := mountPoint(root, name, true)
		if err == nil {
			err = unix.Chmod(path, 0o1777)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// seal makes a path read-only, if it exists.
func seal(path string) error {
	err := unix.Mount(path, path, "", unix.MS_BIND, "")
	if err == nil {
		err = unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|inert, "")
	}
	if err != nil && err != unix.ENOENT {
		return fmt.Errorf("make %s read-only: %w", path, err)
	}
	return nil
}

// mask makes a path look empty, if it exists.
func mask(root, path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
	case info.IsDir():
		err = unix.Mount("tmpfs", path, "tmpfs", inert|unix.MS_RDONLY, "mode=755,size=4k")
	default:
		err = unix.Mount(filepath.Join(root, "dev/null"), path, "", unix.MS_BIND, "")
	}
	if err != nil {
		return fmt.Errorf("hide %s: %w", path, err)
	}
	return nil
}

// mountPoint returns where target lies under root, and makes it if need be.
func mountPoint(root, target string, dir bool) (string, error) {
	path, err := resolveIn(root, target)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(path); err == nil {
		if info.IsDir() != dir {
			return "", fmt.Errorf("%s: a file and a folder cannot cover each other", target)
		}
		return path, nil
	}
	if dir {
		return path, os.MkdirAll(path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	return path, os.WriteFile(path, nil, 0o644)
}

// resolveIn follows the links in target as if root were "/", so that an image
// cannot point outside itself. The end of the path need not exist.
func resolveIn(root, target string) (string, error) {
	done, todo := "/", strings.Split(target, "/")
	for links := 0; len(todo) > 0; {
		next := filepath.Join(done, todo[0])
		todo = todo[1:]
		link, err := os.Readlink(filepath.Join(root, next))
		if err != nil {
			done = next
			continue
		}
		if links++; links > maxLinks {
			return "", fmt.Errorf("%s: %w", target, unix.ELOOP)
		}
		if filepath.IsAbs(link) {
			done = "/"
		}
		todo = append(strings.Split(link, "/"), todo...)
	}
	return filepath.Join(root, done), nil
}

// detachedMount mounts a file system where only this process can reach it: at
// the returned file's name, until that is closed.
func detachedMount(kind string) (*os.File, error) {
	config, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, err
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(mount), fmt.Sprintf("/proc/self/fd/%d", mount)), nil
}
