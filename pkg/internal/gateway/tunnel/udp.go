// Package tunnel carries the UDP flows that rules allow, unread. It stands
// between the bridge's queue and the sandboxes, and must not know how a sandbox
// is run.
package tunnel

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/names"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// MaxFlows is how many flows one sandbox may have.
	MaxFlows = 256
	// IdleTimeout ends a flow in which the guest has sent nothing. Replies do
	// not count, or a host could keep up a flow that nobody listens to.
	IdleTimeout = 2 * time.Minute

	maxDatagram = 1<<16 - 1
	guestMTU    = 1500
)

// Relay serves all the guests of a bridge.
type Relay struct {
	sandboxes *enforce.Registry
	bridge    Bridge
	// relayed has the source and destination of each flow that has a socket.
	relayed sync.Map
	ctx     context.Context
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	mu    sync.Mutex
	flows map[*enforce.Sandbox]int
}

// New returns a relay. Give it to the bridge's Watch.
func New(sandboxes *enforce.Registry, bridge Bridge) *Relay {
	r := &Relay{sandboxes: sandboxes, bridge: bridge, flows: map[*enforce.Sandbox]int{}}
	r.ctx, r.stop = context.WithCancelCause(context.Background())
	return r
}

// Close ends every flow, and returns when they are logged.
func (r *Relay) Close() error {
	r.mu.Lock()
	r.stop(errors.New("the daemon is stopping"))
	r.mu.Unlock()
	r.running.Wait()
	return nil
}

type guest struct {
	*enforce.Sandbox
	relay *Relay
}

// judgeUDP asks only the rules, since it must not block. The flow, once it has
// a goroutine, is judged in full.
func (g guest) judgeUDP(ev *api.Event) func(net.Conn) error {
	addr, _ := netip.ParseAddr(ev.DstIP)
	ev.DstHost = g.Names().Hint(addr)
	host, named := g.Names().Name(addr)
	if ev.Reason == api.ReasonDoH || !named && names.IsStandIn(addr) {
		return nil
	}
	if !named {
		host = ev.DstIP
	}
	v, q := g.Glance(), &policy.Query{Protocol: policy.UDP, Host: host, Port: ev.DstPort}
	if refused := v.Policy.Decide(&v.Sandbox, q).Refusal; refused != nil {
		if refused.Reason != api.ReasonNoRule {
			refused.Describe(ev)
		}
		return nil
	}
	record := api.Event{
		Kind: api.KindConn, ConnID: flowid.New(), Protocol: ev.Protocol,
		SrcIP: ev.SrcIP, SrcPort: ev.SrcPort, DstHost: host, DstIP: ev.DstIP, DstPort: ev.DstPort,
	}
	return func(near net.Conn) error { return g.serve(near, q, record) }
}

// serve returns the flow's refusal, if that is how it ended.
func (g guest) serve(near net.Conn, q *policy.Query, record api.Event) error {
	crowded, ok := g.relay.enter(g.Sandbox)
	if !ok {
		return nil
	}
	defer g.relay.leave(g.Sandbox)
	f, err := g.Open(g.relay.ctx, q, record)
	if err == nil && crowded {
		err = refusal.New(api.ReasonLimit, "the sandbox has %d UDP flows, which is the limit", MaxFlows)
	}
	if err == nil {
		err = f.Protect(func() error { return carry(f, near, q) })
	}
	if refused := f.Close(err); refused != nil {
		return refused
	}
	return nil
}

// enter counts a flow, unless the relay is closed.
func (r *Relay) enter(sb *enforce.Sandbox) (crowded, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return false, false
	}
	r.running.Add(1)
	r.flows[sb]++
	return r.flows[sb] > MaxFlows, true
}

func (r *Relay) leave(sb *enforce.Sandbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.flows[sb]--; r.flows[sb] == 0 {
		delete(r.flows, sb)
	}
	r.running.Done()
}

// carry dials, and copies datagrams both ways until the flow ends.
func carry(judged *enforce.Flow, near net.Conn, q *policy.Query) error {
	f, err := judged.Admit(nil, nil)
	if err != nil {
		return err
	}
	far, err := f.Dial(f.Context(), "udp")
	if err != nil {
		return err
	}
	f.Note(func(ev *api.Event) { ev.Uninspected = true })
	hangUp := func() { _, _ = far.Close(), near.Close() }
	f.OnEnd(hangUp)
	idle := time.AfterFunc(IdleTimeout, hangUp)
	defer idle.Stop()

	out := f.Go(func() error {
		defer hangUp()
		return pass(far, near, guestMTU, func(n int) error { idle.Reset(IdleTimeout); return f.Send(n) })
	})
	err = pass(near, far, maxDatagram, f.Received)
	hangUp()
	if sendErr := <-out; errors.Is(err, net.ErrClosed) {
		err = sendErr
	}
	switch {
	case f.Err() != nil:
		return f.Err()
	case errors.Is(err, net.ErrClosed):
		return nil
	case refusal.As(err) != nil:
		return err
	}
	return refusal.New(api.ReasonUpstream, "%s does not take UDP on port %d", q.Host, q.Port)
}

// pass copies datagrams of up to size bytes, each once count has let it go.
func pass(to, from net.Conn, size int, count func(int) error) error {
	for buf := make([]byte, size); ; {
		n, err := from.Read(buf)
		if err == nil {
			err = count(n)
		}
		if err == nil {
			_, err = to.Write(buf[:n])
		}
		// A full queue on the way, or a path that is too narrow, loses one datagram.
		if err != nil && !errors.Is(err, syscall.ENOBUFS) && !errors.Is(err, syscall.EMSGSIZE) {
			return err
		}
	}
}
