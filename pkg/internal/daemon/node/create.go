package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/lookup"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// Tags go into every event, so they are few and short.
const (
	MaxTags     = 32
	MaxTagValue = 256
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]{0,62}$`)

// origin is where a new sandbox's memory, labels and revocations come from.
// The zero value is a cold start.
type origin struct {
	// parent is the id of a sandbox or a snapshot.
	parent string
	// memory is the folder that Machine.Snapshot filled.
	memory string
	shape  shape
	// kind is that of the spares that it can start from, if any, and spare the one that it has been given.
	kind  string
	spare *spare
}

// Create starts a sandbox, and returns once it can run commands.
func (n *Node) Create(ctx context.Context, who Caller, spec api.SandboxSpec) (api.Sandbox, error) {
	sb, err := n.createFromSpec(ctx, who, spec, lease{})
	if err != nil {
		return api.Sandbox{}, err
	}
	return n.describe(sb), nil
}

func (n *Node) createFromSpec(ctx context.Context, who Caller, spec api.SandboxSpec, l lease) (*sandbox, error) {
	if err := checkSpec(spec); err != nil {
		return nil, as(ErrInvalid, err)
	}
	if spec.From != "" {
		return n.restore(ctx, who, spec, l)
	}
	spec, err := n.confine(who, spec, "")
	if err != nil {
		return nil, err
	}
	if err := n.checkPolicy(ctx, spec.Policy); err != nil {
		return nil, err
	}
	id := newID("sb")
	s, err := n.shapeOf(ctx, who, id, spec)
	if err != nil {
		return nil, err
	}
	from := origin{shape: s, kind: n.spareKind(who, spec, s, l)}
	if from.spare = n.pool.take(func(s *spare) bool { return s.kind == from.kind }); from.spare != nil {
		id = from.spare.id
	}
	return n.create(ctx, who, id, spec, from, l)
}

func checkSpec(spec api.SandboxSpec) error {
	if len(spec.Tags) > MaxTags {
		return fmt.Errorf("%d tags are past the limit of %d", len(spec.Tags), MaxTags)
	}
	for key, value := range spec.Tags {
		if !validName.MatchString(key) {
			return fmt.Errorf("the tag %q: a key is up to 63 letters, digits, and . _ / -", key)
		}
		if len(value) > MaxTagValue || !utf8.ValidString(value) {
			return fmt.Errorf("the tag %q: a value is up to %d bytes of text", key, MaxTagValue)
		}
	}
	if err := cmp.Or(lookup.CheckName(spec.Name), checkEnv(spec.Env), checkMetadata(spec.Metadata)); err != nil {
		return err
	}
	switch {
	case spec.TTL != nil && *spec.TTL < 0 || spec.Idle < 0 || spec.PauseAfter < 0:
		return errors.New("a duration cannot be negative")
	case spec.Idle != 0 && time.Duration(spec.Idle) < MinIdle:
		return fmt.Errorf("the idle timeout must be at least %v", MinIdle)
	case spec.Bandwidth != 0 && spec.Bandwidth < bridge.MinBandwidth:
		return fmt.Errorf("the bandwidth must be at least %d KiB a second", bridge.MinBandwidth>>10)
	case spec.Bandwidth > bridge.MaxBandwidth:
		return fmt.Errorf("the bandwidth must be at most %d GiB a second", bridge.MaxBandwidth>>30)
	case spec.Dir != "" && !path.IsAbs(spec.Dir):
		return fmt.Errorf("the working folder %q is not an absolute path", spec.Dir)
	}
	modes := []string{string(api.SyscallsOff), string(api.SyscallsNotable), string(api.SyscallsAll)}
	if mode := string(spec.Syscalls); mode != "" && !slices.Contains(modes, mode) {
		return fmt.Errorf("there is no syscall mode %q%s", mode, hclfile.Suggest(mode, modes))
	}
	return nil
}

func checkMetadata(metadata map[string]string) error {
	size := 0
	for key, value := range metadata {
		size += len(key) + len(value)
	}
	if len(metadata) > api.MaxMetadata || size > api.MaxMetadataBytes {
		return fmt.Errorf("metadata of %d entries and %d bytes is past the limit of %d entries and %d KiB", len(metadata), size, api.MaxMetadata, api.MaxMetadataBytes>>10)
	}
	return nil
}

// checkEnv does not quote what it refuses: a value may be confidential.
func checkEnv(env []string) error {
	for i, pair := range env {
		if strings.IndexByte(pair, '=') < 1 || strings.ContainsRune(pair, 0) {
			return fmt.Errorf("variable %d of the environment is not K=V", i+1)
		}
	}
	return nil
}

// shapeOf fills in the defaults of a cold start, and checks that this host can make it.
func (n *Node) shapeOf(ctx context.Context, who Caller, id string, spec api.SandboxSpec) (shape, error) {
	s := shape{
		Driver: cmp.Or(spec.Driver, n.cfg.Driver), User: spec.User, Dir: spec.Dir,
		Syscalls: spec.Syscalls, Bandwidth: spec.Bandwidth, Sudo: spec.Sudo,
		Limits: driver.Limits{CPUs: spec.CPUs, Memory: spec.Memory, Processes: spec.Processes, Scratch: spec.Scratch},
	}
	for _, m := range spec.Mounts {
		s.Mounts = append(s.Mounts, driver.Mount(m))
	}
	driver := n.machines.drivers[s.Driver]
	if driver == nil {
		return s, errorf(ErrInvalid, "there is no driver %q%s", s.Driver, hclfile.Suggest(s.Driver, slices.Sorted(maps.Keys(n.machines.drivers))))
	}
	who.lowerDefaults(&s)
	if err := n.checkShape(who, s); err != nil {
		return s, err
	}
	if err := n.planDisks(spec, &s); err != nil {
		return s, as(ErrInvalid, err)
	}
	trial := n.machines.spec(record{ID: id, shape: s})
	if err := trial.Validate(); err != nil {
		return s, as(ErrInvalid, err)
	}
	if spec.Idle != 0 {
		if err := canSnapshot(s.Driver, "an idle timeout"); err != nil {
			return s, err
		}
	}
	if err := driver.Check(ctx); err != nil {
		return s, as(ErrConflict, err)
	}
	owner := who.Owner
	if spec.Image == "" {
		owner = "" // the default is the operator's
	}
	err := n.machines.useImage(owner, cmp.Or(spec.Image, n.cfg.Image), id, &s)
	return s, err
}

func (n *Node) create(ctx context.Context, who Caller, id string, spec api.SandboxSpec, from origin, l lease) (*sandbox, error) {
	actor, phases, unclaimed := who.Actor, driver.NewPhases(), from.spare
	defer func() {
		if unclaimed != nil {
			n.destroySpare(unclaimed)
		}
	}()
	rec := record{
		ID: id, Name: spec.Name, Owner: who.Owner, Operator: who.operator(), State: api.StateStarting, shape: from.shape,
		Created: time.Now().UTC(), Idle: time.Duration(spec.Idle), Metadata: spec.Metadata, lease: l,
	}
	rec.Lineage = cmp.Or(rec.Lineage, rec.ID)
	rec.Env = slices.Concat(rec.Env, spec.Env)
	rec.Tags = map[string]string{}
	maps.Copy(rec.Tags, from.shape.Tags)
	maps.Copy(rec.Tags, spec.Tags)
	if err := checkSpec(api.SandboxSpec{Tags: rec.Tags}); err != nil {
		return nil, as(ErrInvalid, err)
	}
	ttl := n.cfg.TTL
	if spec.TTL != nil {
		ttl = time.Duration(*spec.TTL)
	}

	if err := n.enter(); err != nil {
		return nil, err
	}
	defer n.leave()
	sb := newSandbox(rec)
	if err := n.add(who, sb); err != nil {
		return nil, err
	}
	if s := unclaimed; s != nil {
		sb.set(func() { sb.machine, sb.port = s.machine, s.port })
		s.end(nil)
		unclaimed = nil
	}
	defer context.AfterFunc(ctx, func() {
		if sb.record().State == api.StateStarting {
			sb.end(context.Cause(ctx))
		}
	})()
	err := n.withLock(ctx, sb, func(ctx context.Context) error {
		if from.spare == nil { // which is stored as starting
			if err := n.saveState(sb, api.StateStarting); err != nil {
				return err
			}
		}
		labels, err := n.claimDisks(ctx, who, sb, spec, from)
		if err == nil && !rec.Helper {
			err = n.gateways.Add(enforce.Spec{ID: id, Owner: cmp.Or(rec.Owner, rec.Operator), Policy: spec.Policy, Tags: rec.Tags, Parent: from.parent, Labels: slices.Concat(labels, rec.ImageLabels), Sudo: rec.Sudo, Narrow: spec.Narrow})
		}
		if err != nil {
			return err
		}
		phases.End("record")
		if err := n.bootFrom(ctx, sb, from, phases); err != nil {
			return cmp.Or(sb.refused(err), err) // such as a user that the image lacks
		}
		if err := n.keepDisks(sb, actor, spec); err != nil {
			return err
		}
		return n.save(sb, func(r *record) {
			// The time that it took to start is not taken from its life.
			if r.State, r.Pauses = api.StateRunning, pauseAt(spec.PauseAfter); ttl > 0 {
				r.Expires = time.Now().UTC().Add(ttl)
			}
		})
	})
	// A client that has left would never learn the id.
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return nil, errors.Join(err, n.destroy(sb, actor, "it did not start"))
	}
	detail := fmt.Sprintf("driver %s, image %s", rec.Driver, rec.imageName())
	if rec.Helper {
		detail += ", with no network, to open workspace " + sb.record().workspace()
	}
	if rec.Sudo {
		detail += ", with sudo"
	}
	if spec.Narrow != nil {
		detail += fmt.Sprintf(", narrowed to %d hosts", len(spec.Narrow.Hosts))
	}
	if from.parent != "" {
		detail += ", from " + from.parent
	}
	if rec.Name != "" {
		detail = flowlog.NameDetail(rec.Name) + detail
	}
	n.note(sb, actor, "create", detail)
	n.meter.Started(rec.Driver, time.Since(rec.Created).Seconds())
	phases.End("store")
	n.log.Debug("a sandbox has started", "sandbox", id, "phases", phases.String())
	n.background(func() { n.watch(sb) })
	if from.kind != "" {
		n.background(func() { n.refill(who, spec, from.kind, sb.config) })
	}
	return sb, nil
}

// bootFrom gives a sandbox its spare's machine or, failing that, a new one.
func (n *Node) bootFrom(ctx context.Context, sb *sandbox, from origin, phases *driver.Phases) error {
	if from.spare != nil {
		err := n.machines.claim(ctx, sb, from.spare, phases)
		if err == nil || ctx.Err() != nil {
			return err
		}
		n.log.Info("a spare sandbox could not be used", "sandbox", sb.id, "error", err)
		if err := n.machines.halt(sb); err != nil {
			return err
		}
	}
	return n.machines.boot(ctx, sb, from.memory, phases)
}

func (n *Node) add(who Caller, sb *sandbox) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.sandboxes) >= n.cfg.MaxSandboxes {
		return hint.With(errorf(ErrConflict, "there are %d sandboxes already, which is the limit", len(n.sandboxes)),
			"remove one, or raise max_sandboxes in the settings")
	}
	if err := cmp.Or(n.checkCount(who, sb.rec.Helper), n.checkNameFree(sb.owner, sb.rec.Name)); err != nil {
		return err
	}
	sb.rec.Authority = cmp.Or(sb.rec.Authority, n.authorities.ring.Current().ID())
	n.sandboxes[sb.id] = sb
	return nil
}
