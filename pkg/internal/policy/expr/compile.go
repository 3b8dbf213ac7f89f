package expr

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

// MaxSteps bounds the work of one evaluation, which loops over the guest's
// lists. Past it the result is Unknown.
const MaxSteps = 2_000_000

// Type is what is known of a value when an expression is compiled.
type Type string

// The types.
const (
	Any        Type = ""
	TypeBool   Type = "true or false"
	TypeString Type = "a string"
	TypeNumber Type = "a number"
	TypeList   Type = "a list"
	TypeObject Type = "an object"
)

// Scope is what an expression may refer to.
type Scope struct {
	// Fields has the type of each "variable.field".
	Fields map[string]Type
	// Constants and Macros are the locals: those that could be worked out
	// beforehand, and those that look at Fields.
	Constants map[string]cty.Value
	Macros    map[string]hcl.Expression
}

// Facts gives the value of a "variable.field".
type Facts interface {
	Fact(field string) Value
}

// Program is a compiled expression. It is safe for concurrent use.
type Program struct {
	root   node
	fields []string
	// Comparisons are the places where it compares something with a fixed text.
	Comparisons []Comparison
	// Inputs has, by how it is written, each part of a field that it looks at.
	Inputs map[string]*Program
}

// Eval evaluates the program.
func (p *Program) Eval(facts Facts) Value {
	run := run{facts: facts}
	v := p.root.eval(&run)
	if run.steps > MaxSteps {
		return Unknown
	}
	return v
}

// Fields returns the fields that the program looks at. A nil program has none.
func (p *Program) Fields() []string {
	if p == nil {
		return nil
	}
	return p.fields
}

// Uses reports whether the program looks at a field whose name has this prefix.
func (p *Program) Uses(prefix string) bool {
	return slices.ContainsFunc(p.Fields(), func(f string) bool { return strings.HasPrefix(f, prefix) })
}

// run is the state of one evaluation.
type run struct {
	facts Facts
	bound []Value // the variables of the loops that are running
	steps int
}

// spend counts work in proportion to the values' size, and reports whether to go on.
func (r *run) spend(values ...Value) bool {
	r.steps++
	for _, v := range values {
		switch v := v.(type) {
		case string:
			r.steps += len(v) / 256
		case List:
			r.steps += len(v)
		case *Object:
			r.steps += v.Len() / 8
		}
	}
	return r.steps <= MaxSteps
}

type node struct {
	eval     func(*run) Value
	typ      Type
	constant bool
	// field is set if the value is a field's own, and cased if it has been through lower or upper.
	field, cased string
}

func constant(v Value) node {
	n := node{eval: func(*run) Value { return v }, constant: true}
	switch v.(type) {
	case bool:
		n.typ = TypeBool
	case string:
		n.typ = TypeString
	case Number:
		n.typ = TypeNumber
	case List:
		n.typ = TypeList
	case *Object:
		n.typ = TypeObject
	}
	return n
}

type compiler struct {
	scope     *Scope
	diags     hcl.Diagnostics
	fields    []string
	bound     []any // a loop variable's name, or a splat's symbol
	visible   int   // a macro does not see the loops around its use
	expanding []string
	compared  []Comparison
	inputs    map[string]*Program
}

// Compile checks an expression, whose result must be able to be of type want.
func Compile(e hcl.Expression, scope *Scope, want Type) (*Program, hcl.Diagnostics) {
	c := compiler{scope: scope, inputs: map[string]*Program{}}
	root := c.typed(e, want)
	slices.Sort(c.fields)
	return &Program{root: root, fields: slices.Compact(c.fields), Comparisons: c.compared, Inputs: c.inputs}, c.diags
}

func (c *compiler) errorf(at hcl.Range, format string, args ...any) node {
	c.diags = append(c.diags, &hcl.Diagnostic{Severity: hcl.DiagError, Summary: fmt.Sprintf(format, args...), Subject: &at})
	return constant(Unknown)
}

// typed compiles an expression, and refuses it if it can never be of type want.
func (c *compiler) typed(e hcl.Expression, want Type) node {
	n := c.compile(e)
	fits := want == Any || n.typ == Any || n.typ == want || want == TypeString && n.typ == TypeNumber
	if want == TypeNumber && n.typ == TypeString {
		if fits = !n.constant; !fits {
			_, fits = Rat(n.eval(nil))
		}
	}
	if !fits {
		return c.errorf(e.Range(), "this is %s, where %s is needed", n.typ, want)
	}
	return n
}

func (c *compiler) all(list []hclsyntax.Expression) (nodes []node) {
	for _, e := range list {
		nodes = append(nodes, c.compile(e))
	}
	return nodes
}

func evalAll(r *run, nodes []node) List {
	values := make(List, len(nodes))
	for i, n := range nodes {
		values[i] = n.eval(r)
	}
	return values
}

// derived returns a node that is worked out now if all of its inputs are constant.
func derived(typ Type, inputs []node, eval func(*run) Value) node {
	if !slices.ContainsFunc(inputs, func(n node) bool { return !n.constant }) {
		return constant(eval(&run{}))
	}
	return node{eval: eval, typ: typ}
}

func (c *compiler) compile(e hcl.Expression) node {
	switch e := e.(type) {
	case *hclsyntax.LiteralValueExpr:
		return constant(fromCty(e.Val))
	case *hclsyntax.ParenthesesExpr:
		return c.compile(e.Expression)
	case *hclsyntax.TemplateWrapExpr:
		return c.compile(e.Wrapped)
	case *hclsyntax.TemplateExpr:
		parts := c.all(e.Parts)
		return derived(TypeString, parts, func(r *run) Value { return strict(r, join, "", evalAll(r, parts)) })
	case *hclsyntax.TemplateJoinExpr:
		parts := c.compile(e.Tuple)
		return node{typ: TypeString, eval: func(r *run) Value { return strict(r, join, "", parts.eval(r)) }}
	case *hclsyntax.TupleConsExpr:
		items := c.all(e.Exprs)
		return derived(TypeList, items, func(r *run) Value { return evalAll(r, items) })
	case *hclsyntax.ObjectConsKeyExpr:
		if word := hcl.ExprAsKeyword(e.Wrapped); word != "" && !e.ForceNonLiteral {
			return constant(word)
		}
		return c.compile(e.Wrapped)
	case *hclsyntax.ObjectConsExpr:
		var pairs []node
		for _, item := range e.Items {
			pairs = append(pairs, c.typed(item.KeyExpr, TypeString), c.compile(item.ValueExpr))
		}
		return derived(TypeObject, pairs, func(r *run) Value { return object(evalAll(r, pairs)) })
	case *hclsyntax.ScopeTraversalExpr:
		return c.variable(e.Traversal)
	case *hclsyntax.AnonSymbolExpr:
		n, _ := c.loopVariable(e)
		return n
	case *hclsyntax.RelativeTraversalExpr:
		return c.traverse(c.compile(e.Source), e.Traversal)
	case *hclsyntax.IndexExpr:
		return c.index(c.compile(e.Collection), c.compile(e.Key), e.Range())
	case *hclsyntax.UnaryOpExpr:
		return c.unary(e)
	case *hclsyntax.BinaryOpExpr:
		return c.binary(e)
	case *hclsyntax.ConditionalExpr:
		return c.conditional(e)
	case *hclsyntax.ForExpr:
		return c.loop(e)
	case *hclsyntax.SplatExpr:
		return c.splat(e)
	case *hclsyntax.FunctionCallExpr:
		return c.call(e)
	}
	return c.errorf(e.Range(), "this kind of expression cannot be used in a rule")
}

func (c *compiler) loopVariable(name any) (node, bool) {
	for i := len(c.bound) - 1; i >= c.visible; i-- {
		if c.bound[i] == name {
			return node{eval: func(r *run) Value { return r.bound[i] }}, true
		}
	}
	return constant(Unknown), false
}

func (c *compiler) variable(t hcl.Traversal) node {
	root := t.RootName()
	if n, ok := c.loopVariable(root); ok {
		return c.traverse(n, t[1:])
	}
	roots, fields := []string{"local"}, []string(nil)
	var name string
	if len(t) > 1 {
		name, _ = stepKey(t[1]).(string)
	}
	if typ, ok := c.scope.Fields[root+"."+name]; ok {
		field := root + "." + name
		c.fields = append(c.fields, field)
		n := c.traverse(node{typ: typ, field: field, eval: func(r *run) Value { return r.facts.Fact(field) }}, t[2:])
		c.inputs[string(hclwrite.TokensForTraversal(t).Bytes())] = &Program{root: n}
		return n
	}
	if root == "local" && name != "" {
		return c.traverse(c.local(name, t[1].SourceRange()), t[2:])
	}
	for field := range c.scope.Fields {
		variable, rest, _ := strings.Cut(field, ".")
		if roots = append(roots, variable); variable == root {
			fields = append(fields, rest)
		}
	}
	switch {
	case !slices.Contains(roots, root):
		return c.errorf(t[0].SourceRange(), "unknown variable %q%s", root, hclfile.Suggest(root, roots))
	case name == "":
		return c.errorf(t.SourceRange(), "name a field of %s%s", root, hclfile.Suggest("", fields))
	}
	return c.errorf(t[1].SourceRange(), "%s has no field %q%s", root, name, hclfile.Suggest(name, fields))
}

func (c *compiler) local(name string, at hcl.Range) node {
	if e, ok := c.scope.Macros[name]; ok {
		if slices.Contains(c.expanding, name) {
			return c.errorf(at, "local.%s refers to itself", name)
		}
		visible := c.visible
		c.expanding, c.visible = append(c.expanding, name), len(c.bound)
		n := c.compile(e)
		c.expanding, c.visible = c.expanding[:len(c.expanding)-1], visible
		return n
	}
	v, ok := c.scope.Constants[name]
	if !ok {
		names := slices.AppendSeq(slices.Collect(maps.Keys(c.scope.Constants)), maps.Keys(c.scope.Macros))
		return c.errorf(at, "there is no local %q%s", name, hclfile.Suggest(name, names))
	}
	if v.Type().IsCapsuleType() {
		return c.errorf(at, "local.%s is a secret, which a condition cannot read", name)
	}
	return constant(fromCty(v))
}

func stepKey(step hcl.Traverser) Value {
	switch step := step.(type) {
	case hcl.TraverseAttr:
		return step.Name
	case hcl.TraverseIndex:
		return fromCty(step.Key)
	}
	return Unknown
}

func (c *compiler) traverse(n node, steps hcl.Traversal) node {
	for _, step := range steps {
		n = c.index(n, constant(stepKey(step)), step.SourceRange())
	}
	return n
}

func (c *compiler) index(of, key node, at hcl.Range) node {
	if of.typ != Any && of.typ != TypeObject && (of.typ != TypeList || key.typ == TypeString) {
		return c.errorf(at, "what comes before this is %s, which has no fields", of.typ)
	}
	n := derived(Any, []node{of, key}, func(r *run) Value { return strict(r, element, of.eval(r), key.eval(r)) })
	if n.constant && n.eval(nil) == nil {
		return c.errorf(at, "there is no such element")
	}
	return n
}

func element(args List) Value {
	if list, ok := args[0].(List); ok {
		i, ok := Rat(args[1])
		switch {
		case !ok || !i.IsInt() || i.Sign() < 0:
			return Unknown
		case i.Cmp(big.NewRat(int64(len(list)), 1)) >= 0:
			return nil
		}
		return list[i.Num().Int64()]
	}
	if name, ok := text(args[1]); ok {
		return jsonvalue.Field(args[0], name)
	}
	return Unknown
}

// object makes an object of alternating keys and values.
func object(pairs List) Value {
	o := &Object{Alias: jsonvalue.Exact}
	for pair := range slices.Chunk(pairs, 2) {
		key, ok := text(pair[0])
		if !ok {
			return Unknown
		}
		o.Add(key, pair[1])
	}
	return o
}

func fromCty(v cty.Value) Value {
	switch ty := v.Type(); {
	case !v.IsKnown():
	case v.IsNull():
		return nil
	case ty == cty.Bool:
		return v.True()
	case ty == cty.String:
		return v.AsString()
	case ty == cty.Number:
		// Printing 1e999999999 would take for ever.
		if f := v.AsBigFloat(); !f.IsInf() && max(f.MantExp(nil), -f.MantExp(nil)) < 3*maxDigits {
			return Number(f.Text('f', -1))
		}
	case ty.IsObjectType() || ty.IsMapType():
		o := &Object{Alias: jsonvalue.Exact}
		for it := v.ElementIterator(); it.Next(); {
			key, item := it.Element()
			o.Add(key.AsString(), fromCty(item))
		}
		return o
	case v.CanIterateElements():
		list := List{}
		for _, item := range v.AsValueSlice() {
			list = append(list, fromCty(item))
		}
		return list
	}
	return Unknown
}
