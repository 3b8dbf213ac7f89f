package process

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weirproject/weir/pkg/internal/base/confine"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/gateway/dnsproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/httpproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/gateway/mysqlproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/pgproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/redisproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/sshproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/tunnel"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// servers are what reads guests' traffic.
type servers struct {
	proxy    *httpproxy.Server
	resolver *dnsproxy.Resolver
	relay    *tunnel.Relay

	stop    context.CancelFunc
	running sync.WaitGroup
}

// serve puts the proxy, the resolver and the relay behind the bridge's listeners.
func (g *gateway) serve(l rpc.Attached) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range l.Files {
		defer f.Close()
	}
	if g.servers != nil {
		return nil
	}
	if len(l.Files) != 3 {
		return errors.New("the daemon did not send the three listeners")
	}
	proxy, proxyErr := confine.GuestListener(l.Files[0])
	dnsTCP, tcpErr := confine.GuestListener(l.Files[1])
	dnsUDP, udpErr := net.FilePacketConn(l.Files[2])
	if err := errors.Join(proxyErr, tcpErr, udpErr); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(context.Background())
	s := &servers{stop: stop, relay: tunnel.New(g.registry, bridge{g.daemon})}
	s.resolver = dnsproxy.New(g.dialer, func(addr netip.Addr) dnsproxy.Sandbox {
		if sb := g.registry.At(addr); sb != nil {
			return sb
		}
		return nil
	}, g.log)
	s.proxy = httpproxy.New(httpproxy.Config{Sandboxes: g.registry, Leaf: g.leaf, Log: g.log, Handlers: map[policy.Protocol]httpproxy.Handler{
		policy.Postgres: pgproxy.New(g.leaf).Serve,
		policy.MySQL:    (&mysqlproxy.Server{Leaf: g.leaf}).Serve,
		policy.Redis:    redisproxy.Server{Leaf: g.leaf}.Serve,
		policy.SSH:      sshproxy.Serve,
	}})
	for part, serve := range map[string]func() error{
		"proxy":    func() error { return s.proxy.Serve(ctx, proxy) },
		"resolver": func() error { return s.resolver.Serve(ctx, dnsUDP.(*net.UDPConn), dnsTCP) },
	} {
		s.running.Go(func() {
			if err := serve(); ctx.Err() == nil {
				g.log.Error("the gateway cannot go on", "part", part, "error", err)
				os.Exit(1) // the daemon starts another
			}
		})
	}
	g.servers = s
	g.relay.Store(s.relay)
	return nil
}

// drain returns when every server has finished what it had, or ctx has ended.
func (s *servers) drain(ctx context.Context) error {
	if s == nil {
		return nil
	}
	var drains errgroup.Group
	for _, drain := range []func(context.Context) error{s.proxy.Drain, s.resolver.Drain, s.relay.Drain} {
		drains.Go(func() error { return drain(ctx) })
	}
	return drains.Wait()
}

func (s *servers) close() {
	if s != nil {
		s.stop()
		s.running.Wait()
		_ = s.relay.Close() // it never fails
	}
}

// refusedNameCost is what a certificate for a refused name counts for, in new connections.
const refusedNameCost = 4

// leaf returns a certificate for a name, from the authority that the sandbox trusts.
func (g *gateway) leaf(sb *enforce.Sandbox, name string) (*tls.Certificate, error) {
	authority, bound := g.authorities.Load(sb.ID)
	if !bound {
		return nil, errors.New("the sandbox has left the network")
	}
	sign := func(name string, publicKey []byte) ([][]byte, error) {
		return call(g.daemon, link.Sign, link.LeafRequest{Sandbox: sb.ID, Name: name, PublicKey: publicKey})
	}
	// A guest can make up refused names without end.
	if v := sb.View(); !v.Policy.Reach(&v.Sandbox, name).Allowed {
		// Its next connections do the waiting, since this one holds the CPU semaphore.
		if _, err := sb.Throttle(refusedNameCost); err != nil {
			return nil, err
		}
		return g.leaves.Uncached(name, sign)
	}
	return g.leaves.Leaf(authority.(string), name, sign)
}
