package broker

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

// judgeForeign refuses somebody else's credential in a slot of the owners':
// with it, an allowed host would store the guest's data in a stranger's account.
// value is what is left once the sandbox's placeholders are taken out, and ours
// says whether there was one.
func (u *Use) judgeForeign(s slot, value string, ours bool, owners []*Holding) error {
	if len(owners) == 0 || s.kind == inPath {
		return nil
	}
	if ours {
		// The rest is a scheme or a user's name. But some services take a
		// token for a name, and would prefer it to ours.
		second := func(word string) bool { return len(word) >= 20 && providerPrefix.MatchString(word) }
		if len(value) < 20 || !slices.ContainsFunc(words(value), second) {
			return nil
		}
	} else if tokens := tokensIn(s, value); len(tokens) == 0 {
		return nil
	} else if u.accepted(s, tokens, owners) {
		u.expected = append(u.expected, tokens...)
		return nil
	}
	if err := foreign(s.String(), owners); err != nil {
		return err
	}
	u.expected = append(u.expected, value)
	return nil
}

// foreign returns the refusal of a foreign credential, unless all owners allow one.
func foreign(where string, owners []*Holding) error {
	for _, h := range owners {
		if !h.common.allowForeign {
			return refusal.New(api.ReasonForeignCredential,
				"%s holds a credential that Weir did not issue: at this host use credential %q (%s)",
				where, h.Name(), strings.Join(h.Variables(), ", "))
		}
	}
	return nil
}

var schemes = []string{"basic", "bearer", "token", "jwt", "oauth", "key", "apikey"}

// tokensIn returns the credential in a slot's value, without its scheme.
func tokensIn(s slot, value string) []string {
	tokens := strings.Fields(strings.Trim(value, ` ":`))
	if s.kind == inHeader && len(tokens) > 0 {
		first := strings.ToLower(tokens[0])
		if slices.Contains(schemes, first) || len(tokens) > 1 && len(first) < minPlaceholder {
			return tokens[1:]
		}
	}
	return tokens
}

// accepted reports whether the host itself gave the sandbox all these tokens.
func (u *Use) accepted(s slot, tokens []string, owners []*Holding) bool {
	jar := &u.wallet.lineage.accepted
	return !slices.ContainsFunc(tokens, func(token string) bool {
		if s.kind == inCookie && u.hasCookie(jar, token) {
			return false
		}
		// In Basic, a short name may stand before it.
		user, password, _ := strings.Cut(token, ":")
		return !slices.ContainsFunc(owners, func(h *Holding) bool {
			return jar.has(h.common.id(), token) || len(user) < 20 && jar.has(h.common.id(), password)
		})
	})
}

var (
	awsKeyID    = regexp.MustCompile(`^[A-Z0-9]{16,32}$`)
	awsToken    = regexp.MustCompile(`^[A-Za-z0-9+/=]{100,}$`)
	urlSigned   = regexp.MustCompile(`^(?:[A-Za-z0-9+/]{27}=|[A-Za-z0-9+/]{43}=|[0-9a-f]{64}|[0-9a-f]{512})$`)
	urlSigNames = []string{"sig", "Signature", "X-Goog-Signature"}
)

// judgePresigned looks at signatures that are not of this sandbox's making. A
// signed URL is how services hand out downloads, so fetching one is not foreign.
func (u *Use) judgePresigned(r *request.Request) error {
	download := (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.Body.Len() == 0
	if a := u.aws; a != nil && !slices.Contains(u.settled, awsSlot(a)) {
		if a.Presigned && u.wallet.broker.recognises(a.KeyID) {
			return outOfScope("the URL is signed with a placeholder that is not this sandbox's")
		}
		// Other services act on a GET.
		if a.Presigned && (!download || a.Service != "" && !a.S3()) {
			if err := foreign("the URL", u.here); err != nil {
				return err
			}
		}
		// Only values of the right shape: the fields could carry any secret.
		u.expect(awsKeyID, a.KeyID)
		u.expect(awsToken, a.Token)
		u.expect(urlSigned, a.Signature)
		return nil
	}
	if !strings.Contains(r.Query, "sig=") && !strings.Contains(r.Query, "Signature=") || u.aws != nil {
		return nil
	}
	params := sign.ParseParams(r.Query)
	for _, name := range urlSigNames {
		u.expect(urlSigned, params.Get(name))
	}
	if !download && (params.Has("sig") && params.Has("sv") || params.Has("X-Goog-Signature") || params.Has("GoogleAccessId")) {
		return foreign("the URL", u.here)
	}
	return nil
}

func (u *Use) expect(shape *regexp.Regexp, value string) {
	if shape.MatchString(value) {
		u.expected = append(u.expected, value)
	}
}
