package sign

import (
	"cmp"
	"crypto/hmac"
	"encoding/base64"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// Azure is a request's Shared Key signature.
type Azure struct {
	Account string

	scheme, signature string
	reading           azureReading
}

// An azureReading is one form of the string to sign. Tables have their own,
// which an emulator's host name does not tell, and older clients sort headers
// by their bytes. Verify finds the one that fits and Sign keeps to it.
type azureReading struct{ table, bytewise bool }

// ParseAzure returns nil for a request without a Shared Key signature.
func ParseAzure(r *request.Request) *Azure {
	scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if scheme != "SharedKey" && scheme != "SharedKeyLite" || len(r.Header["Authorization"]) > 1 {
		return nil
	}
	account, signature, _ := strings.Cut(rest, ":")
	return &Azure{Account: account, scheme: scheme, signature: signature}
}

// Verify checks the signature against a decoded key.
func (a *Azure) Verify(r *request.Request, key []byte) error {
	for _, a.reading = range []azureReading{{}, {table: true}, {bytewise: true}} {
		if hmac.Equal([]byte(a.signature), []byte(a.compute(r, key))) {
			return nil
		}
	}
	return ErrMismatch
}

// Sign replaces the signature of r, which has been verified, and returns it.
func (a *Azure) Sign(r *request.Request, key []byte) string {
	signature := a.compute(r, key)
	r.Header.Set("Authorization", a.scheme+" "+a.Account+":"+signature)
	return signature
}

func (a *Azure) compute(r *request.Request, key []byte) string {
	header := func(name string) string { return strings.Join(headerValues(r, strings.ToLower(name)), ",") }
	lite, date := a.scheme == "SharedKeyLite", header("Date")
	if r.Header["X-Ms-Date"] != nil {
		if date = ""; a.reading.table {
			date = header("X-Ms-Date")
		}
	}
	var lines []string
	switch {
	case a.reading.table && lite:
		lines = []string{date}
	case a.reading.table || lite:
		lines = []string{r.Method, header("Content-MD5"), header("Content-Type"), date}
	default:
		length := header("Content-Length")
		if length == "0" {
			length = ""
		}
		lines = []string{
			r.Method, header("Content-Encoding"), header("Content-Language"), length, header("Content-MD5"),
			header("Content-Type"), date, header("If-Modified-Since"), header("If-Match"), header("If-None-Match"),
			header("If-Unmodified-Since"), header("Range"),
		}
	}
	if !a.reading.table {
		for _, name := range a.headerNames(r) {
			lines = append(lines, name+":"+header(name))
		}
	}
	lines = append(lines, a.resource(r, lite || a.reading.table))
	return base64.StdEncoding.EncodeToString(hmacSHA256(key, strings.Join(lines, "\n")))
}

func (a *Azure) headerNames(r *request.Request) (names []string) {
	for name := range r.Header {
		if strings.HasPrefix(name, "X-Ms-") {
			names = append(names, strings.ToLower(name))
		}
	}
	if slices.Sort(names); !a.reading.bytewise {
		slices.SortStableFunc(names, compareAzure)
	}
	return names
}

// compareAzure orders names as .NET's invariant culture does: punctuation
// before digits before letters, with hyphens and apostrophes only breaking ties.
func compareAzure(x, y string) int {
	const order = "!#$%&*.^_`|~+0123456789abcdefghijklmnopqrstuvwxyz"
	weights := func(name string) (first, second []int) {
		for _, c := range name {
			if w := strings.IndexRune(order, c); w >= 0 {
				first = append(first, w)
			}
			second = append(second, strings.IndexRune("'-", c))
		}
		return first, second
	}
	x1, x2 := weights(x)
	y1, y2 := weights(y)
	return cmp.Or(slices.Compare(x1, y1), slices.Compare(x2, y2))
}

func (a *Azure) resource(r *request.Request, short bool) string {
	resource := "/" + a.Account + cmp.Or(r.Path, "/")
	values := map[string][]string{}
	for _, p := range ParseParams(r.Query) {
		if _, raw, _ := strings.Cut(p.raw, "="); p.raw != "" {
			value, err := url.PathUnescape(raw) // a plus stays a plus
			if err != nil {
				value = raw
			}
			values[strings.ToLower(p.Name)] = append(values[strings.ToLower(p.Name)], value)
		}
	}
	if short {
		if comp := values["comp"]; comp != nil {
			resource += "?comp=" + comp[0]
		}
		return resource
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		slices.Sort(values[name])
		resource += "\n" + name + ":" + strings.Join(values[name], ",")
	}
	return resource
}
