package node

import (
	"context"
	"fmt"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/disk"
	"github.com/weirproject/weir/pkg/internal/host/image"
)

// A developer's workspaces, volumes, snapshots and images share one quota.

// maxOwnDisks keeps one developer from using up MaxDisks.
const maxOwnDisks = 256

// spaceOf counts a disk that is in use at its size, and another at what it takes.
func (n *Node) spaceOf(r disk.Record) int64 {
	if r.InUse() {
		return r.Size
	}
	return n.machines.disks().Allocated(r.ID)
}

// spaceLeft returns how much of their quota a developer has left, if they keep these disks.
func (n *Node) spaceLeft(who Caller, disks []disk.Record) (int64, error) {
	left := who.Allowance.MaxDisk
	for _, r := range disks {
		if r.Owner == who.Owner {
			left -= n.spaceOf(r)
		}
	}
	for _, s := range n.snapshots.list(who.Owner) {
		left -= s.Size
	}
	images, err := image.Open("").For(who.Owner).List()
	for _, i := range images {
		if i.Owner == who.Owner {
			left -= i.Size
		}
	}
	return left, err
}

func noSpace(who Caller, left int64, what string) error {
	return hint.With(errorf(ErrQuota, "%d MiB of your %d MiB for workspaces, volumes, snapshots and images are left, which is too little for %s",
		max(left, 0)>>20, who.Allowance.MaxDisk>>20, what), "`weir workspace ls`, and the same for volume, snapshot and image, show what could be removed")
}

// checkOwnQuota is checkQuota for one developer. others are the disks that are not claimed.
func (n *Node) checkOwnQuota(who Caller, others []disk.Record, claims int, asked int64) error {
	if !who.Developer() {
		return nil
	}
	for _, r := range others {
		if r.Owner == who.Owner {
			claims++
		}
	}
	if claims > maxOwnDisks {
		return errorf(ErrQuota, "you have %d workspaces and volumes already, which is the limit", maxOwnDisks)
	}
	left, err := n.spaceLeft(who, others)
	if err == nil && asked > left {
		return noSpace(who, left, fmt.Sprintf("this sandbox's %d MiB", asked>>20))
	}
	return err
}

// beginSaving starts a developer's snapshot, pull or commit, and returns the most that it may take, or 0
// for the operator. Its size is known only at its end, so a developer has one under way at a time.
func (n *Node) beginSaving(ctx context.Context, who Caller, what string) (limit int64, end func(), err error) {
	if !who.Developer() {
		return 0, func() {}, nil
	}
	entry, _ := n.saving.LoadOrStore(who.Owner, make(chan struct{}, 1))
	lock := entry.(chan struct{})
	select {
	case lock <- struct{}{}:
	case <-ctx.Done():
		return 0, nil, context.Cause(ctx)
	}
	disks, err := n.listDisks()
	if err == nil {
		if limit, err = n.spaceLeft(who, disks); err == nil && limit <= 0 {
			err = noSpace(who, limit, what)
		}
	}
	if err != nil {
		<-lock
		return 0, nil, err
	}
	return limit, func() { <-lock }, nil
}
