package node

import (
	"cmp"
	"context"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/lookup"
)

func notFound(id string) error {
	return hint.With(errorf(ErrNotFound, "there is no sandbox %q", id), "`weir ls` lists them; one that has expired is gone")
}

// lookUp turns an id, a name or the start of an id into a sandbox that an owner sees, in whatever state.
// A sandbox that is being removed has given up its name.
func (n *Node) lookUp(owner, text string) (*sandbox, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if sb := n.sandboxes[text]; sb != nil && Sees(owner, sb.owner) {
		return sb, nil
	}
	search := lookup.Search{Kind: "sandbox", Text: text}
	for id, sb := range n.sandboxes {
		if Sees(owner, sb.owner) {
			search.Add(id, nameFor(owner, sb.owner, sb.liveName()))
		}
	}
	id, err := search.ID()
	if id == "" {
		return nil, cmp.Or(as(ErrInvalid, err), n.missing(owner, text))
	}
	return n.sandboxes[id], nil
}

// OwnSandbox returns the id of the sandbox that an owner means by an id, a name or the start of an id.
func (n *Node) OwnSandbox(owner, text string) (string, error) {
	sb, err := n.lookUp(owner, text)
	if err != nil {
		return "", err
	}
	return sb.id, nil
}

// find is the operator's lookUp for a sandbox that has started, and is not being removed.
// What a developer means has been through OwnSandbox, and is a whole id.
func (n *Node) find(text string) (*sandbox, error) {
	sb, err := n.lookUp("", text)
	if err == nil && !sb.visible() {
		n.mu.Lock()
		defer n.mu.Unlock()
		return nil, n.missing("", text)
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
func (n *Node) checkNameFree(owner, name string) error {
	for id, sb := range n.sandboxes {
		if name != "" && sb.owner == owner && sb.liveName() == name {
			return hint.With(errorf(ErrConflict, "the name %q is taken by sandbox %s", name, id), "choose another, or end that one with `weir rm %s`", name)
		}
	}
	return nil
}

// GrantID turns the start of the id of a grant that an owner sees into the whole.
func (n *Node) GrantID(owner, text string) (string, error) {
	search := lookup.Search{Kind: "grant", Text: text}
	for _, sb := range n.SandboxesOf(owner) {
		for _, g := range sb.Grants {
			search.Add(g.ID, "")
		}
	}
	return foundFor(owner, search)
}

// ApprovalID is GrantID for a held request.
func (n *Node) ApprovalID(ctx context.Context, owner, text string) (string, error) {
	search := lookup.Search{Kind: "held request", Text: text}
	if owner == "" {
		for _, id := range n.gateways.HeldIDs(ctx) {
			search.Add(id, "")
		}
	} else {
		for _, a := range n.Approvals(ctx, owner) {
			search.Add(a.ID, "")
		}
	}
	return foundFor(owner, search)
}

// foundFor gives the operator back a text that matches nothing, since a gateway can say more about it.
func foundFor(owner string, search lookup.Search) (string, error) {
	id, err := search.ID()
	if id == "" && err == nil && owner != "" {
		return "", errorf(ErrNotFound, "there is no %s %q", search.Kind, search.Text)
	}
	return cmp.Or(id, search.Text), as(ErrInvalid, err)
}

// Approvals lists the held requests that an owner sees, oldest first.
func (n *Node) Approvals(ctx context.Context, owner string) []api.Approval {
	list := slices.DeleteFunc(n.gateways.Approvals(ctx), func(a api.Approval) bool { return !Sees(owner, a.Owner) })
	for i := range list {
		n.NameSandbox(&list[i])
	}
	return list
}

// NameSandbox gives a held request its sandbox's name.
func (n *Node) NameSandbox(a *api.Approval) {
	n.mu.Lock()
	sb := n.sandboxes[a.Sandbox]
	n.mu.Unlock()
	if sb != nil {
		a.SandboxName = sb.record().Name
	}
}
