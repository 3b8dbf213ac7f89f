// Package enforce is the live side of the rules: what each sandbox may do at this
// moment, what it has spent, and which of its flows are running. A change is on
// disk, and has ended the flows that it refuses, when its method returns. The
// package must not know any protocol, or how a sandbox is run.
package enforce

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/quota"
	"github.com/weirproject/weir/pkg/internal/gateway/sockets"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

// Log is the flow log. While Err returns an error, no new flow is let out.
type Log interface {
	Record(*api.Event)
	Sync() error
	Err() error
}

// Config is what a Registry stands on.
type Config struct {
	Rules  *policy.Rules
	Log    Log
	State  store.Backend
	Broker *broker.Broker
	// Dialer is reached only through a flow that has been admitted.
	Dialer *dial.Dialer
	// Logger is told of panics. Without one they go to standard error.
	Logger hclog.Logger
	// Held, if not nil, is told of each held request. It must not block.
	Held func(api.Approval)
	// Admit, if not nil, is asked before each lookup and flow, and may refuse it.
	Admit   func(sandbox string) *refusal.Error
	Budgets budget.Keeper
	Memory  memory.Limits
}

// Registry has the sandboxes of one node. It is safe for concurrent use.
type Registry struct {
	cfg      Config
	rules    atomic.Pointer[policy.Rules]
	activity quota.Activity
	backlog  atomic.Pointer[func() int]
	pool     memory.Pool
	sockets  *sockets.Ledger
	// markerKey makes the markers of redacted secrets.
	markerKey []byte

	// changing is read-locked for a change to one sandbox, and locked for one to
	// all. Nothing slower than the disk is waited for under it, and no rule is run.
	changing sync.RWMutex
	revoked  []string // for every sandbox, new ones too
	withheld withheld
	// successor is set once the registry drains.
	successor atomic.Pointer[Successor]

	mu        sync.RWMutex
	sandboxes map[string]*Sandbox
	byAddr    map[netip.Addr]*Sandbox
	lineages  map[string]*lineage
	held      map[string]*hold
	// unreadable has the stored sandboxes that could not be loaded.
	unreadable map[string]error

	stop, stopped chan struct{}
}

// Open returns a registry with the sandboxes that the state holds.
func Open(ctx context.Context, cfg Config) (*Registry, error) {
	r := &Registry{
		cfg: cfg, sandboxes: map[string]*Sandbox{}, byAddr: map[netip.Addr]*Sandbox{},
		lineages: map[string]*lineage{}, held: map[string]*hold{}, unreadable: map[string]error{},
		stop: make(chan struct{}), stopped: make(chan struct{}), markerKey: cfg.Broker.DeriveKey("redaction markers"),
	}
	r.pool.Limits = cfg.Memory
	r.sockets = sockets.NewLedger(cmp.Or(cfg.Memory.Pool, math.MaxInt64) / socketShare)
	r.rules.Store(cfg.Rules)
	if err := r.load(ctx); err != nil {
		return nil, err
	}
	go r.runTimers()
	go r.sockets.Watch(r.stop)
	return r, nil
}

// Close ends every connection and flow, and stores what is counted in memory.
func (r *Registry) Close() error {
	close(r.stop)
	<-r.stopped
	for _, sb := range r.All() {
		sb.Unbind()
		sb.flushFolded()
	}
	return r.saveCounts(0)
}

// Rules returns the rules in force.
func (r *Registry) Rules() *policy.Rules { return r.rules.Load() }

// Spec describes a new sandbox.
type Spec struct {
	ID string
	// Owner is only put into records.
	Owner string
	// Policy may be empty if there is a parent, or only one policy.
	Policy string
	Tags   map[string]string
	// Parent is the sandbox or snapshot whose placeholders, budgets, labels and
	// revocations the new one has.
	Parent string
	// Snapshot makes a sandbox that sends nothing, and is given its parent's later
	// labels and revocations, so that a restore cannot roll them back.
	Snapshot bool
	// Labels are those of the data that the sandbox starts with, beside its parent's.
	Labels []string
	Sudo   bool
	// Narrow, if set, must lie within the parent's.
	Narrow *api.Narrowing
}

// Add makes a sandbox. It reads the secrets that its policy needs.
func (r *Registry) Add(ctx context.Context, spec Spec) (*Sandbox, error) {
	rec := record{Policy: spec.Policy, Lineage: spec.ID, Owner: spec.Owner, Tags: spec.Tags, Labels: with(nil, spec.Labels...), Sudo: spec.Sudo}
	var parent *Sandbox
	if spec.Parent != "" {
		var err error
		if parent, err = r.Find(spec.Parent); err != nil {
			return nil, err
		}
		if rec.Lineage = parent.lineage.id; rec.Policy == "" {
			rec.Policy = parent.view.Load().Policy.Name
		}
	}
	if spec.Snapshot {
		rec.Follows = spec.Parent
	}
	var sb *Sandbox
	err := r.withTerms(ctx, rec.Lineage, rec.Policy, func(terms terms) (err error) {
		rec.Policy, rec.Revoked = terms.Policy.Name, r.revoked
		if parent != nil {
			// Held until the child is listed, so that it misses no change.
			parent.changing.Lock()
			defer parent.changing.Unlock()
			if parent.removed {
				return noSandbox(parent.ID)
			}
			from := parent.view.Load().record
			rec.Labels, rec.Revoked, rec.CutOff = with(from.Labels, spec.Labels...), with(from.Revoked, r.revoked...), from.CutOff
			rec.Narrowed = from.Narrowed
		}
		if rec.Narrowed, err = checkNarrowing(spec.Narrow, rec, terms.Policy); err != nil {
			return err
		}
		if err := checkSudo(rec, terms.Policy); err != nil {
			return err
		}
		if err = r.store(spec.ID, rec); err == nil {
			sb, err = r.install(spec.ID, rec, terms)
		}
		return err
	})
	return sb, err
}

func (r *Registry) install(id string, rec record, terms terms) (*Sandbox, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.lineages[rec.Lineage]
	if l == nil {
		var err error
		if l, err = r.loadLineage(rec.Lineage); err != nil {
			return nil, err
		}
		r.lineages[l.id] = l
	}
	l.members++
	sb := newSandbox(r, id, l)
	sb.view.Store(sb.newView(rec, terms, r.withheld))
	r.sandboxes[id] = sb
	return sb, nil
}

// Remove ends a sandbox's traffic and forgets it. With the last of a lineage go
// its placeholders and budgets. An id that is not known is no error.
func (r *Registry) Remove(id string) error {
	r.mu.Lock()
	sb, unreadable := r.sandboxes[id], r.unreadable[id] != nil
	delete(r.unreadable, id)
	r.mu.Unlock()
	if unreadable {
		return store.In(r.cfg.State, SandboxBucket).Delete(id)
	} else if sb == nil {
		return nil
	}
	sb.Unbind()
	sb.flushFolded()
	defer sb.lock()()
	if sb.removed {
		return nil
	}
	sb.removed = true
	r.mu.Lock()
	delete(r.sandboxes, id)
	l := sb.lineage
	l.members--
	last := l.members == 0
	if last {
		delete(r.lineages, l.id)
	}
	r.mu.Unlock()
	// The record goes last, so that after a crash there is still one to sweep.
	var err error
	if last {
		err = errors.Join(r.cfg.Broker.Forget(l.id), r.cfg.Budgets.Forget(l.id), l.forget())
	}
	return errors.Join(err, store.In(r.cfg.State, SandboxBucket).Delete(id))
}

// Get returns the sandbox with an id, or nil.
func (r *Registry) Get(id string) *Sandbox {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.sandboxes[id]
}

// Find is Get with an error for an id that is not known.
func (r *Registry) Find(id string) (*Sandbox, error) {
	if sb := r.Get(id); sb != nil {
		return sb, nil
	}
	return nil, noSandbox(id)
}

// At returns the sandbox that is bound to an address, or nil.
func (r *Registry) At(addr netip.Addr) *Sandbox {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byAddr[addr.Unmap()]
}

// All returns every sandbox, snapshots too, in no order.
func (r *Registry) All() []*Sandbox {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.sandboxes))
}

// runTimers does what is due by the clock alone.
func (r *Registry) runTimers() {
	defer close(r.stopped)
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-r.stop:
			return
		case <-ticker.C:
		}
		for _, sb := range r.All() {
			if slices.ContainsFunc(sb.view.Load().record.Grants, expired) {
				go sb.expireGrants() // which may take long to judge its flows again
			}
			sb.followTimes()
			sb.logOpenFlows()
			sb.flushFolded()
		}
		_ = r.saveCounts(unsavedBytes) // what fails is tried again at the next tick
	}
}

// each runs f for all items at once, so that their writes share one flush.
func each[T any](items []T, f func(T) error) error {
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = f(item) })
	}
	wg.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}
