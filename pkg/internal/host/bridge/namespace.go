package bridge

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// namespace is a network namespace that this process holds open.
type namespace struct {
	file *os.File
	// home is the process's own namespace.
	home *os.File
	// pin is where it is mounted, if anywhere.
	pin string
	// fresh is false if an earlier process made it.
	fresh bool
}

func openNamespace(dir string) (_ *namespace, err error) {
	ns := &namespace{}
	defer func() {
		if err != nil {
			_ = ns.close(ns.fresh)
		}
	}()
	if ns.home, err = os.Open(threadNamespace); err != nil {
		return nil, err
	}
	if dir != "" {
		if dir, err = filepath.Abs(dir); err != nil {
			return nil, err
		}
		ns.pin = filepath.Join(dir, "netns")
		// After a reboot, the pin is a plain file again.
		var fs unix.Statfs_t
		if unix.Statfs(ns.pin, &fs) == nil && fs.Type == unix.NSFS_MAGIC {
			ns.file, err = os.Open(ns.pin)
			return ns, err
		}
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		if err := os.WriteFile(ns.pin, nil, 0o600); err != nil {
			return nil, err
		}
	}

	ns.fresh = true
	return ns, visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		if ns.pin != "" {
			if err := unix.Mount(threadNamespace, ns.pin, "", unix.MS_BIND, ""); err != nil {
				return fmt.Errorf("mount %s: %w", ns.pin, err)
			}
		}
		ns.file, err = os.Open(threadNamespace)
		return err
	})
}

// do runs fn on a thread inside the namespace. A socket that fn opens stays
// there; a goroutine that it starts does not.
func (ns *namespace) do(fn func() error) error { return within(ns.file, fn) }

func within(netns *os.File, fn func() error) error {
	return visit(func() error { return join(netns) }, fn)
}

func join(netns *os.File) error {
	raw, err := netns.SyscallConn()
	if err != nil {
		return err
	}
	var failed error
	err = raw.Control(func(fd uintptr) { failed = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	return errors.Join(err, failed)
}

// visit takes a thread elsewhere for the length of fn. The thread comes back
// rather than ends, since a child with a parent-death signal dies with the
// thread that happened to start it.
func visit(enter, fn func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open(threadNamespace)
		if err != nil {
			runtime.UnlockOSThread()
			done <- err
			return
		}
		defer home.Close()
		entered := false
		if err = enter(); err == nil {
			entered, err = true, fn()
		}
		if !entered || join(home) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

func (ns *namespace) path() string {
	if ns.pin != "" {
		return ns.pin
	}
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.file.Fd())
}

func (ns *namespace) close(unpin bool) error {
	_, _ = ns.file.Close(), ns.home.Close()
	if !unpin || ns.pin == "" {
		return nil
	}
	if err := unix.Unmount(ns.pin, unix.MNT_DETACH); err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("unmount %s: %w", ns.pin, err)
	}
	// Busy means that it was pinned from outside this mount namespace, as the systemd unit does.
	if err := os.Remove(ns.pin); !errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
}
