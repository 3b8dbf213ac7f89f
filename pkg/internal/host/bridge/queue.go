package bridge

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
	"time"

	nfqueue "github.com/florianl/go-nfqueue/v2"
	"golang.org/x/sys/unix"
)

const (
	queueLength = 4096
	// queuedBytes of a packet are copied: its headers, and what an ICMP error quotes.
	queuedBytes = 128
)

// queue passes on, unread, the packets that are neither TCP nor DNS.
type queue struct {
	watcher *watcher
	packets *nfqueue.Nfqueue
}

func openQueue(ctx context.Context, w *watcher) (*queue, error) {
	q := &queue{watcher: w}
	err := w.bridge.ns.do(func() (err error) {
		q.packets, err = nfqueue.Open(&nfqueue.Config{
			NfQueue: queueNumber, MaxQueueLen: queueLength, MaxPacketLen: queuedBytes,
			Copymode: nfqueue.NfQnlCopyPacket, Flags: nfqueue.NfQaCfgFlagGSO, AfFamily: unix.AF_INET,
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	_ = control(q.packets.Con, growBuffer) // the default only makes bursts lossier

	err = q.packets.RegisterWithErrorFunc(ctx, q.receive, func(err error) int {
		// After ENOBUFS the kernel has dropped some packets, and the rest go on.
		if ctx.Err() == nil && !errors.Is(err, unix.ENOBUFS) {
			w.bridge.log.Warn("cannot read the packet queue", "error", err)
			time.Sleep(10 * time.Millisecond)
		}
		return 0
	})
	if err != nil {
		q.close()
		return nil, err
	}
	return q, nil
}

func (q *queue) close() { _ = q.packets.Close() }

func (q *queue) receive(a nfqueue.Attribute) int {
	if a.PacketID == nil {
		return 0
	}
	verdict := nfqueue.NfDrop
	if a.Payload != nil && q.judge(*a.Payload) {
		verdict = nfqueue.NfAccept // on to the flow's socket
	}
	if err := q.packets.SetVerdict(*a.PacketID, verdict); err != nil {
		q.watcher.bridge.log.Debug("cannot answer the packet queue", "error", err)
	}
	return 0
}

func (q *queue) judge(packet []byte) (relayed bool) {
	b := q.watcher.bridge
	defer func() {
		if cause := recover(); cause != nil {
			b.log.Error("a packet was dropped after a panic", "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	relayed, refused, reply := q.watcher.judge.JudgePacket(packet)
	if refused != nil {
		if guest, err := netip.ParseAddr(refused.SrcIP); err == nil {
			// Logged first: a guest that is told may exit at once.
			q.watcher.log(guest, refused)
			_ = b.SendPacket(guest, reply) // if it is lost, the guest waits for its own timeout
		}
	}
	return relayed
}

func (b *Bridge) openRawSocket() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_RAW)
	if err == nil {
		b.raw = os.NewFile(uintptr(fd), "raw socket")
	}
	return err
}

func (b *Bridge) checkGuest(addr netip.Addr) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ports[addr] == nil {
		return fmt.Errorf("no sandbox has the address %s", addr)
	}
	return nil
}

// SendPacket sends a guest an IPv4 packet, if there is one.
func (b *Bridge) SendPacket(guest netip.Addr, packet []byte) error {
	if err := b.checkGuest(guest); err != nil || len(packet) == 0 {
		return err
	}
	return control(b.raw, func(fd int) error { return unix.Sendto(fd, packet, 0, &unix.SockaddrInet4{Addr: guest.As4()}) })
}

// UDPFlow returns a socket that poses as the destination of a guest's flow.
// Steering finds it, so the rest of the flow does not come through the queue.
// The flow ends when the last copy of the socket is closed.
func (b *Bridge) UDPFlow(guest, destination netip.AddrPort) (socket *os.File, err error) {
	if err := b.checkGuest(guest.Addr()); err != nil {
		return nil, err
	}
	err = b.ns.do(func() error {
		dialer := net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(destination), Control: transparent}
		conn, err := dialer.Dial("udp4", guest.String())
		if err != nil {
			return err
		}
		defer conn.Close()
		fd, err := duplicate(conn.(*net.UDPConn))
		if err == nil {
			socket = os.NewFile(uintptr(fd), "UDP flow")
		}
		return err
	})
	return socket, err
}
