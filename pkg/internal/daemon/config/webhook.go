package config

import (
	"crypto/x509"
	"slices"

	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/internal/audit/webhook"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

func (c *Config) decodeWebhooks(file *hclfile.Reader) {
	for _, r := range file.Blocks("webhook", "name") {
		hook := webhook.Webhook{Name: r.Name(), Format: r.OneOf("format", "json", webhook.Formats()...)}
		if slices.ContainsFunc(c.Webhooks, func(other webhook.Webhook) bool { return other.Name == hook.Name }) {
			r.Errorf("", "there is another webhook %q", hook.Name)
		}
		r.Conceal("url")
		r.Require("url")
		if v, ok := r.Value("url"); ok && !v.IsNull() && v.Type() == cty.String {
			if err := webhook.CheckURL(v.AsString()); err != nil {
				r.Errorf("url", "%v", err)
			}
			hook.URL = source.Fixed(v.AsString())
		} else if ok {
			hook.URL = source.Attr(r, "url")
		}
		// Slack checks no signature: its address is the secret.
		if hook.Format != "slack" {
			r.Require("secret")
		}
		if r.Has("secret") {
			hook.Secret = source.Attr(r, "secret")
		}
		if path := r.File("ca_file"); path != "" {
			hook.RootCAs = x509.NewCertPool()
			if pem, err := hclfile.ReadLimited(path); err != nil {
				r.Errorf("ca_file", "%v", err)
			} else if !hook.RootCAs.AppendCertsFromPEM(pem) {
				r.Errorf("ca_file", "%s holds no PEM certificate", path)
			}
		}
		c.Webhooks = append(c.Webhooks, hook)
	}
}
