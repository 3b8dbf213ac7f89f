package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"sync"

	"github.com/weirproject/weir/pkg/internal/audit/webhook"
	"github.com/weirproject/weir/pkg/internal/base/confine"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/dnsproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/httpproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/pgproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/sshproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/tunnel"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

// openTraffic readies all that judges traffic, and the bridge. Nothing is
// served until serveTraffic.
func (n *Node) openTraffic(ctx context.Context, rules *policy.Rules) (err error) {
	var sealing []broker.Option
	if !n.ephemeral {
		key, err := broker.LoadKey(n.dir)
		if err != nil {
			return err
		}
		sealing = append(sealing, broker.WithKey(key))
	}
	notifier := webhook.Start(n.cfg.Node, n.cfg.Webhooks, func(id string) bool {
		_, err := n.registry.Approval(id)
		return err == nil
	}, n.log)
	n.atClose(func() error { notifier.Close(); return nil })

	ledger, err := budget.Open(n.db.Bucket("budgets"), n.sharedBudgets())
	if err != nil {
		return err
	}
	n.atClose(ledger.Close)
	var servers []string
	for _, server := range n.cfg.Resolvers {
		servers = append(servers, server.String())
	}
	system := dial.ReadSystem()
	n.dialer, err = dial.New(servers, system)
	if err != nil {
		return err
	}
	n.background(func() { dial.WatchSystem(n.ctx, system, n.dialer.SetSystem) })
	n.registry, err = enforce.Open(ctx, enforce.Config{
		Rules: rules, Log: &n.refusals, State: n.db, Held: notifier.Held, Admit: n.sinks.Admit, Budgets: ledger, Dialer: n.dialer, Logger: n.log,
		Broker: broker.NewBroker(n.db.Bucket("credentials"), sealing...),
	})
	if err != nil {
		return err
	}
	n.atClose(n.registry.Close)

	cfg := bridge.Config{Log: n.log}
	if !n.ephemeral {
		cfg.Dir = filepath.Join(n.dir, "net")
	}
	if n.bridge, err = bridge.Open(cfg); err == nil {
		n.atClose(n.bridge.Close)
	}
	return err
}

// serveTraffic puts the proxy, the resolver and the packet watch behind the bridge.
func (n *Node) serveTraffic() error {
	udp := tunnel.New(n.registry, n.bridge)
	n.atClose(udp.Close)
	if err := n.bridge.Watch(udp); err != nil {
		return err
	}
	names := dnsproxy.New(n.dialer, func(addr netip.Addr) dnsproxy.Sandbox {
		if enforced := n.registry.At(addr); enforced != nil {
			return enforced
		}
		return nil
	}, n.log)

	web := httpproxy.New(httpproxy.Config{Sandboxes: n.registry, Leaf: n.leaf, Log: n.log, Handlers: map[policy.Protocol]httpproxy.Handler{
		policy.Postgres: pgproxy.New(n.leaf).Serve,
		policy.SSH:      sshproxy.Serve,
	}})

	files, err := n.bridge.Files()
	if err != nil {
		return err
	}
	defer files[bridge.DNSUDP].Close()
	proxy, proxyErr := confine.GuestListener(files[bridge.Proxy])
	dnsTCP, tcpErr := confine.GuestListener(files[bridge.DNSTCP])
	dnsUDP, udpErr := net.FilePacketConn(files[bridge.DNSUDP])
	if err := errors.Join(proxyErr, tcpErr, udpErr); err != nil {
		return err
	}
	n.atClose(func() error { _, _, _ = proxy.Close(), dnsTCP.Close(), dnsUDP.Close(); return nil })

	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	n.atClose(func() error { stop(); serving.Wait(); return nil })
	for part, serve := range map[string]func() error{
		"proxy":    func() error { return web.Serve(ctx, proxy) },
		"resolver": func() error { return names.Serve(ctx, dnsUDP.(*net.UDPConn), dnsTCP) },
	} {
		serving.Go(func() {
			if err := serve(); ctx.Err() == nil {
				n.fail(fmt.Errorf("the %s has stopped: %w", part, err))
			}
		})
	}
	return nil
}

// refusedNameCost is what a certificate for a refused name counts for, in new connections.
const refusedNameCost = 4

// leaf signs for a name with the authority that the sandbox's guest trusts.
func (n *Node) leaf(enforced *enforce.Sandbox, name string) (*tls.Certificate, error) {
	n.mu.Lock()
	sb := n.sandboxes[enforced.ID]
	n.mu.Unlock()
	if sb == nil {
		return nil, notFound(enforced.ID)
	}
	// A guest can make up refused names without end.
	if v := enforced.View(); !v.Policy.Reach(&v.Sandbox, name).Allowed {
		// Its next connections do the waiting, since this one holds a turn.
		if _, err := enforced.Throttle(refusedNameCost); err != nil {
			return nil, err
		}
		return n.authorityOf(sb).Uncached(name)
	}
	return n.authorityOf(sb).Leaf(name)
}

// plug makes a sandbox answer for the traffic from a port.
func (sb *sandbox) plug(port *bridge.Port) {
	sb.set(func() { sb.port = port })
	sb.enforced.Bind(port.Addr)
}

// unplug ends a sandbox's traffic. The port goes first, since closing it logs
// the last packets, for which the sandbox must still answer.
func (sb *sandbox) unplug() error {
	var port *bridge.Port
	if sb.set(func() { port, sb.port = sb.port, nil }); port == nil {
		return nil
	}
	defer sb.enforced.Unbind()
	return port.Close()
}
