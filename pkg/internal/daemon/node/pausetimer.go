package node

import (
	"context"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// pauseAt is the zero time for no timer.
func pauseAt(after api.Duration) time.Time {
	if after == 0 {
		return time.Time{}
	}
	return time.Now().UTC().Add(time.Duration(after))
}

// pauseIfDue puts a sandbox to sleep if it can, and otherwise stops its CPUs.
func (n *Node) pauseIfDue(sb *sandbox) error {
	return n.withLock(n.ctx, sb, func(ctx context.Context) error {
		rec := sb.record()
		if rec.Pauses.IsZero() || time.Until(rec.Pauses) > 0 {
			return nil // it has been moved
		}
		if rec.State == api.StateRunning && canSnapshot(rec.Driver, "") == nil && sb.checkUnused() == nil {
			if err := n.sleep(ctx, sb, selfActor); err != nil {
				n.log.Warn("cannot put a sandbox to sleep; it is paused instead", "sandbox", sb.id, "error", err)
			}
		}
		if err := n.pause(ctx, sb, selfActor); err != nil {
			return err
		}
		return n.save(sb, func(r *record) { r.Pauses = time.Time{} })
	})
}

// untilPause pauses a sandbox whose time for that has come, and says when to look again.
func (n *Node) untilPause(sb *sandbox) time.Duration {
	at := sb.record().Pauses
	if left := time.Until(at); !at.IsZero() && left > 0 {
		return left
	} else if !at.IsZero() {
		if err := n.pauseIfDue(sb); err != nil && n.ctx.Err() == nil && sb.ctx.Err() == nil {
			n.log.Error("cannot pause a sandbox whose time for that has come", "sandbox", sb.id, "error", err)
		}
	}
	return recheck
}
