package enforce

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// route is how a flow's connection was made.
type route struct {
	via *policy.Upstream
	// server is the address that was dialled. It is not valid behind a proxy.
	server netip.Addr
}

// Upstream returns the upstream block that now applies to a host, or nil.
func (sb *Sandbox) Upstream(host string) *policy.Upstream { return sb.view.Load().Rules.Upstream(host) }

// Dial connects to the flow's host over "tcp" or "udp", by the upstream settings
// in force. It gives up with ctx, which is the flow's or derived from it. The
// connection is the flow's: it is closed when the flow ends, and ends the flow
// if its network is withdrawn.
func (f Admitted) Dial(ctx context.Context, network string) (net.Conn, error) {
	via := f.sandbox.Upstream(f.query.Host)
	conn, err := f.DialShared(ctx, network, via)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(f.ctx, func() {
		f.End(nil) // for a context that has ended with its parent
		_ = conn.Close()
	})
	f.mu.Lock()
	f.conn = conn
	f.mu.Unlock()
	if err := f.Use(via, dial.Server(conn, via)); err != nil {
		return nil, err
	}
	f.reached.Store(true)
	return conn, f.Err()
}

// DialShared connects to the flow's host for a pool, which closes the connection.
// Each flow that sends on it calls Use first.
func (f Admitted) DialShared(ctx context.Context, network string, via *policy.Upstream) (net.Conn, error) {
	return f.sandbox.registry.cfg.Dialer.For(f.vet, f.sandbox.Sockets.Count).Dial(ctx, network, f.query.Host, f.query.Port, via)
}

// vet refuses the flow if a deny that matches it lists one of its host's addresses.
func (f *Flow) vet(addrs []netip.Addr) error {
	if d := f.decideAt(addrs); d.Refusal != nil {
		return d.Refusal
	}
	return nil
}

// decideAt judges the flow again with its host's addresses, if some deny lists one.
func (f *Flow) decideAt(addrs []netip.Addr) policy.Decision {
	v := f.sandbox.View()
	if !v.Policy.Lists(addrs...) {
		return policy.Decision{}
	}
	f.judging.Lock()
	defer f.judging.Unlock()
	sandbox, q := f.sandboxUnder(v), f.frozen.Query
	q.Resolved = addrs
	return v.decide(&sandbox, &q)
}

// Use says that the flow is about to send on a connection that was made by via.
// It refuses one whose address has been withdrawn or listed since, as a later change will.
func (f Admitted) Use(via *policy.Upstream, server netip.Addr) error {
	r := route{via, server}
	f.mu.Lock()
	if f.route = r; server.IsValid() {
		f.event.DstIP = server.String()
	}
	f.mu.Unlock()
	// Either this sees a change, or that change sees the route.
	if refused := f.sandbox.view.Load().mayReach(f.query.Host, r); refused != nil {
		return refused
	}
	d := f.decideAt(dial.Destinations(server))
	if d.Refusal != nil {
		return d.Refusal
	}
	f.flagMonitored(slices.DeleteFunc(d.Monitored, func(r *policy.Rule) bool { return slices.Contains(f.decision.Monitored, r) }))
	return nil
}

// Redial opens a second connection as Dial opened the first, even once the flow
// has ended. It is for telling a server to stop, and the caller closes it.
func (f Admitted) Redial(ctx context.Context, network string) (net.Conn, error) {
	return f.DialShared(ctx, network, f.dialledVia())
}

// TLSConfig returns the settings for securing the connection that Dial has made.
func (f Admitted) TLSConfig() *tls.Config { return dial.TLSConfig(f.query.Host, f.dialledVia()) }

func (f *Flow) dialledVia() *policy.Upstream {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.route.via
}

// mayReach says why a connection that was made under an earlier view cannot go on.
func (v *View) mayReach(host string, r route) *refusal.Error {
	if r.via == nil {
		return nil
	}
	return dial.Withdrawn(host, r.server, r.via, v.Rules.Upstream(host))
}

// past is a deadline that has been missed.
var past = time.Unix(1, 0)
