package datapath

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

// packetSocket sees a device's frames in both directions, ahead of any program
// on it. It must be opened inside the device's namespace.
func packetSocket(index int) (*os.File, error) {
	// With protocol 0 it sees nothing until it is bound: no other port's frames.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = growBuffer(fd) // the default only makes bursts lossier
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	if err := unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: index}); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "packet socket"), nil
}
