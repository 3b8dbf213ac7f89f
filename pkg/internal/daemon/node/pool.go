package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// spare is a guest that is set up but for its environment and placeholders. No
// gateway knows it, so it has no way out. Its record says that it is starting,
// which is why the next node removes it.
type spare struct {
	*sandbox
	kind string
	// config is what it was told. Ready is guarded by the pool's lock.
	config api.GuestConfig
	ready  bool
}

// pool holds the spares, oldest first, with those that are still starting.
type pool struct {
	mu     sync.Mutex
	spares []*spare
}

// spareKind is the same for sandboxes that can start from the same spare. It is
// empty for one that cannot: its machine gets something of its own, or of this moment.
func (n *Node) spareKind(who Caller, spec api.SandboxSpec, s shape, l lease) string {
	hostCopied := drivers.Capabilities(s.Driver).VM && s.imageName() == driver.HostImage
	if n.cfg.Pool.Size == 0 || n.ephemeral || l.endsWithNode() || hostCopied || len(s.Mounts)+len(s.Disks) > 0 {
		return ""
	}
	kind, _ := json.Marshal([]any{who.Owner, spec.Policy, s})
	return string(kind)
}

// take removes the oldest spare that is ready and fits, or returns nil.
func (p *pool) take(fits func(*spare) bool) *spare {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.spares, func(s *spare) bool { return s.ready && fits(s) })
	if i < 0 {
		return nil
	}
	taken := p.spares[i]
	p.spares = slices.Delete(p.spares, i, i+1)
	return taken
}

func (p *pool) sandboxes(readyOnly bool) (list []*sandbox) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.spares {
		if s.ready || !readyOnly {
			list = append(list, s.sandbox)
		}
	}
	return list
}

// dropSpare removes a spare that fits, and reports whether there was one.
func (n *Node) dropSpare(fits func(*spare) bool) bool {
	s := n.pool.take(fits)
	if s != nil {
		n.destroySpare(s)
	}
	return s != nil
}

func anySpare(*spare) bool { return true }

func (n *Node) destroySpare(s *spare) {
	if err := n.destroy(s.sandbox, selfActor, "it was a spare"); err != nil {
		n.log.Error("cannot remove a spare sandbox", "sandbox", s.id, "error", err)
	}
}

// refill starts a spare like a sandbox that has just been created. So each kind
// comes to have as many as are asked for at once. In a full pool it replaces one of another kind.
func (n *Node) refill(who Caller, spec api.SandboxSpec, kind string, config api.GuestConfig) {
	if len(n.pool.sandboxes(false)) >= n.cfg.Pool.Size {
		n.dropSpare(func(s *spare) bool { return s.kind != kind })
	}
	id := newID("sb")
	shape, err := n.shapeOf(n.ctx, who, id, spec)
	if err != nil {
		return // the next sandbox of this kind is told why
	}
	s := &spare{sandbox: newSandbox(record{ID: id, State: api.StateStarting, shape: shape}), kind: n.spareKind(who, spec, shape, lease{}), config: config}
	p := &n.pool
	p.mu.Lock()
	fits := len(p.spares) < n.cfg.Pool.Size
	if fits {
		p.spares = append(p.spares, s)
	}
	p.mu.Unlock()
	if !fits {
		return
	}

	err = n.withLock(n.ctx, s.sandbox, func(ctx context.Context) error {
		if err := n.saveState(s.sandbox, api.StateStarting); err != nil {
			return err
		}
		return n.machines.bootSpare(ctx, s)
	})
	machine := s.currentMachine()
	p.mu.Lock()
	if s.ready = err == nil; !s.ready {
		p.spares = slices.DeleteFunc(p.spares, func(other *spare) bool { return other == s })
	}
	p.mu.Unlock()
	if err != nil {
		if n.destroySpare(s); n.ctx.Err() == nil {
			n.log.Warn("cannot start a spare sandbox", "error", err)
		}
		return
	}
	select {
	case <-s.ctx.Done(): // it has been handed over
	case <-machine.Done():
	case <-n.ctx.Done():
	case <-time.After(n.cfg.Pool.Idle):
	}
	n.dropSpare(func(other *spare) bool { return other == s })
}

func (m *machines) bootSpare(ctx context.Context, s *spare) error {
	started, err := m.admission.admit(s.sandbox)
	if err != nil {
		return err
	}
	defer started()
	port, err := m.bridge.NewPort(s.id, s.record().Bandwidth)
	if err != nil {
		return err
	}
	s.set(func() { s.port = port })
	machine, err := m.start(ctx, s.sandbox, port, "", nil)
	if err != nil {
		return err
	}
	config := s.config
	config.Identity = api.GuestIdentity{Hostname: s.id, Network: new(port.Guest())}
	if err := initclient.New(machine.Dial).Configure(ctx, config); err != nil {
		return err
	}
	port.AwaitLink()
	return nil
}

var errUnlikeSpare = errors.New("the rules or the certificate authority have changed since it was started")

// claim gives a sandbox the machine of the spare whose id it has. After an error, the caller halts it.
func (m *machines) claim(ctx context.Context, sb *sandbox, s *spare, phases *driver.Phases) error {
	if err := m.plug(sb, s.port); err != nil {
		return err
	}
	id, syscalls, err := m.identity(ctx, sb)
	if err != nil {
		return err
	}
	phases.End("placeholders")
	if !reflect.DeepEqual(m.configure(sb, syscalls), s.config) {
		return errUnlikeSpare
	}
	id.Hostname, id.Network = "", nil
	if err := initclient.New(sb.currentMachine().Dial).Refresh(ctx, id); err != nil {
		return cmp.Or(sb.currentMachine().Err(), err)
	}
	phases.End("configure")
	sb.told = &id
	m.followSyscalls(sb)
	return nil
}
