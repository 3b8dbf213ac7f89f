// Package graphql reads which operation of a GraphQL document will run, and
// its root fields. It has no schema, and must not know what is allowed.
package graphql

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

// A document past these limits is refused. The parser bounds nesting at 1,000.
const (
	MaxBytes     = 1 << 20
	MaxTokens    = 50_000
	MaxVariables = 1000
)

// disputed finds the text at which servers' lexers end a comment or a block
// string in different places, so that one sees fields which another does not.
var disputed = regexp.MustCompile(`\r[^\n]|[\x{85}\x{2028}\x{2029}]|""""|\\"""`)

// Operation is the one operation of a document that a request selects.
type Operation struct {
	definition *ast.OperationDefinition
	fragments  map[string]*ast.FragmentDefinition
}

// Parse selects an operation by its name, or the only one if name is empty.
func Parse(document, name string) (*Operation, error) {
	if len(document) > MaxBytes {
		return nil, fmt.Errorf("the document is longer than %d bytes", MaxBytes)
	}
	if !utf8.ValidString(document) || disputed.MatchString(document) {
		return nil, errors.New("the document has characters that servers read in different ways")
	}
	doc, err := parser.ParseQueryWithTokenLimit(&ast.Source{Input: document}, MaxTokens)
	if err != nil {
		return nil, err
	}
	o := &Operation{fragments: map[string]*ast.FragmentDefinition{}}
	for _, d := range doc.Operations {
		if name != "" && d.Name != name {
			continue
		}
		if o.definition != nil {
			return nil, errors.New("operationName does not single out one operation")
		}
		o.definition = d
	}
	if o.definition == nil {
		return nil, errors.New("the document has no such operation")
	}
	for _, f := range doc.Fragments {
		if o.fragments[f.Name] != nil || len(f.VariableDefinition) > 0 {
			return nil, errors.New("a fragment is defined twice, or has variables of its own")
		}
		o.fragments[f.Name] = f
	}
	declared := map[string]bool{}
	for _, v := range o.definition.VariableDefinitions {
		if declared[v.Variable] || len(declared) == MaxVariables {
			return nil, fmt.Errorf("a variable is declared twice, or there are more than %d", MaxVariables)
		}
		declared[v.Variable] = true
	}
	return o, nil
}

// Kind returns "query", "mutation" or "subscription".
func (o *Operation) Kind() string { return string(o.definition.Operation) }

// Variable is one that an operation declares.
type Variable struct {
	Name string
	// Default is JSON, or nil if there is none. It keeps keys that are given twice.
	Default []byte
}

// Variables returns the operation's variables, in their order.
func (o *Operation) Variables() (list []Variable) {
	for _, d := range o.definition.VariableDefinitions {
		v := Variable{Name: d.Variable}
		if d.DefaultValue != nil {
			v.Default = appendJSON(nil, d.DefaultValue)
		}
		list = append(list, v)
	}
	return list
}

func appendJSON(b []byte, v *ast.Value) []byte {
	switch v.Kind {
	case ast.StringValue, ast.BlockValue, ast.EnumValue:
		quoted, _ := json.Marshal(v.Raw) // a string always encodes
		return append(b, quoted...)
	case ast.ListValue:
		return append(appendChildren(append(b, '['), v), ']')
	case ast.ObjectValue:
		return append(appendChildren(append(b, '{'), v), '}')
	default:
		return append(b, v.Raw...)
	}
}

func appendChildren(b []byte, v *ast.Value) []byte {
	for i, child := range v.Children {
		if i > 0 {
			b = append(b, ',')
		}
		if v.Kind == ast.ObjectValue {
			b = fmt.Appendf(b, "%q:", child.Name)
		}
		b = appendJSON(b, child.Value)
	}
	return b
}

// Root is the top level of an operation, as it will run.
type Root struct {
	// Fields are real names, once for each time that one runs.
	Fields []string
	// Inline are the fields' arguments that are not given as the variable of the same name.
	Inline []string
}

// Root leaves a field out only if @skip or @include certainly does. flags has
// the variables that are certainly true or false.
func (o *Operation) Root(flags map[string]bool) (Root, error) {
	c := collector{operation: o, flags: flags, spread: map[string]bool{}, seen: map[[2]string]bool{}}
	err := c.collect(o.definition.SelectionSet)
	return c.root, err
}

// collector follows CollectFields of the specification. With no schema, it
// takes every type condition to hold.
type collector struct {
	operation *Operation
	flags     map[string]bool
	spread    map[string]bool
	seen      map[[2]string]bool // alias and name
	root      Root
}

func (c *collector) collect(set ast.SelectionSet) error {
	for _, selection := range set {
		var inner ast.SelectionSet
		switch s := selection.(type) {
		case *ast.Field:
			if !c.skips(s.Directives) {
				c.add(s)
			}
		case *ast.InlineFragment:
			if !c.skips(s.Directives) {
				inner = s.SelectionSet
			}
		case *ast.FragmentSpread:
			fragment := c.operation.fragments[s.Name]
			if fragment == nil {
				return errors.New("a fragment is not defined")
			}
			if !c.spread[s.Name] && !c.skips(s.Directives) {
				c.spread[s.Name], inner = true, fragment.SelectionSet
			}
		}
		if err := c.collect(inner); err != nil {
			return err
		}
	}
	return nil
}

func (c *collector) add(field *ast.Field) {
	if key := [2]string{field.Alias, field.Name}; !c.seen[key] {
		c.seen[key], c.root.Fields = true, append(c.root.Fields, field.Name)
	}
	for _, a := range field.Arguments {
		if a.Value.Kind != ast.Variable || a.Value.Raw != a.Name {
			c.root.Inline = append(c.root.Inline, a.Name)
		}
	}
}

// skips trusts only a directive that stands alone: of several, some servers heed just one.
func (c *collector) skips(directives ast.DirectiveList) bool {
	if len(directives) != 1 {
		return false
	}
	d := directives[0]
	if len(d.Arguments) != 1 || d.Arguments[0].Name != "if" {
		return false
	}
	v := d.Arguments[0].Value
	value, certain := v.Raw == "true", v.Kind == ast.BooleanValue
	if v.Kind == ast.Variable {
		value, certain = c.flags[v.Raw]
	}
	return certain && (d.Name == "skip" && value || d.Name == "include" && !value)
}
