package broker

// The tokens that container registries and Git LFS hand out need no block in the rules.

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

var (
	registryTokenPaths = mustPaths("/token", "/v2/token", "/v2/auth", "/jwt/auth", "/service/token", "/**/docker/*/v2/token", "/oauth2/token")
	registryTokens     = &endpoint{fields: append([]string{"token"}, oauthTokens...)}
	lfsBatchPaths      = mustPaths("/**/info/lfs/objects/batch")
)

// mayAskForRegistryToken knows the call by its query, since the registry chooses its path.
func mayAskForRegistryToken(r *request.Request) bool {
	if r.Method != http.MethodGet || !strings.Contains(r.Query, "service=") {
		return false
	}
	foreign := func(p sign.Param) bool {
		return !slices.Contains([]string{"service", "scope", "account", "client_id", "offline_token"}, p.Name)
	}
	// With a service and nothing else, it may be git that asks.
	params := sign.ParseParams(r.Query)
	return registryTokenPaths.MayMatch(r.Path) ||
		strings.HasPrefix(r.Header.Get("Authorization"), "Basic ") && !slices.ContainsFunc(params, foreign) &&
			slices.ContainsFunc(params, func(p sign.Param) bool { return p.Name != "service" })
}

// acceptIssued lets a sandbox send back the tokens that a host of its credentials gives it.
func (u *Use) acceptIssued(r *request.Request) {
	switch {
	case len(u.here) == 0:
	case r.Method == http.MethodPost && strings.HasSuffix(r.Path, "/batch") && isPlainly(lfsBatchPaths, r.Path):
		u.onIssued(u.here, &endpoint{fields: []string{"objects.*.actions.*.header.*"}})
		u.replies = append(u.replies, u.rememberLFSLinks)
	// Nobody's account stands behind a token that was given without a login.
	case r.Method == http.MethodGet && len(u.used) == 0 && r.Header["Authorization"] == nil && r.Body.Len() == 0 &&
		maySpell(r.Path) && isPlainly(registryTokenPaths, r.Path) && strings.Contains(r.Query, "service="):
		u.onIssued(u.here, registryTokens)
	}
}

// onIssued has the tokens in an endpoint's reply accepted at the hosts of some credentials.
func (u *Use) onIssued(holdings []*Holding, e *endpoint) {
	l, fresh := u.wallet.lineage, false
	u.onReply(e, maxRemembered, func(value string) (string, error) {
		for _, h := range holdings {
			// A header's value may have its scheme.
			for _, token := range append(tokensIn(authorization, value), value) {
				fresh = l.accepted.add(h.common.id(), token) || fresh
			}
			for _, token := range tokensIn(authorization, basicText(value)) {
				fresh = l.accepted.add(h.common.id(), token) || fresh
			}
		}
		return value, nil
	})
	u.replies = append(u.replies, func(*http.Response) error {
		if !fresh {
			return nil
		}
		return l.store()
	})
}

// basicText returns the user and the password in Basic authentication, or else the value.
func basicText(value string) (text string) {
	editBasic(value, func(inner string) string {
		text = inner
		return inner
	})
	return text
}

// rememberLFSLinks lets inspection pass what a batch says to send to each store, which may be another host.
func (u *Use) rememberLFSLinks(*http.Response) error {
	var batch struct {
		Objects []struct {
			Actions map[string]struct {
				Href   string
				Header map[string]string
			}
		}
	}
	_ = json.Unmarshal(u.replyBody, &batch) // a failure has no links
	for _, object := range batch.Objects {
		for _, action := range object.Actions {
			u.rememberLink(action.Href)
			target, err := url.Parse(action.Href)
			for _, value := range action.Header {
				for _, word := range words(value) {
					if err == nil && len(word) >= minToken {
						u.wallet.lineage.seen.add(strings.ToLower(target.Hostname()), word)
					}
				}
			}
		}
	}
	return nil
}
