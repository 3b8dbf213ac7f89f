// Package bridge is the guests' network: a bridge in a namespace of its own,
// with no uplink. A packet passes the guard on its port (bpf/guard.c) and the
// steering on the bridge (bpf/steer.c), and ends at the proxy's listener, the
// resolver's sockets or the queue. The package knows addresses and ports, and
// must not know names, rules or what a sandbox is.
package bridge

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/cilium/ebpf/rlimit"
	"github.com/hashicorp/go-hclog"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/hostkernel"
)

// Every bridge has the same addresses: no two of them ever meet, nor do they
// meet the host's.
var (
	// Subnet holds the guests' addresses. The range is reserved (RFC 2544).
	Subnet = netip.MustParsePrefix("198.19.0.0/16")
	// Gateway is the guests' default route and name server.
	Gateway = Subnet.Addr().Next()
	// GatewayMAC never changes, so a restored guest's ARP cache stays right.
	GatewayMAC = api.MACOf(Gateway)
)

const (
	// MaxPorts is as many ports as a Linux bridge takes.
	MaxPorts = 1023
	// MTU is that of every link.
	MTU = 1500

	bridgeName = "weir0"
	// firstBuffer is what a connection takes in before the proxy reads from it.
	firstBuffer = 32 << 10
	// localTable delivers any address to the local stack. Only packets that
	// steer.c has marked are looked up there.
	localTable = 100
	// The marks of steer.c.
	markSteered = 1
	markQueued  = 3
)

// Config says where a bridge lives.
type Config struct {
	// Dir is where the namespace is pinned, so that guests keep their ports
	// while no Weir runs, and the next Open finds them. The caller sees to it
	// that one process at a time uses it. With no Dir, the bridge dies with
	// the process.
	Dir string
	Log hclog.Logger
	// Inherited are the Files of the bridge that was detached from Dir. Open
	// takes them over, so that no connection is lost, and closes them.
	Inherited map[string]*os.File

	// clsact makes tests take the path of kernels before 6.6.
	clsact bool
}

// Bridge is a live bridge. It keeps its listeners open, and reads from none.
type Bridge struct {
	// listeners are bare descriptors, so that the runtime does not poll them.
	listeners map[string]int
	raw       *os.File

	log    hclog.Logger
	clsact bool
	ns     *namespace
	links  *netlink.Handle
	device netlink.Link
	guard  guardObjects
	steer  steerObjects

	mu      sync.Mutex
	ports   map[netip.Addr]*Port
	last    netip.Addr // the address that was given out last
	watcher *watcher
	closed  bool
}

// Open makes a bridge, or takes over the one that is pinned in cfg.Dir along
// with its ports. Call Watch next.
func Open(cfg Config) (*Bridge, error) {
	for _, f := range cfg.Inherited {
		defer f.Close()
	}
	if err := CheckHost(); err != nil {
		return nil, err
	}
	if cfg.Log == nil {
		cfg.Log = hclog.NewNullLogger()
	}
	ns, err := openNamespace(cfg.Dir)
	if err != nil {
		return nil, explain(fmt.Errorf("cannot make the bridge's network namespace: %w", err))
	}
	b := &Bridge{listeners: map[string]int{}, log: cfg.Log, clsact: cfg.clsact, ns: ns, ports: map[netip.Addr]*Port{}, last: Gateway}
	if err := ns.do(func() error { return b.build(cfg.Inherited) }); err != nil {
		_ = b.release(ns.fresh)
		return nil, explain(err)
	}
	return b, nil
}

// CheckHost says why this process could not open a bridge, if it can tell
// without trying.
func CheckHost() error {
	if os.Geteuid() != 0 {
		return hint.With(errors.New("making the sandboxes' network needs root"), "run Weir as root, for example with sudo")
	}
	return hostkernel.Check(hostkernel.Release())
}

func explain(err error) error {
	if errors.Is(err, os.ErrPermission) {
		return hint.With(err, "Weir needs CAP_SYS_ADMIN, CAP_NET_ADMIN, CAP_NET_RAW and CAP_BPF: run it on the host, or in a privileged container")
	}
	return hint.With(err, "the kernel needs bridge, veth, nf_tables, nfnetlink_queue, nft_queue (or nft_compat and xt_NFQUEUE) and eBPF")
}

// build runs inside the namespace. Each step may meet its own earlier work,
// whole or cut short by a kill.
func (b *Bridge) build(inherited map[string]*os.File) error {
	for _, step := range []struct {
		what string
		do   func() error
	}{
		{"set the namespace's sysctls", setSysctls},
		{"load the eBPF programs", b.load},
		{"set up the packet queue", setFirewall},
		{"make the bridge", b.makeDevice},
		{"add the bridge's routes", b.route},
		{"take over the bridge's ports", b.adopt},
		{"open a raw socket", b.openRawSocket},
		{"listen on the bridge", func() error { return b.listen(inherited) }},
		// Last, with its maps full: until now an earlier Weir's program may be at work.
		{"attach the steering program", func() error { return b.attach(b.device, b.steer.Steer) }},
	} {
		if err := step.do(); err != nil {
			return fmt.Errorf("cannot %s: %w", step.what, err)
		}
	}
	return nil
}

// setSysctls overrides what a new namespace inherits from the host.
func setSysctls() error {
	for name, value := range map[string]string{
		// A guest is no distance away, so small buffers are as fast as large ones.
		"ipv4/tcp_rmem": fmt.Sprint("4096 ", firstBuffer, " 1048576"),
		"ipv4/tcp_wmem": "4096 16384 1048576",
		// What waits to be accepted is counted against nobody yet.
		"core/somaxconn":          fmt.Sprint(min(4096, hostkernel.SocketBudget()/firstBuffer)),
		"ipv4/tcp_syncookies":     "1",
		"ipv4/tcp_synack_retries": "3",

		"ipv4/ip_forward":                  "0",
		"ipv4/conf/all/rp_filter":          "0",
		"ipv4/conf/default/rp_filter":      "0",
		"ipv4/conf/all/src_valid_mark":     "0",
		"ipv4/conf/default/src_valid_mark": "0",
		"ipv6/conf/all/disable_ipv6":       "1",
		"ipv6/conf/default/disable_ipv6":   "1",
		"bridge/bridge-nf-call-iptables":   "0", // only for speed: it is back on if Docker loads the module later
		"bridge/bridge-nf-call-ip6tables":  "0",
		"bridge/bridge-nf-call-arptables":  "0",
	} {
		if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (b *Bridge) load() error {
	_ = rlimit.RemoveMemlock() // if it matters, loading says so
	spec, err := loadGuard()
	if err != nil {
		return err
	}
	if err := errors.Join(
		spec.Variables["gateway"].Set(Gateway.As4()),
		spec.Variables["gateway_mac"].Set([6]byte(GatewayMAC)),
	); err != nil {
		return err
	}
	if err := spec.LoadAndAssign(&b.guard, nil); err != nil {
		return err
	}
	return loadSteerObjects(&b.steer, nil)
}

func (b *Bridge) makeDevice() (err error) {
	if b.links, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return err
	}
	off := false
	err = b.links.LinkAdd(&netlink.Bridge{
		LinkAttrs:         netlink.LinkAttrs{Name: bridgeName, HardwareAddr: GatewayMAC, MTU: MTU, TxQLen: -1},
		MulticastSnooping: &off,
	})
	if unlessExists(err) != nil {
		return err
	}
	if b.device, err = b.links.LinkByName(bridgeName); err != nil {
		return err
	}
	address := &netlink.Addr{IPNet: &net.IPNet{IP: Gateway.AsSlice(), Mask: net.CIDRMask(Subnet.Bits(), 32)}}
	if err := b.links.AddrAdd(b.device, address); unlessExists(err) != nil {
		return err
	}
	return b.links.LinkSetUp(b.device)
}

func (b *Bridge) route() error {
	lo, err := b.links.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := b.links.LinkSetUp(lo); err != nil {
		return err
	}
	rule := netlink.NewRule()
	mask := uint32(markSteered)
	rule.Priority, rule.Mark, rule.Mask, rule.Table = localTable, markSteered, &mask, localTable
	if err := b.links.RuleAdd(rule); unlessExists(err) != nil {
		return err
	}
	return b.links.RouteReplace(&netlink.Route{
		Table: localTable, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: lo.Attrs().Index,
		Dst: &net.IPNet{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)},
	})
}

func unlessExists(err error) error {
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

// NamespacePath is a path that opens the bridge's network namespace, for a VMM
// to join.
func (b *Bridge) NamespacePath() string { return b.ns.path() }

// Close stops serving. A pinned bridge that still has ports stays in the
// kernel, guarded, and passes nothing until it is opened again. Any other
// bridge is gone.
func (b *Bridge) Close() error { return b.close(false) }

// Detach is Close for a process that has taken the Files for its successor. A
// pinned bridge stays even if it has no port, and goes on steering to them.
func (b *Bridge) Detach() error { return b.close(true) }

func (b *Bridge) close(keep bool) error {
	b.mu.Lock()
	closed, w := b.closed, b.watcher
	b.closed = true
	b.mu.Unlock()
	if closed {
		return nil
	}
	if w != nil {
		w.close()
	}
	if b.ns.pin == "" {
		for _, p := range b.Ports() {
			_ = p.Close() // a VMM that outlives us may hold the namespace open
		}
	}
	return b.release(!keep && len(b.Ports()) == 0)
}

func (b *Bridge) release(unpin bool) error {
	for _, fd := range b.listeners {
		_ = unix.Close(fd)
	}
	_ = b.raw.Close()
	if b.links != nil {
		b.links.Close()
	}
	_, _ = b.guard.Close(), b.steer.Close()
	return b.ns.close(unpin)
}
