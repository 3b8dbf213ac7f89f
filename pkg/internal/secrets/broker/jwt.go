package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

const (
	serviceAccount = "service_account"
	googleTokenURL = "https://oauth2.googleapis.com/token"
	// googleOldTokenURL is the audience that some of Google's libraries still name.
	googleOldTokenURL = "https://www.googleapis.com/oauth2/v4/token"
)

// jwt is a key that signs JSON Web Tokens, as Google's service accounts and
// GitHub's Apps do. The guest signs with a throwaway key, and Weir signs again
// if the claims ask for no more than the rules give.
type jwt struct {
	*common
	issuer                              *source.Ref // nil for a service account, which names its own
	subjects, scopes, audiences, claims []string
	lifetime                            time.Duration
	variable, fileEnv                   string
	real                                keyCache
}

func decodeJWT(c *common, r *hclfile.Reader) Credential {
	c.decodeHTTP(r)
	j := &jwt{
		common: c, issuer: source.AttrOrText(r, "issuer"), lifetime: r.Duration("max_lifetime", time.Hour),
		subjects: r.Strings("subjects"), scopes: r.Strings("scopes"), audiences: r.Strings("audiences"), claims: r.Strings("claims"),
	}
	var tokenURL, fileEnv string
	switch google := c.decodeSecret(r, serviceAccount); {
	case google == c.decodeSecret(r, privateKey):
		r.Errorf("", "give either private_key and issuer, or service_account")
	case google:
		tokenURL, fileEnv = googleTokenURL, "GOOGLE_APPLICATION_CREDENTIALS"
	case r.Require("issuer") && !r.Has("env") && !r.Has("file_env"):
		r.Errorf("", "give env or file_env, to say where the guest finds its key")
	}
	c.decodeExchange(r, tokenURL)
	j.variable, j.fileEnv = c.decodeVariable(r, "env", ""), c.decodeVariable(r, "file_env", fileEnv)
	return j
}

// account is what a service account's file says that is no secret.
type account struct {
	Type      string `json:"type"`
	ProjectID string `json:"project_id,omitempty"`
	Email     string `json:"client_email"`
	ClientID  string `json:"client_id,omitempty"`
	TokenURI  string `json:"token_uri"`
	Universe  string `json:"universe_domain,omitempty"`
	KeyID     string `json:"private_key_id,omitempty"`
}

type accountFile struct {
	account
	Key string `json:"private_key"`
}

func (j *jwt) key(ctx context.Context, h *Holding) (key *sign.Key, a account, err error) {
	var file accountFile
	if j.secrets[serviceAccount] == nil {
		file.Key, err = h.read(ctx, privateKey)
	} else if text, readErr := h.read(ctx, serviceAccount); readErr != nil {
		err = readErr
	} else if json.Unmarshal([]byte(text), &file) != nil || file.Email == "" {
		err = errors.New("service_account is not the JSON key file of a service account")
	} else {
		h.hold(privateKey, strings.TrimSpace(file.Key))
	}
	if err == nil {
		key, err = j.real.parse(file.Key)
	}
	return key, file.account, err
}

func (j *jwt) Sources() []*source.Ref { return append(j.common.Sources(), j.issuer) }

func (j *jwt) provide(ctx context.Context, h *Holding) error {
	real, a, unread := j.key(ctx, h)
	text, err := h.throwaway(real, unread)
	if err != nil {
		return err
	}
	extension := ".pem"
	if j.secrets[serviceAccount] == nil {
		h.issuer, err = h.fixed(ctx, "issuer", j.issuer)
	} else {
		extension = ".json"
		text, err = j.accountFile(h, a, text, unread)
	}
	h.setenv(j.variable, text)
	if j.fileEnv != "" {
		h.setenv(j.fileEnv, h.addFile(extension, text))
	}
	return err
}

// accountFile returns the guest's copy of a service account's file.
func (j *jwt) accountFile(h *Holding, a account, key string, unread error) (string, error) {
	a.KeyID = ""
	public, _ := json.Marshal(a) // strings always encode
	stored, err := h.recall("account", string(public), unread)
	if err != nil {
		return "", err
	}
	file := accountFile{Key: key}
	if err := json.Unmarshal([]byte(stored), &file.account); err != nil {
		return "", err
	}
	h.issuer, file.TokenURI, file.KeyID = file.Email, j.exchange.url, strings.Repeat("0", 40)
	content, err := json.MarshalIndent(file, "", "  ")
	return string(content) + "\n", err
}

func (j *jwt) claim(u *Use, h *Holding, r *request.Request) error {
	slots, p := []slot{authorization}, forHosts
	if j.exchange.matches(r) {
		if _, err := wholeBody(r, "read a token request"); err != nil {
			return err
		}
		slots, p = append(slots, slot{inForm, "assertion"}, slot{inForm, "client_assertion"}, slot{inJSON, "assertion"}), forExchange
	}
	for _, s := range slots {
		values := s.values(r)
		for _, value := range values {
			text := value[strings.LastIndexByte(value, ' ')+1:]
			token := sign.ParseJWT(text)
			if token == nil || fmt.Sprint(token.Claims["iss"]) != h.issuer || u.wallet.broker.issued(text) {
				continue
			}
			switch {
			case token.Verify(h.guestKey):
			case slices.Contains(u.here, h) && marked(text) < 0 && !u.signedByAnother(token):
				return badSignature(h, errors.New("the token is not signed with the sandbox's key"))
			default:
				continue
			}
			if len(values) > 1 || len(tokensIn(s, value)) > 1 {
				return badSignature(h, fmt.Errorf("%s holds more than the token", s))
			}
			if err := j.claimToken(u, h, s, p, text, token); err != nil {
				return err
			}
		}
	}
	return nil
}

// signedByAnother reports whether another of the sandbox's keys signed the
// token: two credentials may have one issuer.
func (u *Use) signedByAnother(token *sign.JWT) bool {
	return slices.ContainsFunc(u.wallet.holdings, func(h *Holding) bool { return h.guestKey != nil && token.Verify(h.guestKey) })
}

func (j *jwt) claimToken(u *Use, h *Holding, s slot, p purpose, text string, token *sign.JWT) error {
	if err := u.admit(h, p); err != nil {
		return err
	}
	// Google's libraries ask for every scope of their service.
	if asked, ok := token.Claims["scope"].(string); ok && j.secrets[serviceAccount] != nil {
		if given := slices.DeleteFunc(strings.Fields(asked), func(scope string) bool { return !slices.Contains(j.scopes, scope) }); len(given) > 0 {
			token.Claims["scope"] = strings.Join(given, " ")
		}
	}
	if err := j.restrict(token, h.issuer); err != nil {
		return outOfScope("credential %q does not sign this token: %v", j.name, err)
	}
	if p == forExchange {
		if err := plainTokenRequest(u.request); err != nil {
			return err
		}
		// A client's assertion leaves the scope to the form.
		if scopes := strings.Fields(strings.Join(fieldValues(u.request, "scope"), " ")); !subset(scopes, j.scopes) {
			return outOfScope("credential %q is only for the scopes [%s]", j.name, strings.Join(j.scopes, " "))
		}
		u.keep(h, &endpoint{fields: oauthTokens})
	}
	u.settle(s)
	u.expected = append(u.expected, text)
	u.swaps = append(u.swaps, func(ctx context.Context, r *request.Request) error {
		key, a, err := j.key(ctx, h)
		if err != nil {
			return h.unavailable(err)
		}
		if a.KeyID != "" {
			token.Header["kid"] = a.KeyID
		}
		signed, err := token.Sign(key)
		if err != nil {
			return h.unavailable(err)
		}
		u.hide(signed[strings.LastIndexByte(signed, '.')+1:])
		return u.edit(r, s, func(value string) string { return strings.Replace(value, text, signed, 1) })
	})
	return nil
}

// restrict keeps the guest from choosing its own privileges.
func (j *jwt) restrict(token *sign.JWT, issuer string) error {
	for name := range token.Header {
		if !slices.Contains([]string{"alg", "typ", "kid", "x5t", "x5t#S256"}, name) {
			return fmt.Errorf("its header has %.32q", name)
		}
	}
	audiences := slices.Clone(j.audiences)
	if j.exchange != nil {
		audiences = append(audiences, j.exchange.url)
	}
	if j.secrets[serviceAccount] != nil {
		audiences = append(audiences, googleTokenURL, googleOldTokenURL)
	}
	allowed := map[string][]string{
		"sub": append([]string{issuer}, j.subjects...), "scope": j.scopes, "aud": audiences, "target_audience": j.audiences,
	}
	for _, name := range slices.Sorted(maps.Keys(token.Claims)) {
		values, restricted := allowed[name]
		switch {
		case restricted && !subset(claimValues(name, token.Claims[name]), values):
			return fmt.Errorf("its %s has to be among [%s]", name, strings.Join(values, " "))
		case !restricted && !slices.Contains([]string{"iss", "iat", "nbf", "exp", "jti"}, name) && !slices.Contains(j.claims, name):
			return fmt.Errorf("it has the claim %.32q, which the rules do not list", name)
		}
	}
	number, _ := token.Claims["exp"].(json.Number)
	if exp, err := number.Float64(); err != nil || exp > float64(time.Now().Add(j.lifetime+maxDrift).Unix()) {
		return fmt.Errorf("it has to expire within %v", j.lifetime)
	}
	return nil
}

func claimValues(name string, claim any) []string {
	text, isText := claim.(string)
	list, isList := claim.([]any)
	switch {
	case isText && name == "scope":
		return strings.Fields(text)
	case isText:
		return []string{text}
	case claim == nil:
		return nil
	case !isList:
		return []string{fmt.Sprint(claim)}
	}
	values := make([]string, len(list))
	for i, element := range list {
		values[i] = fmt.Sprint(element)
	}
	return values
}
