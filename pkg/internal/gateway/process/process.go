// Package process is the gateway: the process that reads guests' traffic. It has
// no privilege and opens no file, and asks the daemon for whatever needs either.
// It must not know how a sandbox is run.
package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/internal/base/confine"
	"github.com/weirproject/weir/pkg/internal/base/heap"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/gateway/tunnel"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/hostlist"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/secrets/ca"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

const (
	// slowSecret is when a start may have given up on a secret, which is then read afterwards.
	slowSecret    = time.Second
	maxRetryPause = 15 * time.Second
)

// gateway is the state of the process. Start fills it in, and the daemon calls nothing else before.
type gateway struct {
	log    hclog.Logger
	daemon *daemon

	registry *enforce.Registry
	broker   *broker.Broker
	dialer   *dial.Dialer
	leaves   *ca.Leaves
	relay    atomic.Pointer[tunnel.Relay] // nil until traffic is served
	// authorities has the id of the authority that each bound sandbox trusts.
	authorities sync.Map

	// mu orders the changes in the gateway's life: start, serve, suspend, resume and stop.
	mu      sync.Mutex
	servers *servers
	thaw    func(enforce.Successor) // set while suspended
	stopped bool
}

// Main is all that a process started by confine.Gateway does. It returns the exit status.
func Main() int {
	log := hclog.New(&hclog.LoggerOptions{Output: os.Stderr, JSONFormat: true, DisableTime: true})
	// The daemon says when to stop, so that the last records are not lost.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	files, err := confine.Gateway.Enter()
	if err == nil && len(files) != 1 {
		err = errors.New("the gateway is started by Weir itself")
	}
	if err == nil {
		err = run(files[0], log)
	}
	if err != nil {
		log.Error(err.Error())
		return 1
	}
	return 0
}

// run serves one daemon after another, and returns as soon as there is none.
func run(socket *os.File, log hclog.Logger) error {
	rendezvous, err := rpc.Socket(socket)
	if err != nil {
		return err
	}
	g := &gateway{log: log, daemon: newDaemon()}
	options := rpc.Options{Handlers: g.handlers(), Kinds: link.Kinds, TakeFiles: true}
	for {
		socket, err := link.Accept(rendezvous)
		if err != nil {
			return nil
		}
		g.mu.Lock()
		conn := rpc.New(socket, options)
		g.daemon.conn.Store(conn)
		g.mu.Unlock()
		go func() {
			if <-conn.Done(); !g.daemon.suspended.Load() && g.daemon.conn.Load() == conn {
				_ = rendezvous.Close()
			}
		}()
	}
}

func (g *gateway) start(ctx context.Context, s link.Setup) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.Version != link.Version {
		return fmt.Errorf("the daemon speaks version %d, and the gateway %d", s.Version, link.Version)
	}
	g.log.SetLevel(hclog.LevelFromString(s.LogLevel))
	tuneRuntime(s)
	source.ReadThrough(g.daemon.secret)
	rules, err := g.compile(ctx, s.Rules)
	if err != nil {
		return err
	}
	if g.dialer, err = dial.New(s.Resolvers, s.System); err != nil {
		return err
	}
	d := g.daemon
	d.status.Store(&s.Status)
	if err := d.open(s); err != nil {
		return err
	}
	g.leaves = ca.NewLeaves()
	g.broker = broker.NewBroker(store.In(d, link.CredentialBucket), broker.WithKey(s.SealingKey), broker.WithTempFiles(d.tempFile))
	g.registry, err = enforce.Open(ctx, enforce.Config{
		Rules: rules, Log: d, State: d, Broker: g.broker, Held: d.held, Admit: d.admit, Budgets: budgets{d}, Dialer: g.dialer, Logger: g.log,
		Memory: s.Memory,
	})
	if err != nil {
		return err
	}
	g.registry.Withhold(s.Withheld.WhyAll, s.Withheld.Names)
	for _, b := range s.Bindings {
		_ = g.bind(b) // a sandbox that is missing passes nothing
	}
	go g.retrySecrets()
	go g.registry.WatchSecrets(s.AllSecrets)
	return nil
}

// compile asks the daemon for the lists that the rules in force do not have.
func (g *gateway) compile(ctx context.Context, b *policy.Bundle) (*policy.Rules, error) {
	return b.Compile(func(_ *policy.Rules, l *policy.List) (*hostlist.Set, error) {
		if g.registry != nil {
			if set := g.registry.Rules().Entries(b.Lists[l.Name]); set != nil {
				return set, nil
			}
		}
		file, err := link.ListEntries.Call(ctx, g.daemon.conn.Load(), b.Lists[l.Name])
		if err != nil {
			return nil, err
		}
		defer file.Files[0].Close()
		size, err := file.Files[0].Seek(0, io.SeekEnd)
		if err != nil {
			return nil, err
		}
		return hostlist.Read(io.NewSectionReader(file.Files[0], 0, size), size)
	})
}

func tuneRuntime(s link.Setup) {
	// On one CPU, a sandbox's slot would be the only processor. With more, the kernel shares that CPU fairly.
	if s.MaxProcs == 1 {
		s.MaxProcs = 8
	}
	runtime.GOMAXPROCS(s.MaxProcs)
	if s.MemoryLimit > 0 && s.MemoryLimit < math.MaxInt64 {
		debug.SetMemoryLimit(s.MemoryLimit)
	}
	if percent, err := strconv.Atoi(s.GOGC); err == nil {
		debug.SetGCPercent(percent)
	} else if s.GOGC == "off" {
		debug.SetGCPercent(-1)
	}
	go heap.Trim(context.Background())
}

// retrySecrets reads the secrets again after any has failed, until all are back.
// A request would do that for its own credential, but inspection needs them all.
func (g *gateway) retrySecrets() {
	for pause := time.Second; ; {
		time.Sleep(pause)
		if !g.daemon.secretFailed.Swap(false) {
			pause = time.Second
			continue
		}
		if pause = min(2*pause, maxRetryPause); !g.registry.ReadSecrets(context.Background()) {
			g.daemon.secretFailed.Store(true)
		}
	}
}

// stop ends all traffic, and returns when it is logged and counted.
func (g *gateway) stop(why error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped || g.thaw != nil {
		return errors.New("the gateway is suspended, or has stopped")
	}
	g.stopped = true
	g.registry.EndFlows(why)
	g.servers.close()
	err := g.registry.Close()
	g.daemon.settle()
	return err
}
