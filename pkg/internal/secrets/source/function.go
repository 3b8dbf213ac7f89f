package source

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// Type is the type of a reference in a rule file. It converts to nothing, so a
// secret cannot end up in a string.
var Type = cty.Capsule("secret reference", reflect.TypeFor[Ref]())

// A source is one function of the rule language.
type source struct {
	params []string
	rest   string // names any further arguments
	refer  func(dir string, args []string) (*Ref, error)
}

var sources = map[string]source{
	"env":     {params: []string{"name"}, refer: fromEnv},
	"file":    {params: []string{"path"}, refer: fromFile},
	"systemd": {params: []string{"name"}, refer: fromSystemd},
	"exec":    {params: []string{"program"}, rest: "arguments", refer: fromExec},
	"vault":   {params: []string{"path", "field"}, refer: fromVault},
	"nomad":   {params: []string{"path", "item"}, refer: fromNomad},
}

// Functions returns the functions that make references. Relative paths start
// at dir.
func Functions(dir string) map[string]function.Function {
	functions := make(map[string]function.Function, len(sources))
	for name, s := range sources {
		functions[name] = s.function(name, dir)
	}
	return functions
}

func (s source) function(name, dir string) function.Function {
	spec := &function.Spec{Type: function.StaticReturnType(Type)}
	for _, p := range s.params {
		spec.Params = append(spec.Params, function.Parameter{Name: p, Type: cty.String})
	}
	if s.rest != "" {
		spec.VarParam = &function.Parameter{Name: s.rest, Type: cty.String}
	}
	spec.Impl = func(values []cty.Value, _ cty.Type) (cty.Value, error) {
		var args, shown []string
		for i, v := range values {
			args = append(args, v.AsString())
			if i >= len(s.params) {
				continue // a command's arguments may hold a password
			}
			if args[i] == "" {
				return cty.NilVal, function.NewArgErrorf(i, "must not be empty")
			}
			shown = append(shown, strconv.Quote(args[i]))
		}
		ref, err := s.refer(dir, args)
		if err != nil {
			return cty.NilVal, err
		}
		ref.text = fmt.Sprintf("%s(%s)", name, strings.Join(shown, ", "))
		// Without dir: the files of one set of rules share a folder.
		ref.name = nameOf(name, args)
		return cty.CapsuleVal(Type, ref), nil
	}
	return function.New(spec)
}
