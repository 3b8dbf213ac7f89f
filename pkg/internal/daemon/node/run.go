package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// Run starts a command, first waking the sandbox if it sleeps. With follow, the caller then calls
// Relay. It calls Close in any case. The command outlives the daemon, as a detached one.
func (n *Node) Run(ctx context.Context, actor, id string, cmd api.GuestCommand, o api.GuestRunOptions, follow bool) (_ *Process, err error) {
	defer func() { err = n.unlessStopping(ctx, err) }()
	sb, err := n.find(id)
	if err != nil {
		return nil, err
	}
	if err := checkRun(cmd, o); err != nil {
		return nil, as(ErrInvalid, err)
	}
	machine, err := n.use(ctx, sb, actor)
	if err != nil {
		return nil, err
	}
	p := &Process{node: n, sandbox: sb, plain: true, release: sync.OnceFunc(sb.release), refused: sync.OnceValue(n.refusals.collect(sb.id))}
	if p.Stream, err = initclient.New(machine.Dial).Run(ctx, cmd, o, follow); err != nil {
		p.Close(ctx)
		return nil, sb.explain(ctx, err)
	}
	detail := initclient.Printable(cmd.Args[0], 200)
	if o.Detach {
		detail += fmt.Sprint(", detached as command ", p.Command)
	} else {
		p.sendHangUp = func(ctx context.Context, guest *initclient.Client) error {
			err := guest.Control(ctx, api.GuestOrder{Command: p.Command, Signal: int(syscall.SIGHUP)})
			if _, ended := errors.AsType[*initclient.Refusal](err); ended {
				return nil
			}
			return err
		}
	}
	n.note(sb, actor, "exec", detail)
	return p, nil
}

func checkRun(cmd api.GuestCommand, o api.GuestRunOptions) error {
	size := 0
	for _, text := range slices.Concat(cmd.Args, cmd.Env) {
		size += len(text) + 9 // with its NUL and its pointer, as Linux counts
	}
	switch {
	case len(cmd.Args) == 0:
		return errors.New(`there is no command to run: give it as {"args": ["ls", "-l"]}`)
	case size > api.MaxRunCommand:
		return fmt.Errorf("the arguments and the environment are past the limit of %d MiB", api.MaxRunCommand>>20)
	case slices.ContainsFunc(cmd.Args, func(arg string) bool { return strings.ContainsRune(arg, 0) }):
		return errors.New("an argument cannot hold a NUL")
	case len(o.Input) > api.MaxRunInput:
		return fmt.Errorf("the input is past the limit of %d MiB: put it in a file", api.MaxRunInput>>20)
	case o.Timeout < 0:
		return errors.New("a timeout cannot be negative")
	case len(o.Tag) > api.MaxCommandTag:
		return fmt.Errorf("the tag is past the limit of %d bytes", api.MaxCommandTag)
	}
	return errors.Join(checkEnv(cmd.Env), checkPath("dir", cmd.Dir), checkPath("user", cmd.User))
}
