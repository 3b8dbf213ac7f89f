package node

import (
	"context"
	"fmt"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// deathNotice is how long a broken connection waits to hear that its machine died.
const deathNotice = 2 * time.Second

// Process is a command that runs in a sandbox.
type Process struct {
	*initclient.Process
	done chan struct{}
	exit api.GuestExit
	err  error
	// refused is what the sandbox was refused meanwhile.
	refused api.Refusals
}

// Wait returns once the command has ended and its output has been written.
func (p *Process) Wait() (api.ExecExit, error) {
	<-p.done
	return api.ExecExit{GuestExit: p.exit, Refused: p.refused}, p.err
}

// Exec starts a command, first waking the sandbox if it sleeps. The sandbox is
// not idle while the command runs. If ctx ends, the command gets SIGHUP.
func (n *Node) Exec(ctx context.Context, actor, id string, cmd api.GuestCommand, streams initclient.Streams) (*Process, error) {
	sb, err := n.find(id)
	if err != nil {
		return nil, err
	}
	if len(cmd.Args) == 0 {
		return nil, hint.With(errorf(ErrInvalid, "there is no command to run"), "give one after --")
	}
	if err := checkEnv(cmd.Env); err != nil {
		return nil, as(ErrInvalid, err)
	}
	machine, err := n.use(ctx, sb, actor)
	if err != nil {
		return nil, err
	}
	release := func() { sb.set(func() { sb.users, sb.lastUsed = sb.users-1, time.Now() }) }
	refused := n.refusals.collect(sb.id)
	started, err := initclient.New(machine.Dial).Exec(ctx, cmd, streams)
	if err != nil {
		refused()
		release()
		return nil, sb.explain(ctx, err)
	}
	// Arguments may be confidential. The syscall log has them, masked.
	n.note(sb, actor, "exec", initclient.Printable(cmd.Args[0], 200))

	p := &Process{Process: started, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		defer release()
		defer func() { p.refused = refused() }()
		if p.exit, p.err = started.Wait(); p.err != nil {
			p.err = sb.explain(ctx, p.err)
			return
		}
		sb.mu.Lock()
		syscalls := sb.syscalls
		sb.mu.Unlock()
		syscalls.Drain(ctx, p.exit.Syscalls)
	}()
	return p, nil
}

// use returns the sandbox's machine, running, and counts one more user of it.
func (n *Node) use(ctx context.Context, sb *sandbox, actor string) (machine driver.Machine, err error) {
	err = n.withTurn(ctx, sb, func(ctx context.Context) error {
		switch sb.record().State {
		case api.StatePaused:
			return hint.With(errorf(ErrConflict, "sandbox %s is paused", sb.id), "let it run with `weir resume %s`", sb.id)
		case api.StateAsleep:
			if err := n.wake(ctx, sb, actor); err != nil {
				return err
			}
		}
		// A change of policy or rules may have brought other credentials.
		if sb.told != sb.enforced.View().Wallet {
			if err := n.refresh(ctx, sb); err != nil {
				return sb.explain(ctx, err)
			}
		}
		sb.set(func() { machine, sb.users = sb.machine, sb.users+1 })
		return nil
	})
	return machine, err
}

// explain prefers the reason why the sandbox ended to the broken connection that it caused.
func (sb *sandbox) explain(ctx context.Context, err error) error {
	select {
	case <-sb.ctx.Done():
		return as(ErrConflict, context.Cause(sb.ctx))
	case <-ctx.Done():
	case <-time.After(deathNotice):
	}
	return fmt.Errorf("sandbox %s: %w", sb.id, err)
}
