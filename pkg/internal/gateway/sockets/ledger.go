// Package sockets bounds the kernel's memory in the sockets that the gateway has
// for each sandbox, towards the guest and towards origins. All of the host's TCP
// shares one allowance, so without this one sandbox could stall every connection
// on the host. It must not know what the sockets carry.
package sockets

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

const (
	// MaxEach is the most that one sandbox's sockets may hold, however large the host.
	MaxEach = 512 << 20
	// narrowBuffer is the receive buffer of a stalled socket whose sandbox has used half its share.
	narrowBuffer = 128 << 10
	// newSocket is about what a socket may take in before anything is read from it.
	newSocket = 128 << 10
)

// Ledger has the sockets of all sandboxes. It is safe for concurrent use.
type Ledger struct {
	all int64
	// opened counts the sockets that are not measured yet, and hurry says that they are many.
	opened atomic.Int64
	hurry  chan struct{}

	mu     sync.Mutex
	owners map[*Owner]struct{}
}

// NewLedger returns a ledger in which all sockets together may hold that many
// bytes, and one sandbox's half as many. Call Watch next.
func NewLedger(all int64) *Ledger {
	return &Ledger{all: all, hurry: make(chan struct{}, 1), owners: map[*Owner]struct{}{}}
}

// Owner is one sandbox's sockets.
type Owner struct {
	ledger *Ledger
	report func(reset int, limit int64)

	mu      sync.Mutex
	sockets map[*socket]struct{}
}

// NewOwner returns one with no sockets. Report is told when some have been reset, and must not block.
func (l *Ledger) NewOwner(report func(reset int, limit int64)) *Owner {
	return &Owner{ledger: l, report: report, sockets: map[*socket]struct{}{}}
}

// TCP counts a connection, and returns what to use in its place.
func (o *Owner) TCP(conn *net.TCPConn) *Conn {
	raw, _ := conn.SyscallConn() // only a nil connection has none
	s := &socket{conn: conn, raw: raw}
	s.set(unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
	o.add(s)
	return &Conn{TCPConn: conn, owner: o, socket: s}
}

// Count is TCP for a connection of either TCP or UDP.
func (o *Owner) Count(conn net.Conn) net.Conn {
	switch conn := conn.(type) {
	case *net.TCPConn:
		return o.TCP(conn)
	case *net.UDPConn:
		raw, _ := conn.SyscallConn()
		o.add(&socket{conn: conn, raw: raw})
	}
	return conn
}

// An owner is listed for as long as it has sockets, which may outlast its sandbox.
func (o *Owner) add(s *socket) {
	l := o.ledger
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sockets[s] = struct{}{}; len(o.sockets) == 1 {
		l.mu.Lock()
		l.owners[o] = struct{}{}
		l.mu.Unlock()
	}
	if l.opened.Add(1)*newSocket > l.all/4 {
		select {
		case l.hurry <- struct{}{}:
		default:
		}
	}
}

func (o *Owner) remove(s *socket) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if delete(o.sockets, s); len(o.sockets) == 0 {
		o.ledger.mu.Lock()
		delete(o.ledger.owners, o)
		o.ledger.mu.Unlock()
	}
}

// Watch measures the sockets until stop is closed: ten times a second or, if they are
// very many, in a fiftieth of its time; and ten times as often once they fill up.
func (l *Ledger) Watch(stop <-chan struct{}) {
	for {
		began := time.Now()
		total := l.sweep()
		pause := min(max(100*time.Millisecond, 50*time.Since(began)), time.Second)
		if total > l.all/4 {
			pause /= 10
		}
		select {
		case <-time.After(pause):
		case <-l.hurry:
		case <-stop:
			return
		}
	}
}

// sweep brings every owner within its share, and returns what they held.
func (l *Ledger) sweep() (total int64) {
	l.opened.Store(0)
	l.mu.Lock()
	owners := slices.Collect(maps.Keys(l.owners))
	l.mu.Unlock()
	held, filled := make([]int64, len(owners)), make([][]*socket, len(owners))
	for i, o := range owners {
		filled[i], held[i] = o.measure()
		total += held[i]
	}
	share := memory.FairShare(held, min(l.all/2, MaxEach), l.all)
	for i, o := range owners {
		if held[i] > share/2 {
			o.trim(filled[i], held[i], share)
		}
	}
	return total
}

// measure forgets the sockets that are done, and returns those that hold something.
func (o *Owner) measure() (filled []*socket, held int64) {
	o.mu.Lock()
	all := slices.Collect(maps.Keys(o.sockets))
	o.mu.Unlock()
	for _, s := range all {
		switch lingers := !s.giveUp.IsZero(); {
		case !s.measure():
			o.remove(s)
		case lingers && s.unsent == 0:
			o.remove(s)
			_ = s.conn.Close()
		case lingers && time.Now().After(s.giveUp):
			o.remove(s)
			s.reset()
		case s.held() > 0:
			filled, held = append(filled, s), held+s.held()
		}
	}
	return filled, held
}

// trim stops stalled sockets from taking more, which only slows them. Past the
// share it resets the fullest, until a quarter of the share is free.
func (o *Owner) trim(filled []*socket, held, share int64) {
	slices.SortFunc(filled, func(a, b *socket) int { return cmp.Compare(b.held(), a.held()) })
	over, reset := held > share, 0
	for _, s := range filled {
		if over && held > share/4*3 {
			o.remove(s)
			s.reset()
			held, reset = held-s.held(), reset+1
		} else if s.received > 2*narrowBuffer {
			s.set(unix.SOL_SOCKET, unix.SO_RCVBUF, narrowBuffer)
		}
	}
	if reset > 0 {
		o.report(reset, share)
	}
}
