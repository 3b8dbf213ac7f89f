package bridge

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	nfqueue "github.com/florianl/go-nfqueue/v2"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

const (
	queueLength = 4096
	// queuedBytes of a packet are copied: its headers, and what an ICMP error quotes.
	queuedBytes = 128
)

// queue judges the packets that are neither TCP nor DNS.
type queue struct {
	watcher *watcher
	packets *nfqueue.Nfqueue
	icmp    *os.File // a raw socket

	mu    sync.Mutex
	flows map[[2]netip.AddrPort]net.Conn
}

func openQueue(ctx context.Context, w *watcher) (*queue, error) {
	q := &queue{watcher: w, flows: map[[2]netip.AddrPort]net.Conn{}}
	err := w.bridge.ns.do(func() error {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_RAW)
		if err != nil {
			return err
		}
		q.icmp = os.NewFile(uintptr(fd), "raw socket")
		q.packets, err = nfqueue.Open(&nfqueue.Config{
			NfQueue: queueNumber, MaxQueueLen: queueLength, MaxPacketLen: queuedBytes,
			Copymode: nfqueue.NfQnlCopyPacket, Flags: nfqueue.NfQaCfgFlagGSO, AfFamily: unix.AF_INET,
		})
		if err != nil {
			_ = q.icmp.Close()
		}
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

func (q *queue) close() {
	_ = q.packets.Close()
	_ = q.icmp.Close()
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, conn := range q.flows {
		_ = conn.Close()
	}
}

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

func (q *queue) judge(raw []byte) (relayed bool) {
	p, ok := decodePacket(raw)
	if !ok {
		return false
	}
	guest := q.watcher.find(p.src.Addr())
	if guest == nil {
		return false
	}
	ev := p.event()
	if p.datagram {
		q.mu.Lock()
		_, known := q.flows[[2]netip.AddrPort{p.src, p.dst}]
		q.mu.Unlock()
		if known { // it was queued before the flow had a socket
			return true
		}
		if relay := guest.JudgeUDP(ev); relay != nil {
			err := q.relay(p, relay)
			if err == nil {
				return true
			}
			ev.Verdict, ev.Reason, ev.Detail = api.VerdictError, api.ReasonLimit, fmt.Sprintf("cannot relay the flow: %v", err)
		}
	}
	// Logged first: a guest that is told may exit at once.
	q.watcher.log(p.src.Addr(), ev)
	q.refuse(p.src.Addr(), p.refusal())
	return false
}

func (q *queue) refuse(guest netip.Addr, reply []byte) {
	if reply != nil {
		_ = control(q.icmp, func(fd int) error { return unix.Sendto(fd, reply, 0, &unix.SockaddrInet4{Addr: guest.As4()}) })
	}
}

// relay gives the flow a socket that poses as its destination. Steering finds
// that socket, so the rest of the flow does not come through the queue.
func (q *queue) relay(p packet, relay func(net.Conn) error) error {
	var conn net.Conn
	err := q.watcher.bridge.ns.do(func() (err error) {
		dialer := net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(p.dst), Control: transparent}
		conn, err = dialer.Dial("udp4", p.src.String())
		return err
	})
	if err != nil {
		return err
	}
	flow := [2]netip.AddrPort{p.src, p.dst}
	q.mu.Lock()
	q.flows[flow] = conn
	q.mu.Unlock()
	refusal := p.refusal()
	go func() {
		err := relay(conn)
		_ = conn.Close()
		q.mu.Lock()
		delete(q.flows, flow)
		q.mu.Unlock()
		if err != nil {
			q.refuse(p.src.Addr(), refusal)
		}
	}()
	return nil
}
