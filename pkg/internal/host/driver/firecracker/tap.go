package firecracker

import (
	"errors"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// giveTap makes uid the owner of a tap, so that a VMM without privileges can
// open that tap and no other.
func giveTap(network driver.Network, uid int) error {
	netns, err := os.Open(network.Namespace)
	if err != nil {
		return err
	}
	defer netns.Close()
	request, err := unix.NewIfreq(network.Tap)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)

	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			result <- err
			return
		}
		defer home.Close()
		if err = unix.Setns(int(netns.Fd()), unix.CLONE_NEWNET); err == nil {
			err = ownTap(request, uid)
		}
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

func ownTap(request *unix.Ifreq, uid int) error {
	// A child forked meanwhile would hold the tap until its exec, and keep the VMM out.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	tun, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(tun) }()
	if err := unix.IoctlIfreq(tun, unix.TUNSETIFF, request); err != nil {
		return err
	}
	return errors.Join(unix.IoctlSetInt(tun, unix.TUNSETOWNER, uid), unix.IoctlSetInt(tun, unix.TUNSETGROUP, uid))
}
