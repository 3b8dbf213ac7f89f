package broker

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

// A template builds the message that an HMAC covers. It is HCL, but HCL does
// not evaluate it: its strings are normalised Unicode, and a body is bytes.
type template func(*request.Request) (string, error)

// templateValues are the attributes of `request`.
var templateValues = map[string]func(*request.Request) string{
	"method":       func(r *request.Request) string { return r.Method },
	"host":         func(r *request.Request) string { return r.Host },
	"path":         func(r *request.Request) string { return r.Path },
	"query_string": func(r *request.Request) string { return r.Query },
	"target":       target,
	"url": func(r *request.Request) string {
		return map[bool]string{false: "http://", true: "https://"}[r.TLS] + r.Authority + target(r)
	},
	"body": bodyText,
}

// templateMaps are those that take a key.
var templateMaps = map[string]func(r *request.Request, key string) []string{
	"headers": func(r *request.Request, key string) []string {
		if strings.EqualFold(key, "host") {
			return []string{r.Authority}
		}
		return r.Header.Values(key)
	},
	"query": func(r *request.Request, key string) []string { return slot{inQuery, key}.values(r) },
	"form": func(r *request.Request, key string) (values []string) {
		for _, p := range sign.ParseParams(bodyText(r)) {
			if p.Name == key {
				values = append(values, p.Value)
			}
		}
		return values
	},
	"json": func(r *request.Request, key string) []string {
		body, _ := r.Body.Buffered()
		return jsonScalars(body, key)
	},
}

var templateFunctions = map[string]func(string) string{
	"sha256": func(s string) string { sum := sha256.Sum256([]byte(s)); return string(sum[:]) },
	"sha512": func(s string) string { sum := sha512.Sum512([]byte(s)); return string(sum[:]) },
	"hex":    func(s string) string { return hex.EncodeToString([]byte(s)) },
	"base64": func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) },
	"lower":  strings.ToLower,
	"upper":  strings.ToUpper,
}

func target(r *request.Request) string {
	if r.Query == "" {
		return r.Path
	}
	return r.Path + "?" + r.Query
}

func bodyText(r *request.Request) string {
	body, _ := r.Body.Buffered()
	return string(body)
}

// templateCompiler records its problems in r.
type templateCompiler struct {
	r        *hclfile.Reader
	usesBody bool
}

func (c *templateCompiler) compile(expr hcl.Expression) template {
	switch e := expr.(type) {
	case *hclsyntax.TemplateWrapExpr:
		return c.compile(e.Wrapped)
	case *hclsyntax.ParenthesesExpr:
		return c.compile(e.Expression)
	case *hclsyntax.LiteralValueExpr:
		if e.Val.Type() == cty.String {
			return func(*request.Request) (string, error) { return e.Val.AsString(), nil }
		}
	case *hclsyntax.TemplateExpr:
		return c.apply(e.Parts, func(parts []string) (string, error) { return strings.Join(parts, ""), nil })
	case *hclsyntax.FunctionCallExpr:
		return c.call(e)
	}
	if traversal, diags := hcl.AbsTraversalForExpr(expr); !diags.HasErrors() && traversal.RootName() == "request" {
		return c.lookup(traversal)
	}
	c.r.ErrorAt(expr.Range(), "a message is made of text, attributes of request, and functions of those")
	return nil
}

func (c *templateCompiler) apply(exprs []hclsyntax.Expression, f func([]string) (string, error)) template {
	var parts []template
	for _, expr := range exprs {
		parts = append(parts, c.compile(expr))
	}
	return func(r *request.Request) (_ string, err error) {
		values := make([]string, len(parts))
		for i, part := range parts {
			if values[i], err = part(r); err != nil {
				return "", err
			}
		}
		return f(values)
	}
}

func (c *templateCompiler) call(e *hclsyntax.FunctionCallExpr) template {
	f := templateFunctions[e.Name]
	switch {
	case e.Name == "field" && len(e.Args) == 2:
		return c.apply(e.Args, func(args []string) (string, error) { return field(args[0], args[1]) })
	case e.Name == "field":
		c.r.ErrorAt(e.Range(), "field takes a value and the name of a field in it")
	case f == nil:
		names := append(slices.Sorted(maps.Keys(templateFunctions)), "field")
		c.r.ErrorAt(e.NameRange, "a message has no function %q%s", e.Name, hclfile.Suggest(e.Name, names))
	case len(e.Args) != 1:
		c.r.ErrorAt(e.Range(), "%s takes one argument", e.Name)
	}
	return c.apply(e.Args, func(args []string) (string, error) { return f(args[0]), nil })
}

// field returns one value of a list such as `t=1700000000,v1=5257a8`.
func field(list, name string) (string, error) {
	var found []string
	for _, pair := range strings.FieldsFunc(list, func(c rune) bool { return c == ',' || c == ';' || c == ' ' }) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			found = append(found, strings.Trim(value, `"`))
		}
	}
	return exactlyOne(found, "the field "+name)
}

func exactlyOne(values []string, what string) (string, error) {
	if len(values) != 1 {
		return "", errors.New("the message needs " + what + " exactly once")
	}
	return values[0], nil
}

func (c *templateCompiler) lookup(traversal hcl.Traversal) template {
	var keys []string
	for _, step := range traversal[1:] {
		if attr, ok := step.(hcl.TraverseAttr); ok {
			keys = append(keys, attr.Name)
		} else if index, ok := step.(hcl.TraverseIndex); ok && index.Key.Type() == cty.String {
			keys = append(keys, index.Key.AsString())
		} else {
			keys = append(keys, "*")
		}
	}
	name := strings.Join(keys[:min(1, len(keys))], "")
	c.usesBody = c.usesBody || name == "body" || name == "form" || name == "json"
	if name == "query" && len(keys) == 1 {
		name = "query_string"
	}
	value, keyed := templateValues[name], templateMaps[name]
	switch {
	case value != nil && len(keys) == 1:
		return func(r *request.Request) (string, error) { return value(r), nil }
	case keyed != nil && (len(keys) == 2 || name == "json" && len(keys) > 2):
		key := strings.Join(keys[1:], ".")
		what := fmt.Sprintf("request.%s[%q]", name, key)
		return func(r *request.Request) (string, error) { return exactlyOne(keyed(r, key), what) }
	case keyed != nil:
		c.r.ErrorAt(traversal.SourceRange(), "request.%s needs one key, as in request.%s[\"name\"]", name, name)
	default:
		names := slices.Concat(slices.Sorted(maps.Keys(templateValues)), slices.Sorted(maps.Keys(templateMaps)))
		c.r.ErrorAt(traversal.SourceRange(), "a message has no request.%s%s", strings.Join(keys, "."), hclfile.Suggest(name, names))
	}
	return nil
}
