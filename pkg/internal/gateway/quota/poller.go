package quota

import (
	"os"
	"sync"
	"syscall"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"
)

// bell is an event counter in Go's network poller, or nil if none could be made.
var bell = sync.OnceValue(func() syscall.RawConn {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil
	}
	raw, _ := os.NewFile(uintptr(fd), "bell").SyscallConn() // only a nil file has none
	return raw
})

var ringing singleflight.Group

// awaitPoller returns once Go has noticed every socket that is ready now. While its processors
// are busy it takes only 128 of them every 10 ms, in their order, so a flood's hide a neighbour's.
func awaitPoller() {
	_, _, _ = ringing.Do("", func() (any, error) {
		if bell() == nil {
			return nil, nil
		}
		rung, count := false, [8]byte{1}
		return nil, bell().Read(func(fd uintptr) bool {
			if rung {
				_, _ = unix.Read(int(fd), count[:])
				return true
			}
			_, err := unix.Write(int(fd), count[:])
			rung = true
			return err != nil
		})
	})
}
