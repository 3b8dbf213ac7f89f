package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// maxSignal is the highest signal's number.
const maxSignal = 64

// withGuest calls do for a sandbox's guest, first waking it if it sleeps. It is not idle meanwhile.
func (n *Node) withGuest(ctx context.Context, actor, id string, do func(*sandbox, *initclient.Client) error) (err error) {
	defer func() { err = n.unlessStopping(ctx, err) }()
	sb, err := n.find(id)
	if err != nil {
		return err
	}
	machine, err := n.use(ctx, sb, actor)
	if err != nil {
		return err
	}
	defer sb.release()
	if err := do(sb, initclient.New(machine.Dial)); err != nil {
		return sb.explain(ctx, err)
	}
	return nil
}

// Start runs a detached command.
func (n *Node) Start(ctx context.Context, actor, id string, spec api.CommandSpec) (cmd api.Command, err error) {
	if err := checkExec(api.ExecRequest{GuestCommand: spec.GuestCommand}); err != nil {
		return cmd, as(ErrInvalid, err)
	}
	err = n.withGuest(ctx, actor, id, func(sb *sandbox, guest *initclient.Client) error {
		if cmd, err = guest.Start(ctx, spec); err == nil {
			n.note(sb, actor, "exec", fmt.Sprintf("%s, detached as command %d", initclient.Printable(spec.Args[0], 200), cmd.ID))
		}
		return err
	})
	return cmd, err
}

// Commands lists a sandbox's commands that run, and the latest that have ended, oldest first.
func (n *Node) Commands(ctx context.Context, actor, id string) (list []api.Command, err error) {
	err = n.withGuest(ctx, actor, id, func(_ *sandbox, guest *initclient.Client) error {
		list, err = guest.List(ctx)
		return err
	})
	return list, err
}

// Command describes one of them.
func (n *Node) Command(ctx context.Context, actor, id string, command int) (api.Command, error) {
	list, err := n.Commands(ctx, actor, id)
	if i := slices.IndexFunc(list, func(c api.Command) bool { return c.ID == command }); i >= 0 {
		return list[i], err
	}
	return api.Command{}, cmp.Or(err, errorf(ErrNotFound, "the sandbox has no command %d", command))
}

// Logs calls begun once the command is found, and then each with its output, one call at a time.
func (n *Node) Logs(ctx context.Context, actor, id string, command int, q api.LogQuery, begun func(), each func(api.Output) error) error {
	return n.withGuest(ctx, actor, id, func(sb *sandbox, guest *initclient.Client) error {
		var mu sync.Mutex
		offset, stop := q.After, func() {}
		defer func() { stop() }()
		pass := func(out api.Output) error {
			mu.Lock()
			defer mu.Unlock()
			offset = max(offset, out.Offset)
			out.Offset = offset
			return each(out)
		}
		return guest.Output(ctx, command, q, func() {
			n.note(sb, actor, "logs", fmt.Sprint("command ", command))
			begun()
			stop = n.warnOfExpiry(sb, func(e api.Expiry) { _ = pass(api.Output{Expiry: &e}) })
		}, pass)
	})
}

// Signal sends a signal to a command's process group.
func (n *Node) Signal(ctx context.Context, actor, id string, command, signal int) error {
	if signal < 1 || signal > maxSignal {
		return errorf(ErrInvalid, "a signal's number is from 1 to %d", maxSignal)
	}
	return n.control(ctx, actor, id, api.GuestOrder{Command: command, Signal: signal}, "signal", fmt.Sprintf("command %d, signal %d", command, signal))
}

// WriteInput returns once a command's standard input has taken the data.
func (n *Node) WriteInput(ctx context.Context, actor, id string, command int, in api.Input) error {
	if len(in.Data) > api.MaxInput {
		return errorf(ErrInvalid, "%d bytes of input are past the limit of %d for one request", len(in.Data), api.MaxInput)
	}
	return n.control(ctx, actor, id, api.GuestOrder{Command: command, Input: &in}, "input", fmt.Sprintf("command %d, %d bytes", command, len(in.Data)))
}

// Resize changes the size of a command's terminal.
func (n *Node) Resize(ctx context.Context, actor, id string, command int, size api.GuestWindow) error {
	return n.control(ctx, actor, id, api.GuestOrder{Command: command, Size: &size}, "", "")
}

// control logs the action unless it is empty.
func (n *Node) control(ctx context.Context, actor, id string, order api.GuestOrder, action, detail string) error {
	return n.withGuest(ctx, actor, id, func(sb *sandbox, guest *initclient.Client) error {
		err := guest.Control(ctx, order)
		if err == nil && action != "" {
			n.note(sb, actor, action, detail)
		}
		return err
	})
}

// busyDetached asks a guest that seems idle whether a detached command runs, and if so
// starts its idle time anew. The caller holds the sandbox's lock.
func (sb *sandbox) busyDetached(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, recheck)
	defer cancel()
	list, err := initclient.New(sb.currentMachine().Dial).List(ctx)
	if errors.Is(err, initclient.ErrTooOld) {
		return false, nil
	}
	busy := slices.ContainsFunc(list, func(c api.Command) bool { return c.Detached && c.Exit == nil })
	if busy {
		sb.set(func() { sb.lastUsed = time.Now() })
	}
	return busy, err
}

// refused gives a guest's refusal its kind, and returns nil for any other error.
func (sb *sandbox) refused(err error) error {
	refusal, ok := errors.AsType[*initclient.Refusal](err)
	switch {
	case ok && refusal.Missing:
		return hint.With(as(ErrNotFound, err), "`weir ps %s` lists them", sb.handle())
	case ok, errors.Is(err, initclient.ErrTooOld), errors.Is(err, ErrConflict):
		return as(ErrConflict, err)
	}
	return nil
}
