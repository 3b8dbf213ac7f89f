package process

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/profile"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

// handlers answers the daemon.
func (g *gateway) handlers() rpc.Handlers {
	h := rpc.Handlers{}
	act(h, link.Start, g.start)
	act(h, link.Serve, func(_ context.Context, l rpc.Attached) error { return g.serve(l) })
	act(h, link.Stop, func(_ context.Context, why string) error { return g.stop(errors.New(why)) })
	act(h, link.Suspend, func(context.Context, link.None) error { return g.suspend() })
	note(h, link.Resume, g.resume)
	note(h, link.SetStatus, func(s link.Status) {
		if g.daemon.status.Store(&s); s.LogFailed {
			g.registry.LogFailed()
		}
	})
	note(h, link.SetSystem, func(s dial.System) { g.dialer.SetSystem(s) })
	note(h, link.ForgetLeaves, func(link.None) { g.leaves.Forget() })
	act(h, link.Log, func(_ context.Context, batch rpc.Raw) error {
		defer g.daemon.Flush()
		return link.EachEvent(batch, g.logEvent)
	})
	link.Mask.Handle(h, func(_ context.Context, name string) (string, error) { return g.mask(name), nil })
	link.JudgePacket.Handle(h, g.judgePacket)
	list(h, link.Runtime, profile.Count)
	link.Profile.Handle(h, func(ctx context.Context, p link.ProfileSpec) ([]byte, error) {
		return profile.Take(ctx, p.Name, p.Duration)
	})

	list(h, link.MemoryUsage, func() memory.Usage { return g.registry.MemoryUsage() })
	list(h, link.List, func() []enforce.Entry { return g.registry.Entries() })
	act(h, link.Add, func(ctx context.Context, spec enforce.Spec) (err error) {
		if g.registry.Get(spec.ID) == nil {
			_, err = g.registry.Add(ctx, spec)
		}
		return err
	})
	act(h, link.Remove, func(_ context.Context, id string) error { return g.registry.Remove(id) })
	act(h, link.Bind, func(_ context.Context, b link.Binding) error { return g.bind(b) })
	about(g, h, link.Describe, func(sb *enforce.Sandbox) (s api.Sandbox) { sb.Describe(&s); return s })
	about(g, h, link.Identity, guestSetup)
	about(g, h, link.Placeholders, func(sb *enforce.Sandbox) []string { return sb.View().Wallet.AllPlaceholders() })
	about(g, h, link.IdleFor, func(sb *enforce.Sandbox) time.Duration { return sb.Quiet() })
	link.Change.Handle(h, g.change)
	list(h, link.Revoked, func() []string { return g.registry.Revoked() })
	note(h, link.Withhold, func(w link.Withheld) { g.registry.Withhold(w.WhyAll, w.Names) })
	list(h, link.Approvals, func() (ids []string) {
		for _, a := range g.registry.Approvals() {
			ids = append(ids, a.ID)
		}
		return ids
	})
	link.Approval.Handle(h, func(_ context.Context, id string) (api.Approval, error) { return g.registry.Approval(id) })
	link.JudgeMCP.Handle(h, g.judgeMCP)
	link.JudgeMCPOutput.Handle(h, g.judgeMCPOutput)

	act(h, link.Follow, g.follow)
	act(h, link.Apply, func(_ context.Context, d enforce.Delta) error { return g.registry.Apply(d) })
	link.Count.Handle(h, func(_ context.Context, c enforce.Counts) (enforce.Counts, error) { return g.registry.Count(c) })
	act(h, link.Merge, func(_ context.Context, e link.Entry) error { return g.broker.Merge(e.Key, e.Value, true) })
	return h
}

// act serves a method that has no result, note one that cannot fail either, and
// list one that has no argument.
func act[In any](h rpc.Handlers, m rpc.Method[In, link.None], do func(context.Context, In) error) {
	m.Handle(h, func(ctx context.Context, in In) (link.None, error) { return link.None{}, do(ctx, in) })
}

func note[In any](h rpc.Handlers, m rpc.Method[In, link.None], do func(In)) {
	act(h, m, func(_ context.Context, in In) error { do(in); return nil })
}

func list[Out any](h rpc.Handlers, m rpc.Method[link.None, Out], get func() Out) {
	m.Handle(h, func(context.Context, link.None) (Out, error) { return get(), nil })
}

// about serves a question about the sandbox with some id.
func about[Out any](g *gateway, h rpc.Handlers, m rpc.Method[string, Out], get func(*enforce.Sandbox) Out) {
	m.Handle(h, func(_ context.Context, id string) (out Out, err error) {
		sb, err := g.registry.Find(id)
		if err != nil {
			return out, err
		}
		return get(sb), nil
	})
}

func (g *gateway) bind(b link.Binding) error {
	sb, err := g.registry.Find(b.Sandbox)
	switch {
	case !b.Addr.IsValid():
		if g.authorities.Delete(b.Sandbox); sb != nil {
			sb.Unbind()
		}
		return nil
	case err == nil:
		g.authorities.Store(b.Sandbox, b.Authority)
		sb.Bind(b.Addr)
	}
	return err
}

func guestSetup(sb *enforce.Sandbox) link.GuestSetup {
	v := sb.View()
	s := link.GuestSetup{Env: v.Wallet.Env(), Syscalls: v.Policy.Syscalls}
	for _, f := range v.Wallet.Files() {
		s.Files = append(s.Files, api.GuestFile{Path: f.Path, Mode: uint32(f.Mode), Data: f.Content})
	}
	return s
}

// change carries out an operator's order, and logs it.
func (g *gateway) change(ctx context.Context, o link.Order) (out link.Outcome, err error) {
	r := g.registry
	if o.Sandbox != "" {
		sb, err := r.Find(o.Sandbox)
		if err != nil {
			return out, err
		}
		return changeSandbox(ctx, sb, o)
	}
	switch o.Action {
	case link.ActionRevoke:
		return out, r.RevokeAll(o.Actor, o.Name)
	case link.ActionRestore:
		return out, r.RestoreAll(o.Actor, o.Name)
	case link.ActionRemoveGrant:
		return out, r.RemoveGrant(o.Actor, o.Name)
	case link.ActionApprove, link.ActionDeny:
		return out, r.Answer(o.Actor, o.Name, o.Action == link.ActionApprove)
	case link.ActionReload:
		rules, err := g.compile(ctx, o.Rules)
		if err == nil {
			out.Stranded, err = r.Reload(ctx, o.Actor, rules, o.Force)
		}
		return out, err
	}
	return out, fmt.Errorf("%s for the node: %w", o.Action, errors.ErrUnsupported)
}

func changeSandbox(ctx context.Context, sb *enforce.Sandbox, o link.Order) (out link.Outcome, err error) {
	switch o.Action {
	case link.ActionRevoke:
		err = sb.Revoke(o.Actor, o.Name)
	case link.ActionRestore:
		err = sb.Restore(o.Actor, o.Name)
	case link.ActionLabel:
		err = sb.AddLabel(o.Actor, o.Name)
	case link.ActionCutOff:
		err = sb.CutOff(o.Actor)
	case link.ActionNarrow:
		err = sb.Narrow(o.Actor, o.Narrow)
	case link.ActionReconnect:
		err = sb.Reconnect(o.Actor)
	case link.ActionSetPolicy:
		err = sb.SetPolicy(ctx, o.Actor, o.Name)
	case link.ActionAddGrant:
		out.Grant, err = sb.AddGrant(o.Actor, o.Name, o.Grant)
	default:
		err = fmt.Errorf("%s for a sandbox: %w", o.Action, errors.ErrUnsupported)
	}
	return out, err
}
