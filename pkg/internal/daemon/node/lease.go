package node

import (
	"context"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// lease is the part of a record that ties a sandbox to the client that made it.
type lease struct {
	Leased bool `json:"leased,omitempty"`
	// LeaseKey is set if the client comes back to the next node, within Reconnect.
	LeaseKey  string        `json:"lease_key,omitempty"`
	Reconnect time.Duration `json:"reconnect,omitempty"`
}

// endsWithNode says whether the client will not come back to the next node.
func (l lease) endsWithNode() bool { return l.Leased && l.LeaseKey == "" }

// endsWithNode says whether a sandbox ends when this node stops or dies.
func (n *Node) endsWithNode(rec record) bool { return n.ephemeral || rec.endsWithNode() }

// Lease starts a sandbox or finds it again, tells started, and returns when the sandbox
// is gone. It removes the sandbox when ctx ends, unless it returns ErrStopping.
func (n *Node) Lease(ctx context.Context, actor string, req api.LeaseRequest, started func(api.Sandbox)) error {
	sb, err := n.findOrCreateLeased(ctx, actor, req)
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

func (n *Node) findOrCreateLeased(ctx context.Context, actor string, req api.LeaseRequest) (*sandbox, error) {
	l := lease{Leased: true}
	if hold := req.Hold; hold != nil {
		if err := checkReconnect(hold.Key, hold.Reconnect); err != nil {
			return nil, as(ErrInvalid, err)
		}
		for _, sb := range n.allSandboxes() {
			if sb.record().LeaseKey == hold.Key && sb.visible() {
				return sb, nil
			}
		}
		if hold.Resume {
			return nil, errorf(ErrNotFound, "the lease has ended, and its sandbox is gone")
		}
		l.LeaseKey, l.Reconnect = hold.Key, time.Duration(hold.Reconnect)
	}
	return n.createFromSpec(ctx, actor, req.SandboxSpec, l)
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

// endLease removes a sandbox, unless a later request than holder has taken its lease.
func (n *Node) endLease(sb *sandbox, holder int, why string) {
	sb.mu.Lock()
	latest := sb.holders == holder
	sb.mu.Unlock()
	if latest {
		n.discard(sb, why)
	}
}
