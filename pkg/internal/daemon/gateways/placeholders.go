package gateways

import (
	"context"

	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

// Placeholders returns every placeholder that a sandbox can hold.
func (s *Set) Placeholders(ctx context.Context, id string) ([]string, error) {
	return ask(ctx, s, link.Placeholders, id)
}
