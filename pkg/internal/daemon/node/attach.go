package node

import (
	"cmp"
	"context"
	"errors"
	"net"
	"path/filepath"
	"regexp"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// linkCheck is how often Weir looks whether an attached sandbox is still there.
const linkCheck = time.Second

var validInterface = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}$`)

// Attach makes a sandbox of a network namespace or a tap that something else owns.
func (n *Node) Attach(ctx context.Context, actor string, a api.AttachSpec) (api.Attachment, error) {
	spec := api.SandboxSpec{Name: a.Name, Policy: a.Policy, Tags: a.Tags, TTL: &a.TTL, Bandwidth: a.Bandwidth}
	if err := cmp.Or(checkLink(a.Link), checkSpec(spec)); err != nil {
		return api.Attachment{}, as(ErrInvalid, err)
	}
	if err := n.checkPolicy(ctx, spec.Policy); err != nil {
		return api.Attachment{}, err
	}
	s := shape{Driver: api.AttachedDriver, Link: &a.Link, Bandwidth: a.Bandwidth, Syscalls: api.SyscallsOff}
	sb, err := n.create(ctx, Caller{Actor: actor}, newID("sb"), spec, origin{shape: s}, lease{})
	if err != nil {
		return api.Attachment{}, err
	}
	return n.Attachment(ctx, sb.id)
}

func checkLink(l api.Link) error {
	switch name := cmp.Or(l.Tap, l.Interface, bridge.GuestInterface); {
	case (l.Namespace == "") == (l.Tap == ""):
		return errors.New("name either a network namespace or a tap")
	case l.Namespace != "" && !filepath.IsAbs(l.Namespace):
		return errors.New("the network namespace's path must be absolute")
	case l.Tap == "" && l.MAC != "":
		return errors.New("only a tap takes a MAC address")
	case l.Tap != "" && l.Interface != "":
		return errors.New("only a network namespace takes an interface's name")
	case !validInterface.MatchString(name):
		return errors.New("an interface's name is up to 15 letters, digits, and _ . -")
	case l.MAC != "":
		_, err := net.ParseMAC(l.MAC)
		return err
	}
	return nil
}

// Attachment returns what an attached sandbox must be given.
func (n *Node) Attachment(ctx context.Context, id string) (a api.Attachment, err error) {
	_, err = n.change(ctx, id, func(ctx context.Context, sb *sandbox) error {
		link, ok := sb.currentMachine().(*attachedMachine)
		if !ok {
			return hint.With(errorf(ErrConflict, "sandbox %s is not attached: Weir runs it", sb.id), "to join one of its commands, use `weir join %s`", id)
		}
		if !link.port.Plugged() {
			return notFound(id)
		}
		told, _, err := n.machines.identity(ctx, sb)
		if err != nil {
			return err
		}
		a = api.Attachment{ID: sb.id, Network: *told.Network, Env: append([]string{}, told.Env...), Files: told.Files, CA: string(n.authorities.rootFor(sb))}
		return nil
	})
	return a, err
}

// attachedDriver starts nothing. It is there to find such sandboxes again.
type attachedDriver struct{ machines *machines }

var errNotStarted = hint.With(errors.New("the driver attached starts no sandboxes"), "see `weir attach`")

func (attachedDriver) Name() string                { return api.AttachedDriver }
func (attachedDriver) Check(context.Context) error { return errNotStarted }
func (attachedDriver) Sweep(string) error          { return nil }

func (attachedDriver) Capabilities() driver.Capabilities { return driver.Capabilities{} }

func (attachedDriver) Start(context.Context, driver.Spec) (driver.Machine, error) {
	return nil, errNotStarted
}

func (attachedDriver) Restore(context.Context, driver.Spec, string) (driver.Machine, error) {
	return nil, errNotStarted
}

// Adopt goes by the folder's name, which is the sandbox's id.
func (d attachedDriver) Adopt(_ context.Context, dir string) (driver.Machine, error) {
	port := d.machines.bridge.Port(filepath.Base(dir))
	if port == nil {
		return nil, driver.ErrGone
	}
	return followPort(d.machines.tasks, port), nil
}

// attachedMachine lasts as long as its port's device.
type attachedMachine struct {
	port *bridge.Port
	ctx  context.Context
	end  context.CancelFunc
}

func followPort(t *tasks, port *bridge.Port) *attachedMachine {
	m := &attachedMachine{port: port}
	m.ctx, m.end = context.WithCancel(context.Background())
	t.background(func() {
		for port.Plugged() {
			select {
			case <-time.After(linkCheck):
			case <-m.ctx.Done():
				return
			case <-t.ctx.Done():
				return
			}
		}
		m.end()
	})
	return m
}

func notForAttached(feature string) error {
	return &driver.UnsupportedError{Driver: api.AttachedDriver, Feature: feature}
}

func (*attachedMachine) Dial(context.Context) (net.Conn, error) {
	return nil, notForAttached("commands or copies")
}

func (*attachedMachine) PID() int                               { return 0 }
func (m *attachedMachine) Done() <-chan struct{}                { return m.ctx.Done() }
func (*attachedMachine) Err() error                             { return errors.New("its namespace or tap is gone") }
func (*attachedMachine) Pause(context.Context) error            { return notForAttached("pausing") }
func (*attachedMachine) Resume(context.Context) error           { return nil }
func (*attachedMachine) Snapshot(context.Context, string) error { return notForAttached("snapshots") }
func (m *attachedMachine) Destroy() error                       { m.end(); return nil }
