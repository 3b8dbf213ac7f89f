package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"mime"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
	"github.com/weirproject/weir/pkg/internal/wire/media"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	// MaxFields is the most fields in a query or a form that can be read.
	MaxFields = 10_000

	formType = "application/x-www-form-urlencoded"
)

// requestParts reads the fields of `request` that take work.
var requestParts = map[string]func(*facts) expr.Value{
	"query":   (*facts).queryString,
	"headers": (*facts).headers,
	"json":    (*facts).json,
	"form":    (*facts).form,
	"size":    (*facts).size,
	"body": func(f *facts) expr.Value {
		if body, ok := f.decodedBody(); ok {
			return string(body)
		}
		return expr.Unknown
	},
}

func (f *facts) headers() expr.Value {
	// CGI and its heirs read X_Role as X-Role.
	o := &expr.Object{Canonical: strings.ToLower, Alias: func(key, name string) bool {
		return strings.ReplaceAll(key, "_", "-") == strings.ReplaceAll(name, "_", "-")
	}}
	r := f.query.HTTP
	o.Add("host", r.Authority)
	for _, key := range slices.Sorted(maps.Keys(r.Header)) {
		if values := r.Header[key]; len(values) == 1 {
			o.Add(strings.ToLower(key), values[0])
		} else if len(values) > 1 {
			o.Add(strings.ToLower(key), expr.Unknown)
		}
	}
	return o
}

func (f *facts) size() expr.Value {
	body := f.query.HTTP.Body
	if body.Len() >= 0 {
		return expr.Int(body.Len())
	}
	if head, whole, _ := body.Peek(request.PeekLimit); whole {
		return expr.Int(int64(len(head)))
	}
	return expr.Unknown
}

func (f *facts) rawBody(limit int) ([]byte, bool) {
	body, err := f.query.HTTP.Body.Whole(limit)
	if errors.Is(err, request.ErrTooLarge) {
		f.exceeds(limit)
	}
	return body, err == nil
}

func (f *facts) exceeds(limit int) {
	f.tooLarge = fmt.Sprintf("the body is larger than the %d MiB that a condition can read", limit>>20)
}

// whyUnknown says why a condition could not be settled.
func (f *facts) whyUnknown() string { return cmp.Or(f.tooLarge, unreadable) }

func (f *facts) parseJSON(doc []byte, without ...string) expr.Value {
	value := jsonvalue.ParseWithout(doc, without)
	if value == expr.Unknown && utf8.Valid(doc) && json.Valid(doc) {
		f.tooLarge = fmt.Sprintf("the body has more than the %d values or %d levels of JSON that a condition can read", jsonvalue.MaxValues, jsonvalue.MaxDepth)
	}
	return value
}

func (f *facts) encoded() bool { return coding.Names(f.query.HTTP.Header["Content-Encoding"]) != nil }

// decodedBody returns the whole body without its Content-Encoding, unless it
// could be read in two ways.
func (f *facts) decodedBody() ([]byte, bool) { return f.bodyUpTo(request.PeekLimit) }

func (f *facts) bodyUpTo(limit int) ([]byte, bool) {
	body, ok := f.rawBody(limit)
	if !ok || len(body) == 0 {
		return body, ok
	}
	r := f.query.HTTP
	codings, err := coding.Of(r.Header)
	if err == nil {
		body, err = codings.Strict().Decode(body, limit, r.Body.Memory())
	}
	if err == nil {
		err = r.Body.Memory().Take(jsonvalue.Size(body)) // whoever asks for the body parses or copies it
	}
	r.Body.NoteRefusal(err)
	if errors.Is(err, coding.ErrTooLarge) {
		f.exceeds(limit)
	}
	return body, err == nil
}

// mediaType returns the body's type, or "" if it is in doubt or not in UTF-8.
func (f *facts) mediaType() string {
	values := f.query.HTTP.Header["Content-Type"]
	if len(values) != 1 {
		return ""
	}
	typ, params, err := mime.ParseMediaType(values[0])
	if err != nil || !slices.Contains([]string{"", "utf-8", "utf8", "us-ascii"}, strings.ToLower(params["charset"])) {
		return ""
	}
	return typ
}

func (f *facts) json() expr.Value {
	if f.query.HTTP.Body.Len() == 0 {
		return nil
	}
	if !media.IsJSON(f.mediaType()) {
		return expr.Unknown
	}
	body, ok := f.decodedBody()
	switch {
	case !ok:
		return expr.Unknown
	case len(body) == 0:
		return nil
	}
	return f.parseJSON(body)
}

// formBody returns the body as a form. One that is compressed is unreadable,
// since a gzip header can hold fields for a server that ignores the encoding.
func (f *facts) formBody() (string, bool) {
	if f.query.HTTP.Body.Len() == 0 {
		return "", true
	}
	if f.mediaType() != formType || f.encoded() {
		return "", false
	}
	body, ok := f.rawBody(request.PeekLimit)
	return string(body), ok
}

// Most servers pour the query and the form into one set of parameters, so a
// field of either is in doubt when the other has it too, or alone.

func (f *facts) form() expr.Value {
	body, ok := f.formBody()
	if !ok {
		return expr.Unknown
	}
	return parameters(body, f.query.HTTP.Query)
}

func (f *facts) queryString() expr.Value {
	if f.mediaType() != formType {
		return parameters(f.query.HTTP.Query, "")
	}
	body, ok := f.formBody()
	if !ok {
		return expr.Unknown
	}
	return parameters(f.query.HTTP.Query, body)
}

// parameters parses URL-encoded fields. Those that rival names are Unknown.
func parameters(encoded, rival string) expr.Value {
	if strings.Count(encoded, "&")+strings.Count(encoded, ";") >= MaxFields {
		return expr.Unknown
	}
	o := &expr.Object{Alias: sameParameter}
	for pair := range strings.SplitSeq(encoded, "&") {
		if pair == "" {
			continue
		}
		key, value, _ := strings.Cut(pair, "=")
		key, err := url.QueryUnescape(key)
		if err != nil {
			return expr.Unknown
		}
		if value, err = url.QueryUnescape(value); err == nil && !strings.Contains(pair, ";") {
			o.Add(key, value)
			continue
		}
		// Older servers also divide fields at a semicolon.
		for key := range parameterPairs(pair) {
			o.Add(key, expr.Unknown)
		}
	}
	n := 0
	for key := range parameterPairs(rival) {
		if n++; n > MaxFields {
			return expr.Unknown
		}
		o.AddRival(key)
	}
	return o
}

// parameterPairs yields every field that a lenient server could find, with its value still escaped.
func parameterPairs(encoded string) func(func(key, value string) bool) {
	return func(yield func(key, value string) bool) {
		for pair := range strings.FieldsFuncSeq(encoded, func(r rune) bool { return r == '&' || r == ';' }) {
			if key, value, _ := strings.Cut(pair, "="); !yield(unescaped(key), value) {
				return
			}
		}
	}
}

func unescaped(s string) string {
	if plain, err := url.QueryUnescape(s); err == nil {
		return plain
	}
	return s
}

// sameParameter reports whether some server takes key for name: in another
// letter case, as amount[] or [amount], or with PHP's changes to dots and spaces.
func sameParameter(key, name string) bool {
	key, name = plainParameter(key), plainParameter(name)
	return strings.EqualFold(key, name) || len(key) > len(name) && strings.EqualFold(key[:len(name)], name) && key[len(name)] == '['
}

func plainParameter(key string) string {
	key, _, _ = strings.Cut(strings.TrimLeft(key, " ["), "\x00")
	return strings.Map(func(r rune) rune {
		switch r {
		case '.', ' ':
			return '_'
		case ']':
			return -1
		}
		return r
	}, key)
}
