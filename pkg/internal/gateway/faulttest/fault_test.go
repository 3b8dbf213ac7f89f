// Package faulttest has no code. Its tests make each protocol panic on a goroutine
// that handles a guest's or a server's bytes, which no input is known to do.
package faulttest

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/hashicorp/go-hclog"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/miekg/dns"
	"golang.org/x/crypto/ssh"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/dev/isolate"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/dnsproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/httpproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/pgproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/sshproxy"
	"github.com/weirproject/weir/pkg/internal/gateway/tunnel"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

func TestMain(m *testing.M) { isolate.Main(m) }

const (
	host     = "127.0.0.1"
	secret   = "plum orchard at dusk 4471"
	patience = 30 * time.Second
)

const rules = `
upstream "local" {
  hosts    = ["127.0.0.1"]
  networks = ["127.0.0.0/8"]
}
credential "token" "held" {
  env    = "HELD"
  hosts  = ["api.example.com"]
  secret = file("secret")
}
credential "ssh" "deploy" {
  hosts       = ["127.0.0.1"]
  private_key = file("key")
  host_keys   = [%q]
}
policy "p" {
  credentials = ["held", "deploy"]
  inspect { large_transfer = "1KiB" }
  allow "web" { hosts = ["*.example.com"] }
  allow "server" {
    protocol = %q
    hosts    = ["127.0.0.1"]
    ports    = [%d]
  }
}`

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// brittleLog panics when it is given a finding. Findings are logged by whichever
// goroutine moves the bytes: for a large transfer, or for a secret in a reply.
type brittleLog chan api.Event

func (brittleLog) Sync() error { return nil }
func (brittleLog) Err() error  { return nil }

func (l brittleLog) Record(ev *api.Event) {
	if ev.Kind == api.KindFinding {
		panic("a fault for the test")
	}
	l <- *ev
}

// world is a sandbox, its open connection to Weir, and the server that it is for.
type world struct {
	*testing.T
	registry    *enforce.Registry
	sandbox     *enforce.Sandbox
	log         brittleLog
	guest, weir net.Conn
	server      net.Listener
	key         ssh.Signer
	event       api.Event
}

func newWorld(t *testing.T, name protocol.Name) *world {
	w := &world{T: t, log: make(brittleLog, 100)}
	// The server takes over the address that the guest dialled.
	first := must(net.Listen("tcp", host+":0"))
	address := first.Addr().(*net.TCPAddr).AddrPort()
	w.guest, w.weir = must(net.Dial("tcp", address.String())), must(first.Accept())
	_ = first.Close()
	w.server, w.event = must(net.Listen("tcp", address.String())), api.Event{Kind: protocol.Named(name).Kind, DstHost: host, DstPort: address.Port()}
	_ = w.guest.SetDeadline(time.Now().Add(patience))

	dir := t.TempDir()
	_, key, _ := ed25519.GenerateKey(nil)
	w.key = must(ssh.NewSignerFromKey(key))
	must(0, os.WriteFile(filepath.Join(dir, "key"), pem.EncodeToMemory(must(ssh.MarshalPrivateKey(key, ""))), 0o600))
	must(0, os.WriteFile(filepath.Join(dir, "secret"), []byte(secret), 0o600))
	text := fmt.Appendf(nil, rules, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(w.key.PublicKey()))), name, address.Port())
	db := must(store.OpenEphemeral(dir))
	ledger := must(budget.Open(db.Bucket("budgets"), nil))
	w.registry = must(enforce.Open(t.Context(), enforce.Config{
		Rules: must(policy.Parse(filepath.Join(dir, "rules.hcl"), text)), Log: w.log, State: db, Budgets: ledger,
		Dialer: must(dial.New([]string{host}, dial.System{})), Logger: hclog.NewNullLogger(), Broker: broker.NewBroker(db.Bucket("credentials")),
	}))
	w.sandbox = must(w.registry.Add(t.Context(), enforce.Spec{ID: "a"}))
	w.sandbox.Bind(netip.MustParseAddr(host))
	t.Cleanup(func() {
		for _, c := range []io.Closer{w.guest, w.weir, w.server, w.registry, ledger, db} {
			_ = c.Close()
		}
	})
	return w
}

// serve has the server answer its one connection.
func (w *world) serve(answer func(net.Conn)) {
	go func() {
		if conn, err := w.server.Accept(); err == nil {
			defer conn.Close()
			answer(conn)
		}
	}()
}

// wantFaults waits for the closing records of n flows, and for no flow to be left.
func (w *world) wantFaults(kind api.Kind, n int) {
	w.Helper()
	for timeout := time.After(patience); n > 0 || w.sandbox.Quiet() == 0; {
		select {
		case ev := <-w.log:
			if ev.Open {
				continue
			}
			if n--; ev.Kind != kind || ev.Verdict != api.VerdictError || !strings.Contains(ev.Detail, "a fault of its own") {
				w.Fatalf("the record is %+v", ev)
			}
		case <-time.After(time.Millisecond):
		case <-timeout:
			w.Fatalf("%d records are missing, or a flow is still listed", n)
		}
	}
}

// oneConn is a listener that yields one connection.
type oneConn struct {
	net.Listener
	conn net.Conn
}

func (l *oneConn) Accept() (net.Conn, error) {
	if conn := l.conn; conn != nil {
		l.conn = nil
		return conn, nil
	}
	return l.Listener.Accept()
}

func TestAPanicInATunnelEndsOnlyItsFlow(t *testing.T) {
	w := newWorld(t, policy.TCP)
	w.serve(func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	proxy := httpproxy.New(httpproxy.Config{Sandboxes: w.registry, Log: hclog.NewNullLogger()})
	go func() { _ = proxy.Serve(t.Context(), &oneConn{must(net.Listen("tcp", host+":0")), w.weir}) }()
	must(w.guest.Write([]byte("control")))
	must(io.ReadFull(w.guest, make([]byte, len("control"))))
	must(w.guest.Write(make([]byte, 2048)))
	w.wantFaults(api.KindConn, 1)
}

// oneSocket is a bridge that has the socket of one UDP flow.
type oneSocket struct{ *os.File }

func (b oneSocket) UDPFlow(_, _ netip.AddrPort) (*os.File, error) { return b.File, nil }
func (oneSocket) SendPacket(netip.Addr, []byte) error             { return nil }

func TestAPanicInAUDPRelayEndsOnlyItsFlow(t *testing.T) {
	w := newWorld(t, policy.UDP)
	server := must(net.ListenPacket("udp", w.server.Addr().String()))
	defer server.Close()
	pair := must(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_DGRAM, 0))
	guest := os.NewFile(uintptr(pair[0]), "guest")
	defer guest.Close()
	relay := tunnel.New(w.registry, oneSocket{os.NewFile(uintptr(pair[1]), "weir")})
	defer relay.Close()
	head := gopacket.NewSerializeBuffer()
	must(0, gopacket.SerializeLayers(head, gopacket.SerializeOptions{FixLengths: true},
		&layers.IPv4{Version: 4, Protocol: layers.IPProtocolUDP, SrcIP: net.ParseIP(host), DstIP: w.sandbox.StandIn(host).AsSlice()},
		&layers.UDP{SrcPort: 1234, DstPort: layers.UDPPort(w.event.DstPort)}))
	if relayed, refused, _ := relay.JudgePacket(head.Bytes()); !relayed {
		t.Fatalf("the flow was refused: %+v", refused)
	}
	must(guest.WriteString("control"))
	_ = server.SetDeadline(time.Now().Add(patience))
	_, _, err := server.ReadFrom(make([]byte, 10))
	must(0, err)
	must(guest.Write(make([]byte, 1200)))
	w.wantFaults(api.KindConn, 1)
}

func TestAPanicInPostgresEndsOnlyItsFlows(t *testing.T) {
	for name, query := range map[string]string{"reply": "SELECT 'secret'", "request": "SELECT 1; SELECT 2 -- " + strings.Repeat(".", 2048)} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, policy.Postgres)
			w.serve(func(conn net.Conn) {
				server := pgproto3.NewBackend(conn, conn)
				must(server.ReceiveStartupMessage())
				must(conn.Write([]byte("N")))
				must(server.ReceiveStartupMessage())
				server.Send(&pgproto3.AuthenticationOk{})
				for {
					server.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
					_ = server.Flush()
					m, err := server.Receive()
					if err != nil {
						return
					}
					if q, ok := m.(*pgproto3.Query); ok && strings.Contains(q.String, "secret") {
						server.Send(&pgproto3.NoticeResponse{Message: secret})
					}
				}
			})
			go pgproxy.New(nil).Serve(t.Context(), w.weir, w.sandbox, w.event)
			config := must(pgconn.ParseConfig("host=127.0.0.1 user=agent sslmode=disable"))
			config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return w.guest, nil }
			conn := must(pgconn.ConnectConfig(t.Context(), config))
			must(conn.Exec(t.Context(), "SELECT 'control'").ReadAll())
			<-w.log
			if _, err := conn.Exec(t.Context(), query).ReadAll(); err == nil {
				t.Error("the query had no error")
			}
			w.wantFaults(api.KindSQL, 2+strings.Count(query, ";"))
		})
	}
}

func TestAPanicInSSHEndsOnlyItsFlow(t *testing.T) {
	for name, said := range map[string]string{"reply": "tell", "request": strings.Repeat(".", 2048)} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, policy.SSH)
			w.serve(func(conn net.Conn) {
				config := &ssh.ServerConfig{NoClientAuth: true}
				config.AddHostKey(w.key)
				_, channels, _, err := ssh.NewServerConn(conn, config)
				must(0, err)
				channel, requests, _ := (<-channels).Accept()
				_ = (<-requests).Reply(true, nil)
				_, _ = io.WriteString(channel, "control.")
				if _, err := channel.Read(make([]byte, 10)); err == nil {
					_, _ = io.WriteString(channel, secret+".")
				}
				_, _ = io.Copy(io.Discard, channel)
			})
			go sshproxy.Serve(t.Context(), w.weir, w.sandbox, w.event)
			conn, channels, requests, err := ssh.NewClientConn(w.guest, host, &ssh.ClientConfig{
				User: "git", HostKeyCallback: func(string, net.Addr, ssh.PublicKey) error { return nil },
			})
			must(0, err)
			session := must(ssh.NewClient(conn, channels, requests).NewSession())
			in, out := must(session.StdinPipe()), must(session.StdoutPipe())
			must(0, session.Start("git-upload-pack 'a/b'"))
			must(io.ReadFull(out, make([]byte, len("control."))))
			must(io.WriteString(in, said))
			w.wantFaults(api.KindSSH, 1)
		})
	}
}

// brittleLookups panics for one name.
type brittleLookups struct{ dnsproxy.Lookups }

func (brittleLookups) Lookup(_ context.Context, name string, _ []netip.AddrPort) ([]netip.Addr, time.Duration, error) {
	if name == "fault.example.com" {
		panic("a fault for the test")
	}
	return nil, 0, dial.ErrNoSuchHost
}

func TestAPanicInDNSEndsOnlyItsQuery(t *testing.T) {
	w := newWorld(t, policy.TCP)
	udp := must(net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(host)}))
	resolver := dnsproxy.New(brittleLookups{}, func(netip.Addr) dnsproxy.Sandbox { return w.sandbox }, hclog.NewNullLogger())
	go func() { _ = resolver.Serve(t.Context(), udp, w.server) }()
	for network, address := range map[string]net.Addr{"udp": udp.LocalAddr(), "tcp": w.server.Addr()} {
		client := dns.Client{Net: network, Timeout: patience}
		ask := func(name string, want int) {
			if reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), address.String()); err != nil || reply.Rcode != want {
				t.Fatalf("%s over %s: %v, %v", name, network, reply, err)
			}
		}
		ask("fault.example.com.", dns.RcodeServerFailure)
		w.wantFaults(api.KindDNS, 1)
		ask("control.example.com.", dns.RcodeNameError)
		<-w.log
	}
}
