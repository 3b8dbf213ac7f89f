package sign

import (
	"net/url"
	"slices"
	"strings"
)

// Param is one field of a query or a form.
type Param struct {
	Name, Value string
	raw         string
}

// Params is a query or a form that keeps its order and spelling, so that a
// change to one field leaves the bytes of all others alone.
type Params []Param

// ParseParams never fails: a field that does not decode stands for itself.
func ParseParams(raw string) Params {
	if raw == "" {
		return nil
	}
	var params Params
	for field := range strings.SplitSeq(raw, "&") {
		name, value, _ := strings.Cut(field, "=")
		params = append(params, Param{unescape(name), unescape(value), field})
	}
	return params
}

func unescape(s string) string {
	if plain, err := url.QueryUnescape(s); err == nil {
		return plain
	}
	return s
}

func (p Params) index(name string) int {
	return slices.IndexFunc(p, func(f Param) bool { return f.Name == name })
}

// Has reports whether the field is there.
func (p Params) Has(name string) bool { return p.index(name) >= 0 }

// Get returns the field's first value.
func (p Params) Get(name string) string {
	if i := p.index(name); i >= 0 {
		return p[i].Value
	}
	return ""
}

// Count returns how often the field is given.
func (p Params) Count(name string) (n int) {
	for _, f := range p {
		if f.Name == name {
			n++
		}
	}
	return n
}

// Set changes the field's value.
func (f *Param) Set(value string) {
	if value != f.Value {
		f.Value, f.raw = value, escape(f.Name, false)+"="+escape(value, false)
	}
}

// With changes the field in place, or appends it.
func (p Params) With(name, value string) Params {
	if i := p.index(name); i >= 0 {
		p[i].Set(value)
		return p
	}
	return append(p, Param{name, value, escape(name, false) + "=" + escape(value, false)})
}

// Without removes the field in place.
func (p Params) Without(name string) Params {
	return slices.DeleteFunc(p, func(f Param) bool { return f.Name == name })
}

func (p Params) String() string {
	fields := make([]string, len(p))
	for i, f := range p {
		fields[i] = f.raw
	}
	return strings.Join(fields, "&")
}

// escape percent-encodes all but RFC 3986's unreserved characters.
func escape(s string, keepSlash bool) string {
	s = strings.ReplaceAll(url.QueryEscape(s), "+", "%20")
	if keepSlash {
		s = strings.ReplaceAll(s, "%2F", "/")
	}
	return s
}
