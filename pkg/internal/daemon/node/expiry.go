package node

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// expiryCheck is how often a running command's sandbox has its end looked at, since that can be moved.
const expiryCheck = 500 * time.Millisecond

// warnings are the times before a sandbox's end at which its commands' clients are warned.
var warnings = []time.Duration{5 * time.Minute, time.Minute, 10 * time.Second}

// warningsFor returns them for a command that has so long left. The first waits for half of
// that time at least, so that a quick command in a short-lived sandbox is not warned.
func warningsFor(left time.Duration) []time.Duration {
	times := []time.Duration{min(warnings[0], left/2)}
	for _, next := range warnings[1:] {
		if next <= times[0]/2 {
			times = append(times, next)
		}
	}
	return times
}

// warnOfExpiry calls warn as a sandbox's end comes near, and begins again when that is moved.
// Once stop has returned, it calls it no more.
func (n *Node) warnOfExpiry(sb *sandbox, warn func(api.Expiry)) (stop func()) {
	ctx, cancel := context.WithCancel(sb.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		var end time.Time
		var due []time.Duration
		for {
			expires := sb.record().Expires
			left := time.Until(expires)
			if !expires.Equal(end) {
				end, due = expires, warningsFor(left)
			}
			if left > 0 && len(due) > 0 && left <= due[0] {
				warn(api.Expiry{Sandbox: sb.handle(), Left: api.Duration(left), Fixed: n.ephemeral})
				due = slices.DeleteFunc(due, func(d time.Duration) bool { return d >= left })
			}
			if sleepFor(ctx, expiryCheck) != nil {
				return
			}
		}
	}()
	return func() { cancel(); <-done }
}

// handle is what a user types for the sandbox.
func (sb *sandbox) handle() string { return cmp.Or(sb.record().Name, sb.id) }

// whyEnded is the error for a client whose sandbox has ended under it.
func (sb *sandbox) whyEnded() error {
	err := as(ErrConflict, context.Cause(sb.ctx))
	var remedies []string
	if strings.HasSuffix(err.Error(), whyExpired) {
		remedies = append(remedies, "--ttl gives a sandbox more time, and --ttl 0 has no limit")
	}
	return hint.With(err, "%s", strings.Join(remedies, "; "))
}
