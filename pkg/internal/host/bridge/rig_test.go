package bridge

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/dev/isolate"
	"github.com/weirproject/weir/pkg/internal/wire/packet"
)

// These tests need no program but themselves, so that they run on any kernel
// that can be booted.

const patience = 60 * time.Second

func TestMain(m *testing.M) {
	isolate.Enter()
	if dir := os.Getenv("WEIR_TEST_KILLED_BRIDGE"); dir != "" {
		dieWithBridge(dir)
	}
	os.Exit(m.Run())
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// rig is a bridge whose proxy tells each client what it dialled and hangs up at
// its first byte, and which relays UDP port 7 as an echo.
type rig struct {
	*Bridge
	flows  sync.Map
	dnsUDP net.PacketConn
	tcp    map[string]net.Listener
	mu     sync.Mutex
	events []api.Event
}

func newRig(t testing.TB, cfg Config) *rig {
	t.Helper()
	if os.Geteuid() != 0 && os.Getenv("CI") == "" || inUserNamespace() {
		t.Skip("needs root")
	}
	b, err := Open(cfg)
	ok(t, err)
	r := &rig{Bridge: b}
	ok(t, b.Watch(r))
	files := must(b.Files())
	r.dnsUDP = must(net.FilePacketConn(files[DNSUDP]))
	r.tcp = map[string]net.Listener{"proxy": must(net.FileListener(files[Proxy])), "dns": must(net.FileListener(files[DNSTCP]))}
	for _, f := range files {
		_ = f.Close()
	}
	t.Cleanup(func() { _ = r.Close() })
	for name, l := range r.tcp {
		go func() {
			for {
				c, err := l.Accept()
				if err != nil {
					return
				}
				go func() {
					defer c.Close()
					fmt.Fprintf(c, "%s %s>%s\n", name, c.RemoteAddr().(*net.TCPAddr).IP, c.LocalAddr())
					_, _ = c.Read(make([]byte, 1))
				}()
			}
		}()
	}
	return r
}

func (r *rig) stopServing() { _, _, _ = r.dnsUDP.Close(), r.tcp["proxy"].Close(), r.tcp["dns"].Close() }

func (r *rig) Close() error {
	r.stopServing()
	for conn := range r.flows.Range {
		_ = conn.(net.Conn).Close()
	}
	return r.Bridge.Close()
}

func inUserNamespace() bool {
	uids, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !strings.Contains(string(uids), "4294967295") && os.Getenv("CI") == ""
}

func (r *rig) LogPacket(_ netip.Addr, ev *api.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, *ev)
}

// panicPort makes the rig's judge panic.
const panicPort = 13

func (r *rig) JudgePacket(raw []byte) (bool, *api.Event, []byte) {
	p, ok := packet.Decode(raw)
	switch {
	case !ok:
		return false, nil, nil
	case p.Dst.Port() == panicPort:
		panic("a test")
	case !p.Datagram || p.Dst.Port() != 7:
		return false, p.Event(), p.Refusal()
	}
	socket := must(r.UDPFlow(p.Src, p.Dst))
	defer socket.Close()
	c := must(net.FileConn(socket))
	r.flows.Store(c, nil)
	go func() {
		for buf := make([]byte, 2048); ; {
			n, err := c.Read(buf)
			if err != nil {
				return
			}
			_, _ = c.Write(buf[:n])
		}
	}()
	return true, nil, nil
}

// count is how many packets the matching events stand for.
func (r *rig) count(match func(api.Event) bool) (packets, events int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, ev := range r.events {
		if match(ev) {
			packets, events = packets+max(ev.Count, 1), events+1
		}
	}
	return packets, events
}

func (r *rig) await(t *testing.T, reason api.Reason, text string) {
	t.Helper()
	eventually(t, fmt.Sprintf("an event %s %q", reason, text), func() bool {
		n, _ := r.count(func(ev api.Event) bool { return ev.Reason == reason && strings.Contains(ev.Detail, text) })
		return n > 0
	})
}

// guest is a network namespace behind a port.
type guest struct {
	*Port
	ns *namespace
}

func (r *rig) guest(t testing.TB, id string, bandwidth int64) *guest {
	t.Helper()
	g := &guest{must(r.NewPort(id, bandwidth)), must(openNamespace(""))}
	t.Cleanup(func() { _ = g.ns.close(true) })
	ok(t, g.PlugVeth(g.ns.file))
	ok(t, g.ns.do(func() error { return g.configure(GuestInterface) }))
	g.AwaitLink()
	return g
}

func (g *guest) dial(network, address string, timeout time.Duration) (c net.Conn, err error) {
	err = g.ns.do(func() (err error) {
		c, err = net.DialTimeout(network, address, timeout)
		return err
	})
	if err == nil {
		err = c.SetDeadline(time.Now().Add(patience))
	}
	return c, err
}

func (g *guest) reaches(t testing.TB, listener, address string) {
	t.Helper()
	c, err := g.dial("tcp4", address, patience)
	ok(t, err)
	defer c.Close()
	want := fmt.Sprintf("%s %s>%s\n", listener, g.Addr, address)
	got := make([]byte, len(want))
	if _, err := io.ReadFull(c, got); err != nil || string(got) != want {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func bothHooks(t *testing.T, test func(*testing.T, Config)) {
	t.Run("default", func(t *testing.T) { t.Parallel(); test(t, Config{}) })
	t.Run("clsact", func(t *testing.T) { t.Parallel(); test(t, Config{clsact: true}) })
}
