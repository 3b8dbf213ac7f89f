package flowlog

// A daemon's log keeps disk allocated past its end. When it can get no more, the
// disk counts as full: traffic stops, and records go on into this reserve.

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

const (
	// maxReserve is the reserve, unless that is more than a sixteenth of the file system.
	maxReserve = 8 << 20
	// allocationStep is how much is allocated at a time.
	allocationStep = 64 << 10
)

// rank says how much of the reserve a record may use.
type rank byte

const (
	// stopped is for traffic that did not pass, of which a guest can make any amount.
	stopped rank = iota + '0'
	ordinary
	// vital is for what may take a right away, and for gaps.
	vital
)

var vitalActions = []string{
	"credential.revoke", "cut_off", "label.add", "grant.remove", "approval.deny", "token.remove", "react", "remove",
	"narrow", "policy.set", "rules.reload", actionGap,
}

func rankOf(ev *api.Event) rank {
	switch {
	case ev.Kind == api.KindControl && slices.Contains(vitalActions, ev.Action):
		return vital
	case ev.Kind == api.KindControl, ev.Verdict == api.VerdictAllow, ev.BytesOut > 0, ev.Reason == api.ReasonInterrupted:
		return ordinary
	}
	return stopped
}

// floor is how much of a reserve the records of a rank leave to those above.
func (r rank) floor(reserve int64) int64 {
	switch r {
	case stopped:
		return reserve * 3 / 4
	case ordinary:
		return reserve / 4
	}
	return 0
}

// allocate makes room for a batch and the reserve. If the disk is full, it sets
// full and returns the room that is left.
func (w *file) allocate(batch int) (room int64) {
	if w.full = nil; !w.reserves || w.stream {
		return 0
	}
	fd := int(w.f.Fd())
	if w.allocated == 0 {
		var disk unix.Statfs_t
		if w.reserve = maxReserve; unix.Fstatfs(fd, &disk) == nil && disk.Blocks > 0 {
			w.reserve = min(maxReserve, int64(disk.Blocks)*disk.Bsize/16)
		}
	}
	end := w.size + int64(batch) + w.reserve
	if end <= w.allocated {
		return 0
	}
	from, end := max(w.size, w.allocated), end+min(allocationStep, w.reserve/8)
	err := unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, from, end-from)
	for errors.Is(err, unix.EINTR) {
		err = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, from, end-from)
	}
	if !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
		w.allocated = end // a file system that cannot allocate ahead shows a full disk at the write
		return 0
	}
	w.full = fmt.Errorf("the disk of %s is full: %w", w.path, err)
	var stat unix.Stat_t
	if w.allocated == 0 && unix.Fstat(fd, &stat) == nil {
		return stat.Blocks*512 - w.size // what an earlier process reserved
	}
	return w.allocated - w.size
}
