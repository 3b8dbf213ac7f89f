// Package gateways is the daemon's side of its gateway processes. It starts one
// and replaces it when it dies, passes changes on, answers what a gateway asks
// without trusting it, and keeps the draining ones of an upgrade in step. It must
// not know how traffic is judged, or how a sandbox is run.
package gateways

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

const (
	// patience is how long a call waits for a gateway to start, and how long a
	// gateway may leave a quick call unanswered before it is killed.
	patience = time.Minute
	// maxAttempts bounds how many gateways one call may outlive, in case it is what kills them.
	maxAttempts = 8
	// A gateway that keeps dying is started again after a pause of up to maxPause.
	minPause, maxPause = 10 * time.Millisecond, 500 * time.Millisecond
	// The status is sent every heartbeat, and checked every statusCheck while it may change unannounced.
	heartbeat, statusCheck = 5 * time.Second, 25 * time.Millisecond
)

// SelfActor is the actor of what Weir does unasked.
const SelfActor = "weir"

// ErrDown means that no gateway could be reached.
var ErrDown = errors.New("the gateway is not running, so no traffic passes; the daemon's log says why")

// FlowLog is where records go: see flowlog.Log.
type FlowLog interface {
	enforce.Log
	Flush() error
	Busy() bool
	Seq() uint64
	Path() string
}

// Config is what the daemon offers its gateways.
type Config struct {
	Log        hclog.Logger
	Rules      *policy.Rules
	SealingKey []byte
	Resolvers  []string
	Memory     Memory
	State      store.Backend
	Budgets    budget.Keeper
	Flows      FlowLog
	// AllSecrets is link.Setup's.
	AllSecrets bool
	// Admit, if not nil, refuses a sandbox for whose records a sink has no room.
	Admit func(sandbox string) *refusal.Error
	// Held is told of each held request. It must not block.
	Held func(api.Approval)
	// Sign is Sign of the authority with that id.
	Sign func(authority, name string, publicKey []byte) ([][]byte, error)
}

// Set is a node's current gateway and its draining ones. It is safe for concurrent use.
type Set struct {
	cfg Config
	// ctx ends when the Set is closed or detached.
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	events    queue
	journals  journals
	permits   permits
	processes processes
	restarts  atomic.Int64
	// heldMCP has, by call, the channel that says that a message is held.
	heldMCP sync.Map
	// reloading and withholding keep an earlier call from overtaking a later one.
	reloading, withholding sync.Mutex

	mu sync.Mutex
	// current is nil while a gateway starts. changed is closed when it is set, which it was last at since.
	current  *Child
	changed  chan struct{}
	since    time.Time
	draining []*Child
	// inherited are suspended until Drain.
	inherited []*Child
	// The rest is what the next gateway starts with.
	rules    *policy.Rules
	system   dial.System
	withheld link.Withheld
	bindings map[string]link.Binding
	byAddr   map[netip.Addr]string
	bridge   Bridge
	// secrets are those of the rules, and proposed those of a reload under way.
	secrets, proposed source.Catalog
	proposedRules     *policy.Rules
}

// New returns a set with no gateway yet.
func New(cfg Config) *Set {
	cfg.State = newBoundedState(cfg.State)
	s := &Set{
		cfg: cfg, changed: make(chan struct{}), rules: cfg.Rules, secrets: cfg.Rules.Secrets(),
		system: dial.ReadSystem(), bindings: map[string]link.Binding{}, byAddr: map[netip.Addr]string{}, since: time.Now(),
	}
	s.permits.open = map[permit]*tally{}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.events.Send = func(batch []byte) {
		if _, err := ask(context.Background(), s, link.Log, batch); err != nil && s.ctx.Err() == nil {
			s.cfg.Log.Error("records were lost, since no gateway could mask them", "error", err)
		}
	}
	return s
}

// Start makes a spawned gateway the current one, and from then on replaces each
// that dies. It takes the Child over, whatever it returns.
func (s *Set) Start(ctx context.Context, c *Child) error {
	if err := s.start(ctx, c); err != nil {
		return err
	}
	s.recoverAbandoned()
	s.keepRunning(c)
	return nil
}

func (s *Set) keepRunning(c *Child) {
	system := s.system
	s.running.Go(func() { s.supervise(c) })
	s.running.Go(func() {
		dial.WatchSystem(s.ctx, system, func(now dial.System) {
			s.locked(func() { s.system = now })
			_ = broadcast(s.ctx, s, link.SetSystem, now) // the next gateway starts with it
		})
	})
}

func (s *Set) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *Set) connect(c *Child) error {
	socket, err := link.Connect(c.rendezvous)
	if err == nil {
		c.conn = rpc.New(socket, rpc.Options{Handlers: s.handlers(c), Kinds: link.Kinds})
	}
	return err
}

func (s *Set) start(ctx context.Context, c *Child) error {
	setup := link.Setup{
		Version: link.Version, SealingKey: s.cfg.SealingKey, Resolvers: s.cfg.Resolvers, AllSecrets: s.cfg.AllSecrets, Status: s.status(),
		LogLevel: s.cfg.Log.GetLevel().String(), MaxProcs: runtime.GOMAXPROCS(0), GOGC: os.Getenv("GOGC"),
	}
	s.limitMemory(c, &setup)
	s.mu.Lock()
	setup.Rules, setup.System, setup.Withheld = s.rules.Bundle, s.system, s.withheld
	setup.Bindings = slices.Collect(maps.Values(s.bindings))
	bridge := s.bridge
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, 5*patience)
	defer cancel()
	var err error
	setup.LogSeq = s.cfg.Flows.Seq()
	if setup.Files, err = s.newJournal(c); err == nil {
		err = s.connect(c)
	}
	if err == nil {
		_, err = link.Start.Call(ctx, c.conn, setup)
	}
	if err == nil && bridge != nil {
		err = serve(ctx, c, bridge)
	}
	if err != nil {
		if s.end(c); c.lastError.Load() != nil {
			err = errors.New(*c.lastError.Load())
		}
		return fmt.Errorf("cannot start the gateway: %w", err)
	}
	s.setCurrent(c)
	return nil
}

func (s *Set) setCurrent(c *Child) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current, s.since = c, time.Now()
	close(s.changed)
	s.changed = make(chan struct{})
}

// supervise replaces each gateway that dies. The next one starts only when all
// that the last one asked for is done, so it reads the state as that one left it.
func (s *Set) supervise(c *Child) {
	for pause := time.Duration(0); ; {
		since := time.Now()
		if s.monitor(c); s.ctx.Err() != nil {
			return
		}
		s.setCurrent(nil)
		c.Close()
		dead := s.journals.take(c.pid)
		s.running.Go(func() { s.recover(dead) }) // the next gateway does not wait for it
		detail := fmt.Sprintf("the gateway, process %d, has ended: %v", c.pid, c.cause())
		s.cfg.Log.Error("the gateway has ended; no traffic passes until another has started", "detail", detail)
		s.restarts.Add(1)
		s.record(api.VerdictError, "gateway.restart", detail)
		if time.Since(since) > 2*maxPause {
			pause = 0
		}
		for c = nil; c == nil; pause = min(max(2*pause, minPause), maxPause) {
			select {
			case <-time.After(pause):
			case <-s.ctx.Done():
				return
			}
			next, err := Spawn(s.cfg.Log)
			if err == nil {
				err = s.start(s.ctx, next)
			}
			if err == nil {
				c = next
			} else if s.ctx.Err() == nil {
				s.cfg.Log.Error("the next gateway did not start", "error", err)
			}
		}
		s.cfg.Log.Info("another gateway has started", "gateway", c.pid)
	}
}

// monitor keeps a gateway's status up to date. It returns when the gateway has
// died or no longer answers, or the Set has stopped.
func (s *Set) monitor(c *Child) {
	var told link.Status
	var toldAt time.Time
	for {
		status := s.status()
		if status != told || time.Since(toldAt) >= heartbeat {
			ctx, cancel := context.WithTimeout(s.ctx, patience)
			_, err := link.SetStatus.Call(ctx, c.conn, status)
			if cancel(); err != nil {
				return
			}
			told, toldAt = status, time.Now()
		}
		wait := heartbeat
		if s.cfg.Admit != nil || status.LogFailed {
			wait = statusCheck
		}
		select {
		case <-time.After(wait):
		case <-c.recheck:
		case <-c.conn.Done():
			return
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Set) status() link.Status {
	status := link.Status{LogFailed: s.cfg.Flows.Err() != nil}
	if s.cfg.Admit != nil {
		var ids []string
		s.locked(func() { ids = slices.Collect(maps.Keys(s.bindings)) })
		status.AskAdmit = slices.ContainsFunc(ids, func(id string) bool { return s.cfg.Admit(id) != nil })
	}
	return status
}

// LogFailed tells the gateways at once that the flow log cannot be written.
func (s *Set) LogFailed() {
	for _, c := range s.children() {
		select {
		case c.recheck <- struct{}{}:
		default:
		}
	}
}

// children lists the gateways that run, the current one first.
func (s *Set) children() (list []*Child) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		list = append(list, s.current)
	}
	return append(list, s.draining...)
}

// await returns the current gateway, once it is another than dead.
func (s *Set) await(ctx context.Context, dead *Child) (*Child, error) {
	for {
		s.mu.Lock()
		c, changed, left := s.current, s.changed, patience-time.Since(s.since)
		s.mu.Unlock()
		if c != nil && c != dead {
			return c, nil
		} else if c != nil {
			left = patience // its death has yet to be noticed
		}
		select {
		case <-changed:
		case <-time.After(left):
			return nil, ErrDown
		case <-s.ctx.Done():
			return nil, ErrDown
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// retry runs f with the current gateway, and with the next if that one dies first.
func (s *Set) retry(ctx context.Context, f func(*Child) error) (err error) {
	var c *Child
	for range maxAttempts {
		if c, err = s.await(ctx, c); err != nil {
			return err
		}
		if err = f(c); !errors.Is(err, rpc.ErrClosed) {
			return err
		}
	}
	return ErrDown
}

func ask[In, Out any](ctx context.Context, s *Set, m rpc.Method[In, Out], in In) (out Out, err error) {
	err = s.retry(ctx, func(c *Child) (err error) {
		out, err = m.Call(ctx, c.conn, in)
		return err
	})
	return out, err
}

func tell[In any](ctx context.Context, s *Set, m rpc.Method[In, link.None], in In) error {
	_, err := ask(ctx, s, m, in)
	return err
}

// Close ends every gateway, and returns when their flows are logged. Inherited
// ones that have not been told to drain stay suspended.
func (s *Set) Close() error {
	s.events.Flush()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	s.stop()
	s.running.Wait()
	var errs []error
	// The current one goes last, since the others hand it their counts.
	for _, c := range slices.Backward(s.children()) {
		if _, err := link.Stop.Call(ctx, c.conn, "the daemon is stopping"); !errors.Is(err, rpc.ErrClosed) && c.deadline.IsZero() {
			errs = append(errs, err)
		}
		s.end(c)
	}
	s.journals.running.Wait()
	for _, c := range s.inherited {
		c.release()
	}
	return errors.Join(errs...)
}

// Stats describes the gateways.
type Stats struct {
	// Up says that there is a current gateway. Its id is then the first of PIDs.
	Up       bool
	PIDs     []int
	Draining int
	Restarts int64
}

// Stats asks no gateway.
func (s *Set) Stats() Stats {
	stats := Stats{Restarts: s.restarts.Load()}
	for _, c := range s.children() {
		if c.deadline.IsZero() {
			stats.Up = true
		} else {
			stats.Draining++
		}
		stats.PIDs = append(stats.PIDs, c.pid)
	}
	return stats
}
