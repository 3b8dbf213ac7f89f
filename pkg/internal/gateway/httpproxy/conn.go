package httpproxy

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/sockets"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// oddPortTimeout is how long a client may be silent on a port that no rule
	// names. It is probably waiting for a server's greeting.
	oddPortTimeout = 2 * time.Second
	// lineBuffer is small, since every idle connection has one. It bounds a chunk's size line.
	lineBuffer = 1 << 10
	dotPort    = 853
	h2Preface  = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
)

var (
	errLeft = errors.New("the client has left")
	errDoT  = refusal.New(api.ReasonDoH, "DNS over TLS is not allowed; use the sandbox's own resolver")
)

// conn is one connection from a guest.
type conn struct {
	server  *Server
	sandbox *enforce.Sandbox
	share   *share
	raw     *sockets.Conn
	// ctx ends when the server stops.
	ctx context.Context
	// event is what all of the connection's records share. Its DstHost is empty
	// while the connection has only an address.
	event  api.Event
	secure bool
	served atomic.Bool
	// parked is how an idle connection goes on, without the stack that its requests grew.
	parked func()
	drain  drainHook

	mu sync.Mutex
	// left is called if the client leaves, or the connection is closed.
	left func()
	// looks counts the sweeps since left was set.
	looks  int
	closed bool
}

func endpoint(addr net.Addr) netip.AddrPort {
	a := addr.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

func newConn(ctx context.Context, s *Server, sb *enforce.Sandbox, raw *net.TCPConn) *conn {
	from, to := endpoint(raw.RemoteAddr()), endpoint(raw.LocalAddr())
	host, _ := sb.Names().Name(to.Addr())
	return &conn{server: s, sandbox: sb, raw: sb.Sockets.TCP(raw), ctx: ctx, event: api.Event{
		Kind: api.KindConn, ConnID: flowid.New(), Protocol: string(policy.TCP),
		SrcIP: from.Addr().String(), SrcPort: from.Port(), DstHost: host, DstIP: to.Addr().String(), DstPort: to.Port(),
	}}
}

// host is the connection's name or, if it has none, its address.
func (c *conn) host() string { return cmp.Or(c.event.DstHost, c.event.DstIP) }

func (c *conn) route(host string) policy.Route {
	v := c.sandbox.View()
	return v.Policy.Route(&v.Sandbox, host, c.event.DstPort)
}

// serve picks the protocol: by the rules where they name one, and otherwise by
// the first bytes, so that even a refusal is one that the client understands.
func (c *conn) serve() {
	routed := c.route(c.host()).Protocol
	if routed == policy.TCP {
		c.tunnel(policy.TCP, c.raw)
		return
	}
	if c.event.DstPort == dotPort {
		c.refuse(errDoT)
		return
	}
	if c.hand(protocol.Named(routed)) {
		return
	}

	wait, port := HeadTimeout, c.event.DstPort
	if hint := c.sandbox.Names().Hint(endpoint(c.raw.LocalAddr()).Addr()); routed == "" && port != 80 && port != 443 && c.route(hint).Protocol == "" {
		wait = oddPortTimeout
	}
	_ = c.raw.SetDeadline(time.Now().Add(wait))
	first, err := c.peek()
	_ = c.raw.SetDeadline(time.Now().Add(HeadTimeout))
	const tlsHandshake = 0x16
	switch {
	case err != nil:
		c.unused()
	case first[0] == tlsHandshake:
		c.serveTLS()
	case routed == "" && c.hand(protocol.Sniffed(first)):
	case routed == "" && (first[0] < 'A' || first[0] > 'Z'):
		c.unused()
	default:
		c.event.Protocol = "http"
		c.serveHTTP(c.raw, "")
	}
}

// peek waits for the connection's first bytes, and leaves them unread.
func (c *conn) peek() ([]byte, error) {
	socket, err := c.raw.SyscallConn()
	if err != nil {
		return nil, err
	}
	first, n := make([]byte, protocol.SniffLength), 0
	err = socket.Read(func(fd uintptr) bool {
		var failed error
		n, _, failed = unix.Recvfrom(int(fd), first, unix.MSG_PEEK)
		return !errors.Is(failed, unix.EAGAIN) && !errors.Is(failed, unix.EINTR)
	})
	if err != nil || n <= 0 {
		return nil, cmp.Or(err, io.EOF)
	}
	return first[:n], nil
}

// hand gives the connection to a protocol's handler, if there is one.
func (c *conn) hand(p *protocol.Protocol) bool {
	if p == nil || c.server.Handlers[p.Name] == nil {
		return false
	}
	ctx, cancel := context.WithCancelCause(c.ctx)
	defer cancel(nil)
	c.watch(func() { cancel(errLeft) })
	_ = c.raw.SetDeadline(time.Time{})
	ev := c.event
	ev.Kind, ev.Protocol, ev.DstHost = p.Kind, string(p.Name), c.host()
	c.server.Handlers[p.Name](ctx, c.raw, c.sandbox, ev)
	return true
}

func (c *conn) serveHTTP(stream net.Conn, negotiated string) {
	in := bufio.NewReaderSize(stream, lineBuffer)
	// A browser opens connections ahead of need.
	_ = c.raw.SetDeadline(time.Now().Add(IdleTimeout))
	c.idle()
	first, err := in.Peek(1)
	c.drain.set(nil)
	_ = c.raw.SetDeadline(time.Time{})
	if err != nil {
		c.unused()
		return
	}
	_ = c.raw.SetReadDeadline(time.Now().Add(HeadTimeout))
	// No request of HTTP/1 is shorter than this, nor starts like it.
	if first[0] == 'P' {
		first, _ = in.Peek(len("PRI * HTTP/2"))
	}
	if negotiated == "h2" || string(first) == h2Preface[:len("PRI * HTTP/2")] {
		c.serveHTTP2(stream, in)
	} else {
		c.serveHTTP1(stream, in)
	}
	if !c.served.Load() {
		c.unused()
	}
}

// unused logs a connection that brought no request, unless one could have passed.
func (c *conn) unused() {
	host := c.host()
	if hint := c.sandbox.Names().Hint(endpoint(c.raw.LocalAddr()).Addr()); c.event.DstHost == "" && hint != "" {
		host, c.event.DstHost = hint, hint
	}
	if c.route(host).Protocol == "" {
		c.refuse(refusal.New(api.ReasonNoRule, "no rule of the policy %q allows this host and port", c.sandbox.View().Policy.Name))
	}
}

// refuse logs why the connection goes no further, and has it reset when it is closed.
func (c *conn) refuse(why error) {
	_ = c.raw.SetLinger(0)
	c.log(why)
}

func (c *conn) log(why error) {
	c.served.Store(true)
	if refused := refusal.As(why); refused != nil {
		c.sandbox.Refuse(c.event, refused)
	}
}

// dropAfter ends a connection on which Weir has met a fault, unless that is nil.
func (c *conn) dropAfter(fault error) {
	if fault != nil {
		_ = c.raw.SetLinger(0)
		_ = c.Close()
		c.log(fault)
	}
}

// watch sets what is called, once, if the client leaves. It must not block.
func (c *conn) watch(left func()) {
	c.mu.Lock()
	c.left, c.looks = left, 0
	closed := c.closed
	c.mu.Unlock()
	if closed {
		c.leave()
	}
}

func (c *conn) leave() {
	c.mu.Lock()
	left := c.left
	c.left = nil
	c.mu.Unlock()
	if left != nil {
		left()
	}
}

// look gives a client that closes its half right after its request two sweeps
// in which to get its answer.
func (c *conn) look() {
	c.mu.Lock()
	c.looks++
	due := c.left != nil && c.looks > 2
	c.mu.Unlock()
	if due && c.gone() {
		c.leave()
	}
}

// gone reports whether the client has closed the connection, or its half of it.
func (c *conn) gone() bool { return tcpInfo(c.raw).State != unix.BPF_TCP_ESTABLISHED }

// tcpInfo is all zeros for a socket that has been closed.
func tcpInfo(c syscall.Conn) (info unix.TCPInfo) {
	if socket, err := c.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) {
			if got, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				info = *got
			}
		})
	}
	return info
}

// Close ends the connection and what runs on it, from any goroutine.
func (c *conn) Close() error {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.leave()
	return c.raw.Close()
}

func timedOut(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
