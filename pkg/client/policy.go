package client

import (
	"context"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// Each change below is on disk and enforced, for open connections too, by the
// time that it returns.

// Revoke refuses a sandbox's use of a credential.
func (c *Client) Revoke(ctx context.Context, id, credential string) error {
	return c.do(ctx, http.MethodPost, route("sandboxes", id, "credentials", credential, "revoke"), nil)
}

// Restore undoes Revoke.
func (c *Client) Restore(ctx context.Context, id, credential string) error {
	return c.do(ctx, http.MethodPost, route("sandboxes", id, "credentials", credential, "restore"), nil)
}

// RevokeAll is Revoke for every sandbox.
func (c *Client) RevokeAll(ctx context.Context, credential string) error {
	return c.do(ctx, http.MethodPost, route("credentials", credential, "revoke"), nil)
}

// RestoreAll is Restore for every sandbox.
func (c *Client) RestoreAll(ctx context.Context, credential string) error {
	return c.do(ctx, http.MethodPost, route("credentials", credential, "restore"), nil)
}

// AddGrant lets a sandbox make requests that its policy has no rule for.
func (c *Client) AddGrant(ctx context.Context, id string, spec api.GrantSpec) (api.Grant, error) {
	return call[api.Grant](ctx, c, http.MethodPost, route("sandboxes", id, "grants"), spec)
}

// Grants lists the grants of every sandbox.
func (c *Client) Grants(ctx context.Context) ([]api.Grant, error) {
	return call[[]api.Grant](ctx, c, http.MethodGet, route("grants"), nil)
}

// RemoveGrant ends a grant.
func (c *Client) RemoveGrant(ctx context.Context, grant string) error {
	return c.do(ctx, http.MethodDelete, route("grants", grant), nil)
}

// SetPolicy puts a sandbox under another policy.
func (c *Client) SetPolicy(ctx context.Context, id, policy string) error {
	return c.do(ctx, http.MethodPut, route("sandboxes", id, "policy"), api.Named{Name: policy})
}

// AddLabel labels a sandbox, for good.
func (c *Client) AddLabel(ctx context.Context, id, label string) error {
	return c.do(ctx, http.MethodPost, route("sandboxes", id, "labels"), api.Named{Name: label})
}

// CutOff refuses all traffic of a sandbox, which runs on.
func (c *Client) CutOff(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodPost, route("sandboxes", id, "cutoff"), nil)
}

// Reconnect undoes a cut-off, whether CutOff or a reaction made it.
func (c *Client) Reconnect(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodPost, route("sandboxes", id, "reconnect"), nil)
}

// Reload has the daemon read its rules again. After an error, nothing has changed.
func (c *Client) Reload(ctx context.Context) (api.Node, error) {
	return call[api.Node](ctx, c, http.MethodPost, route("rules", "reload"), nil)
}

// Approvals lists the held requests, oldest first.
func (c *Client) Approvals(ctx context.Context) ([]api.Approval, error) {
	return call[[]api.Approval](ctx, c, http.MethodGet, route("approvals"), nil)
}

// Approval describes one held request.
func (c *Client) Approval(ctx context.Context, id string) (api.Approval, error) {
	return call[api.Approval](ctx, c, http.MethodGet, route("approvals", id), nil)
}

// Approve lets one held request go.
func (c *Client) Approve(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodPost, route("approvals", id, "approve"), nil)
}

// Deny refuses one held request.
func (c *Client) Deny(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodPost, route("approvals", id, "deny"), nil)
}

// AddToken makes a token. Only this reply holds its secret.
func (c *Client) AddToken(ctx context.Context, spec api.TokenSpec) (api.Token, error) {
	return call[api.Token](ctx, c, http.MethodPost, route("tokens"), spec)
}

// Tokens lists the tokens.
func (c *Client) Tokens(ctx context.Context) ([]api.Token, error) {
	return call[[]api.Token](ctx, c, http.MethodGet, route("tokens"), nil)
}

// RemoveToken ends a token, and the requests that are using it.
func (c *Client) RemoveToken(ctx context.Context, name string) error {
	return c.do(ctx, http.MethodDelete, route("tokens", name), nil)
}
