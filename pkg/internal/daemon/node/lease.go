package node

import (
	"context"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// lease is the part of a record that ties a sandbox to the client that made it.
type lease struct {
	Leased bool `json:"leased,omitempty"`
	// LeaseKey is set if the client comes back to the next node, within Reconnect.
	LeaseKey  string        `json:"lease_key,omitempty"`
	Reconnect time.Duration `json:"reconnect,omitempty"`
	// CreateKey and CreateSpec are digests of a caller's idempotency key and of its request.
	CreateKey  string `json:"create_key,omitempty"`
	CreateSpec string `json:"create_spec,omitempty"`
}

// endsWithNode says whether the client will not come back to the next node.
func (l lease) endsWithNode() bool { return l.Leased && l.LeaseKey == "" }

// endsWithNode says whether a sandbox ends when this node stops or dies.
func (n *Node) endsWithNode(rec record) bool { return n.ephemeral || rec.endsWithNode() }

// Lease starts a sandbox or finds it again, tells started, and returns when the sandbox
// is gone. It removes the sandbox when ctx ends, unless it returns ErrStopping.
func (n *Node) Lease(ctx context.Context, who Caller, req api.LeaseRequest, started func(api.Sandbox)) error {
	sb, err := n.findOrCreateLeased(ctx, who, req)
	if err != nil {
		return n.unlessStopping(ctx, err)
	}
	var holder int
	sb.set(func() { sb.holders++; holder = sb.holders })
	started(n.describe(sb))
	select {
	case <-sb.ctx.Done():
		return nil
	case <-ctx.Done():
	}
	if n.stopping(ctx) && !n.endsWithNode(sb.record()) {
		n.background(func() { n.awaitHolder(sb, holder) }) // it may be only the front process that has gone
		return ErrStopping
	}
	n.endLease(sb, holder, "its client left")
	return nil
}

func (n *Node) findOrCreateLeased(ctx context.Context, who Caller, req api.LeaseRequest) (*sandbox, error) {
	l := lease{Leased: true}
	if hold := req.Hold; hold != nil {
		if err := checkReconnect(hold.Key, hold.Reconnect); err != nil {
			return nil, as(ErrInvalid, err)
		}
		for _, sb := range n.allSandboxes() {
			if sb.owner == who.Owner && sb.record().LeaseKey == hold.Key && sb.visible() {
				return sb, nil
			}
		}
		if hold.Resume {
			return nil, errorf(ErrNotFound, "the lease has ended, and its sandbox is gone")
		}
		l.LeaseKey, l.Reconnect = hold.Key, time.Duration(hold.Reconnect)
	}
	return n.createFromSpec(ctx, who, req.SandboxSpec, l)
}

// Keep frees a sandbox from its lease, if it has one.
func (n *Node) Keep(ctx context.Context, actor, id string) error {
	_, err := n.change(ctx, id, func(_ context.Context, sb *sandbox) error {
		switch rec := sb.record(); {
		case n.endsWithNode(rec):
			return hint.With(errorf(ErrConflict, "sandbox %s was started to end with its client, and cannot be kept", sb.id),
				"that takes a daemon, and a time to reconnect above 0 ($WEIR_RECONNECT)")
		case !rec.Leased:
			return nil
		}
		if err := n.save(sb, func(r *record) { r.lease = lease{} }); err != nil {
			return err
		}
		n.note(sb, actor, "keep", "it outlives its client")
		return nil
	})
	return err
}

// awaitHolder removes a sandbox unless a later request than holder takes its lease in time.
func (n *Node) awaitHolder(sb *sandbox, holder int) {
	select {
	case <-time.After(sb.record().Reconnect + api.ReconnectGrace):
		n.endLease(sb, holder, "its client did not come back")
	case <-sb.ctx.Done():
	case <-n.ctx.Done():
	}
}

// endLease removes a sandbox, unless a later request than holder has taken its lease, or it was kept.
func (n *Node) endLease(sb *sandbox, holder int, why string) {
	sb.mu.Lock()
	latest := sb.holders == holder && sb.rec.Leased
	sb.mu.Unlock()
	if latest {
		n.discard(sb, why)
	}
}
