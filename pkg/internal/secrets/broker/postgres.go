package broker

import (
	"context"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// guestRoots is the guest's bundle of certificates, which has Weir's CA.
const guestRoots = "/etc/ssl/certs/ca-certificates.crt"

// Postgres is a database role and its password, the field "password". The
// guest logs in to Weir with the placeholder, and Weir to the server.
type Postgres struct {
	*common
	User string
	// AllowPlaintext lets Weir log in to a server that offers no TLS.
	AllowPlaintext bool
	// RequireBinding refuses a server that does not do SCRAM with channel binding.
	RequireBinding bool

	variable string
}

func decodePostgres(c *common, r *hclfile.Reader) Credential {
	r.Require("user", "password")
	c.decodeSecret(r, "password")
	p := &Postgres{
		common: c, User: r.String("user"), variable: c.decodeVariable(r, "env", "PGPASSWORD"),
		AllowPlaintext: r.Bool("allow_plaintext", false),
		RequireBinding: r.OneOf("channel_binding", "prefer", "prefer", "require") == "require",
	}
	if r.Has("user") && p.User == "" {
		r.Errorf("user", "user must name a database role")
	}
	if p.AllowPlaintext && p.RequireBinding {
		r.Errorf("allow_plaintext", "channel binding needs TLS, so allow_plaintext cannot go with it")
	}
	return p
}

func (p *Postgres) provide(ctx context.Context, h *Holding) error {
	placeholder, err := h.issuePassword(ctx)
	h.setenv(p.variable, placeholder)
	if p.variable == "PGPASSWORD" {
		h.setenv("PGUSER", p.User)
		h.setenv("PGSSLROOTCERT", guestRoots)
	}
	return err
}
