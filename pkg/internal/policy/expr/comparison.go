package expr

import (
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// Part says how much of a value a comparison is about.
type Part int

// The parts.
const (
	Whole Part = iota
	Start
	// Piece is the end, or any other part.
	Piece
	// Pattern is the whole, with stars for what may vary.
	Pattern
)

// Comparison is a place where a value, or a list's elements, meet a fixed text.
type Comparison struct {
	// Field is "" unless the value is a field's own.
	Field string
	// Cased is "lower" or "upper" if the value has been through that function.
	Cased string
	Part  Part
	Text  string
	At    hcl.Range
}

// compare notes that value meets fixed, if that is a constant or a list of them.
func (c *compiler) compare(value, fixed node, part Part, at hcl.Range) {
	if value.constant || !fixed.constant {
		return
	}
	items, isList := fixed.eval(nil).(List)
	if !isList {
		items = List{fixed.eval(nil)}
	}
	for _, item := range items {
		if s, ok := text(item); ok {
			c.compared = append(c.compared, Comparison{value.field, value.cased, part, s, at})
		}
	}
}

var comparing = map[string]Part{
	"contains": Whole, "setsubtract": Whole, "setintersection": Whole,
	"startswith": Start, "endswith": Piece, "strcontains": Piece, "glob": Pattern,
}

func (c *compiler) compareArguments(e *hclsyntax.FunctionCallExpr, args []node) {
	if part, ok := comparing[e.Name]; ok && len(args) == 2 {
		c.compare(args[0], args[1], part, e.Args[1].Range())
		c.compare(args[1], args[0], part, e.Args[0].Range())
	}
}
