package bridge

import (
	"context"
	"errors"
	"net"
	"syscall"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// receiveBuffer is for the sockets that all guests share.
const receiveBuffer = 8 << 20

// listen opens the sockets that steer.c hands packets to, inside the namespace.
func (b *Bridge) listen() (err error) {
	ctx := context.Background()
	// No keep-alive probes: a paused guest could not answer them, and one that is gone is unplugged.
	config := net.ListenConfig{Control: transparent, KeepAlive: -1}
	config.SetMultipathTCP(false) // a sockmap refuses it
	if b.Proxy, err = config.Listen(ctx, "tcp4", ":0"); err != nil {
		return err
	}
	if b.DNSTCP, err = config.Listen(ctx, "tcp4", ":0"); err != nil {
		return err
	}
	// Replies leave from the socket's own port.
	packets, err := config.ListenPacket(ctx, "udp4", ":53")
	if err != nil {
		return err
	}
	b.DNSUDP = packets.(*net.UDPConn)
	_ = control(b.DNSUDP, growBuffer) // the default only makes bursts lossier

	for key, socket := range []any{b.Proxy, b.DNSTCP, b.DNSUDP} { // as in enum listener
		err := control(socket.(syscall.Conn), func(fd int) error {
			return b.steer.Listeners.Update(uint32(key), uint64(fd), ebpf.UpdateAny)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// transparent lets a socket speak for addresses that are not the namespace's.
func transparent(_, _ string, raw syscall.RawConn) error {
	return controlRaw(raw, func(fd int) error {
		return errors.Join(
			unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		)
	})
}

func growBuffer(fd int) error {
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, receiveBuffer)
}

func control(socket syscall.Conn, fn func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	return controlRaw(raw, fn)
}

func controlRaw(raw syscall.RawConn, fn func(fd int) error) error {
	var failed error
	err := raw.Control(func(fd uintptr) { failed = fn(int(fd)) })
	return errors.Join(err, failed)
}
