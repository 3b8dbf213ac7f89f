// Package netthread runs a function on a thread that is in another network
// namespace. A socket that the function opens stays there; a goroutine that it
// starts does not. It knows nothing of what the namespace is for.
package netthread

import (
	"errors"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Current is the path of the calling thread's namespace.
const Current = "/proc/thread-self/ns/net"

// New runs fn in a new namespace, which lasts only if fn opens or mounts Current.
func New(fn func() error) error {
	return visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, fn)
}

// Within runs fn in a namespace.
func Within(netns *os.File, fn func() error) error {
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
		home, err := os.Open(Current)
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
