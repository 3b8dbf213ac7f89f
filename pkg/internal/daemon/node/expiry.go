package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/lookup"
)

// expiryCheck is how often a running command's sandbox has its end looked at, since that can be moved.
const expiryCheck = 500 * time.Millisecond

// maxExpired is how many expired sandboxes a node remembers.
const maxExpired = 256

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

// endOf is the error for those whose sandbox ends under them.
func (n *Node) endOf(sb *sandbox, why string) error {
	var remedies []string
	rec := sb.record()
	if id := rec.workspace(); id != "" && !rec.Helper && n.machines.disks().Get(id).Complete {
		remedies = append(remedies, fmt.Sprintf("its work is kept: see it with `weir diff %s`, or carry on with `weir create --workspace %[1]s`", id))
	}
	if why == whyExpired {
		remedies = append(remedies, "--ttl gives a sandbox more time, and --ttl 0 has no limit")
	}
	err := hint.With(fmt.Errorf("sandbox %s has ended: %s", sb.id, why), "%s", strings.Join(remedies, "; "))
	if why == whyExpired {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.expired = append(n.expired[max(0, len(n.expired)+1-maxExpired):], expired{sb.id, rec.Name, rec.Owner, err})
	}
	return err
}

// expired is a sandbox that has run out of time. No client may have been there to be told.
type expired struct {
	id, name, owner string
	end             error
}

// missing is the error for a text that names no sandbox. It is called with mu held.
func (n *Node) missing(owner, text string) error {
	search := lookup.Search{Text: text}
	for _, e := range n.expired {
		if Sees(owner, e.owner) {
			search.Add(e.id, nameFor(owner, e.owner, e.name))
		}
	}
	id, _ := search.ID() // if it is ambiguous, no reason is given
	if i := slices.IndexFunc(n.expired, func(e expired) bool { return e.id == id }); i >= 0 {
		return errorf(ErrNotFound, "there is no sandbox %q: %w", text, n.expired[i].end)
	}
	return notFound(text)
}
