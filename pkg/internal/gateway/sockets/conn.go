package sockets

import (
	"io"
	"net"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxUnsent is how much a TCP socket takes beyond what it has sent, so that
	// a peer which does not read pins little.
	maxUnsent = 128 << 10
	// LingerTimeout is how long a closed connection may wait for its peer to read the rest.
	LingerTimeout = 10 * time.Minute
)

// socket is one that is counted until it is closed.
type socket struct {
	conn io.Closer
	raw  interface{ Control(func(fd uintptr)) error }
	// giveUp is set for one that only has its last bytes to send.
	giveUp time.Time
	// received and unsent are the last readings, in bytes of the kernel's memory.
	received, unsent int64
}

// measure reports whether the socket is still open.
func (s *socket) measure() bool {
	return s.raw.Control(func(fd uintptr) { s.received, s.unsent = queues(fd) }) == nil
}

func (s *socket) held() int64 { return s.received + s.unsent }

func queues(fd uintptr) (received, unsent int64) {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return int64(info[unix.SK_MEMINFO_RMEM_ALLOC]), int64(info[unix.SK_MEMINFO_WMEM_QUEUED])
}

func (s *socket) set(level, option, value int) {
	_ = s.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), level, option, value) }) // it fails only once it is closed
}

// reset frees both of its queues at once.
func (s *socket) reset() {
	_ = s.raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
	_ = s.conn.Close()
}

// Conn is a TCP connection whose buffers are counted, also after Close.
type Conn struct {
	*net.TCPConn
	owner  *Owner
	socket *socket
	abort  atomic.Bool
}

// SetLinger with 0 has Close reset the connection.
func (c *Conn) SetLinger(seconds int) error {
	c.abort.Store(seconds == 0)
	return c.TCPConn.SetLinger(seconds)
}

// Close keeps a descriptor for as long as bytes are on their way. Without one the
// socket would be an orphan, which the kernel keeps and nobody counts.
func (c *Conn) Close() error {
	_ = c.socket.raw.Control(func(fd uintptr) {
		// With unread bytes, closing resets the connection.
		if received, unsent := queues(fd); unsent == 0 || received > 0 || c.abort.Swap(true) {
			return
		}
		if copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err == nil {
			_ = unix.Shutdown(copied, unix.SHUT_RDWR)
			last := descriptor(copied)
			c.owner.add(&socket{conn: last, raw: last, giveUp: time.Now().Add(LingerTimeout)})
		}
	})
	c.owner.remove(c.socket)
	return c.TCPConn.Close()
}

// descriptor is a socket that only the ledger uses, so the runtime need not poll it.
type descriptor int

func (d descriptor) Control(use func(fd uintptr)) error { use(uintptr(d)); return nil }
func (d descriptor) Close() error                       { return unix.Close(int(d)) }
