package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

const (
	// deathNotice is how long a broken connection waits to hear that its machine died.
	deathNotice = 2 * time.Second
	// hangUpWait is how long a command counts as under way while its guest is told to hang it up.
	hangUpWait = time.Second
)

// Process is one client's connection to a command in a sandbox.
type Process struct {
	*initclient.Stream
	node    *Node
	sandbox *sandbox
	attach  *api.GuestAttachment
	// sendHangUp is set for a command that must be told when its client has left.
	sendHangUp func(context.Context, *initclient.Client) error
	// release stops counting the command as under way.
	release func()
	refused func() api.Refusals
	exited  bool
	// plain says that Run started it.
	plain bool
}

// Exec starts a command or reattaches to one, first waking the sandbox if it
// sleeps. The sandbox is not idle while the command runs. The caller calls Close.
func (n *Node) Exec(ctx context.Context, actor, id string, req api.ExecRequest) (_ *Process, err error) {
	defer func() { err = n.unlessStopping(ctx, err) }()
	sb, err := n.find(id)
	if err != nil {
		return nil, err
	}
	if err := checkExec(req); err != nil {
		return nil, as(ErrInvalid, err)
	}
	p := &Process{node: n, sandbox: sb, attach: req.Attach}
	if n.ephemeral {
		p.attach = nil // there is nothing to come back to
	}
	p.sendHangUp = func(ctx context.Context, guest *initclient.Client) error { return guest.HangUp(ctx, *p.attach) }
	machine, err := n.use(ctx, sb, actor)
	for errors.Is(err, errPaused) && p.isRetry() {
		// Its client would have waited out the pause, had it not lost the daemon.
		if err = sleepFor(ctx, pollEvery/10); err == nil {
			machine, err = n.use(ctx, sb, actor)
		} else if !n.stopping(ctx) {
			p.hangUp()
		}
	}
	if err != nil {
		return nil, err
	}
	p.release = sync.OnceFunc(sb.release)
	p.refused = sync.OnceValue(n.refusals.collect(sb.id))
	if err := p.connect(ctx, initclient.New(machine.Dial), req); err != nil {
		p.Close(ctx)
		return nil, err
	}
	switch {
	case req.Join != 0:
		n.note(sb, actor, "join", fmt.Sprint("command ", req.Join))
	case len(req.Args) == 0:
		n.note(sb, actor, "reattach", "")
	default:
		// Arguments may be confidential. The syscall log has them, masked.
		n.note(sb, actor, "exec", initclient.Printable(req.Args[0], 200))
	}
	return p, nil
}

func checkExec(req api.ExecRequest) error {
	at := req.Attach
	if req.Join < 0 || req.Join > 0 && (len(req.Args) > 0 || len(req.Env) > 0 || req.User != "" || req.Dir != "") {
		return errors.New("to join a command, give its id and at most a terminal's size")
	}
	if len(req.Args) == 0 && req.Join == 0 && (at == nil || at.Attempt < 2) {
		return hint.With(errors.New("there is no command to run"), "give one after --")
	}
	if at == nil {
		return checkEnv(req.Env)
	}
	if at.Attempt == 0 {
		return errors.New("attempts count from 1")
	}
	return errors.Join(checkEnv(req.Env), checkReconnect(at.Key, at.Reconnect))
}

func (p *Process) isRetry() bool { return p.attach != nil && p.attach.Attempt > 1 }

func (p *Process) connect(ctx context.Context, guest *initclient.Client, req api.ExecRequest) (err error) {
	if p.attach != nil {
		p.sandbox.claim(p.attach.Key)
	}
	cmd := req.GuestCommand
	if req.Join != 0 {
		p.Stream, err = guest.Join(ctx, p.attach, req.Join, req.Terminal)
	} else if p.attach != nil {
		start := &cmd
		if len(cmd.Args) == 0 {
			start = nil
		}
		if p.Stream, err = guest.Attach(ctx, *p.attach, start); errors.Is(err, initclient.ErrCannotAttach) {
			retry := p.isRetry()
			if p.attach = nil; retry {
				return errorf(ErrConflict, "the daemon was lost while the command started, and it may have run: %w", err)
			}
		}
	}
	if p.attach == nil && req.Join == 0 {
		p.Stream, err = guest.Exec(ctx, cmd)
	}
	if err != nil {
		return p.sandbox.explain(ctx, err)
	}
	return nil
}

// Sandbox returns the sandbox's whole id.
func (p *Process) Sandbox() string { return p.sandbox.id }

// WarnOfExpiry calls warn as the sandbox's end comes near, until stop is called.
func (p *Process) WarnOfExpiry(warn func(api.Expiry)) (stop func()) {
	return p.node.warnOfExpiry(p.sandbox, warn)
}

// Relay passes the command's frames to out, and returns its exit. The error is
// ErrStopping if the client should come back to the next daemon.
func (p *Process) Relay(ctx context.Context, out func(api.FrameKind, []byte) error) (api.ExecExit, error) {
	exit, err := p.Stream.Relay(ctx, out)
	if err != nil {
		return api.ExecExit{}, p.node.unlessStopping(ctx, p.sandbox.explain(ctx, err))
	}
	p.exited = true
	defer p.release()
	p.sandbox.mu.Lock()
	syscalls := p.sandbox.syscalls
	p.sandbox.mu.Unlock()
	syscalls.Drain(ctx, exit.Syscalls)
	return api.ExecExit{GuestExit: exit, Refused: p.refused()}, nil
}

// Close hangs the command up, unless the daemon is stopping and the command can outlive it.
func (p *Process) Close(ctx context.Context) {
	defer p.release()
	p.refused()
	if p.Stream != nil {
		defer p.Stream.Close()
	}
	switch {
	case p.plain:
		if p.sendHangUp != nil && !p.exited && !p.node.stopping(ctx) {
			p.hangUp()
		}
	case p.attach == nil: // closing the stream does it
	case p.node.stopping(ctx):
		// It may be only the front process that has gone. The sandbox is not idle until the client can be back.
		p.release()
		p.sandbox.set(func() { p.sandbox.lastUsed = time.Now().Add(time.Duration(p.attach.Reconnect)) })
	case !p.exited:
		p.hangUp()
	case ctx.Err() != nil:
		// The client has closed its connection, and so has the exit or does not want it.
		p.Finish()
	}
}

// hangUp keeps trying, since a guest that is paused does not answer.
func (p *Process) hangUp() {
	n, sb := p.node, p.sandbox
	told := make(chan struct{})
	n.background(func() {
		defer close(told)
		ctx, cancel := n.during(sb, api.MaxReconnect)
		defer cancel()
		for {
			machine := sb.currentMachine()
			if machine != nil && p.sendHangUp(ctx, initclient.New(machine.Dial)) == nil || sleepFor(ctx, pollEvery) != nil {
				return
			}
		}
	})
	select {
	case <-told:
	case <-time.After(hangUpWait):
	}
}

var errPaused = errors.New("paused")

// use returns the sandbox's machine, running, and counts one more user of it.
func (n *Node) use(ctx context.Context, sb *sandbox, actor string) (machine driver.Machine, err error) {
	err = n.withLock(ctx, sb, func(ctx context.Context) error {
		switch sb.record().State {
		case api.StatePaused:
			return hint.With(errorf(ErrConflict, "sandbox %s is %w", sb.id, errPaused), "let it run with `weir resume %s`", sb.id)
		case api.StateAsleep:
			if err := n.wake(ctx, sb, actor); err != nil {
				return err
			}
		}
		if err := n.machines.refreshIfStale(ctx, sb); err != nil {
			return sb.explain(ctx, err)
		}
		sb.set(func() { machine, sb.users = sb.machine, sb.users+1 })
		return nil
	})
	return machine, err
}

// release undoes use.
func (sb *sandbox) release() { sb.set(func() { sb.users, sb.lastUsed = sb.users-1, time.Now() }) }

// explain prefers the reason why the sandbox ended to the broken connection that it caused.
func (sb *sandbox) explain(ctx context.Context, err error) error {
	if refusal := sb.refused(err); refusal != nil && sb.ctx.Err() == nil {
		return refusal
	}
	select {
	case <-sb.ctx.Done():
		return as(ErrConflict, context.Cause(sb.ctx))
	case <-ctx.Done():
	case <-time.After(deathNotice):
	}
	return fmt.Errorf("sandbox %s: %w", sb.id, err)
}
