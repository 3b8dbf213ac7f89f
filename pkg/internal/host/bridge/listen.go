package bridge

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// sharedBuffer is for the sockets that all guests share.
const sharedBuffer = 8 << 20

// The names of the bridge's listening sockets. On a connection from any,
// RemoteAddr is the guest, which the guard vouches for, and LocalAddr is the
// address that the guest dialled.
const (
	// Proxy accepts every TCP connection but those to port 53.
	Proxy = "proxy"
	// DNSTCP and DNSUDP take what is sent to port 53 of any address.
	DNSTCP = "dns-tcp"
	DNSUDP = "dns-udp"
)

// listenerNames is in the order of steer.c's enum listener.
var listenerNames = []string{Proxy, DNSTCP, DNSUDP}

// listen opens or takes over the sockets that steer.c hands packets to, inside the namespace.
func (b *Bridge) listen(inherited map[string]*os.File) error {
	for key, name := range listenerNames {
		var fd int
		var err error
		if f := inherited[name]; f != nil {
			fd, err = b.inherit(f)
		} else {
			fd, err = openListener(name)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		b.listeners[name] = fd
		if err := b.steer.Listeners.Update(uint32(key), uint64(fd), ebpf.UpdateAny); err != nil {
			return err
		}
	}
	return nil
}

func openListener(name string) (int, error) {
	config := net.ListenConfig{Control: transparent}
	config.SetMultipathTCP(false) // a sockmap refuses it
	if name != DNSUDP {
		l, err := config.Listen(context.Background(), "tcp4", ":0")
		if err != nil {
			return 0, err
		}
		defer l.Close()
		return duplicate(l.(*net.TCPListener))
	}
	// Replies leave from the socket's own port.
	packets, err := config.ListenPacket(context.Background(), "udp4", ":53")
	if err != nil {
		return 0, err
	}
	defer packets.Close()
	_ = control(packets.(*net.UDPConn), growBuffer) // the default only makes bursts lossier
	return duplicate(packets.(*net.UDPConn))
}

// inherit refuses a socket of another namespace, to which steering would drop everything.
func (b *Bridge) inherit(f *os.File) (int, error) {
	var cookies [2]uint64
	for i, socket := range []*os.File{f, b.raw} {
		err := control(socket, func(fd int) (err error) {
			cookies[i], err = unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	if cookies[0] != cookies[1] {
		return 0, errors.New("the inherited socket is another bridge's")
	}
	return duplicate(f)
}

func duplicate(socket syscall.Conn) (copied int, err error) {
	err = control(socket, func(fd int) (err error) {
		copied, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	return copied, err
}

// Files returns copies of the listening sockets, by name. Connections queue for
// as long as the bridge or a copy is open. The caller closes the copies soon,
// since this process wakes for each connection while it has them.
func (b *Bridge) Files() (map[string]*os.File, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, net.ErrClosed
	}
	files := map[string]*os.File{}
	for name, fd := range b.listeners {
		copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			for _, f := range files {
				_ = f.Close()
			}
			return nil, err
		}
		files[name] = os.NewFile(uintptr(copied), name)
	}
	return files, nil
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
	return errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, sharedBuffer),
		// Replies that wait behind one guest's bandwidth limit count against it.
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, sharedBuffer),
	)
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
