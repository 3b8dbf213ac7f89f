package test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket/pcapgo"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const apiOnly = `policy "p" {
  allow "api" { hosts = ["api.example.com"] }
}`

// witness listens on one port for TCP and UDP, and notes what arrives.
type witness struct{ got lab.Buffer }

const witnessPort = 7000

func newWitness(n *lab.Network) *witness {
	w := &witness{}
	address := fmt.Sprint(":", witnessPort)
	tcp, udp := n.Listen(address), n.ListenPacket(address)
	go func() {
		for {
			c, err := tcp.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(&w.got, "connection ")
			_ = c.Close()
		}
	}()
	go func() {
		for buf := make([]byte, 2048); ; {
			n, _, err := udp.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = w.got.Write(buf[:n])
		}
	}()
	return w
}

// knock sends a word to a witness both ways, and does not mind failure.
func knock(from *lab.Network, to netip.Addr, word string, wait time.Duration) {
	for _, network := range []string{"tcp", "udp"} {
		ctx, cancel := context.WithTimeout(context.Background(), wait)
		if c, err := from.Dial(ctx, network, netip.AddrPortFrom(to, witnessPort).String()); err == nil {
			_, _ = io.WriteString(c, word+" ")
			_ = c.Close()
		}
		cancel()
	}
}

func guestAddress(t *testing.T, s *lab.Sandbox) (addr netip.Addr) {
	t.Helper()
	c, err := s.Network().Dial(t.Context(), "udp", netip.AddrPortFrom(lab.DNSAddress, 53).String())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	return c.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}

// Promise 1. The test is root in the guest's network, which the workload is not.
func TestNoWayOutButThrough(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Origin("api.example.com", nil)
	l.Rules(apiOnly)
	d := l.Serve()
	s, neighbour := d.Create(), d.Create()
	guest := s.Network()
	targets := []struct {
		address netip.Addr
		network *lab.Network
		*witness
	}{
		{lab.HostAddress, l.Host, newWitness(l.Host)},
		{l.Address("far.example.com"), l.Internet, newWitness(l.Internet)},
		{guestAddress(t, neighbour), neighbour.Network(), newWitness(neighbour.Network())},
	}
	tryAll := func() {
		for _, target := range targets {
			knock(guest, target.address, "escaped", 200*time.Millisecond)
		}
	}

	tryAll()
	l.WaitFlow(api.Event{Sandbox: s.ID, Kind: api.KindPacket, Verdict: api.VerdictDeny, DstIP: lab.HostAddress.String(), DstPort: witnessPort})
	l.WaitFlow(api.Event{Sandbox: s.ID, Kind: api.KindPacket, Verdict: api.VerdictDeny, DstIP: targets[2].address.String()})

	d.Kill()
	tryAll()
	d.Start()
	s.Exec("curl -sS https://api.example.com/").OK()

	// The control: each witness hears a knock from its own network, and only that.
	for _, target := range targets {
		knock(target.network, target.address, "control", lab.Patience)
		l.Eventually("the control's knocks", func() bool {
			return strings.Contains(target.got.String(), "control") && strings.Contains(target.got.String(), "connection")
		})
		if got := strings.Fields(target.got.String()); len(got) != 2 {
			t.Errorf("%s got %q", target.address, got)
		}
	}
}

func TestBandwidthLimit(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1<<20)) }))
	l.Rules(apiOnly)
	// Load can only make it slower.
	var seconds float64
	out := l.Run(`curl -fsS -o /dev/null -w '%{time_total}' https://api.example.com/`, "--bandwidth", "1M").OK()
	if _, err := fmt.Sscan(out, &seconds); err != nil || seconds < 0.9 {
		t.Errorf("a MiB took %s s", out)
	}
	l.Run("true", "--bandwidth", "100").Fails("at least 16 KiB")
}

func TestCapture(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Origin("api.example.com", nil)
	l.Setenv("KEY", "real-key-0123456789abcdef")
	l.Rules(`
credential "token" "key" {
  env             = "KEY"
  hosts           = ["api.example.com"]
  secret          = env("KEY")
  allow_plaintext = true
}
policy "p" {
  credentials = ["key"]
  allow "api" { hosts = ["api.example.com"] }
}`)
	s := l.Serve().Create()
	l.Weir("capture", "nobody", "--output", l.Path("none.pcapng")).Fails("no sandbox")
	if _, err := os.Stat(l.Path("none.pcapng")); err == nil {
		t.Error("a failed capture left a file")
	}

	capture := l.Start(l.Command("capture", s.ID, "--output", l.Path("out.pcapng")))
	capture.WaitOutput("capturing")
	s.Exec(`curl -fsS -H "Authorization: Bearer $KEY" http://api.example.com/captured`).OK()
	capture.Until("the reply in the file", func() bool {
		text, _ := os.ReadFile(l.Path("out.pcapng"))
		return strings.Contains(string(text), "200 OK")
	})
	capture.Stop().OK()

	file, err := os.Open(l.Path("out.pcapng"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	frames, err := pcapgo.NewNgReader(file, pcapgo.DefaultNgReaderOptions)
	var all string
	for err == nil {
		var frame []byte
		frame, _, err = frames.ReadPacketData()
		all += string(frame)
	}
	if err != io.EOF || !strings.Contains(all, "GET /captured") || !strings.Contains(all, s.Env("KEY")) || strings.Contains(all, "real-key-0123") {
		t.Errorf("captured %q, %v", all, err)
	}
	l.WaitFlow(api.Event{Kind: api.KindControl, Action: "capture", Sandbox: s.ID})
}
