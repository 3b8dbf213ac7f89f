// Package enforcetest gives a protocol's tests a sandbox whose one server is on
// loopback. Their TestMain calls isolate.Main.
package enforcetest

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

// Host is the server's address, and Patience how long a test waits for anything.
const Host, Patience = "127.0.0.1", 30 * time.Second

const upstream = `
upstream "local" {
  hosts    = ["127.0.0.1"]
  networks = ["127.0.0.0/8"]
}`

// Config describes a World.
type Config struct {
	// Rules have PORT for the server's port, and may name the Files.
	Rules string
	Files map[string][]byte
	Quota int64
	// Server answers each connection that the gateway makes.
	Server func(net.Conn)
	// Handler is the protocol's Serve.
	Handler func(conn net.Conn, sb *enforce.Sandbox, ev api.Event)
}

// World is a sandbox and its server.
type World struct {
	Sandbox *enforce.Sandbox
	cfg     Config
	port    uint16
	gateway net.Listener
	log     log
}

// Must returns v, and panics if err is not nil.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// New returns a world that ends with the test.
func New(t testing.TB, cfg Config) *World {
	server, dir := Must(net.Listen("tcp", Host+":0")), t.TempDir()
	w := &World{cfg: cfg, port: server.Addr().(*net.TCPAddr).AddrPort().Port(), gateway: Must(net.Listen("tcp", Host+":0"))}
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			go func() {
				defer reset(conn)
				cfg.Server(conn)
			}()
		}
	}()
	for name, content := range cfg.Files {
		Must(0, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	rules := strings.ReplaceAll(cfg.Rules, "PORT", fmt.Sprint(w.port)) + upstream
	db := Must(store.OpenEphemeral(dir))
	ledger := Must(budget.Open(db.Bucket("budgets"), nil))
	registry := Must(enforce.Open(t.Context(), enforce.Config{
		Rules: Must(policy.Parse(filepath.Join(dir, "rules.hcl"), []byte(rules))), Log: &w.log, State: db, Budgets: ledger,
		Dialer: Must(dial.New([]string{Host}, dial.System{})), Broker: broker.NewBroker(db.Bucket("credentials")),
		Logger: hclog.New(&hclog.LoggerOptions{Output: &w.log}), Memory: memory.Limits{Quota: cfg.Quota},
	}))
	w.Sandbox = Must(registry.Add(t.Context(), enforce.Spec{ID: "a"}))
	w.Sandbox.Bind(netip.MustParseAddr(Host))
	t.Cleanup(func() {
		_, _, _, _, _ = server.Close(), w.gateway.Close(), registry.Close(), ledger.Close(), db.Close()
	})
	return w
}

// reset closes a connection and leaves its port free, which a fuzzer would run out of.
func reset(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.Close()
}

// Connect opens a guest's connection. Hangup closes it, and fails the test unless
// the gateway then lets go of all its flows and memory, having met no panic.
func (w *World) Connect(t testing.TB) (guest *net.TCPConn, hangup func()) {
	guest = Must(net.Dial("tcp", w.gateway.Addr().String())).(*net.TCPConn)
	_ = guest.SetDeadline(time.Now().Add(Patience))
	near, served := Must(w.gateway.Accept()), make(chan struct{})
	go func() {
		defer close(served)
		defer near.Close()
		w.cfg.Handler(near, w.Sandbox, api.Event{DstHost: Host, DstPort: w.port})
	}()
	return guest, func() {
		t.Helper()
		reset(guest)
		select {
		case <-served:
		case <-time.After(Patience):
			t.Fatal("the connection is still served after its guest has left")
		}
		Eventually(t, "flows and memory to be given back", func() bool { return w.Sandbox.Quiet() > 0 && w.Sandbox.Account().Held() == 0 })
		if faults := w.log.take(&w.log.faults); faults != "" {
			t.Fatal(faults)
		}
	}
}

// Limits returns the details of the refusals for a limit since it was last called.
func (w *World) Limits() string { return w.log.take(&w.log.limits) }

// Eventually waits until done returns true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(Patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// Heap returns the size of what is live.
func Heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// log is both the flow log and the place where panics are reported.
type log struct {
	mu             sync.Mutex
	limits, faults strings.Builder
}

func (*log) Sync() error { return nil }
func (*log) Err() error  { return nil }

func (l *log) Record(ev *api.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ev.Reason == api.ReasonLimit {
		l.limits.WriteString(ev.Detail + "\n")
	}
}

func (l *log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.faults.Write(p)
}

func (l *log) take(text *strings.Builder) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer text.Reset()
	return text.String()
}
