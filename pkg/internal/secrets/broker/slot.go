package broker

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/wire/media"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

// A slot is a place in a request where a credential goes.
type slot struct{ kind, name string }

const (
	inHeader    = "header"
	inQuery     = "query"
	inCookie    = "cookie"
	inForm      = "form"
	inJSON      = "json"
	inPath      = "path"
	inWebSocket = "websocket"
)

var authorization = slot{inHeader, "Authorization"}

// defaultHeaders are the slots of every credential: headers that services
// read a key from, and do not store.
var defaultHeaders = map[string]bool{
	"Authorization": true, "Api-Key": true, "Api-Token": true, "Apikey": true, "Cb-Access-Key": true,
	"Cb-Access-Passphrase": true, "Circle-Token": true, "Dd-Api-Key": true, "Dd-Application-Key": true,
	"Fastly-Key": true, "Ocp-Apim-Subscription-Key": true, "Private-Token": true, "X-Access-Token": true,
	"X-Algolia-Api-Key": true, "X-Api-Key": true, "X-Api-Token": true, "X-Apikey": true, "X-Auth-Key": true,
	"X-Auth-Token": true, "X-Figma-Token": true, "X-Goog-Api-Key": true, "X-Honeycomb-Team": true,
	"X-Jfrog-Art-Api": true, "X-Mbx-Apikey": true, "X-Nuget-Apikey": true, "X-Postmark-Server-Token": true,
	"X-Rapidapi-Key": true, "X-Shopify-Access-Token": true, "X-Subscription-Token": true, "X-Vault-Token": true,
	"Xi-Api-Key": true,
}

func parseSlot(text string) (slot, error) {
	kinds := []string{inHeader, inQuery, inCookie, inForm, inJSON, inPath, inWebSocket}
	kind, name, _ := strings.Cut(text, ":")
	s := slot{strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(name)}
	switch {
	case !slices.Contains(kinds, s.kind):
		return s, fmt.Errorf("%q is not a kind of slot%s", kind, hclfile.Suggest(kind, kinds))
	case s.kind == inPath && s.name != "":
		return s, fmt.Errorf("the slot \"path\" takes no name")
	case s.name == "" && s.kind != inPath && s.kind != inWebSocket:
		return s, fmt.Errorf("the slot needs a name, as in \"%s:key\"", s.kind)
	case s.kind == inHeader && !httpguts.ValidHeaderFieldName(s.name):
		return s, fmt.Errorf("%q is not the name of a header", s.name)
	case s.kind == inHeader:
		s.name = http.CanonicalHeaderKey(s.name)
	}
	return s, nil
}

func (s slot) String() string { return strings.TrimSuffix(s.kind+":"+s.name, ":") }

func (s slot) isDefault() bool { return s.kind == inHeader && defaultHeaders[s.name] }

// fitsBody reports whether s is in the body, and the body is of its type.
func (s slot) fitsBody(r *request.Request) bool {
	if s.kind != inForm && s.kind != inJSON || r.Body.Len() == 0 {
		return false
	}
	if s.kind == inForm {
		return mediaType(r.Header) == formType
	}
	return media.IsJSON(mediaType(r.Header))
}

// values returns what the slot holds, decoded. The caller has peeked at the
// body if the slot is in it.
func (s slot) values(r *request.Request) (values []string) {
	s.edit(r, func(value string) string {
		values = append(values, value)
		return value
	})
	return values
}

// edit replaces each of the slot's values with what change makes of it. It
// writes to r only where a value changes.
func (s slot) edit(r *request.Request, change func(string) string) {
	switch s.kind {
	case inHeader:
		editHeader(r.Header, s.name, func(value string) string { return editBasic(value, change) })
	case inCookie:
		editHeader(r.Header, "Cookie", func(line string) string { return editCookie(line, s.name, change) })
	case inQuery:
		if query, changed := editParams(r.Query, s.name, change); changed {
			r.Query = query
		}
	case inPath:
		if path, changed := editPath(r.Path, change); changed {
			r.Path = path
		}
	case inForm, inJSON:
		body, whole := r.Body.Buffered()
		if !whole || !s.fitsBody(r) {
			return
		}
		if s.kind == inJSON {
			if edited, changed := editJSON(body, matching([]string{s.name}, change)); changed {
				setBody(r, edited)
			}
		} else if form, changed := editParams(string(body), s.name, change); changed {
			setBody(r, []byte(form))
		}
	}
}

func editHeader(h http.Header, name string, change func(string) string) {
	for i, value := range h[name] {
		if edited := change(value); edited != value {
			h[name] = slices.Clone(h[name]) // the judged request may share it
			h[name][i] = edited
		}
	}
}

// editBasic looks inside Basic authentication, where the value is user:password.
func editBasic(value string, change func(string) string) string {
	if len(value) < 6 || !strings.EqualFold(value[:6], "Basic ") {
		return change(value)
	}
	plain, err := base64.RawStdEncoding.DecodeString(strings.Trim(value[6:], " ="))
	if err != nil || !slices.Contains(plain, ':') && !isText(plain) {
		return change(value)
	}
	if edited := change(string(plain)); edited != string(plain) {
		return value[:6] + base64.StdEncoding.EncodeToString([]byte(edited))
	}
	return value
}

func isText(b []byte) bool {
	return !slices.ContainsFunc(b, func(c byte) bool { return c < ' ' || c > '~' })
}

func editCookie(line, name string, change func(string) string) string {
	pairs := strings.Split(line, ";")
	for i, pair := range pairs {
		if key, value, ok := strings.Cut(pair, "="); ok && strings.TrimSpace(key) == name {
			pairs[i] = key + "=" + change(value)
		}
	}
	return strings.Join(pairs, ";")
}

func editParams(raw, name string, change func(string) string) (edited string, changed bool) {
	params := sign.ParseParams(raw)
	for i, p := range params {
		if p.Name != name {
			continue
		}
		if value := change(p.Value); value != p.Value {
			params[i].Set(value)
			changed = true
		}
	}
	if !changed {
		return raw, false
	}
	return params.String(), true
}

// editPath takes each segment for a value.
func editPath(raw string, change func(string) string) (edited string, changed bool) {
	segments := strings.Split(raw, "/")
	for i, segment := range segments {
		plain, err := url.PathUnescape(segment)
		if err != nil {
			continue
		}
		if value := change(plain); value != plain {
			segments[i], changed = url.PathEscape(value), true
		}
	}
	return strings.Join(segments, "/"), changed
}
