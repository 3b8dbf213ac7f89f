package broker

import (
	"context"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// Login is a user of MySQL or Redis and its password, the field "password".
type Login struct {
	*common
	User string
	// AllowPlaintext has Weir reach the server without TLS.
	AllowPlaintext bool
	// ServerVersion is what a MySQL client is told.
	ServerVersion string

	variable string
}

func decodeLogin(c *common, r *hclfile.Reader, variable string) *Login {
	r.Require("password")
	c.decodeSecret(r, "password")
	return &Login{common: c, User: r.StringOr("user", "default"), AllowPlaintext: r.Bool("allow_plaintext", false), variable: c.decodeVariable(r, "env", variable)}
}

func decodeMySQL(c *common, r *hclfile.Reader) Credential {
	r.Require("user")
	l := decodeLogin(c, r, "MYSQL_PWD")
	l.ServerVersion = r.String("server_version")
	return l
}

func decodeRedis(c *common, r *hclfile.Reader) Credential { return decodeLogin(c, r, "REDISCLI_AUTH") }

func (l *Login) provide(ctx context.Context, h *Holding) error {
	placeholder, err := h.issuePassword(ctx)
	h.setenv(l.variable, placeholder)
	return err
}

// issuePassword does not imitate: a password has no shape that clients check, and a short one leaves no room for a placeholder.
func (h *Holding) issuePassword(ctx context.Context) (string, error) {
	_, unread := h.read(ctx, "password")
	return h.issue("password", func() (string, error) { return "PLACEHOLDER_" + random(20, "0123456789abcdef"), unread })
}
