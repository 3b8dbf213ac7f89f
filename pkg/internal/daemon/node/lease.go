package node

import (
	"context"

	"github.com/weirproject/weir/pkg/api"
)

// lease is the part of a record that ties a sandbox to the client that made it.
type lease struct {
	Leased bool `json:"leased,omitempty"`
}

// endsWithNode says whether a sandbox ends when this node stops or dies.
func (n *Node) endsWithNode(rec record) bool { return n.ephemeral || rec.Leased }

// clients is what a node knows of those that use a sandbox. The sandbox's mu guards it.
type clients struct {
	// users counts the commands and copies under way.
	users int
}

// awaitClients is called for a sandbox that was adopted, before it is watched or any client is served.
func (n *Node) awaitClients(*sandbox) {}

// Lease starts a sandbox, tells started, and returns when the sandbox is gone.
// It removes the sandbox when ctx ends.
func (n *Node) Lease(ctx context.Context, actor string, spec api.SandboxSpec, started func(api.Sandbox)) error {
	sb, err := n.createFromSpec(ctx, actor, spec, lease{Leased: true})
	if err != nil {
		return err
	}
	started(n.describe(sb))
	select {
	case <-sb.ctx.Done():
		return nil
	case <-ctx.Done():
		n.discard(sb, "its client left")
		return nil
	}
}
