package node

import (
	"errors"
	"fmt"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/allowance"
	"github.com/weirproject/weir/pkg/internal/daemon/gateways"
	"github.com/weirproject/weir/pkg/internal/daemon/token"
)

// Tokens are the control API's tokens, with a record of each change.
type Tokens struct {
	*token.Set
	gateways *gateways.Set
}

// Tokens returns the node's tokens.
func (n *Node) Tokens() Tokens { return Tokens{n.tokens, n.gateways} }

// Add makes a token. Only this reply holds its secret.
func (s Tokens) Add(actor string, spec api.TokenSpec) (api.Token, error) {
	if err := token.Check(spec); err != nil {
		return api.Token{}, as(ErrInvalid, err)
	}
	detail := fmt.Sprintf("%s, with the role %s", spec.Name, spec.Role)
	if a := spec.Allowance; a != nil {
		if err := checkAllowance(*a, s.gateways.Rules().Names()); err != nil {
			return api.Token{}, err
		}
		detail += ": " + allowance.Describe(*a)
	}
	if err := s.gateways.MayGive(); err != nil {
		return api.Token{}, err
	}
	t, err := s.Set.Add(spec)
	if errors.Is(err, token.ErrExists) {
		return t, hint.With(errorf(ErrConflict, "there is a token %q already", spec.Name), "remove it first, with `weir token rm %s`", spec.Name)
	} else if err != nil {
		return t, err
	}
	s.gateways.Note(controlEvent(nil, actor, "token.add", detail))
	if s.gateways.Recorded(nil) != nil {
		return api.Token{}, errors.Join(errors.New("the token was taken back, since the flow log cannot be written"), s.Set.Remove(spec.Name))
	}
	return t, nil
}

// Remove ends a token, and the requests that are using it.
func (s Tokens) Remove(actor, name string) error {
	err := s.Set.Remove(name)
	if errors.Is(err, token.ErrUnknown) {
		return errorf(ErrNotFound, "there is no token %q", name)
	} else if err == nil {
		s.gateways.Note(controlEvent(nil, actor, "token.remove", name))
	}
	return s.gateways.Recorded(err)
}
