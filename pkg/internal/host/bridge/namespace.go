package bridge

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/host/netthread"
)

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
	if ns.home, err = os.Open(netthread.Current); err != nil {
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
	return ns, netthread.New(func() (err error) {
		if ns.pin != "" {
			if err := unix.Mount(netthread.Current, ns.pin, "", unix.MS_BIND, ""); err != nil {
				return fmt.Errorf("mount %s: %w", ns.pin, err)
			}
		}
		ns.file, err = os.Open(netthread.Current)
		return err
	})
}

// do runs fn on a thread inside the namespace.
func (ns *namespace) do(fn func() error) error { return netthread.Within(ns.file, fn) }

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
