package firecracker

import (
	"cmp"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/netthread"
)

const loneTapName = "lone"

// giveTap makes uid the owner of a tap, so that a VMM without privileges can
// open that tap and no other.
func giveTap(network driver.Network, uid int) error {
	netns, err := os.Open(network.Namespace)
	if err != nil {
		return err
	}
	defer netns.Close()
	return netthread.Within(netns, func() error {
		return setTap(network.Tap, map[uint]int{unix.TUNSETOWNER: uid, unix.TUNSETGROUP: uid})
	})
}

// loneTap returns a new network namespace with a tap that leads nowhere. Both go when it is closed.
func loneTap(name string) (netns *os.File, err error) {
	err = netthread.New(func() (err error) {
		if err = setTap(name, map[uint]int{unix.TUNSETPERSIST: 1}); err == nil {
			netns, err = os.Open(netthread.Current)
		}
		return err
	})
	return netns, err
}

func setTap(name string, settings map[uint]int) error {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	// A child forked meanwhile would hold the tap until its exec, and keep the VMM out.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	tun, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(tun) }()
	err = unix.IoctlIfreq(tun, unix.TUNSETIFF, request)
	for setting, value := range settings {
		err = cmp.Or(err, unix.IoctlSetInt(tun, setting, value))
	}
	return err
}
