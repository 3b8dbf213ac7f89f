package broker

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
	"github.com/weirproject/weir/pkg/internal/wire/media"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

const clientSecret = "client_secret"

// oauth2 is an OAuth client. The guest's own library calls the token URL with
// placeholders, and gets placeholders back for the tokens that Weir keeps.
type oauth2 struct {
	*common
	clientID *source.Ref
	grant    string
	scopes   []string // nil for any
	prefix   string
	fileEnv  string
}

func decodeOAuth2(c *common, r *hclfile.Reader) Credential {
	r.Require("token_url", "client_id")
	c.decodeHTTP(r)
	o := &oauth2{common: c, clientID: source.AttrOrText(r, "client_id"), grant: "client_credentials", scopes: r.Strings("scopes")}
	c.decodeExchange(r, "", slot{inForm, clientSecret}, slot{inForm, refreshToken}, slot{inJSON, clientSecret}, slot{inJSON, refreshToken})
	variables := []string{"OAUTH_CLIENT_ID", "OAUTH_TOKEN_URL"}
	if c.decodeSecret(r, clientSecret) {
		variables = append(variables, "OAUTH_CLIENT_SECRET")
	}
	if c.decodeSecret(r, refreshToken) {
		o.grant, variables = refreshToken, append(variables, "OAUTH_REFRESH_TOKEN")
	} else if !r.Has(clientSecret) {
		r.Errorf("", "an oauth2 credential needs a client_secret, a refresh_token or both")
	}
	o.prefix, o.fileEnv = c.decodePrefix(r, variables...), c.decodeVariable(r, "file_env", "")
	return o
}

// decodeExchange reads token_url.
func (c *common) decodeExchange(r *hclfile.Reader, def string, slots ...slot) {
	if text := r.StringOr("token_url", def); text != "" || r.Has("token_url") {
		var err error
		if c.exchange, err = parseExchange(text, slots...); err != nil {
			r.Errorf("token_url", "token_url: %v", err)
		} else if strings.HasPrefix(text, "http:") && !c.allowPlaintext {
			r.Errorf("token_url", "token_url is plain HTTP: use https, or set allow_plaintext = true")
		}
	}
}

func (o *oauth2) Sources() []*source.Ref { return append(o.common.Sources(), o.clientID) }

func (o *oauth2) provide(ctx context.Context, h *Holding) error {
	id, err := h.fixed(ctx, "client_id", o.clientID)
	if err != nil {
		return err
	}
	h.setenv(o.prefix+"OAUTH_CLIENT_ID", id)
	h.setenv(o.prefix+"OAUTH_TOKEN_URL", o.exchange.url)
	// Google's libraries read this form of it.
	file := map[string]string{"type": "authorized_user", "client_id": id, "token_uri": o.exchange.url}
	for _, field := range []string{clientSecret, refreshToken} {
		if o.secrets[field] == nil {
			continue
		}
		value, unread := h.read(ctx, field)
		if file[field], err = h.issue(field, func() (string, error) { return imitateEscapable(value), unread }); err != nil {
			return err
		}
		h.offer(field, forExchange)
		h.setenv(o.prefix+"OAUTH_"+strings.ToUpper(field), file[field])
	}
	if o.fileEnv != "" {
		content, err := json.MarshalIndent(file, "", "  ")
		h.setenv(o.fileEnv, h.addFile(".json", string(content)+"\n"))
		return err
	}
	return nil
}

// imitateEscapable gives the placeholder something to escape if the secret has.
// Clients differ in whether they escape what they put into Basic, and this way
// each shows which it does.
func imitateEscapable(secret string) string {
	p := imitate(secret)
	if url.QueryEscape(secret) == secret || url.QueryEscape(p) != p {
		return p
	}
	return p[:len(p)-minRandom-1] + "/" + p[len(p)-minRandom:]
}

func (o *oauth2) claim(u *Use, h *Holding, r *request.Request) error {
	if !o.exchange.matches(r) {
		return nil
	}
	if _, err := wholeBody(r, "read a token request"); err != nil {
		return err
	}
	if !carries(h, r, clientSecret) && !carries(h, r, refreshToken) {
		return nil
	}
	if err := u.admit(h, forExchange); err != nil {
		return err
	}
	if err := plainTokenRequest(r); err != nil {
		return err
	}
	if grants := fieldValues(r, "grant_type"); !slices.Equal(grants, []string{o.grant}) {
		return outOfScope("credential %q is only for grant_type=%s", o.name, o.grant)
	}
	scopes := strings.Fields(strings.Join(fieldValues(r, "scope"), " "))
	// Without a scope, a new grant gets whatever the client is entitled to.
	if o.scopes != nil && (!subset(scopes, o.scopes) || len(scopes) == 0 && o.grant != refreshToken) {
		return outOfScope("credential %q must ask for a scope among: %s", o.name, strings.Join(o.scopes, " "))
	}
	if o.grant == refreshToken {
		// The successor of any other token would take the place of ours.
		if !slices.Equal(fieldValues(r, refreshToken), []string{h.Placeholder(refreshToken)}) {
			return refusal.New(api.ReasonForeignCredential, "credential %q refreshes only its own token: send %sOAUTH_REFRESH_TOKEN, once", o.name, o.prefix)
		}
		o.refresh(u, h)
	}
	u.keep(h, &endpoint{fields: oauthTokens})
	return nil
}

// refresh runs one refresh at a time, since the service may spend the token,
// and stores its successor before the guest hears of it.
func (o *oauth2) refresh(u *Use, h *Holding) {
	var configured string
	endTurn := func() {}
	u.detached = true
	u.checks = append(u.checks, func(ctx context.Context, _ *request.Request) error {
		done, err := h.wallet.broker.takeTurn(ctx, o.id())
		if err != nil {
			return h.unavailable(err)
		}
		endTurn, u.cleanups = done, append(u.cleanups, done)
		configured, err = h.Secret(ctx, refreshToken)
		return err
	})
	u.replies = append(u.replies, func(resp *http.Response) (err error) {
		defer endTurn()
		editErr := u.editReply(resp, matching([]string{refreshToken}, func(latest string) string {
			if latest == "" {
				return latest
			}
			err = cmp.Or(err, h.rotate(configured, latest))
			return h.Placeholder(refreshToken)
		}))
		return cmp.Or(editErr, err)
	})
}

// carries reports whether a token request has a field's placeholder in a slot.
func carries(h *Holding, r *request.Request, field string) bool {
	t := ticket{placeholder: h.Placeholder(field)}
	has := func(value string) bool { return t.spelledIn(value) != "" }
	slots := slices.Clone(h.common.exchange.slots)
	for name := range r.Header {
		if defaultHeaders[name] {
			slots = append(slots, slot{inHeader, name})
		}
	}
	return t.placeholder != "" && slices.ContainsFunc(slots, func(s slot) bool { return slices.ContainsFunc(s.values(r), has) })
}

// plainTokenRequest refuses a body in which fieldValues could miss a parameter.
func plainTokenRequest(r *request.Request) error {
	body, _ := r.Body.Buffered()
	kind := mediaType(r.Header)
	if len(body) == 0 || r.Header["Content-Encoding"] == nil && len(r.Header["Content-Type"]) == 1 &&
		(kind == formType || media.IsJSON(kind) && json.Valid(body)) {
		return nil
	}
	return refusal.New(api.ReasonAmbiguous, "a token request has to be a form or JSON, and not compressed")
}

// fieldValues returns a parameter from wherever a server might read it.
func fieldValues(r *request.Request, name string) []string {
	values := slices.Concat(slot{inForm, name}.values(r), slot{inJSON, name}.values(r), slot{inJSON, name + ".*"}.values(r))
	for _, p := range sign.ParseParams(r.Query) {
		if p.Name == name {
			values = append(values, p.Value)
		}
	}
	return values
}

func subset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(s string) bool { return !slices.Contains(all, s) })
}
