package node

import (
	"context"
	"errors"
	"fmt"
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
// to sleep when it is idle.
func (n *Node) watch(b *box) {
	for {
		rec, machine := b.record(), b.currentMachine()
		wait := recheck
		if !rec.Expires.IsZero() {
			if wait = min(wait, time.Until(rec.Expires)); wait <= 0 {
				n.discard(b, whyExpired)
				return
			}
		}
		if left, ok := b.untilIdle(); ok && left <= 0 {
			n.doze(b)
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
		case <-b.ctx.Done():
			return
		case <-died:
			if b.currentMachine() == machine { // or else Weir halted it
				n.log.Warn("a sandbox has died", "sandbox", b.id, "error", machine.Err())
				n.discard(b, fmt.Sprintf("its machine stopped: %v", machine.Err()))
				return
			}
		case <-b.changed:
		case <-time.After(wait):
		}
	}
}

// untilIdle says how soon the sandbox should sleep, if it should.
func (b *box) untilIdle() (time.Duration, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rec.Idle == 0 || b.rec.State != api.StateRunning || b.users > 0 {
		return 0, false
	}
	return b.rec.Idle - min(time.Since(b.lastUsed), b.tenant.Quiet()), true
}

func (n *Node) doze(b *box) {
	err := n.withTurn(n.ctx, b, func(ctx context.Context) error {
		if left, ok := b.untilIdle(); !ok || left > 0 {
			return nil
		}
		return n.sleep(ctx, b, selfActor)
	})
	if err != nil && n.ctx.Err() == nil && b.ctx.Err() == nil {
		n.log.Error("cannot put an idle sandbox to sleep; it runs on", "sandbox", b.id, "error", err)
		b.set(func() { b.lastUsed = time.Now().Add(recheck) })
	}
}

// Extend moves a sandbox's end, or takes it away.
func (n *Node) Extend(ctx context.Context, actor, id string, e api.Extension) (api.Sandbox, error) {
	return n.change(ctx, id, func(_ context.Context, b *box) error {
		var expires time.Time
		detail := "it lives until it is removed"
		by, from := time.Duration(e.By), b.record().Expires
		if e.FromNow {
			from = time.Now().UTC()
		}
		switch {
		case by < 0:
			return errorf(ErrInvalid, "a duration cannot be negative")
		case by > 0 && from.IsZero():
			return nil // no end is later than any
		case by > 0:
			if expires = from.Add(by); expires.Year() > 9999 {
				return errorf(ErrInvalid, "that is too far ahead: extend by 0 for no end")
			}
			detail = "it expires at " + expires.Format(time.RFC3339)
		}
		if err := n.save(b, func(r *record) { r.Expires = expires }); err != nil {
			return err
		}
		n.audit(b, actor, "extend", detail)
		return nil
	})
}

// Pause stops a sandbox's CPUs until Resume. One that sleeps stays asleep.
func (n *Node) Pause(ctx context.Context, actor, id string) (api.Sandbox, error) {
	return n.change(ctx, id, func(ctx context.Context, b *box) error {
		if b.record().State != api.StateRunning {
			return nil
		}
		machine := b.currentMachine()
		err := machine.Pause(ctx)
		if err == nil {
			err = n.saveState(b, api.StatePaused)
		}
		if err != nil {
			return errors.Join(err, n.carryOn(b))
		}
		n.audit(b, actor, "pause", "")
		return nil
	})
}

// Resume lets a sandbox run that is paused or asleep.
func (n *Node) Resume(ctx context.Context, actor, id string) (api.Sandbox, error) {
	return n.change(ctx, id, func(ctx context.Context, b *box) error {
		switch b.record().State {
		case api.StateAsleep:
			return n.wake(ctx, b, actor)
		case api.StatePaused:
			if err := b.currentMachine().Resume(ctx); err != nil {
				return err
			}
			if err := n.saveState(b, api.StateRunning); err != nil {
				return errors.Join(err, b.currentMachine().Pause(ctx))
			}
			b.set(func() { b.lastUsed = time.Now() })
			n.audit(b, actor, "resume", "")
			return n.refresh(ctx, b)
		}
		return nil
	})
}

// Sleep saves a sandbox to disk and frees its memory, until its next command.
func (n *Node) Sleep(ctx context.Context, actor, id string) (api.Sandbox, error) {
	return n.change(ctx, id, func(ctx context.Context, b *box) error {
		if err := canSnapshot(b.record().Driver, "sleeping"); err != nil || b.record().State == api.StateAsleep {
			return err
		}
		if err := b.checkUnused(); err != nil {
			return err
		}
		return n.sleep(ctx, b, actor)
	})
}

// checkUnused refuses to save a machine from under a command's streams.
func (b *box) checkUnused() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.users > 0 {
		return hint.With(errorf(ErrConflict, "sandbox %s has a `weir exec` under way, whose streams would be lost", b.id),
			"wait for it; a process that it has left in the background is no obstacle")
	}
	return nil
}

func (n *Node) sleep(ctx context.Context, b *box, actor string) error {
	dir := n.sleepDir(b.id)
	err := n.saveMemory(ctx, b, dir)
	if err == nil {
		err = n.saveState(b, api.StateAsleep)
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir), n.carryOn(b))
	}
	n.audit(b, actor, "sleep", "")
	return n.halt(b)
}

// wake keeps the saved memory until the sandbox runs, so that a failure loses nothing.
func (n *Node) wake(ctx context.Context, b *box, actor string) error {
	err := n.boot(ctx, b, n.sleepDir(b.id))
	if err == nil {
		err = n.saveState(b, api.StateRunning)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot wake sandbox %s: %w", b.id, err), n.halt(b))
	}
	n.audit(b, actor, "wake", "")
	return os.RemoveAll(n.sleepDir(b.id))
}

// carryOn lets a machine run again that was paused only to be saved. It has a
// deadline of its own, since the saving may have used up the caller's.
func (n *Node) carryOn(b *box) error {
	if b.record().State != api.StateRunning || b.ctx.Err() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(b.ctx, recheck)
	defer cancel()
	if err := b.currentMachine().Resume(ctx); err != nil {
		return err
	}
	return n.refresh(ctx, b)
}
