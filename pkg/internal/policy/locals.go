package policy

import (
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// fileFunctions can be used anywhere outside conditions.
var fileFunctions = map[string]function.Function{
	"concat": stdlib.ConcatFunc, "distinct": distinct, "flatten": stdlib.FlattenFunc,
	"format": stdlib.FormatFunc, "formatlist": stdlib.FormatListFunc, "join": stdlib.JoinFunc,
	"jsonencode": stdlib.JSONEncodeFunc, "keys": stdlib.KeysFunc, "lower": stdlib.LowerFunc,
	"merge": stdlib.MergeFunc, "split": stdlib.SplitFunc, "upper": stdlib.UpperFunc, "values": stdlib.ValuesFunc,
}

// distinct is the library's, which compares every pair, unless the elements are strings.
var distinct = function.New(&function.Spec{
	Params: []function.Parameter{{Name: "list", Type: cty.DynamicPseudoType}},
	Type:   function.StaticReturnType(cty.DynamicPseudoType),
	Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
		list, err := convert.Convert(hclfile.AsList(args[0]), cty.List(cty.DynamicPseudoType))
		if err != nil {
			return cty.NilVal, err
		} else if !list.Type().Equals(cty.List(cty.String)) || !list.IsWhollyKnown() || list.LengthInt() == 0 {
			return stdlib.Distinct(list)
		}
		seen := map[cty.Value]bool{}
		return cty.ListVal(slices.DeleteFunc(list.AsValueSlice(), func(v cty.Value) bool {
			defer func() { seen[v] = true }()
			return seen[v]
		})), nil
	},
})

// locals are named values, shared by all files. One that looks at a request is
// a macro, which only conditions and amounts can use.
type locals struct {
	blocks    map[string]*hclfile.Reader
	constants map[string]cty.Value
	macros    map[string]hcl.Expression
	busy      map[string]bool
}

func (l *loader) readLocals() {
	ls := &l.locals
	*ls = locals{map[string]*hclfile.Reader{}, map[string]cty.Value{}, map[string]hcl.Expression{}, map[string]bool{}}
	for _, file := range l.files {
		for _, b := range file.Blocks("locals") {
			for _, name := range b.Names() {
				if first := ls.blocks[name]; b.Has(name) && first != nil {
					b.Errorf(name, "local.%s is already defined, at %s", name, first.At())
				} else {
					ls.blocks[name] = b
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(ls.blocks)) {
		ls.resolve(name)
	}
	for name, e := range ls.macros {
		_, diags := expr.Compile(e, ls.scope(amountFields), expr.Any)
		ls.blocks[name].Add(diags)
	}
	values := maps.Clone(ls.constants)
	for name := range ls.macros {
		values[name] = cty.DynamicVal
	}
	all := cty.ObjectVal(values)
	if l.broken {
		all = cty.DynamicVal
	}
	for _, file := range l.files {
		file.SetContext(fileContext(file, all))
	}
}

func fileContext(file *hclfile.Reader, locals cty.Value) *hcl.EvalContext {
	functions := source.Functions(file.Dir())
	maps.Copy(functions, fileFunctions)
	return &hcl.EvalContext{Variables: map[string]cty.Value{"local": locals}, Functions: functions}
}

// resolve works out a local, after those that it refers to.
func (ls *locals) resolve(name string) {
	b := ls.blocks[name]
	if _, done := ls.constants[name]; done || b == nil || ls.macros[name] != nil {
		return
	}
	if ls.busy[name] {
		b.Errorf(name, "local.%s refers to itself", name)
		ls.constants[name] = cty.DynamicVal
		return
	}
	ls.busy[name] = true
	e, isMacro, used := b.Expr(name), false, map[string]cty.Value{}
	for _, t := range e.Variables() {
		other := localName(t)
		if ls.blocks[other] == nil {
			isMacro = true // whose compilation reports what is unknown
			continue
		}
		ls.resolve(other)
		isMacro, used[other] = isMacro || ls.macros[other] != nil, ls.constants[other]
	}
	if isMacro {
		ls.macros[name] = e
		return
	}
	v, diags := e.Value(fileContext(b, cty.ObjectVal(used)))
	if !b.Add(diags) {
		v = cty.DynamicVal
	}
	ls.constants[name] = hclfile.AsList(v)
}

// localName returns the name of the local that a variable refers to, or "".
func localName(t hcl.Traversal) string {
	if len(t) < 2 || t.RootName() != "local" {
		return ""
	}
	if index, ok := t[1].(hcl.TraverseIndex); ok && index.Key.Type() == cty.String && !index.Key.IsNull() {
		return index.Key.AsString()
	}
	step, _ := t[1].(hcl.TraverseAttr)
	return step.Name
}

func (ls *locals) scope(fields map[string]expr.Type) *expr.Scope {
	return &expr.Scope{Fields: fields, Constants: ls.constants, Macros: ls.macros}
}

// program compiles an attribute, or returns nil if it is not set.
func (l *loader) program(b *hclfile.Reader, name string, fields map[string]expr.Type, want expr.Type) *expr.Program {
	e := b.Expr(name)
	if e == nil {
		return nil
	}
	p, diags := expr.Compile(e, l.locals.scope(fields), want)
	b.Add(diags)
	return p
}
