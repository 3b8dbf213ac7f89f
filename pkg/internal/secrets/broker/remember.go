package broker

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
	"github.com/weirproject/weir/pkg/internal/wire/media"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

const (
	// maxTokenReply is the largest reply in which a token is noticed although
	// no rule declares it.
	maxTokenReply = 16 << 10
	// minToken is the length below which inspection takes nothing for a secret.
	minToken = 16
)

// remember notes what a host hands the sandbox to be sent back: cookies, the
// query of a redirect, and the tokens of a small JSON reply.
func (u *Use) remember(resp *http.Response) error {
	for _, line := range resp.Header["Set-Cookie"] {
		if err := u.rememberCookie(line); err != nil {
			return refusal.New(api.ReasonUpstream, "Weir cannot store the host's cookie: %v", err)
		}
	}
	seen := &u.wallet.lineage.seen
	u.rememberLink(resp.Header.Get("Location"))
	if resp.StatusCode/100 == 2 && resp.Body != nil && resp.ContentLength != 0 && resp.ContentLength <= maxTokenReply &&
		media.IsJSON(mediaType(resp.Header)) && (u.request.Method == http.MethodPost || soundsLikeLogin(u.request.Path)) {
		resp.Body = &tap{
			ReadCloser: resp.Body, length: resp.ContentLength, encoding: strings.Join(resp.Header["Content-Encoding"], ","),
			request: u.request.Body, found: func(token string) { seen.add(u.request.Host, token) },
		}
	}
	return nil
}

// rememberLink notes the query of a URL that the sandbox is sent to.
func (u *Use) rememberLink(link string) {
	if !strings.Contains(link, "?") {
		return
	}
	if target, err := url.Parse(link); err == nil {
		for _, p := range sign.ParseParams(target.RawQuery) {
			if len(p.Value) >= minToken {
				u.wallet.lineage.seen.add(cmp.Or(strings.ToLower(target.Hostname()), u.request.Host), p.Value)
			}
		}
	}
}

func soundsLikeLogin(path string) bool {
	return slices.ContainsFunc([]string{"token", "auth", "login", "session", "key"}, func(word string) bool {
		return strings.Contains(path, word)
	})
}

func (u *Use) rememberCookie(line string) error {
	pair, attributes, _ := strings.Cut(line, ";")
	name, value, _ := strings.Cut(pair, "=")
	name, value = strings.TrimSpace(name), strings.Trim(value, ` "`)
	scope := u.request.Host
	// Only the attributes are parsed: net/http refuses values that clients send back, such as JSON.
	if cookie, err := http.ParseSetCookie("name=;" + attributes); err == nil {
		domain := strings.ToLower(strings.TrimPrefix(cookie.Domain, "."))
		if suffix, _ := publicsuffix.PublicSuffix(domain); suffix != domain && strings.HasSuffix("."+u.request.Host, "."+domain) {
			scope = "." + domain
		}
	}
	l := u.wallet.lineage
	if len(value) >= minToken {
		l.seen.add(scope, value)
	}
	if value != "" && slices.Contains(u.wallet.slots, slot{inCookie, name}) {
		return l.accept(scope, value)
	}
	return nil
}

// hasCookie reports whether the request's host, or a domain above it, set value.
func (u *Use) hasCookie(j *jar, value string) bool {
	if j.has(u.request.Host, value) {
		return true
	}
	for domain, more := u.request.Host, true; more; _, domain, more = strings.Cut(domain, ".") {
		if j.has("."+domain, value) {
			return true
		}
	}
	return false
}

// returning reports whether text is, or is within, a value that came from the
// host. Only a match by inspection gets here, so most requests never pay for it.
func (u *Use) returning(text string) bool {
	r, l := u.request, u.wallet.lineage
	candidates := []string{text}
	for name, values := range r.Header {
		for _, value := range values {
			if name == "Cookie" || defaultHeaders[name] {
				candidates = append(candidates, words(value)...)
			}
			if name == "Cookie" {
				for pair := range strings.SplitSeq(value, ";") {
					_, cookie, _ := strings.Cut(pair, "=")
					candidates = append(candidates, strings.Trim(cookie, ` "`))
				}
			}
		}
	}
	for _, p := range sign.ParseParams(r.Query) {
		candidates = append(candidates, p.Value)
	}
	return slices.ContainsFunc(candidates, func(value string) bool {
		if plain, _ := url.PathUnescape(value); !strings.Contains(value, text) && !strings.Contains(plain, text) {
			return false
		}
		return u.hasCookie(&l.seen, value) || u.hasCookie(&l.accepted, value) ||
			slices.ContainsFunc(u.here, func(h *Holding) bool { return l.accepted.has(h.common.id(), value) })
	})
}

// A tap finds the tokens in a JSON reply as it passes, before its last bytes do.
type tap struct {
	io.ReadCloser
	// request has the quota.
	request  *request.Body
	length   int64
	encoding string
	found    func(string)
	seen     []byte
	done     bool
}

func (t *tap) Read(p []byte) (int, error) {
	n, err := t.ReadCloser.Read(p)
	if t.done = t.done || len(t.seen)+n > maxTokenReply; t.done {
		return n, err
	}
	t.seen = append(t.seen, p[:n]...)
	if errors.Is(err, io.EOF) || int64(len(t.seen)) == t.length {
		t.done = true
		t.search()
	}
	return n, err
}

var tokenKeys = []string{"token", "key", "secret", "jwt"}

func (t *tap) search() {
	var doc []byte
	stack, err := coding.Parse(t.encoding)
	if err == nil {
		doc, err = stack.Decode(t.seen, 4*maxTokenReply, t.request.Memory())
	}
	if err != nil {
		return
	}
	doc = bytes.TrimSpace(doc)
	folded := bytes.ToLower(doc)
	if !slices.ContainsFunc(tokenKeys, func(key string) bool { return bytes.Contains(folded, []byte(key+`"`)) }) {
		return
	}
	editJSON(doc, func(path []string, value string) string {
		if len(path) > 0 && len(value) >= minToken {
			key := strings.ToLower(path[len(path)-1])
			if slices.ContainsFunc(tokenKeys, func(suffix string) bool { return strings.HasSuffix(key, suffix) }) {
				t.found(value)
			}
		}
		return value
	})
}
