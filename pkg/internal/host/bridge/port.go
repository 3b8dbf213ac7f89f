package bridge

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// MinBandwidth is the lowest limit, in bytes a second, under which TCP works.
// MaxBandwidth is the highest that the kernel's shaper can time.
const (
	MinBandwidth = 16 << 10
	MaxBandwidth = 1 << 40
)

// Port is one guest's place on the bridge.
type Port struct {
	// ID is the owner's name for the port, by which it is found again.
	ID   string
	Addr netip.Addr
	MAC  net.HardwareAddr
	// Name is that of the port's device in the bridge's namespace.
	Name string

	bridge    *Bridge
	bandwidth int64
	// borrowed is the name of a tap that something else owns.
	borrowed string

	mu     sync.Mutex
	index  int // 0 until it is plugged
	closed bool
	// counted is how much of the programs' two flood counters has been logged.
	counted [2]uint64
}

// label is kept as the alias of a port's device. So the kernel holds all the
// state of the bridge, and no file can disagree with it.
type label struct {
	Version   int        `json:"weir"`
	ID        string     `json:"id"`
	Addr      netip.Addr `json:"addr"`
	Bandwidth int64      `json:"bandwidth,omitempty"`
	MAC       []byte     `json:"mac"`
	Borrowed  string     `json:"borrowed,omitempty"`
}

const labelVersion = 1

// key is an address as the programs hold it: in network order.
func key(addr netip.Addr) uint32 { return binary.NativeEndian.Uint32(addr.AsSlice()) }

func addrOf(key uint32) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.NativeEndian.AppendUint32(nil, key)))
}

// NewPort reserves an address. Bandwidth limits each direction, in bytes a
// second; 0 is no limit. Plug the port next.
func (b *Bridge) NewPort(id string, bandwidth int64) (*Port, error) {
	if bandwidth != 0 && bandwidth < MinBandwidth {
		return nil, fmt.Errorf("a bandwidth limit must be at least %d KiB a second", MinBandwidth>>10)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, net.ErrClosed
	}
	if len(b.ports) >= MaxPorts {
		return nil, hint.With(fmt.Errorf("all %d ports of the bridge are in use", MaxPorts), "remove a sandbox, or run a second Weir on this host")
	}
	// Addresses go round, so that a dead guest's last packets are not taken
	// for its successor's.
	for {
		b.last = b.last.Next()
		if !Subnet.Contains(b.last.Next()) {
			b.last = Gateway.Next()
		}
		if b.ports[b.last] == nil {
			return b.addPort(label{ID: id, Addr: b.last, Bandwidth: bandwidth, MAC: api.MACOf(b.last)}), nil
		}
	}
}

func (b *Bridge) addPort(l label) *Port {
	p := &Port{
		ID: l.ID, Addr: l.Addr, MAC: l.MAC, Name: fmt.Sprintf("port%x", l.Addr.AsSlice()[2:]),
		bridge: b, bandwidth: l.Bandwidth, borrowed: l.Borrowed,
	}
	b.ports[p.Addr] = p
	return p
}

// Ports lists the ports, those that Open took over included. The caller closes
// the ones that it does not know.
func (b *Bridge) Ports() []*Port {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.SortedFunc(maps.Values(b.ports), func(p, q *Port) int { return p.Addr.Compare(q.Addr) })
}

// Port returns the port with that ID, or nil.
func (b *Bridge) Port(id string) *Port {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.ports {
		if p.ID == id {
			return p
		}
	}
	return nil
}

// Guest is how the guest must configure its interface.
func (p *Port) Guest() api.GuestNetwork {
	return api.GuestNetwork{
		Address: netip.PrefixFrom(p.Addr, Subnet.Bits()), Gateway: Gateway, DNS: Gateway, MAC: p.MAC.String(), MTU: MTU,
	}
}

// plug has create make the port's device, which must be down, and joins it to
// the bridge. Then it calls finish, if there is one. All runs inside the namespace.
func (p *Port) plug(create, finish func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return net.ErrClosed
	}
	b := p.bridge
	err := b.ns.do(func() error {
		if err := p.unplug(); err != nil {
			return err
		}
		if err := create(); err != nil {
			return err
		}
		device, err := b.links.LinkByName(p.Name)
		if err == nil {
			p.index = device.Attrs().Index
			err = p.join(device)
		}
		if err == nil && finish != nil {
			err = finish()
		}
		if err != nil {
			_ = p.unplug()
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot plug %s into the bridge: %w", p.ID, err)
	}
	return nil
}

// join labels the device last but for raising it: a device with a label is whole.
func (p *Port) join(device netlink.Link) error {
	b := p.bridge
	if err := p.guard(device); err != nil {
		return err
	}
	if err := b.links.LinkSetMasterByIndex(device, b.device.Attrs().Index); err != nil {
		return err
	}
	alias, err := json.Marshal(label{labelVersion, p.ID, p.Addr, p.bandwidth, p.MAC, p.borrowed})
	if err != nil {
		return err
	}
	// With both of its addresses fixed, the bridge neither learns nor floods,
	// and stays clear of the host's limit on ARP entries.
	if err := errors.Join(
		b.links.LinkSetIsolated(device, true),
		b.links.LinkSetLearning(device, false),
		b.links.LinkSetFlood(device, false),
		b.links.NeighSet(&netlink.Neigh{
			LinkIndex: p.index, Family: unix.AF_BRIDGE, Flags: netlink.NTF_MASTER, State: netlink.NUD_NOARP, HardwareAddr: p.MAC,
		}),
		b.links.NeighSet(p.neighbour()),
		p.shape(),
	); err != nil {
		return err
	}
	if err := b.links.LinkSetAlias(device, string(alias)); err != nil {
		return err
	}
	return b.links.LinkSetUp(device)
}

func (p *Port) neighbour() *netlink.Neigh {
	return &netlink.Neigh{
		LinkIndex: p.bridge.device.Attrs().Index, Family: unix.AF_INET, State: netlink.NUD_PERMANENT,
		IP: p.Addr.AsSlice(), HardwareAddr: p.MAC,
	}
}

func (p *Port) guard(device netlink.Link) error {
	b := p.bridge
	p.counted = [2]uint64{}
	if err := errors.Join(
		b.guard.Ports.Put(uint32(p.index), guardPort{Addr: key(p.Addr), Mac: [6]byte(p.MAC), BytesPerSecond: uint64(p.bandwidth)}),
		b.steer.Allowances.Put(key(p.Addr), steerAllowance{}),
	); err != nil {
		return err
	}
	return b.attach(device, b.guard.Guard)
}

// shape limits what goes to the guest. The guard limits what comes from it.
func (p *Port) shape() error {
	if p.bandwidth == 0 {
		return nil
	}
	rate := uint64(p.bandwidth)
	burst := uint32(min(max(rate/50, 4*MTU), 1<<26))
	err := p.bridge.links.QdiscReplace(&netlink.Tbf{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: p.index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT},
		Rate:       rate, Buffer: netlink.Xmittime(rate, burst), Limit: max(4*burst, 256<<10),
	})
	if err != nil {
		return fmt.Errorf("the bandwidth limit (sch_tbf): %w", err)
	}
	return nil
}

// unplug removes the port's device, which may have gone with its guest.
func (p *Port) unplug() error {
	if p.index == 0 {
		return nil
	}
	b := p.bridge
	// A tap that cannot go back, because its name is taken, goes like any device.
	if p.borrowed == "" || p.giveBack() != nil {
		// A socket of its own, since deleting is slow and others need not wait.
		err := netlink.LinkDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: p.index}})
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return err
		}
	}
	_ = b.links.NeighDel(p.neighbour())
	for _, err := range []error{b.guard.Ports.Delete(uint32(p.index)), b.steer.Allowances.Delete(key(p.Addr))} {
		if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return err
		}
	}
	p.index = 0
	return nil
}

// Close logs what the port's guest has yet to answer for, removes its device
// and frees its address.
func (p *Port) Close() error {
	b := p.bridge
	b.mu.Lock()
	w := b.watcher
	b.mu.Unlock()
	if w != nil {
		w.settle(p)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil
	}
	if err := b.ns.do(p.unplug); err != nil {
		return fmt.Errorf("cannot unplug %s from the bridge: %w", p.ID, err)
	}
	p.closed = true
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.ports, p.Addr)
	return nil
}

// adopt puts this process's guard on the ports that an earlier one left, and
// removes what that one was killed in the middle of making.
func (b *Bridge) adopt() error {
	devices, err := b.links.LinkList()
	for tries := 0; errors.Is(err, netlink.ErrDumpInterrupted) && tries < 10; tries++ {
		devices, err = b.links.LinkList() // a guest died meanwhile
	}
	if err != nil {
		return err
	}
	for _, device := range devices {
		if device.Type() != "veth" && device.Type() != "tuntap" {
			continue
		}
		var l label
		if json.Unmarshal([]byte(device.Attrs().Alias), &l) != nil || device.Attrs().Flags&net.FlagUp == 0 {
			if err := b.links.LinkDel(device); err != nil && !errors.Is(err, unix.ENODEV) {
				return err
			}
			continue
		}
		if l.Version != labelVersion || !Subnet.Contains(l.Addr) || len(l.MAC) != len(GatewayMAC) {
			return fmt.Errorf("%s was made by a newer Weir", device.Attrs().Name)
		}
		p := b.addPort(l)
		p.index = device.Attrs().Index
		if err := p.guard(device); err != nil && !errors.Is(err, unix.ENODEV) {
			return err
		}
		if b.last.Less(p.Addr) {
			b.last = p.Addr
		}
	}
	return b.forgetNeighbours()
}

// forgetNeighbours drops the entries of guests that died while no Weir ran.
func (b *Bridge) forgetNeighbours() error {
	neighbours, err := b.links.NeighList(b.device.Attrs().Index, unix.AF_INET)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	for _, n := range neighbours {
		if addr, _ := netip.AddrFromSlice(n.IP.To4()); b.ports[addr] == nil {
			_ = b.links.NeighDel(&n)
		}
	}
	return nil
}
