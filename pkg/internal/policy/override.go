package policy

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
	"github.com/weirproject/weir/pkg/internal/wire/media"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// maxMethods is the most methods that one request may name.
const maxMethods = 4

// methods returns the methods that a server might act on, the real one first.
// Many frameworks let a header or a field replace it.
func (f *facts) methods() []string {
	r := f.query.HTTP
	methods := []string{r.Method}
	add := func(list string) {
		for method := range strings.SplitSeq(list, ",") {
			if method = strings.ToUpper(strings.TrimSpace(method)); method != "" && len(methods) <= maxMethods && !slices.Contains(methods, method) {
				methods = append(methods, method)
			}
		}
	}
	add(r.Method)
	for key, values := range r.Header {
		if overrides(key) {
			add(strings.Join(values, ","))
		}
	}
	overridesIn(r.Query, add)
	if r.Method == http.MethodPost && r.Body.Len() != 0 {
		overridesInBody(r, add)
	}
	slices.Sort(methods[1:])
	return methods
}

// overrides reports whether a header or a field can replace the method.
func overrides(name string) bool {
	if len(name) < len("_method") || len(name) > 32 || !strings.ContainsRune("Xx_.$ [", rune(name[0])) {
		return false
	}
	switch strings.ReplaceAll(strings.ToLower(plainParameter(name)), "-", "_") {
	case "x_http_method_override", "x_http_method", "x_method_override", "_method", "$httpmethod":
		return true
	}
	return false
}

func overridesIn(encoded string, add func(string)) {
	for key, value := range parameterPairs(encoded) {
		if overrides(key) {
			add(unescaped(value))
		}
	}
}

// overridesInBody looks into a form, and into any other body that is judged
// whole anyway. Waiting for more would stall streams that are not forms.
func overridesInBody(r *request.Request, add func(string)) {
	header := strings.Join(r.Header["Content-Type"], ",")
	typ := strings.ToLower(header)
	isForm := strings.Contains(typ, formType)
	if n := r.Body.Len(); !isForm && (n < 0 || n > request.WholeLimit) {
		return
	}
	peek := func() []byte {
		head, _, _ := r.Body.Peek(request.PeekLimit)
		return head
	}
	switch {
	case isForm || typ == "": // Rack takes a POST without a type for a form
		overridesIn(string(peek()), add)
	case strings.HasPrefix(typ, "multipart/"):
		_, params, _ := mime.ParseMediaType(header)
		parts := multipart.NewReader(bytes.NewReader(peek()), params["boundary"])
		for part, err := parts.NextPart(); err == nil; part, err = parts.NextPart() {
			if overrides(part.FormName()) {
				value, _ := io.ReadAll(io.LimitReader(part, 64))
				add(string(value))
			}
		}
	case media.MayBeJSON(typ):
		// Most bodies need no parsing: they have the key neither plain nor escaped.
		body := peek()
		if !slices.ContainsFunc([]string{`_method"`, `\u005`, `\u006`, `\u007`}, func(s string) bool { return bytes.Contains(body, []byte(s)) }) {
			return
		}
		if o, ok := jsonvalue.Parse(body).(*expr.Object); ok {
			for key, value := range o.All() {
				if method, ok := value.(string); ok && key == "_method" {
					add(method)
				}
			}
		}
	}
}
