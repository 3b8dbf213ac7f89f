package client

import (
	"context"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// ReloadWith is Reload with options.
func (c *Client) ReloadWith(ctx context.Context, o api.ReloadOptions) (api.Node, error) {
	return call[api.Node](ctx, c, http.MethodPost, route("rules", "reload"), o)
}

// RuleHits returns each rule in force with its count. A developer gets the rules of their policies, without counts.
func (c *Client) RuleHits(ctx context.Context) (api.RuleHits, error) {
	return call[api.RuleHits](ctx, c, http.MethodGet, route("rules", "hits"), nil)
}

// Explain says what stopped or passed a logged flow, and what the rules in force make of it.
func (c *Client) Explain(ctx context.Context, id string) (api.Explanation, error) {
	return call[api.Explanation](ctx, c, http.MethodGet, route("flows", id, "explanation"), nil)
}
