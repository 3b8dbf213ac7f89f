package apiserver

import (
	"net/http"
	"sync/atomic"

	"github.com/weirproject/weir/pkg/internal/host/disk"
)

// scope says how a route keeps a developer to what is theirs. A route that has
// none is closed to developers. The OpenAPI description gives each route's, and
// from that a test tries every route on another developer's things.
type scope struct {
	name string
	// find turns the path's {id} into the whole id of something that the caller
	// owns. It says of anybody else's what it would say if there were no such thing.
	find func(c *call, text string) (string, error)
}

var (
	ownSandbox   = &scope{"sandbox", func(c *call, text string) (string, error) { return c.node.OwnSandbox(c.who.Owner, text) }}
	ownSnapshot  = &scope{"snapshot", func(c *call, text string) (string, error) { return c.node.OwnSnapshot(c.who.Owner, text) }}
	ownWorkspace = &scope{"workspace", func(c *call, text string) (string, error) { return c.node.OwnDisk(c.who.Owner, disk.Workspace, text) }}
	ownVolume    = &scope{"volume", func(c *call, text string) (string, error) { return c.node.OwnDisk(c.who.Owner, disk.Volume, text) }}
	ownGrant     = &scope{"grant", func(c *call, text string) (string, error) { return c.node.GrantID(c.who.Owner, text) }}
	ownApproval  = &scope{"approval", func(c *call, text string) (string, error) { return c.node.ApprovalID(c.ctx, c.who.Owner, text) }}
	// byOwner is for a route that lists or makes things. Its handler gives c.who, or c.who.Owner, to the node.
	byOwner = &scope{name: "owner"}
	// unowned is for a route that shows nothing of anybody's, and changes nothing.
	unowned = &scope{name: "unowned"}
)

// maxOwnCalls bounds the calls that one developer has under way, streams too.
const maxOwnCalls = 256

// serveDeveloper serves a route that has a scope. Its handler sees only a whole id, of the developer's own.
func (s *Server) serveDeveloper(c *call, r route) error {
	entry, _ := s.ownCalls.LoadOrStore(c.who.Owner, new(atomic.Int64))
	calls := entry.(*atomic.Int64)
	defer calls.Add(-1)
	if calls.Add(1) > maxOwnCalls {
		return failure(http.StatusTooManyRequests, "you have %d calls under way, which is the limit", maxOwnCalls)
	}
	if r.scope.find != nil {
		id, err := r.scope.find(c, c.id())
		if err != nil {
			return err
		}
		c.r.SetPathValue("id", id)
	}
	return r.serve(c)
}
