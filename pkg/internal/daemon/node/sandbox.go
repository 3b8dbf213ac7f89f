package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

const (
	sandboxBucket = "sandboxes"
	// stateRemoving is stored first, so that the next node finishes a removal.
	stateRemoving api.State = "removing"
)

// shape is what a sandbox passes on to its snapshots and forks.
type shape struct {
	Driver    string          `json:"driver"`
	Image     driver.Image    `json:"image"`
	Mounts    []driver.Mount  `json:"mounts,omitempty"`
	Limits    driver.Limits   `json:"limits"`
	Bandwidth int64           `json:"bandwidth,omitempty"`
	User      string          `json:"user,omitempty"`
	Dir       string          `json:"dir,omitempty"`
	Syscalls  api.SyscallMode `json:"syscalls,omitempty"`
	Sudo      bool            `json:"sudo,omitempty"`
	// ImageLabels are those of the sandbox that the image was committed from.
	ImageLabels []string `json:"image_labels,omitempty"`
	// ImageEnv, Entrypoint and Cmd are the image's own.
	ImageEnv   []string          `json:"image_env,omitempty"`
	Entrypoint []string          `json:"entrypoint,omitempty"`
	Cmd        []string          `json:"cmd,omitempty"`
	Env        []string          `json:"env,omitempty"`
	Tags       map[string]string `json:"tags,omitempty"`
	// Disks has the workspace first, if there is one, and then the volumes.
	Disks []sandboxDisk `json:"disks,omitempty"`
	// Helper marks a sandbox that only opens a workspace. The gateway does not know it.
	Helper bool `json:"helper,omitempty"`
	// Link is set for a sandbox that something else runs.
	Link *api.Link `json:"link,omitempty"`
	// Lineage names the placeholders that the guest's memory holds.
	Lineage string `json:"lineage"`
	// Authority is the id of the certificate authority that the guest trusts.
	Authority string `json:"authority"`
}

// record is all that the next node needs to take a sandbox over. Its version
// is that of the state file. What the rules know of it is the gateway's.
type record struct {
	ID    string    `json:"id"`
	Name  string    `json:"name,omitempty"`
	State api.State `json:"state"`
	// Owner is empty for the operator.
	Owner string `json:"owner,omitempty"`
	// Operator is then what the flow log gives as its owner.
	Operator string `json:"operator,omitempty"`
	shape
	Created time.Time     `json:"created"`
	Expires time.Time     `json:"expires,omitzero"`
	Idle    time.Duration `json:"idle,omitempty"`
	// Pauses is when it is put to sleep or paused, unless it is zero.
	Pauses   time.Time         `json:"pauses,omitzero"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// Unflushed says that it was paused before it had written its disks back.
	Unflushed bool `json:"unflushed,omitempty"`
	lease
}

// sandbox is a live sandbox.
type sandbox struct {
	loggedOwner string
	id, owner   string
	// ctx ends, with the reason, when the sandbox is to be removed.
	ctx context.Context
	end context.CancelCauseFunc
	// lock is held for a whole change of state, which may take seconds.
	lock chan struct{}
	// changed tells the watcher to look again.
	changed chan struct{}
	gone    bool // guarded by lock
	// told is what the guest has of its placeholders; guarded by lock.
	told *api.GuestIdentity
	// config is the rest of what a guest was told at a start by this node; guarded by lock.
	config api.GuestConfig

	// mu guards the rest. Only the holder of lock changes the first four.
	mu       sync.Mutex
	rec      record
	machine  driver.Machine // nil unless running or paused
	port     *bridge.Port
	syscalls *initclient.SyscallLog
	clients
	lastUsed time.Time
	// sharers counts the requests that have opened its workspace.
	sharers int
	// failed says why the sandbox has not been adopted.
	failed error
}

func newSandbox(rec record) *sandbox {
	sb := &sandbox{id: rec.ID, owner: rec.Owner, loggedOwner: cmp.Or(rec.Owner, rec.Operator), rec: rec, lastUsed: time.Now(), lock: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
	sb.ctx, sb.end = context.WithCancelCause(context.Background())
	return sb
}

// newID returns an id that is also a valid host name.
func newID(prefix string) string {
	var raw [6]byte
	_, _ = rand.Read(raw[:]) // never fails
	return prefix + "-" + hex.EncodeToString(raw[:])
}

func (sb *sandbox) record() record {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return sb.rec
}

func (sb *sandbox) failure() error {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return sb.failed
}

// state is the one that clients are shown.
func (sb *sandbox) state() api.State {
	if sb.failure() != nil {
		return api.StateFailed
	}
	return sb.record().State
}

func (sb *sandbox) currentMachine() driver.Machine {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return sb.machine
}

// set changes the fields that mu guards, and tells the watcher.
func (sb *sandbox) set(change func()) {
	sb.mu.Lock()
	change()
	sb.mu.Unlock()
	select {
	case sb.changed <- struct{}{}:
	default:
	}
}

// save changes the record, on disk first. The caller holds the sandbox's lock.
func (n *Node) save(sb *sandbox, change func(*record)) error {
	rec := sb.record()
	change(&rec)
	if err := n.db.Bucket(sandboxBucket).PutJSON(sb.id, rec); err != nil {
		return err
	}
	sb.set(func() { sb.rec = rec })
	return nil
}

func (n *Node) saveState(sb *sandbox, state api.State) error {
	return n.save(sb, func(r *record) { r.State = state })
}

func (sb *sandbox) visible() bool {
	return sb.ctx.Err() == nil && sb.record().State != api.StateStarting
}

func (n *Node) allSandboxes() []*sandbox {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.sandboxes))
}

// withLock runs one change of a sandbox's state, after those before it. The
// change's context ends with the sandbox or the node, but not with ctx: a client
// that leaves must not leave a sandbox half changed.
func (n *Node) withLock(ctx context.Context, sb *sandbox, change func(context.Context) error) error {
	if err := n.enter(); err != nil {
		return err
	}
	defer n.leave()
	select {
	case sb.lock <- struct{}{}:
		defer func() { <-sb.lock }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if sb.ctx.Err() != nil {
		return notFound(sb.id)
	}
	if err := sb.failure(); err != nil {
		return hint.With(as(ErrConflict, err), "Weir keeps trying, and has deleted nothing; `weir rm %s` gives it up", sb.id)
	}
	ctx, cancel := context.WithTimeout(sb.ctx, changeTimeout)
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()
	return change(ctx)
}

// changeTimeout bounds a start, a snapshot or a restore, even an emulated one.
const changeTimeout = 10 * time.Minute

// change is withLock for the sandbox with that id. It returns what became of it.
func (n *Node) change(ctx context.Context, id string, change func(context.Context, *sandbox) error) (api.Sandbox, error) {
	sb, err := n.find(id)
	if err == nil {
		err = n.withLock(ctx, sb, func(ctx context.Context) error { return change(ctx, sb) })
	}
	if err != nil {
		return api.Sandbox{}, err
	}
	return n.describe(sb), nil
}

// Sandbox describes one sandbox.
func (n *Node) Sandbox(id string) (api.Sandbox, error) {
	sb, err := n.find(id)
	if err != nil {
		return api.Sandbox{}, err
	}
	return n.describe(sb), nil
}

// Sandboxes describes every sandbox that has started, oldest first.
func (n *Node) Sandboxes() []api.Sandbox { return n.SandboxesOf("") }

// SandboxesOf is Sandboxes for those that an owner sees.
func (n *Node) SandboxesOf(owner string) []api.Sandbox {
	list := []api.Sandbox{}
	for _, sb := range n.allSandboxes() {
		if Sees(owner, sb.owner) && sb.visible() && !sb.record().Helper {
			list = append(list, n.describe(sb))
		}
	}
	slices.SortFunc(list, func(a, b api.Sandbox) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return list
}

func (n *Node) describe(sb *sandbox) api.Sandbox {
	sb.mu.Lock()
	rec, machine, port := sb.rec, sb.machine, sb.port
	sb.mu.Unlock()
	s := api.Sandbox{
		ID: rec.ID, Name: rec.Name, Owner: rec.Owner, State: sb.state(), Driver: rec.Driver, Image: rec.imageName(), Tags: rec.Tags,
		Entrypoint: rec.Entrypoint, Cmd: rec.Cmd, Sudo: rec.Sudo,
		Created: rec.Created, Expires: rec.Expires, Idle: api.Duration(rec.Idle), Lineage: rec.Lineage,
		Pauses: rec.Pauses, Metadata: rec.Metadata,
	}
	if rec.Link == nil {
		usual := drivers.Capabilities(rec.Driver).Defaults
		s.CPUs, s.Memory, s.Scratch = cmp.Or(rec.Limits.CPUs, usual.CPUs), cmp.Or(rec.Limits.Memory, usual.Memory), cmp.Or(rec.Limits.Scratch, rec.defaultScratch())
	}
	for _, m := range rec.Mounts {
		s.Mounts = append(s.Mounts, api.Mount(m))
	}
	if machine != nil {
		s.PID = machine.PID()
	}
	if port != nil {
		s.Address = port.Addr.String()
	}
	if s.Workspace, s.Volumes = rec.workspace(), rec.volumes(); rec.Helper {
		return s
	}
	enforced, err := n.gateways.Describe(n.ctx, sb.id)
	s.Policy, s.Labels, s.CutOff, s.Narrowed = enforced.Policy, enforced.Labels, enforced.CutOff, enforced.Narrowed
	s.Grants, s.Budgets, s.Credentials = enforced.Grants, enforced.Budgets, enforced.Credentials
	if err = cmp.Or(sb.failure(), err); err != nil {
		s.Problem = err.Error()
	}
	return s
}
