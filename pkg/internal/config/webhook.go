package config

import (
	"crypto/x509"
	"slices"

	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/internal/block"
	"github.com/weirproject/weir/pkg/internal/notify"
	"github.com/weirproject/weir/pkg/internal/secret"
)

func (c *Config) decodeWebhooks(file *block.Reader) {
	for _, r := range file.Blocks("webhook", "name") {
		hook := notify.Webhook{Name: r.Name(), Format: r.OneOf("format", "json", notify.Formats()...)}
		if slices.ContainsFunc(c.Webhooks, func(other notify.Webhook) bool { return other.Name == hook.Name }) {
			r.Errorf("", "there is another webhook %q", hook.Name)
		}
		r.Conceal("url")
		r.Require("url")
		if v, ok := r.Value("url"); ok && !v.IsNull() && v.Type() == cty.String {
			if err := notify.CheckURL(v.AsString()); err != nil {
				r.Errorf("url", "%v", err)
			}
			hook.URL = secret.Fixed(v.AsString())
		} else if ok {
			hook.URL = secret.Attr(r, "url")
		}
		// Slack checks no signature: its address is the secret.
		if hook.Format != "slack" {
			r.Require("secret")
		}
		if r.Has("secret") {
			hook.Secret = secret.Attr(r, "secret")
		}
		if path := r.File("ca_file"); path != "" {
			hook.RootCAs = x509.NewCertPool()
			if pem, err := block.ReadLimited(path); err != nil {
				r.Errorf("ca_file", "%v", err)
			} else if !hook.RootCAs.AppendCertsFromPEM(pem) {
				r.Errorf("ca_file", "%s holds no PEM certificate", path)
			}
		}
		c.Webhooks = append(c.Webhooks, hook)
	}
}
