package hclfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Reader decodes one block, or the top level of a file.
//
// Its getters never fail: they record the problem and return the default, so
// that decoding goes on and finds the other problems too. Close reports what no
// getter asked for.
type Reader struct {
	// Type and Labels are the block's header. Both are empty for a file.
	Type   string
	Labels []string

	source   *Source
	parent   *Reader
	body     *hclsyntax.Body
	head     hcl.Range
	dir      string
	ctx      *hcl.EvalContext
	attrs    []string // that were asked for
	blocks   []string // likewise
	children []*Reader
	failed   bool
	closed   bool
}

// Source returns the set of files that the block is in.
func (r *Reader) Source() *Source { return r.source }

// Dir returns the absolute path of the folder that holds the block's file.
func (r *Reader) Dir() string { return r.dir }

// Name returns the block's last label.
func (r *Reader) Name() string {
	if len(r.Labels) == 0 {
		return ""
	}
	return r.Labels[len(r.Labels)-1]
}

// At returns the block's place as file:line.
func (r *Reader) At() string { return fmt.Sprintf("%s:%d", r.head.Filename, r.head.Start.Line) }

// Range returns the range of an attribute's value, or of the block's header if
// there is no such attribute.
func (r *Reader) Range(name string) hcl.Range {
	if a := r.body.Attributes[name]; a != nil {
		return a.Expr.Range()
	}
	return r.head
}

// SetContext sets the variables and functions for this block and those in it.
func (r *Reader) SetContext(ctx *hcl.EvalContext) { r.ctx = ctx }

// Context returns the variables and functions in scope. It is never nil.
func (r *Reader) Context() *hcl.EvalContext {
	for ; r != nil; r = r.parent {
		if r.ctx != nil {
			return r.ctx
		}
	}
	return &hcl.EvalContext{}
}

// Errorf records an error at an attribute, or at the block if name is "".
func (r *Reader) Errorf(name, format string, args ...any) { r.ErrorAt(r.Range(name), format, args...) }

// ErrorAt records an error at a range in the block.
func (r *Reader) ErrorAt(at hcl.Range, format string, args ...any) {
	r.Add(hcl.Diagnostics{{Severity: hcl.DiagError, Summary: fmt.Sprintf(format, args...), Subject: &at}})
}

// Warnf records a warning at an attribute, or at the block if name is "".
func (r *Reader) Warnf(name string, code Code, format string, args ...any) {
	r.source.Warnf(r.Range(name), code, format, args...)
}

// Add records diagnostics, and reports whether they were free of errors.
func (r *Reader) Add(diags hcl.Diagnostics) bool {
	r.source.Add(diags...)
	for up := r; up != nil && diags.HasErrors(); up = up.parent {
		up.failed = true
	}
	return !diags.HasErrors()
}

// Failed reports whether an error was recorded in this block.
func (r *Reader) Failed() bool { return r.failed }

// Conceal keeps an attribute's value out of source excerpts.
func (r *Reader) Conceal(name string) {
	if r.Has(name) {
		r.source.concealed = append(r.source.concealed, r.Range(name))
	}
}

// Has reports whether the attribute is set.
func (r *Reader) Has(name string) bool { return r.Expr(name) != nil }

// Require records an error for each attribute that is not set, and reports
// whether all are.
func (r *Reader) Require(names ...string) bool {
	all := true
	for _, name := range names {
		if !r.Has(name) {
			r.Errorf("", "%s needs %q", r.what(), name)
			all = false
		}
	}
	return all
}

// Names returns the names of all the attributes, sorted.
func (r *Reader) Names() []string { return slices.Sorted(maps.Keys(r.body.Attributes)) }

// Expr returns an attribute unevaluated, or nil if it is not set.
func (r *Reader) Expr(name string) hcl.Expression {
	r.attrs = append(r.attrs, name)
	if a := r.body.Attributes[name]; a != nil {
		return a.Expr
	}
	return nil
}

// Walk visits every attribute of the block and of those in it, in an order that does not
// depend on the attributes' own. A nested one's name begins with its block's header.
func (r *Reader) Walk(visit func(name string, e hcl.Expression)) { walk(r.body, "", visit) }

func walk(body *hclsyntax.Body, prefix string, visit func(string, hcl.Expression)) {
	for _, name := range slices.Sorted(maps.Keys(body.Attributes)) {
		visit(prefix+name, body.Attributes[name].Expr)
	}
	for _, b := range body.Blocks {
		walk(b.Body, fmt.Sprintf("%s%s%q.", prefix, b.Type, b.Labels), visit)
	}
}

// Value evaluates an attribute. It returns false if it is not set or is wrong.
func (r *Reader) Value(name string) (cty.Value, bool) {
	expr := r.Expr(name)
	if expr == nil {
		return cty.NilVal, false
	}
	v, diags := expr.Value(r.Context())
	if !r.Add(diags) {
		return cty.NilVal, false
	}
	if !v.IsWhollyKnown() {
		// It rests on a local whose own error has been recorded.
		if !r.source.diags.HasErrors() {
			r.Errorf(name, "%s cannot be worked out when the file is read", name)
		}
		r.failed = true
		return cty.NilVal, false
	}
	if v.IsNull() {
		r.Errorf(name, "%s cannot be null: leave it out", name)
		return cty.NilVal, false
	}
	return v, true
}

// Blocks returns the nested blocks of a type. labels names the labels that each
// must have, such as "type", "name". Closing r closes them too.
func (r *Reader) Blocks(typ string, labels ...string) (list []*Reader) {
	r.blocks = append(r.blocks, typ)
	for _, b := range r.body.Blocks {
		if b.Type != typ {
			continue
		}
		if len(b.Labels) != len(labels) || slices.Contains(b.Labels, "") {
			form := typ
			for _, l := range labels {
				form += fmt.Sprintf(" %q", strings.ToUpper(l))
			}
			r.ErrorAt(b.DefRange(), "write this block as %s { … }", form)
			continue
		}
		list = append(list, &Reader{Type: typ, Labels: b.Labels, source: r.source, parent: r, body: b.Body, head: b.DefRange(), dir: r.dir})
	}
	r.children = append(r.children, list...)
	return list
}

// Block returns the one nested block of a type that takes no label, or nil.
func (r *Reader) Block(typ string) *Reader {
	list := r.Blocks(typ)
	if len(list) == 0 {
		return nil
	}
	for _, extra := range list[1:] {
		extra.Errorf("", "there is already a %s block, at %s", typ, list[0].At())
		extra.Skip()
	}
	return list[0]
}

// Skip gives up on a block, such as one of an unknown type, so that Close does
// not report all that is in it.
func (r *Reader) Skip() { r.closed = true }

// Close reports each attribute and block that nobody asked for. A second call
// does nothing.
func (r *Reader) Close() {
	if r.closed {
		return
	}
	r.closed = true
	for _, child := range r.children {
		child.Close()
	}
	slices.Sort(r.attrs)
	for name, a := range r.body.Attributes {
		if _, asked := slices.BinarySearch(r.attrs, name); asked {
			continue
		}
		if slices.Contains(r.blocks, name) {
			r.ErrorAt(a.NameRange, "%s is a block: write it without \"=\"", name)
		} else {
			r.ErrorAt(a.NameRange, "unknown attribute %q in %s%s", name, r.what(), Suggest(name, slices.Concat(r.attrs, r.blocks)))
		}
	}
	for _, b := range r.body.Blocks {
		switch {
		case slices.Contains(r.blocks, b.Type):
		case slices.Contains(r.attrs, b.Type):
			r.ErrorAt(b.TypeRange, "%s is an attribute: write %s = …", b.Type, b.Type)
		default:
			r.ErrorAt(b.TypeRange, "unknown block %q in %s%s", b.Type, r.what(), Suggest(b.Type, r.blocks))
		}
	}
}

func (r *Reader) what() string {
	if r.Type == "" {
		return "this file"
	}
	what := r.Type
	for _, l := range r.Labels {
		what += fmt.Sprintf(" %q", l)
	}
	return what
}
