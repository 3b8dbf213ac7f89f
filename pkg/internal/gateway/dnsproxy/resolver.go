// Package dnsproxy answers the guests' DNS queries, to whichever server they
// are addressed. It forwards no query: a name that the rules allow is looked up
// afresh, and all else is answered on the spot. It takes sockets and a Sandbox
// for each address, and must not know VMs, the bridge or the CLI.
//
// A query is admitted (quota.go), read (this file) and answered (answer.go).
package dnsproxy

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"golang.org/x/net/ipv4"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/names"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// MaxQuery is the size of the largest query, and of the largest reply over UDP.
	MaxQuery = 1232
	// IdleTimeout closes a TCP connection that has no query.
	IdleTimeout = 10 * time.Second
	// batchLength is how many datagrams one call reads.
	batchLength = 64
)

// Sandbox is the sandbox that asks.
type Sandbox interface {
	// JudgeName says how a host may be reached, or refuses it. Asked is the
	// same name in the guest's spelling.
	JudgeName(host, asked string) (policy.Reach, *policy.Upstream, error)
	// JudgeAddresses refuses a host for the addresses that it has turned out to have.
	JudgeAddresses(host string, addrs []netip.Addr) error
	// SpendLabels is called before a name is looked up, and may refuse it.
	SpendLabels(policy.Reach) error
	// StandIn returns the address that means an allowed host.
	StandIn(host string) netip.Addr
	Names() *names.Book
	// Log masks the event's host.
	Log(*api.Event)
	// Intend is called last before a name is looked up. Unless it refuses that, it gives
	// the event an id, and Conclude is called in place of Log.
	Intend(context.Context, *api.Event) error
	Conclude(*api.Event)
	// Protect and Go turn a panic into an error.
	Protect(work func() error) error
	Go(group *sync.WaitGroup, work func(), done func(fault error))
}

// Lookups finds what allowed names lead to.
type Lookups interface {
	Lookup(ctx context.Context, host string, servers []netip.AddrPort) ([]netip.Addr, time.Duration, error)
	Records(ctx context.Context, host string, qtype uint16, servers []netip.AddrPort) ([]dns.RR, time.Duration, error)
}

// Resolver serves all the guests of a bridge.
type Resolver struct {
	lookups Lookups
	find    func(netip.Addr) Sandbox
	log     hclog.Logger
	quotas  quotas
	running sync.WaitGroup
	drainState
}

// New returns a resolver. Find returns the guest at an address, or nil.
func New(lookups Lookups, find func(netip.Addr) Sandbox, log hclog.Logger) *Resolver {
	r := &Resolver{lookups: lookups, find: find, log: log, quotas: quotas{of: map[netip.Addr]*quota{}}}
	r.sockets = make(chan sockets, 1)
	return r
}

// Serve answers until ctx ends or a socket is closed, and then closes both.
func (r *Resolver) Serve(ctx context.Context, udp *net.UDPConn, tcp net.Listener) error {
	packets := ipv4.NewPacketConn(udp)
	if err := packets.SetControlMessage(ipv4.FlagDst, true); err != nil {
		return fmt.Errorf("cannot serve DNS: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.running.Go(func() { r.serveUDP(ctx, packets); r.unlessDraining(cancel) })
	r.running.Go(func() { r.serveTCP(ctx, tcp); r.unlessDraining(cancel) })
	r.sockets <- sockets{udp, tcp}
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for ctx.Err() == nil {
		select {
		case <-tick.C:
		case <-ctx.Done():
		}
		r.logExcess()
	}
	_, _ = udp.Close(), tcp.Close()
	r.running.Wait()
	return nil
}

// exchange is one query's way through the resolver.
type exchange struct {
	guest    Sandbox
	src, dst netip.AddrPort
	stream   bool
	// behind says that more queries wait in the socket that all guests share.
	behind  bool
	working *sync.Mutex
}

// await lets the guest's other queries go on while this one waits for a name server.
func (x exchange) await() (resume func()) {
	x.working.Unlock()
	return x.working.Lock
}

// persists says whether a socket is worth another try after an error.
func (r *Resolver) persists(err error) bool {
	if errors.Is(err, net.ErrClosed) || r.draining.Load() {
		return false
	}
	r.log.Warn("cannot take a DNS query", "error", err)
	time.Sleep(50 * time.Millisecond)
	return true
}

func (r *Resolver) serveUDP(ctx context.Context, conn *ipv4.PacketConn) {
	port, batch := endpoint(conn.LocalAddr()).Port(), make([]ipv4.Message, batchLength)
	for i := range batch {
		batch[i] = ipv4.Message{Buffers: [][]byte{make([]byte, MaxQuery+1)}, OOB: ipv4.NewControlMessage(ipv4.FlagDst)}
	}
	for {
		count, err := conn.ReadBatch(batch, 0)
		if err != nil {
			if r.persists(err) {
				continue
			}
			return
		}
		for _, m := range batch[:count] {
			x, to := exchange{src: endpoint(m.Addr), behind: count == len(batch)}, ipv4.ControlMessage{}
			if x.guest = r.find(x.src.Addr()); x.guest != nil && to.Parse(m.OOB[:m.NN]) == nil && r.quotas.startQuery(&x) {
				server, _ := netip.AddrFromSlice(to.Dst)
				x.dst = netip.AddrPortFrom(server.Unmap(), port)
				r.serveDatagram(ctx, conn, x, bytes.Clone(m.Buffers[0][:m.N]))
			}
		}
	}
}

func (r *Resolver) serveDatagram(ctx context.Context, conn *ipv4.PacketConn, x exchange, query []byte) {
	var reply []byte
	x.guest.Go(&r.running, func() { reply = r.reply(ctx, x, query) }, func(error) {
		defer r.quotas.endQuery(x.src.Addr())
		if reply != nil {
			// From the address that was asked, or the guest would not listen.
			_, _ = conn.WriteTo(reply, &ipv4.ControlMessage{Src: x.dst.Addr().AsSlice()}, net.UDPAddrFromAddrPort(x.src))
		}
	})
}

func (r *Resolver) serveTCP(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			if r.persists(err) {
				continue
			}
			return
		}
		x := exchange{src: endpoint(conn.RemoteAddr()), dst: endpoint(conn.LocalAddr()), stream: true}
		if x.guest = r.find(x.src.Addr()); x.guest == nil || !r.quotas.startConn(x.src.Addr()) {
			_ = conn.Close()
			continue
		}
		x.guest.Go(&r.running, func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			for r.serveOne(ctx, x, conn) && !r.draining.Load() {
			}
		}, func(error) { r.quotas.endConn(x.src.Addr()) })
	}
}

// serveOne answers a connection's next query, and says whether another may follow.
func (r *Resolver) serveOne(ctx context.Context, x exchange, conn net.Conn) bool {
	_ = conn.SetDeadline(time.Now().Add(IdleTimeout))
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return false
	}
	query := make([]byte, min(size, MaxQuery+1))
	n, _ := io.ReadFull(conn, query) // what is cut short will not parse, and is logged
	if !r.quotas.startQuery(&x) {
		return false
	}
	var reply []byte
	_ = x.guest.Protect(func() error { reply = r.reply(ctx, x, query[:n]); return nil })
	r.quotas.endQuery(x.src.Addr())
	if reply == nil {
		return false
	}
	_ = conn.SetDeadline(time.Now().Add(IdleTimeout))
	_, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	return err == nil && n == int(size)
}

func endpoint(addr net.Addr) netip.AddrPort {
	at := addr.(interface{ AddrPort() netip.AddrPort }).AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}
