// Package node is one running Weir. It assembles the bridge, the gateways
// and the drivers, and keeps each sandbox's life in step with its record
// on disk. It must not know how it is asked: by which protocol, or how a caller is recognised.
package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/export"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/audit/metrics"
	"github.com/weirproject/weir/pkg/internal/base/heap"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/feed"
	"github.com/weirproject/weir/pkg/internal/daemon/fleet"
	"github.com/weirproject/weir/pkg/internal/daemon/gateways"
	"github.com/weirproject/weir/pkg/internal/daemon/rundir"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
	"github.com/weirproject/weir/pkg/internal/daemon/token"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/learn"
)

// The default flow log of a daemon is rotated at this size, and this many
// earlier files stay.
const (
	flowLogSize = 64 << 20
	flowLogKeep = 15
)

// selfActor is the actor of what a node does unasked.
const selfActor = gateways.SelfActor

// Options say what kind of node to open.
type Options struct {
	Config  *config.Config
	Log     hclog.Logger
	Version string
	// Ephemeral gives the node a private state folder, and lets neither that
	// nor its sandboxes outlive it.
	Ephemeral bool
	// Inherited is what the last binary left, at an upgrade.
	Inherited *Handover
	// DrainDeadline is how long the inherited gateway may take to finish its streams.
	DrainDeadline time.Duration
	// Resume says that the upgrade failed, and this is the old binary again.
	Resume bool
}

// Node is safe for concurrent use.
type Node struct {
	cfg       *config.Config
	log       hclog.Logger
	version   string
	ephemeral bool
	// dir holds this node's state. What nodes share lies in cfg.StateDir.
	dir string

	db          *store.DB
	flows       *flowlog.Log
	flowLog     string
	refusals    refusalTap
	sinks       *export.Set
	meter       *metrics.Meter
	authorities *Authorities
	tokens      *token.Set
	gateways    *gateways.Set
	bridge      *bridge.Bridge
	machines    *machines
	pool        pool
	snapshots   *snapshotStore
	lists       *feed.Keeper
	hits        learn.Hits
	signer      logSigner
	// member is nil for a node that stands alone.
	member *fleet.Member

	// staleRules is set while the rules on disk are ones that a reload refused.
	staleRules atomic.Bool
	secrets    *secretWatch

	// hasSuccessor makes Close leave the bridge and the fleet to another binary, and
	// leaving, if set, collects the gateways for it.
	hasSuccessor bool
	leaving      *handover

	*tasks
	// closers undo Open, last first.
	closers []func() error
	// reloading keeps rules that were read earlier from replacing later ones.
	reloading sync.Mutex
	// creating has a channel for each idempotency key whose request is under way.
	creating sync.Map
	// granting is held while what a user is granted is read and stored again.
	granting sync.Mutex
	// saving has a lock for each developer: see beginSaving.
	saving sync.Map

	mu        sync.Mutex
	sandboxes map[string]*sandbox
	// expired has the latest sandboxes that ran out of time, oldest first.
	expired []expired
}

// Open checks its input, and only then starts anything. It takes over the
// sandboxes that an earlier node left in the same state folder.
func Open(ctx context.Context, o Options) (_ *Node, err error) {
	if err := bridge.CheckHost(); err != nil {
		return nil, err
	}
	// First, so that the process starts while the rest does.
	gateway, err := gateways.Spawn(o.Log)
	if err != nil {
		return nil, err
	}
	defer func() { gateway.Close() }()
	from, err := readHandover(o.Inherited)
	if err != nil {
		return nil, err
	}
	restart, err := checkState(o)
	if err != nil {
		return nil, err
	}
	member, err := joinFleet(ctx, &o)
	if err != nil {
		return nil, err
	}
	var rules *policy.Rules
	lists := newKeeper(o.Config, o.Ephemeral, false)
	if o.Resume {
		rules, err = from.Rules.Compile(lists.Loader(ctx, feed.AsKept))
	} else {
		rules, err = loadRules(o.Config.Rules, lists.Loader(ctx, feed.AtStart))
	}
	if err != nil {
		return nil, err
	}
	own, err := OwnAuthority(o.Config)
	if err != nil {
		return nil, err
	}
	if !restart {
		if err := checkAllSecrets(ctx, o, rules); err != nil {
			return nil, err
		}
	}
	n := &Node{
		cfg: o.Config, log: o.Log, version: o.Version, ephemeral: o.Ephemeral, dir: o.Config.StateDir,
		tasks: newTasks(), meter: metrics.New(o.Version), hasSuccessor: o.Inherited != nil,
		member: member, lists: lists, sandboxes: map[string]*sandbox{},
	}
	n.secrets = &secretWatch{tasks: n.tasks, log: n.log, record: n.Record}
	n.machines = &machines{stateDir: o.Config.StateDir, ephemeral: o.Ephemeral, drivers: Drivers(o.Config), tasks: n.tasks, log: n.log}
	n.machines.drivers[api.AttachedDriver] = attachedDriver{n.machines}
	defer func() {
		if err != nil {
			err = errors.Join(err, n.Close())
		}
	}()
	if err := n.openState(); err != nil {
		return nil, err
	}
	if err := n.openAuthorities(own); err != nil {
		return nil, err
	}
	n.keepHits()
	if err := n.openFlowLog(); err != nil {
		return nil, err
	}
	if err := n.openSinks(ctx); err != nil {
		return nil, err
	}
	if err := n.signFlowLog(); err != nil {
		return nil, err
	}
	if err := n.openGateways(rules); err != nil {
		return nil, err
	}
	n.markState()
	n.gateways.KeepJournals(n.journals())
	first := gateway
	gateway = nil
	if err := n.openTraffic(ctx, first, o, from); err != nil {
		return nil, err
	}
	n.machines.dir, n.machines.bridge, n.machines.gateways, n.machines.authorities = n.dir, n.bridge, n.gateways, n.authorities
	if err := n.adopt(ctx); err != nil {
		return nil, err
	}
	n.authorities.prune()
	n.addGauges()
	n.followFleet(ctx)
	if err := n.bridge.Watch(n.gateways); err != nil {
		return nil, err
	}
	// Inherited gateways cannot be taken back from here on.
	n.gateways.Drain(time.Now().Add(o.DrainDeadline))
	if err := n.gateways.Serve(ctx, gatewayBridge{n.bridge}); err != nil {
		return nil, err
	}
	n.hasSuccessor = false
	n.background(func() { heap.Trim(n.ctx) })
	n.background(n.watchSockets)
	n.background(n.watchLists)
	if restart {
		n.secrets.watch(n.cfg, n.gateways.Rules)
	}
	return n, nil
}

func (n *Node) atClose(f func() error) { n.closers = append(n.closers, f) }

func (n *Node) openState() (err error) {
	if err := os.MkdirAll(n.dir, 0o700); err != nil {
		return hint.With(fmt.Errorf("cannot make the state folder: %w", err), "choose another with --state")
	}
	rundir.EachAbandoned(n.dir, func(dir string) {
		if err := n.machines.sweepRun(dir); err != nil { // which must not keep this node from starting
			n.log.Error("cannot clean up after an earlier run", "folder", dir, "error", err)
		}
	})
	open := store.Open
	if n.ephemeral {
		var release func() error
		if n.dir, release, err = rundir.Claim(n.dir); err != nil {
			return err
		}
		n.atClose(func() error { return errors.Join(n.machines.sweepRun(n.dir), release()) })
		open = store.OpenEphemeral
	}
	if n.db, err = open(n.dir); errors.Is(err, store.ErrLocked) {
		return hint.With(err, "give each daemon its own --state and --socket")
	} else if err != nil {
		return err
	}
	n.atClose(n.db.Close)
	if n.snapshots, err = loadSnapshots(n.db.Bucket(snapshotBucket), n.dir, n.log); err != nil {
		return err
	}
	n.tokens, err = token.Open(n.db.Bucket("tokens"))
	return err
}

func (n *Node) openFlowLog() (err error) {
	o := flowlog.Options{Node: n.cfg.Node, Seen: func(ev *api.Event) { n.meter.Count(ev); n.hits.Add(ev) }, Failed: func(err error) {
		n.log.Error("cannot write the flow log; traffic is refused until it can", "error", err)
		if g := n.refusals.gateways.Load(); g != nil {
			g.LogFailed()
		}
	}}
	if n.flowLog = n.cfg.FlowLog; n.flowLog == "" {
		if n.ephemeral && len(n.cfg.Sinks) == 0 {
			return nil
		}
		n.flowLog, o.MaxSize, o.Keep = filepath.Join(n.dir, statedir.FlowLogFile), flowLogSize, flowLogKeep
	}
	if !n.ephemeral {
		o.Tally, o.Unaccounted = filepath.Join(n.dir, flowTally), len(n.journals().Dir.List()) == 0
	}
	if n.flows, err = flowlog.Open(n.flowLog, o); err != nil {
		return hint.With(err, "choose another file with --log")
	}
	n.refusals.Log = n.flows
	n.atClose(n.flows.Close)
	return nil
}

// Close stops the node. A daemon's sandboxes stay, with no way out.
func (n *Node) Close() error {
	n.stop()
	if n.closers == nil {
		return nil
	}
	var errs []error
	for _, sb := range n.allSandboxes() {
		if n.endsWithNode(sb.record()) {
			errs = append(errs, n.destroy(sb, selfActor, "Weir stopped"))
		}
		sb.stopSyscalls()
	}
	for _, f := range slices.Backward(n.closers) {
		errs = append(errs, f())
	}
	n.closers = nil
	return errors.Join(errs...)
}

// FlowLog returns the path of the flow log, or "" if there is none.
func (n *Node) FlowLog() string { return n.flowLog }

// Config returns the settings, which the caller must not change.
func (n *Node) Config() *config.Config { return n.cfg }

// StateDir returns the folder that holds what nodes share, such as images.
func (n *Node) StateDir() string { return n.cfg.StateDir }
