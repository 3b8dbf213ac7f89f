package export

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

const (
	// saveEvery bounds what is sent again after a crash.
	saveEvery = 500 * time.Millisecond
	// closeWithin is how long a collector that works is given to take the last records.
	closeWithin = 5 * time.Second

	reportPrefix = "sink."
)

// Set is the running sinks. A nil *Set has none.
type Set struct {
	log     *flowlog.Log
	sinks   []*sink
	stop    context.CancelFunc
	running sync.WaitGroup
}

type sink struct {
	*Config
	log      *flowlog.Log
	operator hclog.Logger
	dir      string

	spool atomic.Pointer[spool] // nil while the disk fails
	wake  chan struct{}
	sent  atomic.Uint64 // all up to this seq is with the collector
	// failure says why nothing is being delivered, or is nil. Reported is when that was last said.
	failure  atomic.Pointer[string]
	reported time.Time
}

// CheckSecrets reads what the sinks prove themselves with.
func CheckSecrets(ctx context.Context, configs []*Config) error {
	for _, c := range configs {
		if err := c.checkSecret(ctx); err != nil {
			return fmt.Errorf("sink %q: %w", c.Name, err)
		}
	}
	return nil
}

// Start delivers the log to each sink. Their spools lie under dir.
func Start(ctx context.Context, configs []*Config, log *flowlog.Log, dir string, operator hclog.Logger) (*Set, error) {
	if len(configs) == 0 {
		return nil, nil
	}
	if log.Path() == "" {
		return nil, errors.New("sinks read from the flow log, so it must be an ordinary file")
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	set := &Set{log: log, stop: stop}
	for _, c := range configs {
		s := &sink{Config: c, log: log, operator: operator.With("sink", c.Name), dir: filepath.Join(dir, c.Name), wake: make(chan struct{}, 1)}
		if err := s.open(); err != nil {
			stop()
			set.running.Wait()
			return nil, fmt.Errorf("sink %q: %w", c.Name, err)
		}
		set.sinks = append(set.sinks, s)
		set.running.Go(func() { s.run(ctx) })
	}
	return set, nil
}

// Failures says, by the name of each sink, why it is not delivering, or "".
func (set *Set) Failures() map[string]string {
	failures := map[string]string{}
	if set != nil {
		for _, s := range set.sinks {
			failures[s.Name] = *cmp.Or(s.failure.Load(), new(string))
		}
	}
	return failures
}

// Admit refuses a sandbox's traffic while its events fill a spool that must lose none.
func (set *Set) Admit(sandbox string) *refusal.Error {
	if set == nil {
		return nil
	}
	for _, s := range set.sinks {
		if !s.refuse {
			continue
		}
		if spool := s.spool.Load(); spool == nil || spool.nearlyFull(sandbox) {
			return refusal.New(api.ReasonLimit, "traffic is paused until the collector of sink %q takes the events that wait for it; try again later", s.Name)
		}
	}
	return nil
}

// Close gives the sinks a moment to deliver what has been logged. The rest stays in the spools.
func (set *Set) Close() {
	if set == nil {
		return
	}
	_ = set.log.Sync()
	head, _ := flowlog.Head(set.log.Path())
	deadline := time.Now().Add(closeWithin)
	for _, s := range set.sinks {
		for s.sent.Load() < head.Seq && s.failure.Load() == nil && time.Now().Before(deadline) {
			time.Sleep(5 * time.Millisecond)
		}
		if s.sent.Load() < head.Seq {
			s.operator.Warn("stopping with events undelivered")
		}
	}
	set.stop()
	set.running.Wait()
}

func (s *sink) open() error {
	head, err := flowlog.Head(s.log.Path())
	if err != nil {
		return err
	}
	spool, err := openSpool(s.dir, s.spoolSize, head.Seq, s.repair)
	if err == nil {
		s.spool.Store(spool)
	}
	return err
}

// run starts over from what is on disk whenever the disk has failed.
func (s *sink) run(ctx context.Context) {
	for {
		var err error
		if spool := s.spool.Load(); spool != nil {
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return s.feed(ctx, spool) })
			group.Go(func() error { return s.deliver(ctx, spool) })
			group.Go(func() error { return s.checkpoint(ctx, spool) })
			err = errors.Join(group.Wait(), spool.close())
			s.spool.Store(nil)
		} else if err = s.open(); err == nil {
			continue
		}
		if ctx.Err() != nil {
			return
		}
		s.operator.Error("cannot keep the spool", "error", err)
		pause := maxRetry
		if errors.Is(err, errDamaged) {
			pause = minRetry // opening it again repairs it
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

// feed copies the sink's part of the log into its spool.
func (s *sink) feed(ctx context.Context, spool *spool) error {
	fed, _ := spool.progress()
	var warned time.Time
	return flowlog.Read(ctx, s.log.Path(), fed, true, func(seq uint64, line []byte) error {
		ev, wanted := s.wants(line)
		if !wanted {
			line = nil
		}
		dropped, err := spool.add(seq, ev.Sandbox, line, ev.Action == reportPrefix+"gap")
		if dropped && time.Since(warned) > time.Minute {
			warned = time.Now()
			s.operator.Warn("the spool is full: dropping events", "sandbox", ev.Sandbox)
		}
		select {
		case s.wake <- struct{}{}:
		default:
		}
		return err
	})
}

// wants reads a record of the log, and says whether it is for this sink.
func (s *sink) wants(line []byte) (*api.Event, bool) {
	ev := new(api.Event)
	return ev, json.Unmarshal(line, ev) == nil && (s.filter.Match(ev) || isReport(ev) || ev.Action == flowlog.ActionCheckpoint)
}

// checkpoint saves the spool's progress, and reports each gap once it has closed.
func (s *sink) checkpoint(ctx context.Context, spool *spool) error {
	for sleep(ctx, saveEvery) {
		for sandbox, g := range spool.closedGaps() {
			s.report("gap", sandbox, g.Count, fmt.Sprintf("had no room for %d events with seq from %d to %d", g.Count, g.First, g.Last))
			_ = s.log.Sync()
		}
		if err := spool.save(); err != nil {
			return err
		}
	}
	return nil
}

// report puts a sink's loss into the flow log, from where it reaches every sink.
func (s *sink) report(action, sandbox string, count int, what string) {
	s.log.Record(&api.Event{
		Kind: api.KindControl, Verdict: api.VerdictError, Severity: api.SeverityHigh, Actor: "weir",
		Action: reportPrefix + action, Sandbox: sandbox, Count: count, Detail: fmt.Sprintf("sink %q %s", s.Name, what),
	})
}

func isReport(ev *api.Event) bool {
	return ev.Kind == api.KindControl && strings.HasPrefix(ev.Action, reportPrefix)
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
