package bridge

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/weirproject/weir/pkg/api"
)

// foldPeriod is how long repeats of a refusal are counted rather than logged.
const foldPeriod = time.Second

// Judge answers for the guests. Its methods are called on goroutines that all
// guests share, and must not block.
type Judge interface {
	// JudgePacket is given the head of a packet that reached no socket. Either
	// it has had UDPFlow make one, or it may describe the refusal for the log
	// and give a packet to answer with.
	JudgePacket(packet []byte) (relayed bool, refused *api.Event, reply []byte)
	// LogPacket records the refusal of packets from the guest at an address.
	LogPacket(guest netip.Addr, ev *api.Event)
}

// watcher turns what the kernel would not steer into events.
type watcher struct {
	bridge *Bridge
	judge  Judge
	queue  *queue
	stop   context.CancelFunc
	done   sync.WaitGroup

	ring    *ringbuf.Reader
	drained chan struct{} // answers each flush of ring

	settling sync.Mutex
	mu       sync.Mutex
	repeats  map[repeat]*api.Event
}

// repeat is what makes two refusals the same.
type repeat struct {
	guest                      netip.Addr
	src, dst, protocol, detail string
	port                       uint16
}

// Watch starts to judge and log the packets that reach no listener, until the
// bridge is closed.
func (b *Bridge) Watch(judge Judge) error {
	ctx, stop := context.WithCancel(context.Background())
	w := &watcher{bridge: b, judge: judge, stop: stop, drained: make(chan struct{}, 1), repeats: map[repeat]*api.Event{}}
	var err error
	if w.ring, err = ringbuf.NewReader(b.guard.Reports); err != nil {
		stop()
		return fmt.Errorf("cannot read the guard's reports: %w", err)
	}
	if w.queue, err = openQueue(ctx, w); err != nil {
		stop()
		_ = w.ring.Close()
		return explain(fmt.Errorf("cannot read the packet queue: %w", err))
	}
	w.done.Go(w.readReports)
	w.done.Go(func() {
		tick := time.NewTicker(foldPeriod)
		defer tick.Stop()
		for {
			select {
			case <-tick.C:
				w.flush(b.Ports()...)
			case <-ctx.Done():
				return
			}
		}
	})
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watcher = w
	return nil
}

func (w *watcher) close() {
	w.settle(w.bridge.Ports()...)
	w.stop() // first, or closing the queue deadlocks
	w.queue.close()
	_ = w.ring.Close()
	w.done.Wait()
}

// faults is indexed by guard.c's enum fault.
var faults = [...]struct {
	reason           api.Reason
	protocol, detail string
}{
	2: {api.ReasonProtocol, "ethernet", "a malformed frame"},
	{api.ReasonProtocol, "vlan", "a frame with a VLAN tag"},
	{api.ReasonSpoofed, "ethernet", "a frame from a MAC address that is not the sandbox's"},
	{api.ReasonSpoofed, "ip", "a packet from an address that is not the sandbox's"},
	{api.ReasonSpoofed, "arp", "ARP for an address that is not the sandbox's"},
	{api.ReasonNoRule, "ethernet", "a sandbox has no neighbours, and no broadcast or multicast"},
	{api.ReasonProtocol, "ip", "a packet with IP options"},
	{api.ReasonProtocol, "ip", "an IP fragment"},
	{api.ReasonProtocol, "ipv6", "sandboxes have IPv4 only"},
	{api.ReasonProtocol, "ethernet", "a frame that is neither IPv4 nor ARP"},
}

func (w *watcher) readReports() {
	defer close(w.drained)
	var record ringbuf.Record
	for {
		switch err := w.ring.ReadInto(&record); {
		case errors.Is(err, ringbuf.ErrFlushed):
			w.drained <- struct{}{}
		case errors.Is(err, ringbuf.ErrClosed):
			return
		case err != nil:
			w.bridge.log.Error("cannot read the guard's reports", "error", err)
			return
		default:
			w.report(record.RawSample)
		}
	}
}

func (w *watcher) report(raw []byte) {
	var r guardReport
	if _, err := binary.Decode(raw, binary.NativeEndian, &r); err != nil || int(r.Fault) >= len(faults) {
		return
	}
	fault := faults[r.Fault]
	ev := refused(fault.reason, fault.protocol, fault.detail)
	ev.SrcIP = addrOf(r.Port).String()
	if fault.reason == api.ReasonSpoofed {
		ev.Severity = api.SeverityHigh
		// src_ip stays the sandbox's, or it could pin its events on another.
		if r.Src != 0 && r.Src != r.Port {
			ev.Detail += ": " + addrOf(r.Src).String()
		}
	}
	if r.Dst != 0 {
		ev.DstIP = addrOf(r.Dst).String()
	}
	w.log(addrOf(r.Port), ev)
}

func refused(reason api.Reason, protocol, detail string) *api.Event {
	return &api.Event{Kind: api.KindPacket, Verdict: api.VerdictDeny, Reason: reason, Protocol: protocol, Detail: detail}
}

// log passes the first of a kind on at once, and counts the rest for flush.
// The programs' rate limits bound how many kinds there can be.
func (w *watcher) log(addr netip.Addr, ev *api.Event) {
	kind := repeat{addr, ev.SrcIP, ev.DstIP, ev.Protocol, ev.Detail, ev.DstPort}
	w.mu.Lock()
	first, seen := w.repeats[kind]
	if seen {
		first.Count++
	} else {
		held := *ev
		w.repeats[kind] = &held
	}
	w.mu.Unlock()
	if !seen {
		w.send(addr, ev)
	}
}

func (w *watcher) send(addr netip.Addr, ev *api.Event) {
	if ev.Count == 1 {
		ev.Count = 0
	}
	w.judge.LogPacket(addr, ev)
}

// settle logs all that is known of the ports by now.
func (w *watcher) settle(ports ...*Port) {
	w.settling.Lock()
	if w.ring.Flush() == nil {
		<-w.drained
	}
	w.settling.Unlock()
	w.flush(ports...)
}

// flush logs the repeats that were counted here, and the floods that were
// counted in the kernel.
func (w *watcher) flush(ports ...*Port) {
	w.mu.Lock()
	repeats := w.repeats
	w.repeats = map[repeat]*api.Event{}
	w.mu.Unlock()
	for kind, ev := range repeats {
		if ev.Count > 0 {
			w.send(kind.guest, ev)
		}
	}

	for _, p := range ports {
		for i, n := range p.floods() {
			if n > 0 {
				ev := refused(api.ReasonLimit, "", floodDetails[i])
				ev.SrcIP, ev.Count = p.Addr.String(), int(n)
				w.send(p.Addr, ev)
			}
		}
	}
}

var floodDetails = [2]string{
	"the guard dropped more frames than it describes one by one",
	"more connections, DNS queries, or packets that no rule allows, than a sandbox may send in a second",
}

// floods returns how far the programs' counters have moved since the last call.
func (p *Port) floods() (news [2]uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var port guardPort
	var allowance steerAllowance
	if p.index == 0 || p.bridge.guard.Ports.Lookup(uint32(p.index), &port) != nil ||
		p.bridge.steer.Allowances.Lookup(key(p.Addr), &allowance) != nil {
		return news
	}
	news = [2]uint64{port.Unreported - p.counted[0], allowance.Dropped - p.counted[1]}
	p.counted = [2]uint64{port.Unreported, allowance.Dropped}
	return news
}
