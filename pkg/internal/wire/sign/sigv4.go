package sign

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// A reading is one way to make a request canonical. AWS has more than one, and
// a request does not say which its client took, so Verify finds the one that
// fits and Sign keeps to it. If the service reads the request otherwise it
// refuses it, as it would have without Weir.
type reading struct {
	path pathRule
	// lateToken: the session token joined the query after it was signed.
	lateToken bool
}

type pathRule int

const (
	normalisedTwice pathRule = iota // most services
	encodedOnce                     // S3
	verbatim                        // S3 clients that sign the path as they send it
	encodedTwice
)

func (a *AWS) readings() []reading {
	all := []reading{{path: normalisedTwice}, {path: encodedOnce}, {path: encodedTwice}}
	if a.S3() {
		all = []reading{{path: encodedOnce}, {path: verbatim}}
	}
	if a.Presigned && a.Token != "" {
		all = append(all, reading{path: all[0].path, lateToken: true})
	}
	return all
}

// Verify checks the signature against key. payload is what Payload returned,
// or else the body's hash. The chain that it returns verifies signed chunks.
func (a *AWS) Verify(r *request.Request, key AWSKey, payload string) (*Chain, error) {
	chain, err := a.chain(key)
	if err != nil {
		return nil, err
	}
	for _, a.reading = range a.readings() {
		if chain.verify("", a.Signature, hashHex(a.canonical(r, payload))) {
			return chain, nil
		}
	}
	return nil, ErrMismatch
}

// Sign replaces the signature of r, which has been verified, with one by key,
// and takes a's Time and Expires as they now are. The chain that it returns
// signs chunks.
func (a AWS) Sign(r *request.Request, key AWSKey, payload string) (*Chain, error) {
	chain, err := a.chain(key)
	if err != nil {
		return nil, err
	}
	a.headers = slices.DeleteFunc(slices.Clone(a.headers), func(name string) bool { return !forwarded(r, name) })
	if a.Presigned {
		return chain, a.signQuery(r, key, payload, chain)
	}
	a.setHeader(r, amzDate, chain.time)
	a.setHeader(r, amzToken, key.Token)
	signature, err := chain.sign("", hashHex(a.canonical(r, payload)))
	r.Header.Set("Authorization", a.algorithm+" Credential="+key.ID+"/"+chain.scope+
		", SignedHeaders="+strings.Join(a.headers, ";")+", Signature="+signature)
	return chain, err
}

// setHeader changes a header. One that the client did not send is signed too.
func (a *AWS) setHeader(r *request.Request, name, value string) {
	i, signed := slices.BinarySearch(a.headers, strings.ToLower(name))
	if value == "" {
		if delete(r.Header, name); signed {
			a.headers = slices.Delete(a.headers, i, i+1)
		}
		return
	}
	if r.Header[name] == nil && !signed {
		a.headers = slices.Insert(a.headers, i, strings.ToLower(name))
	}
	r.Header.Set(name, value)
}

func (a *AWS) signQuery(r *request.Request, key AWSKey, payload string, chain *Chain) error {
	q := ParseParams(r.Query).With("X-Amz-Credential", key.ID+"/"+chain.scope).
		With(amzDate, chain.time).With("X-Amz-SignedHeaders", strings.Join(a.headers, ";"))
	if a.Expires > 0 {
		q = q.With("X-Amz-Expires", strconv.Itoa(int(a.Expires/time.Second)))
	}
	if key.Token == "" {
		q = q.Without(amzToken)
	} else {
		q = q.With(amzToken, key.Token)
	}
	r.Query = q.String()
	signature, err := chain.sign("", hashHex(a.canonical(r, payload)))
	r.Query = q.With("X-Amz-Signature", signature).String()
	return err
}

// forwarded reports whether a header is sure to reach the origin as it is. One
// that belongs to a single hop cannot stay signed.
func forwarded(r *request.Request, name string) bool {
	switch name {
	case "connection", "expect", "keep-alive", "te", "trailer", "transfer-encoding":
		return false
	case "content-length":
		return r.Body.Len() > 0 || r.Body.Len() == 0 && (r.Method == http.MethodPut || r.Method == http.MethodPost)
	}
	return true
}

func (a *AWS) canonical(r *request.Request, payload string) string {
	var b strings.Builder
	b.Grow(512)
	b.WriteString(r.Method + "\n" + canonicalPath(r.Path, a.reading.path) + "\n" + a.canonicalQuery(r.Query) + "\n")
	for _, name := range a.headers {
		b.WriteString(name)
		b.WriteByte(':')
		for i, value := range headerValues(r, name) {
			if i > 0 {
				b.WriteByte(',')
			}
			b.WriteString(strings.Join(strings.FieldsFunc(value, func(c rune) bool { return c == ' ' || c == '\t' }), " "))
		}
		b.WriteByte('\n')
	}
	b.WriteString("\n" + strings.Join(a.headers, ";") + "\n" + payload)
	return b.String()
}

// headerValues also knows the headers that an HTTP server takes for itself.
func headerValues(r *request.Request, name string) []string {
	if values := r.Header.Values(name); values != nil {
		return values
	}
	switch name {
	case "host":
		return []string{r.Authority}
	case "content-length":
		if r.Body.Len() >= 0 {
			return []string{strconv.FormatInt(r.Body.Len(), 10)}
		}
	case "transfer-encoding":
		return []string{"chunked"}
	case "expect":
		return []string{"100-continue"}
	}
	return nil
}

func canonicalPath(raw string, rule pathRule) string {
	raw = cmp.Or(raw, "/")
	switch rule {
	case verbatim:
		return raw
	case encodedOnce:
		if plain, err := url.PathUnescape(raw); err == nil {
			raw = plain
		}
	case normalisedTwice:
		clean := path.Clean(raw)
		if clean != "/" && strings.HasSuffix(raw, "/") {
			clean += "/"
		}
		raw = clean
	}
	return escape(raw, true)
}

func (a *AWS) canonicalQuery(raw string) string {
	var pairs [][2]string
	for _, f := range ParseParams(raw) {
		unsigned := a.Presigned && (f.Name == "X-Amz-Signature" || a.reading.lateToken && f.Name == amzToken)
		if f.raw != "" && !unsigned {
			pairs = append(pairs, [2]string{escape(f.Name, false), escape(f.Value, false)})
		}
	}
	slices.SortFunc(pairs, func(x, y [2]string) int { return slices.Compare(x[:], y[:]) })
	fields := make([]string, len(pairs))
	for i, pair := range pairs {
		fields[i] = pair[0] + "=" + pair[1]
	}
	return strings.Join(fields, "&")
}

func hashHex[T string | []byte](data T) string {
	sum := sha256.Sum256([]byte(data))
	return hex.EncodeToString(sum[:])
}
