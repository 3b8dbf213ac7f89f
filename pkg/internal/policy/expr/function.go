package expr

import (
	"encoding/base64"
	"maps"
	"math/big"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

type function struct {
	params []Type
	// variadic lets the last parameter repeat.
	variadic bool
	result   Type
	// apply gets no argument that is absent or undecided, though a list's elements may be.
	apply func(List) Value
	// lenient functions look at absence themselves.
	lenient bool
	// pattern makes apply from a first argument that is a regular expression.
	pattern func(re *regexp.Regexp, s string) Value
}

var (
	oneString  = []Type{TypeString}
	twoStrings = []Type{TypeString, TypeString}
	oneList    = []Type{TypeList}
	twoLists   = []Type{TypeList, TypeList}
	oneNumber  = []Type{TypeNumber}
	anything   = []Type{Any}
)

var functions = map[string]function{
	"can":      {params: anything, result: TypeBool, lenient: true, apply: can},
	"try":      {params: anything, variadic: true, lenient: true, apply: func(a List) Value { return first(a, false) }},
	"coalesce": {params: anything, variadic: true, lenient: true, apply: func(a List) Value { return first(a, true) }},
	"lookup":   {params: []Type{TypeObject, TypeString, Any}, lenient: true, apply: lookup},

	"contains":        {params: []Type{TypeList, Any}, result: TypeBool, apply: ofList(func(l, a List) Value { return contains(l, a[1]) })},
	"alltrue":         {params: oneList, result: TypeBool, apply: ofList(func(l, _ List) Value { return settle(false, len(l), func(i int) Value { return l[i] }) })},
	"anytrue":         {params: oneList, result: TypeBool, apply: ofList(func(l, _ List) Value { return settle(true, len(l), func(i int) Value { return l[i] }) })},
	"length":          {params: anything, result: TypeNumber, apply: length},
	"keys":            {params: []Type{TypeObject}, result: TypeList, apply: ofObject(func(k []string, _ List) Value { return Strings(k) })},
	"values":          {params: []Type{TypeObject}, result: TypeList, apply: ofObject(func(_ []string, v List) Value { return v })},
	"concat":          {params: oneList, variadic: true, result: TypeList, apply: concat},
	"flatten":         {params: oneList, result: TypeList, apply: ofList(func(l, _ List) Value { return flatten(l) })},
	"setsubtract":     {params: twoLists, result: TypeList, apply: ofList(func(l, a List) Value { return sift(l, a[1], false) })},
	"setintersection": {params: twoLists, result: TypeList, apply: ofList(func(l, a List) Value { return sift(l, a[1], true) })},
	"join":            {params: []Type{TypeString, TypeList}, result: TypeString, apply: join},

	"startswith":   {params: twoStrings, result: TypeBool, apply: textual(func(s []string) Value { return strings.HasPrefix(s[0], s[1]) })},
	"endswith":     {params: twoStrings, result: TypeBool, apply: textual(func(s []string) Value { return strings.HasSuffix(s[0], s[1]) })},
	"strcontains":  {params: twoStrings, result: TypeBool, apply: textual(func(s []string) Value { return strings.Contains(s[0], s[1]) })},
	"glob":         {params: twoStrings, result: TypeBool, apply: textual(func(s []string) Value { return match.Glob(s[0], s[1]) })},
	"lower":        {params: oneString, result: TypeString, apply: textual(func(s []string) Value { return strings.ToLower(s[0]) })},
	"upper":        {params: oneString, result: TypeString, apply: textual(func(s []string) Value { return strings.ToUpper(s[0]) })},
	"trimspace":    {params: oneString, result: TypeString, apply: textual(func(s []string) Value { return strings.TrimSpace(s[0]) })},
	"trimprefix":   {params: twoStrings, result: TypeString, apply: textual(func(s []string) Value { return strings.TrimPrefix(s[0], s[1]) })},
	"trimsuffix":   {params: twoStrings, result: TypeString, apply: textual(func(s []string) Value { return strings.TrimSuffix(s[0], s[1]) })},
	"split":        {params: twoStrings, result: TypeList, apply: textual(split)},
	"tostring":     {params: anything, result: TypeString, apply: textual(func(s []string) Value { return s[0] })},
	"jsondecode":   {params: oneString, apply: textual(func(s []string) Value { return jsonvalue.Parse([]byte(s[0])) })},
	"urldecode":    {params: oneString, result: TypeString, apply: textual(func(s []string) Value { return orUnknown(url.QueryUnescape(s[0])) })},
	"base64decode": {params: oneString, result: TypeString, apply: textual(base64decode)},
	"regex":        {params: twoStrings, pattern: func(re *regexp.Regexp, s string) Value { return captured(re.FindStringSubmatch(s)) }},
	"regexall":     {params: twoStrings, result: TypeList, pattern: regexall},

	"tonumber": {params: oneNumber, result: TypeNumber, apply: numeric(func(x []*big.Rat) Value { return fromRat(x[0]) })},
	"abs":      {params: oneNumber, result: TypeNumber, apply: numeric(func(x []*big.Rat) Value { return fromRat(x[0].Abs(x[0])) })},
	"min":      {params: oneNumber, variadic: true, result: TypeNumber, apply: numeric(func(x []*big.Rat) Value { return fromRat(slices.MinFunc(x, (*big.Rat).Cmp)) })},
	"max":      {params: oneNumber, variadic: true, result: TypeNumber, apply: numeric(func(x []*big.Rat) Value { return fromRat(slices.MaxFunc(x, (*big.Rat).Cmp)) })},
	"sum":      {params: oneList, result: TypeNumber, apply: ofList(func(l, _ List) Value { return sum(l) })},
}

// Functions returns the names of the functions, sorted.
func Functions() []string { return slices.Sorted(maps.Keys(functions)) }

func (c *compiler) call(e *hclsyntax.FunctionCallExpr) node {
	f, ok := functions[e.Name]
	switch {
	case !ok:
		c.all(e.Args)
		return c.errorf(e.NameRange, "unknown function %q%s", e.Name, hclfile.Suggest(e.Name, Functions()))
	case e.ExpandFinal:
		return c.errorf(e.Range(), "arguments cannot be expanded with ... in a rule")
	case len(e.Args) < len(f.params) || len(e.Args) > len(f.params) && !f.variadic:
		return c.errorf(e.Range(), "%s takes %d argument(s), not %d", e.Name, len(f.params), len(e.Args))
	}
	args := make([]node, len(e.Args))
	for i, arg := range e.Args {
		args[i] = c.typed(arg, f.params[min(i, len(f.params)-1)])
	}
	if f.pattern != nil {
		if !args[0].constant {
			return c.errorf(e.Args[0].Range(), "a regular expression must be a constant")
		}
		source, _ := text(args[0].eval(nil))
		re, err := regexp.Compile(source)
		if err != nil {
			return c.errorf(e.Args[0].Range(), "%v", err)
		}
		f.apply = textual(func(s []string) Value { return f.pattern(re, s[1]) })
	}
	c.compareArguments(e, args)
	n := derived(f.result, args, func(r *run) Value {
		values := evalAll(r, args)
		if f.lenient {
			if !r.spend(values[0]) {
				return Unknown
			}
			return f.apply(values)
		}
		v := strict(r, f.apply, values...)
		if f.result == TypeBool {
			return Truth(v)
		}
		return v
	})
	if e.Name == "lower" || e.Name == "upper" {
		n.field, n.cased = args[0].field, e.Name
	}
	return n
}

func textual(f func([]string) Value) func(List) Value {
	return func(args List) Value {
		if u := undecided(args...); u != 0 {
			return u
		}
		s := make([]string, len(args))
		for i, arg := range args {
			var ok bool
			if s[i], ok = text(arg); !ok {
				return Unknown
			}
		}
		return f(s)
	}
}

func ofList(f func(list, args List) Value) func(List) Value {
	return func(args List) Value {
		if list, ok := args[0].(List); ok {
			return f(list, args)
		}
		return Unknown
	}
}

func ofObject(f func(keys []string, values List) Value) func(List) Value {
	return func(args List) Value {
		if o, ok := args[0].(*Object); ok {
			if keys, values, ok := o.Entries(); ok {
				return f(keys, values)
			}
		}
		return Unknown
	}
}

func orUnknown(s string, err error) Value {
	if err != nil {
		return Unknown
	}
	return s
}

// can is true for what is there. A list that was built from something
// undecided would have failed in plain HCL, so it is undecided too.
func can(args List) Value {
	if u := undecidedWithin(args[0]); u != 0 {
		return u
	}
	return args[0] != nil
}

func undecidedWithin(v Value) (worst Undecided) {
	if o, ok := v.(*Object); ok {
		v = o.Values()
	}
	list, _ := v.(List)
	for _, item := range list {
		worst = max(worst, undecidedWithin(item))
	}
	return max(worst, undecided(v))
}

// first returns the first argument that is not absent, undecided or not.
func first(args List, skipEmpty bool) Value {
	for _, v := range args {
		if v != nil && (!skipEmpty || v != "") {
			return v
		}
	}
	return nil
}

func lookup(args List) Value {
	return first(List{strict(&run{}, element, args[0], args[1]), args[2]}, false)
}

func contains(list List, v Value) Value {
	return settle(true, len(list), func(i int) Value { return equal(list[i], v) })
}

func length(args List) Value {
	switch v := args[0].(type) {
	case string:
		return Int(int64(utf8.RuneCountInString(v)))
	case List:
		return Int(int64(len(v)))
	}
	return ofObject(func(keys []string, _ List) Value { return Int(int64(len(keys))) })(args)
}

func concat(args List) Value {
	out := List{}
	for _, arg := range args {
		list, ok := arg.(List)
		if !ok {
			return Unknown
		}
		out = append(out, list...)
	}
	return out
}

func flatten(list List) Value {
	out := List{}
	for _, v := range list {
		if inner, ok := v.(List); ok {
			v = flatten(inner)
		}
		switch v := v.(type) {
		case Undecided: // it may stand for any number of elements
			return v
		case List:
			out = append(out, v...)
		default:
			out = append(out, v)
		}
	}
	return out
}

// sift keeps the elements of list that are in other, or those that are not.
func sift(list List, other Value, in bool) Value {
	set, ok := other.(List)
	if !ok || len(list)*len(set) > MaxSteps {
		return Unknown
	}
	out := List{}
	for _, v := range list {
		found := contains(set, v)
		if u := undecided(found); u != 0 {
			return u
		}
		if found == in {
			out = append(out, v)
		}
	}
	return out
}

func join(args List) Value {
	list, ok := args[1].(List)
	if !ok {
		return Unknown
	}
	return strict(&run{}, textual(func(s []string) Value {
		if len(s[0])*len(s) > maxJoined {
			return Unknown
		}
		return strings.Join(s[1:], s[0])
	}), append(List{args[0]}, list...)...)
}

const maxJoined = 16 << 20

func split(s []string) Value {
	if strings.Count(s[1], s[0]) > jsonvalue.MaxValues {
		return Unknown
	}
	return Strings(strings.Split(s[1], s[0]))
}

// base64decode takes either alphabet, padded or not.
func base64decode(s []string) Value {
	standard := strings.NewReplacer("-", "+", "_", "/").Replace(strings.TrimRight(s[0], "="))
	b, err := base64.RawStdEncoding.DecodeString(standard)
	return orUnknown(string(b), err)
}

// captured is a match's groups, or the match if there are none, or absent.
func captured(m []string) Value {
	switch len(m) {
	case 0:
		return nil
	case 1:
		return m[0]
	}
	return Strings(m[1:])
}

func regexall(re *regexp.Regexp, s string) Value {
	out := List{}
	for _, m := range re.FindAllStringSubmatch(s, jsonvalue.MaxValues+1) {
		out = append(out, captured(m))
	}
	if len(out) > jsonvalue.MaxValues {
		return Unknown
	}
	return out
}

var sum = numeric(func(x []*big.Rat) Value {
	total := new(big.Rat)
	for _, n := range x {
		total.Add(total, n)
	}
	return fromRat(total)
})
