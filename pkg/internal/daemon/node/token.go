package node

import (
	"errors"
	"fmt"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/token"
)

// Tokens returns the control API's tokens, for checking and listing.
func (n *Node) Tokens() *token.Set { return n.tokens }

// AddToken makes a token. Only this reply holds its secret.
func (n *Node) AddToken(actor string, spec api.TokenSpec) (api.Token, error) {
	if err := token.Check(spec); err != nil {
		return api.Token{}, as(ErrInvalid, err)
	}
	t, err := n.tokens.Add(spec)
	if errors.Is(err, token.ErrExists) {
		return t, hint.With(errorf(ErrConflict, "there is a token %q already", spec.Name), "remove it first, with `weir token rm %s`", spec.Name)
	} else if err == nil {
		n.audit(nil, actor, "token.add", fmt.Sprintf("%s, with the role %s", t.ID, t.Role))
	}
	return t, err
}

// RemoveToken ends a token, and the requests that are using it.
func (n *Node) RemoveToken(actor, name string) error {
	err := n.tokens.Remove(name)
	if errors.Is(err, token.ErrUnknown) {
		return errorf(ErrNotFound, "there is no token %q", name)
	} else if err == nil {
		n.audit(nil, actor, "token.remove", name)
	}
	return err
}
