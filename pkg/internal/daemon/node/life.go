package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

const (
	// MinIdle is the shortest idle timeout.
	MinIdle = time.Second
	// recheck bounds a watcher's sleep, since timers stop while the host is suspended.
	recheck    = time.Minute
	whyExpired = "its time to live ran out"
)

// watch removes a sandbox when its time is up or its machine dies, and puts it
// to sleep when it is idle or its pause is due.
func (n *Node) watch(sb *sandbox) {
	for {
		wait := min(recheck, n.untilPause(sb))
		rec, machine := sb.record(), sb.currentMachine()
		if !rec.Expires.IsZero() {
			if wait = min(wait, time.Until(rec.Expires)); wait <= 0 {
				n.discard(sb, whyExpired)
				return
			}
		}
		if left, ok := n.untilIdle(sb); ok && left <= 0 {
			n.sleepIfIdle(sb)
		} else if ok {
			wait = min(wait, left)
		}
		var died <-chan struct{}
		if machine != nil {
			died = machine.Done()
		}
		select {
		case <-n.ctx.Done():
			return
		case <-sb.ctx.Done():
			return
		case <-died:
			if sb.currentMachine() == machine { // or else Weir halted it
				n.log.Warn("a sandbox has died", "sandbox", sb.id, "error", machine.Err())
				n.discard(sb, fmt.Sprintf("its machine stopped: %v", machine.Err()))
				return
			}
		case <-sb.changed:
		case <-time.After(wait):
		}
	}
}

// untilIdle says how soon the sandbox should sleep, if it should.
func (n *Node) untilIdle(sb *sandbox) (time.Duration, bool) {
	sb.mu.Lock()
	rec, users, lastUsed := sb.rec, sb.users, sb.lastUsed
	sb.mu.Unlock()
	if rec.Idle == 0 || rec.State != api.StateRunning || users > 0 {
		return 0, false
	}
	return rec.Idle - min(time.Since(lastUsed), n.gateways.IdleFor(n.ctx, sb.id)), true
}

func (n *Node) sleepIfIdle(sb *sandbox) {
	err := n.withLock(n.ctx, sb, func(ctx context.Context) error {
		if left, ok := n.untilIdle(sb); !ok || left > 0 {
			return nil
		}
		if busy, err := sb.busyDetached(ctx); busy || err != nil {
			return err
		}
		return n.sleep(ctx, sb, selfActor)
	})
	if err != nil && n.ctx.Err() == nil && sb.ctx.Err() == nil {
		n.log.Error("cannot put an idle sandbox to sleep; it runs on", "sandbox", sb.id, "error", err)
		sb.set(func() { sb.lastUsed = time.Now().Add(recheck) })
	}
}

// Extend moves a sandbox's end, or takes it away.
func (n *Node) Extend(ctx context.Context, who Caller, id string, e api.Extension) (api.Sandbox, error) {
	return n.change(ctx, id, func(_ context.Context, sb *sandbox) error {
		var expires time.Time
		var left time.Duration
		detail := "it lives until it is removed"
		by, from := time.Duration(e.By), sb.record().Expires
		if e.FromNow {
			from = time.Now().UTC()
		}
		switch {
		case by < 0 || e.PauseAfter < 0:
			return errorf(ErrInvalid, "a duration cannot be negative")
		case by > 0 && from.IsZero() && e.PauseAfter == 0:
			return nil // no end is later than any
		case by > 0 && !from.IsZero():
			if expires = from.Add(by); expires.Year() > 9999 {
				return errorf(ErrInvalid, "that is too far ahead: extend by 0 for no end")
			}
			left, detail = time.Until(expires), "it expires at "+expires.Format(time.RFC3339)
		}
		if err := who.checkTTL(left); err != nil {
			return err
		}
		pauses := sb.record().Pauses
		if e.PauseAfter > 0 {
			pauses = pauseAt(e.PauseAfter)
			detail += ", and is paused at " + pauses.Format(time.RFC3339)
		}
		if err := n.save(sb, func(r *record) { r.Expires, r.Pauses = expires, pauses }); err != nil {
			return err
		}
		n.audit(sb, who.Actor, "extend", detail)
		return nil
	})
}

// Pause stops a sandbox's CPUs until Resume. One that sleeps stays asleep.
func (n *Node) Pause(ctx context.Context, actor, id string) (api.Sandbox, error) {
	return n.change(ctx, id, func(ctx context.Context, sb *sandbox) error { return n.pause(ctx, sb, actor) })
}

func (n *Node) pause(ctx context.Context, sb *sandbox, actor string) error {
	if sb.record().State != api.StateRunning {
		return nil
	}
	machine := sb.currentMachine()
	unflushed := n.machines.freeze(ctx, sb, pauseFlushTimeout) != nil
	err := machine.Pause(ctx)
	if err == nil {
		err = n.save(sb, func(r *record) { r.State, r.Unflushed = api.StatePaused, unflushed })
	}
	if err != nil {
		return errors.Join(err, n.machines.resumeAfterSave(sb))
	}
	n.audit(sb, actor, "pause", "")
	return nil
}

// Resume lets a sandbox run that is paused or asleep.
func (n *Node) Resume(ctx context.Context, actor, id string) (api.Sandbox, error) {
	return n.change(ctx, id, func(ctx context.Context, sb *sandbox) error {
		switch sb.record().State {
		case api.StateAsleep:
			return n.wake(ctx, sb, actor)
		case api.StatePaused:
			if err := sb.currentMachine().Resume(ctx); err != nil {
				return err
			}
			if err := n.save(sb, func(r *record) { r.State, r.Unflushed = api.StateRunning, false }); err != nil {
				return errors.Join(err, sb.currentMachine().Pause(ctx))
			}
			sb.set(func() { sb.lastUsed = time.Now() })
			n.audit(sb, actor, "resume", "")
			return n.machines.refresh(ctx, sb)
		}
		return nil
	})
}

// Sleep saves a sandbox to disk and frees its memory, until its next command.
func (n *Node) Sleep(ctx context.Context, actor, id string) (api.Sandbox, error) {
	return n.change(ctx, id, func(ctx context.Context, sb *sandbox) error {
		if err := canSnapshot(sb.record().Driver, "sleeping"); err != nil || sb.record().State == api.StateAsleep {
			return err
		}
		if err := sb.checkUnused(); err != nil {
			return err
		}
		return n.sleep(ctx, sb, actor)
	})
}

// checkUnused refuses to save a machine from under a command's streams.
func (sb *sandbox) checkUnused() error {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.users > 0 {
		busy := fmt.Sprintf("sandbox %s has a `weir exec`, `logs -f` or forwarded connection under way, whose streams would be lost", sb.id)
		return hint.With(as(ErrConflict, &api.Error{Status: http.StatusConflict, Code: "EBUSY", Detail: busy}),
			"wait for it; a detached command, or a process in the background, is no obstacle")
	}
	return nil
}

func (n *Node) sleep(ctx context.Context, sb *sandbox, actor string) error {
	dir := n.machines.sleepDir(sb.id)
	err := n.machines.saveMemory(ctx, sb, dir)
	if err == nil {
		err = n.saveState(sb, api.StateAsleep)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir), n.machines.resumeAfterSave(sb))
	}
	n.audit(sb, actor, "sleep", "")
	return n.machines.halt(sb)
}

// wake keeps the saved memory until the sandbox runs, so that a failure loses nothing.
func (n *Node) wake(ctx context.Context, sb *sandbox, actor string) error {
	err := n.machines.boot(ctx, sb, n.machines.sleepDir(sb.id), nil)
	if err == nil {
		err = n.saveState(sb, api.StateRunning)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot wake sandbox %s: %w", sb.id, err), n.machines.halt(sb))
	}
	n.audit(sb, actor, "wake", "")
	if err = os.RemoveAll(n.machines.sleepDir(sb.id)); len(sb.record().Disks) > 0 {
		// The disks thaw only now: once they change, the saved memory must never run on them again.
		return errors.Join(err, n.machines.refresh(ctx, sb))
	}
	return err
}
