package source

import (
	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// Attr returns the reference in an attribute, or nil if it is not set or is
// wrong. A literal is an error, since rule files get shared and committed.
func Attr(r *hclfile.Reader, name string) *Ref { return attr(r, name, false) }

// AttrOrText is Attr for a value that need not be hidden, such as a key's id.
func AttrOrText(r *hclfile.Reader, name string) *Ref { return attr(r, name, true) }

func attr(r *hclfile.Reader, name string, literal bool) *Ref {
	expr := r.Expr(name)
	if expr == nil {
		return nil
	}
	ctx := r.Context().NewChild()
	ctx.Functions = Functions(r.Dir())
	value, diags := expr.Value(ctx)
	switch {
	case !r.Add(diags):
		return nil
	case value.IsNull() || !value.IsKnown():
	case value.Type() == Type:
		return value.EncapsulatedValue().(*Ref)
	case literal && value.Type() == cty.String:
		return Fixed(value.AsString())
	case literal && value.Type() == cty.Number:
		return Fixed(value.AsBigFloat().Text('f', -1))
	}
	r.Conceal(name)
	r.Errorf(name, `%s must say where the secret is: env("NAME"), file("path"), vault("path", "field"), exec("program") or systemd("name")`, name)
	return nil
}
