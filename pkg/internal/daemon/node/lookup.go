package node

import (
	"cmp"
	"context"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/lookup"
)

func notFound(id string) error {
	return hint.With(errorf(ErrNotFound, "there is no sandbox %q", id), "`weir ls` lists them; one that has expired is gone")
}

// lookUp turns an id, a name or the start of an id into a sandbox, in whatever state.
// A sandbox that is being removed has given up its name.
func (n *Node) lookUp(text string) (*sandbox, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if sb := n.sandboxes[text]; sb != nil {
		return sb, nil
	}
	search := lookup.Search{Kind: "sandbox", Text: text}
	for id, sb := range n.sandboxes {
		search.Add(id, sb.liveName())
	}
	id, err := search.ID()
	if id == "" {
		return nil, cmp.Or(as(ErrInvalid, err), n.missing(text))
	}
	return n.sandboxes[id], nil
}

// find is lookUp for a sandbox that has started, and is not being removed.
func (n *Node) find(text string) (*sandbox, error) {
	sb, err := n.lookUp(text)
	if err == nil && !sb.visible() {
		n.mu.Lock()
		defer n.mu.Unlock()
		return nil, n.missing(text)
	}
	return sb, err
}

// SandboxID turns an id, a name or the start of an id into a sandbox's id.
func (n *Node) SandboxID(text string) (string, error) {
	sb, err := n.find(text)
	if err != nil {
		return "", err
	}
	return sb.id, nil
}

func (sb *sandbox) liveName() string {
	if sb.ctx.Err() != nil {
		return ""
	}
	return sb.record().Name
}

// checkNameFree is called with mu held.
func (n *Node) checkNameFree(name string) error {
	for id, sb := range n.sandboxes {
		if name != "" && sb.liveName() == name {
			return hint.With(errorf(ErrConflict, "the name %q is taken by sandbox %s", name, id), "choose another, or end that one with `weir rm %s`", name)
		}
	}
	return nil
}

// GrantID turns the start of a grant's id into the whole. What matches none comes back as it is.
func (n *Node) GrantID(text string) (string, error) {
	search := lookup.Search{Kind: "grant", Text: text}
	for _, sb := range n.Sandboxes() {
		for _, g := range sb.Grants {
			search.Add(g.ID, "")
		}
	}
	id, err := search.ID()
	return cmp.Or(id, text), as(ErrInvalid, err)
}

// ApprovalID is GrantID for a held request.
func (n *Node) ApprovalID(ctx context.Context, text string) (string, error) {
	search := lookup.Search{Kind: "held request", Text: text}
	for _, id := range n.gateways.HeldIDs(ctx) {
		search.Add(id, "")
	}
	id, err := search.ID()
	return cmp.Or(id, text), as(ErrInvalid, err)
}
