package expr

import (
	"math/big"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// strict applies f, unless an argument is undecided or absent: then so is the
// result. All operators and functions go through here, but for those few that
// exist to look at absence.
func strict(r *run, f func(List) Value, args ...Value) Value {
	if u := undecided(args...); u != 0 {
		return u
	}
	if slices.ContainsFunc(args, func(v Value) bool { return v == nil }) {
		return nil
	}
	if !r.spend(args...) {
		return Unknown
	}
	return f(args)
}

// numeric makes a function of numbers, which is Unknown for anything else.
func numeric(f func(x []*big.Rat) Value) func(List) Value {
	return func(args List) Value {
		if u := undecided(args...); u != 0 {
			return u
		}
		x := make([]*big.Rat, len(args))
		for i, arg := range args {
			var ok bool
			if x[i], ok = Rat(arg); !ok {
				return Unknown
			}
		}
		return f(x)
	}
}

var orderings = map[*hclsyntax.Operation][]int{
	hclsyntax.OpLessThan:           {-1},
	hclsyntax.OpLessThanOrEqual:    {-1, 0},
	hclsyntax.OpGreaterThan:        {1},
	hclsyntax.OpGreaterThanOrEqual: {1, 0},
}

var arithmetic = map[*hclsyntax.Operation]func(z, x, y *big.Rat) *big.Rat{
	hclsyntax.OpAdd:      (*big.Rat).Add,
	hclsyntax.OpSubtract: (*big.Rat).Sub,
	hclsyntax.OpMultiply: (*big.Rat).Mul,
	hclsyntax.OpDivide:   (*big.Rat).Quo,
	hclsyntax.OpModulo: func(z, x, y *big.Rat) *big.Rat {
		z.Quo(x, y)
		z.SetInt(new(big.Int).Quo(z.Num(), z.Denom()))
		return z.Sub(x, z.Mul(z, y))
	},
}

func (c *compiler) unary(e *hclsyntax.UnaryOpExpr) node {
	if e.Op == hclsyntax.OpLogicalNot {
		n := c.typed(e.Val, TypeBool)
		return derived(TypeBool, []node{n}, func(r *run) Value { return not(n.eval(r)) })
	}
	n := c.typed(e.Val, TypeNumber)
	negate := numeric(func(x []*big.Rat) Value { return fromRat(x[0].Neg(x[0])) })
	return derived(TypeNumber, []node{n}, func(r *run) Value { return strict(r, negate, n.eval(r)) })
}

func (c *compiler) binary(e *hclsyntax.BinaryOpExpr) node {
	operands := func(want Type) []node { return []node{c.typed(e.LHS, want), c.typed(e.RHS, want)} }
	switch e.Op {
	case hclsyntax.OpLogicalAnd, hclsyntax.OpLogicalOr:
		sides := operands(TypeBool)
		return derived(TypeBool, sides, func(r *run) Value {
			return settle(e.Op == hclsyntax.OpLogicalOr, 2, func(i int) Value { return sides[i].eval(r) })
		})
	case hclsyntax.OpEqual, hclsyntax.OpNotEqual:
		return c.equality(e, operands(Any))
	}
	sides := operands(TypeNumber)
	if signs, ok := orderings[e.Op]; ok {
		f := numeric(func(x []*big.Rat) Value { return slices.Contains(signs, x[0].Cmp(x[1])) })
		return derived(TypeBool, sides, func(r *run) Value { return Truth(strict(r, f, evalAll(r, sides)...)) })
	}
	f := numeric(func(x []*big.Rat) Value {
		if x[1].Sign() == 0 && (e.Op == hclsyntax.OpDivide || e.Op == hclsyntax.OpModulo) {
			return Unknown
		}
		return fromRat(arithmetic[e.Op](new(big.Rat), x[0], x[1]))
	})
	return derived(TypeNumber, sides, func(r *run) Value { return strict(r, f, evalAll(r, sides)...) })
}

func (c *compiler) equality(e *hclsyntax.BinaryOpExpr, sides []node) node {
	want := e.Op == hclsyntax.OpEqual
	for i, side := range sides {
		other := sides[1-i]
		c.compare(other, side, Whole, []hcl.Expression{e.LHS, e.RHS}[i].Range())
		if side.constant && side.eval(nil) == nil {
			// Comparing with null is how to ask whether a field is absent.
			return node{typ: TypeBool, eval: func(r *run) Value {
				v := other.eval(r)
				if u := undecided(v); u != 0 {
					return u
				}
				return (v == nil) == want
			}}
		}
		if (side.typ == TypeList || side.typ == TypeObject) && other.typ != Any && other.typ != side.typ {
			return c.errorf(e.Range(), "%s never equals %s; to look inside a list, write contains(list, value)", side.typ, other.typ)
		}
	}
	f := func(args List) Value {
		if want {
			return equal(args[0], args[1])
		}
		return not(equal(args[0], args[1]))
	}
	return derived(TypeBool, sides, func(r *run) Value { return Truth(strict(r, f, sides[0].eval(r), sides[1].eval(r))) })
}

func (c *compiler) conditional(e *hclsyntax.ConditionalExpr) node {
	test, yes, no := c.typed(e.Condition, TypeBool), c.compile(e.TrueResult), c.compile(e.FalseResult)
	n := node{eval: func(r *run) Value {
		switch t := Truth(test.eval(r)); t {
		case true:
			return yes.eval(r)
		case false:
			return no.eval(r)
		default:
			return t
		}
	}}
	if yes.typ == no.typ {
		n.typ = yes.typ
	}
	return n
}

// each binds every key and value of a collection in turn, and calls body. It
// returns false, with what to yield, if that cannot be done.
func (r *run) each(collection Value, body func() Undecided) (Value, bool) {
	var keys []string
	values, ok := collection.(List)
	switch v := collection.(type) {
	case nil, Undecided:
		return v, false
	case *Object:
		keys, values, ok = v.Entries()
	}
	if !ok {
		return Unknown, false
	}
	var worst Undecided
	for i, v := range values {
		key := Int(int64(i))
		if keys != nil {
			key = keys[i]
		}
		if !r.spend() {
			return Unknown, false
		}
		r.bound = append(r.bound, key, v)
		worst = max(worst, body())
		r.bound = r.bound[:len(r.bound)-2]
	}
	return worst, worst == 0
}

func (c *compiler) loop(e *hclsyntax.ForExpr) node {
	over := c.compile(e.CollExpr)
	if over.typ != Any && over.typ != TypeList && over.typ != TypeObject {
		return c.errorf(e.CollExpr.Range(), "this is %s, where a list or an object is needed", over.typ)
	}
	if e.Group {
		return c.errorf(e.Range(), "grouping with ... cannot be used in a rule")
	}
	c.bound = append(c.bound, e.KeyVar, e.ValVar)
	defer func() { c.bound = c.bound[:len(c.bound)-2] }()
	yield, keep, typ := []node{c.compile(e.ValExpr)}, constant(true), TypeList
	if e.KeyExpr != nil {
		yield, typ = []node{c.typed(e.KeyExpr, TypeString), yield[0]}, TypeObject
	}
	if e.CondExpr != nil {
		keep = c.typed(e.CondExpr, TypeBool)
	}
	return node{typ: typ, eval: func(r *run) Value {
		out := List{}
		v, ok := r.each(over.eval(r), func() Undecided {
			t := Truth(keep.eval(r))
			if t == true {
				out = append(out, evalAll(r, yield)...)
			}
			return undecided(t)
		})
		switch {
		case !ok:
			return v
		case typ == TypeObject:
			return object(out)
		}
		return out
	}}
}

func (c *compiler) splat(e *hclsyntax.SplatExpr) node {
	over := c.compile(e.Source)
	c.bound = append(c.bound, nil, e.Item)
	item := c.compile(e.Each)
	c.bound = c.bound[:len(c.bound)-2]
	return node{typ: TypeList, eval: func(r *run) Value {
		source, out := over.eval(r), List{}
		switch source.(type) {
		case nil, Undecided, List:
		default:
			source = List{source}
		}
		if v, ok := r.each(source, func() Undecided { out = append(out, item.eval(r)); return 0 }); !ok {
			return v
		}
		return out
	}}
}
