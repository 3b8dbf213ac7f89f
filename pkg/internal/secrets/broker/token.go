package broker

import (
	"context"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// token is a secret that is sent as it is: an API key or a password.
type token struct {
	*common
	variable string
}

func decodeToken(c *common, r *hclfile.Reader) Credential {
	r.Require("env", "secret")
	c.decodeHTTP(r)
	c.decodeSecret(r, "secret")
	return &token{c, c.decodeVariable(r, "env", "")}
}

func (t *token) provide(ctx context.Context, h *Holding) error {
	placeholder, err := h.imitate(ctx, "secret")
	h.setenv(t.variable, placeholder)
	h.offer("secret", forHosts)
	return err
}
