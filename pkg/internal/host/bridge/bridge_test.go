package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/netthread"
)

func TestSteering(t *testing.T) {
	bothHooks(t, func(t *testing.T, cfg Config) {
		r := newRig(t, cfg)
		g := r.guest(t, "a", 0)
		check := func() {
			for _, address := range []string{"203.0.113.9:443", "10.0.0.1:22", "198.18.0.7:5432", Gateway.String() + ":80"} {
				g.reaches(t, "proxy", address)
			}
			g.reaches(t, "dns", "192.0.2.53:53")

			c := must(g.dial("udp4", "192.0.2.53:53", patience))
			defer c.Close()
			server := ipv4.NewPacketConn(r.dnsUDP)
			ok(t, server.SetControlMessage(ipv4.FlagDst, true))
			ok(t, server.SetDeadline(time.Now().Add(patience)))
			must(c.Write([]byte("query")))
			buf := make([]byte, 64)
			_, to, from, err := server.ReadFrom(buf)
			ok(t, err)
			must(server.WriteTo([]byte("answer"), &ipv4.ControlMessage{Src: to.Dst}, from))
			if n, err := c.Read(buf); string(buf[:n]) != "answer" {
				t.Fatalf("got %q, %v", buf[:n], err)
			}
		}
		check()

		// Docker loads br_netfilter, perhaps after Weir has started.
		err := r.ns.do(func() error { return os.WriteFile("/proc/sys/net/bridge/bridge-nf-call-iptables", []byte("1"), 0) })
		if !errors.Is(err, os.ErrNotExist) {
			ok(t, err)
			check()
		}
	})
}

func TestAPortIsFreeAgainAfterTheProxyClosedFirst(t *testing.T) {
	r := newRig(t, Config{})
	g := r.guest(t, "a", 0)
	for range 3 {
		ok(t, g.ns.do(func() error {
			d := net.Dialer{LocalAddr: &net.TCPAddr{Port: 4000}, Control: transparent, Timeout: patience / 2}
			c, err := d.Dial("tcp4", "203.0.113.9:443")
			if err != nil {
				return err
			}
			defer c.Close()
			_, _ = c.Write([]byte{0})
			_, err = io.ReadAll(c)
			return err
		}))
		eventually(t, "the guest's socket to go", func() bool {
			var table []byte
			ok(t, g.ns.do(func() (err error) { table, err = os.ReadFile("/proc/thread-self/net/tcp"); return err }))
			return strings.Count(string(table), "\n") == 1
		})
	}
}

func TestOtherPacketsAreRefusedAtOnce(t *testing.T) {
	r := newRig(t, Config{})
	g := r.guest(t, "a", 0)
	for address, reason := range map[string]api.Reason{"203.0.113.9:443": api.ReasonNoRule, "203.0.113.9:853": api.ReasonDoH} {
		c := must(g.dial("udp4", address, patience))
		must(c.Write(make([]byte, 1200)))
		if _, err := c.Read(make([]byte, 1)); !errors.Is(err, unix.EHOSTUNREACH) {
			t.Errorf("%s: got %v, want an ICMP refusal", address, err)
		}
		c.Close()
		if n, _ := r.count(func(ev api.Event) bool {
			return ev.Reason == reason && fmt.Sprint(ev.DstIP, ":", ev.DstPort) == address && ev.SrcIP == g.Addr.String()
		}); n != 1 {
			t.Errorf("%s: logged %+v", address, r.events)
		}
	}
	for network, text := range map[string]string{"ip4:1": "ICMP", "ip4:47": "only TCP and UDP"} {
		c := must(g.dial(network, "203.0.113.9", patience))
		must(c.Write([]byte{8, 0, 0xf7, 0xff, 0, 0, 0, 0}))
		if _, err := c.Read(make([]byte, 64)); !errors.Is(err, unix.EHOSTUNREACH) {
			t.Errorf("%s: got %v, want an ICMP refusal", network, err)
		}
		c.Close()
		r.await(t, api.ReasonProtocol, text)
	}
}

func TestAGuestsFirstPacketIsNotLost(t *testing.T) {
	var r *rig
	for i := range 12 {
		if i%2 == 0 { // a bridge's first port has more to wait for
			r = newRig(t, Config{})
		}
		c := must(r.guest(t, fmt.Sprint(i), 0).dial("udp4", "203.0.113.9:7", patience))
		must(c.Write([]byte("first")))
		_, err := c.Read(make([]byte, 8))
		ok(t, errors.Join(err, c.Close()))
	}
}

func TestARelayedFlowIsNotRateLimited(t *testing.T) {
	r := newRig(t, Config{})
	for _, g := range []*guest{r.guest(t, "a", 0), r.guest(t, "b", 0)} {
		c := must(g.dial("udp4", "203.0.113.9:7", patience))
		defer c.Close()
		buf := make([]byte, 2048)
		for i := range 600 {
			want := fmt.Sprintf("%s %1000d", g.ID, i)
			must(c.Write([]byte(want)))
			if n, err := c.Read(buf); string(buf[:n]) != want {
				t.Fatalf("datagram %d: got %d bytes, %v", i, n, err)
			}
		}
	}
}

// A flow's socket is bound a moment before it is connected, and in that moment
// matches the datagrams of every guest.
func TestFlowsThatBeginTogetherLoseNothing(t *testing.T) {
	const guests, flows = 12, 150 // within the queue's burst
	r := newRig(t, Config{})
	var conns [guests][flows]net.Conn
	for i := range conns {
		g := r.guest(t, fmt.Sprint("g", i), 0)
		for j := range flows {
			conns[i][j] = must(g.dial("udp4", "203.0.113.9:7", patience))
			defer conns[i][j].Close()
		}
	}
	var running sync.WaitGroup
	for i := range conns {
		running.Go(func() {
			for _, c := range conns[i] {
				want, buf := c.LocalAddr().String(), make([]byte, 64)
				must(c.Write([]byte(want)))
				if n, err := c.Read(buf); string(buf[:n]) != want {
					t.Errorf("%s got %q, %v", want, buf[:n], err)
					return
				}
			}
		})
	}
	running.Wait()
}

func TestAFloodIsCountedAndSparesOthers(t *testing.T) {
	const sent = 5000
	r := newRig(t, Config{})
	loud, quiet := r.guest(t, "loud", 0), r.guest(t, "quiet", 0)
	loud.reaches(t, "proxy", "203.0.113.9:80")
	ok(t, loud.ns.do(func() error {
		c := must(net.ListenPacket("udp4", ":0"))
		defer c.Close()
		for range sent {
			must(c.WriteTo([]byte("x"), &net.UDPAddr{IP: net.IPv4(203, 0, 113, 9), Port: 9}))
		}
		return nil
	}))
	c := must(quiet.dial("udp4", "203.0.113.9:9", patience))
	defer c.Close()
	must(c.Write([]byte("x")))
	if _, err := c.Read(make([]byte, 1)); !errors.Is(err, unix.EHOSTUNREACH) {
		t.Errorf("the quiet guest got %v", err)
	}
	fromLoud := func(ev api.Event) bool { return ev.SrcIP == loud.Addr.String() }
	eventually(t, "every packet to be accounted for", func() bool { n, _ := r.count(fromLoud); return n == sent })
	if _, events := r.count(fromLoud); events > sent/20 {
		t.Errorf("%d events for %d packets", events, sent)
	}
}

func TestBandwidth(t *testing.T) {
	const rate, size = 1 << 20, 3 << 19
	r := newRig(t, Config{})
	g := r.guest(t, "a", rate)
	r.stopServing()
	proxy := must(net.FileListener(must(r.Files())[Proxy]))
	defer proxy.Close()
	for _, upload := range []bool{true, false} {
		from := must(g.dial("tcp4", "203.0.113.9:80", patience))
		to := must(proxy.Accept())
		if !upload {
			from, to = to, from
		}
		start := time.Now()
		go func() { _, _ = from.Write(make([]byte, size)); from.Close() }()
		n, err := io.Copy(io.Discard, to)
		to.Close()
		// Only a lower bound: load cannot make it faster.
		if took := time.Since(start); n != size || took < 900*time.Millisecond {
			t.Errorf("upload %v: %d bytes in %v, %v", upload, n, took, err)
		}
		t.Logf("upload %v: %v", upload, time.Since(start))
	}
	if _, err := r.NewPort("b", 100); err == nil {
		t.Error("a limit of 100 bytes a second was accepted")
	}
}

func TestTap(t *testing.T) {
	r := newRig(t, Config{})
	p := must(r.NewPort("vm", 0))
	ok(t, p.PlugTap(1234, 1234))

	// As a VMM does it: join by path, and open the tap by name.
	netns := must(os.Open(r.NamespacePath()))
	defer netns.Close()
	var tap *os.File
	ok(t, netthread.Within(netns, func() error { tap = openTap(p.Name); return nil }))
	defer tap.Close()
	askGateway(t, tap, p)
	ok(t, p.Close())
	if _, err := r.links.LinkByName(p.Name); err == nil {
		t.Error("the tap outlived its port")
	}
}

func openTap(name string) *os.File {
	fd := must(unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))
	request := must(unix.NewIfreq(name))
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	must(0, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	return os.NewFile(uintptr(fd), name)
}

// askGateway has a tap's guest ask for the gateway's MAC until it is answered.
func askGateway(t *testing.T, tap *os.File, p *Port) {
	t.Helper()
	eventually(t, "the gateway's ARP reply", func() bool {
		must(tap.Write(arpFrame(p.MAC, p.MAC, p.Addr, Gateway)))
		ok(t, tap.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
		buf := make([]byte, 2048)
		n, _ := tap.Read(buf)
		return n >= 42 && net.HardwareAddr(buf[22:28]).String() == GatewayMAC.String()
	})
}

func TestGuestsOutliveTheBridgesProcess(t *testing.T) {
	bothHooks(t, func(t *testing.T, cfg Config) {
		cfg.Dir = t.TempDir()
		first := newRig(t, cfg)
		kept, gone := first.guest(t, "kept", 0), first.guest(t, "gone", 0)
		kept.reaches(t, "proxy", "203.0.113.9:443")
		ok(t, first.Close())
		ok(t, gone.ns.do(func() error { return netlink.LinkDel(must(netlink.LinkByName(GuestInterface))) }))

		if c, err := kept.dial("tcp4", "203.0.113.9:443", 300*time.Millisecond); err == nil {
			c.Close()
			t.Fatal("connected while Weir was down")
		}
		pin := must(openNamespace(cfg.Dir))
		onBridge := sniff(t, pin, bridgeName)
		_ = pin.close(false)
		kept.send(t, udpFrame(kept.MAC, GatewayMAC, gone.Addr, Gateway, "forged", nil), udpFrame(kept.MAC, GatewayMAC, kept.Addr, Gateway, "honest", nil))
		if onBridge.before(t, "honest", "forged") {
			t.Error("the guard went with the process")
		}

		second := newRig(t, cfg)
		if ports := second.Ports(); len(ports) != 1 || ports[0].ID != "kept" || ports[0].Addr != kept.Addr {
			t.Fatalf("took over %+v", ports)
		}
		kept.reaches(t, "proxy", "203.0.113.9:443")
		kept.send(t, udpFrame(kept.MAC, GatewayMAC, gone.Addr, Gateway, "forged", nil))
		second.await(t, api.ReasonSpoofed, gone.Addr.String())

		ok(t, second.Port("kept").Close())
		ok(t, second.Close())
		if left := must(os.ReadDir(cfg.Dir)); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
}

// dieWithBridge leaves a whole port and half of one.
func dieWithBridge(dir string) {
	b := must(Open(Config{Dir: dir}))
	must(0, must(b.NewPort("whole", 0)).PlugTap(0, 0))
	must(0, b.links.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "half"}, PeerName: "other-half"}))
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

func TestTheNextStartCleansUpAfterAKill(t *testing.T) {
	newRig(t, Config{}) // a second Weir on the host is no obstacle
	dir := t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Env = append(os.Environ(), "WEIR_TEST_KILLED_BRIDGE="+dir)
	if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Fatalf("%v: %s", err, out)
	}

	r := newRig(t, Config{Dir: dir})
	if _, err := r.links.LinkByName("half"); err == nil || len(r.Ports()) != 1 {
		t.Errorf("ports %v; the half-made one: %v", r.Ports(), err)
	}
	ok(t, r.Port("whole").Close())
	ok(t, r.Close())
	if mounts := must(os.ReadFile("/proc/self/mountinfo")); strings.Contains(string(mounts), dir) {
		t.Error("the namespace is still pinned")
	}
}

func TestAPinThatARebootEmptied(t *testing.T) {
	dir := t.TempDir()
	ok(t, os.WriteFile(filepath.Join(dir, "netns"), nil, 0o600))
	g := newRig(t, Config{Dir: dir}).guest(t, "a", 0)
	g.reaches(t, "proxy", "203.0.113.9:443")
	ok(t, g.Close())
}

func TestTheHostIsLeftAlone(t *testing.T) {
	state := func() string {
		var s []string
		for _, l := range must(netlink.LinkList()) {
			s = append(s, l.Attrs().Name)
		}
		for _, name := range []string{"sys/net/ipv4/ip_forward", "sys/net/ipv6/conf/all/disable_ipv6", "sys/net/bridge/bridge-nf-call-iptables", "thread-self/net/fib_trie"} {
			value, _ := os.ReadFile("/proc/" + name)
			s = append(s, string(value))
		}
		return fmt.Sprint(s, must(netlink.RuleList(unix.AF_INET)))
	}
	ok(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)) // the tests' own namespace plays the host
	before := state()
	newRig(t, Config{}).guest(t, "a", 0).reaches(t, "proxy", "203.0.113.9:443")
	if after := state(); after != before {
		t.Errorf("before: %s\nafter: %s", before, after)
	}
}

func TestAddressesGoRoundAndRunOut(t *testing.T) {
	b := &Bridge{ports: map[netip.Addr]*Port{}, last: netip.MustParseAddr("198.19.255.253")}
	for _, want := range []string{"198.19.255.254", "198.19.0.2"} {
		if got := must(b.NewPort("", 0)).Addr.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	for len(b.ports) < MaxPorts {
		must(b.NewPort("", 0))
	}
	if _, err := b.NewPort("", 0); err == nil {
		t.Error("one port too many")
	}
}

// BenchmarkFullBridge fills a bridge, and connects through each port.
func BenchmarkFullBridge(b *testing.B) {
	for b.Loop() {
		r := newRig(b, Config{})
		for i := range MaxPorts {
			r.guest(b, fmt.Sprint(i), 0).reaches(b, "proxy", "203.0.113.9:443")
		}
	}
	b.ReportMetric(float64(b.Elapsed().Milliseconds())/float64(b.N*MaxPorts), "ms/port")
}
