// Package expr evaluates HCL conditions over what a hostile guest sent.
//
// HCL's own evaluator has errors that try() and can() swallow, and no value for
// a field that is absent. This one has three outcomes, true, false and
// undecided, and nothing turns the third into one of the others unless the
// answer is the same whatever the undecided part is. It must not know what the
// variables mean.
package expr

import (
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

// The values of expressions are those of JSON documents.
type (
	// Value is any of the types below, a bool, a string, or nil.
	Value = jsonvalue.Value
	// List is a sequence of values.
	List = jsonvalue.List
	// Number is exact.
	Number = jsonvalue.Number
	// Object has fields.
	Object = jsonvalue.Object
	// Undecided is Later or Unknown.
	Undecided = jsonvalue.Undecided
)

// The values that cannot be told.
const (
	Later   = jsonvalue.Later
	Unknown = jsonvalue.Unknown
)

// Strings returns a List of strings.
func Strings(list []string) Value {
	out := make(List, len(list))
	for i, s := range list {
		out[i] = s
	}
	return out
}

// Int returns a Number.
func Int(n int64) Value { return Number(strconv.FormatInt(n, 10)) }

// maxDigits and the three digits of an exponent keep arithmetic quick.
const maxDigits = 400

// Servers differ on "010", "0x10", " 10" and "1_0", so those are not numbers.
var decimal = regexp.MustCompile(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?$`)

// Rat returns the number that a Number is, or that a string spells.
func Rat(v Value) (*big.Rat, bool) {
	var text string
	switch v := v.(type) {
	case Number:
		text = string(v)
		if strings.Contains(text, "/") && len(text) <= maxDigits {
			return new(big.Rat).SetString(text)
		}
	case string:
		// parseInt and atoi read "900e-2" as 900.
		if !strings.ContainsAny(v, "eE") {
			text = v
		}
	}
	if len(text) > maxDigits || !decimal.MatchString(text) {
		return nil, false
	}
	return new(big.Rat).SetString(text)
}

func fromRat(r *big.Rat) Value {
	if digits, exact := r.FloatPrec(); exact {
		return Number(r.FloatString(digits))
	}
	return Number(r.RatString())
}

// text returns a string, a Number or a bool as a string.
func text(v Value) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case Number:
		return string(v), true
	case bool:
		return strconv.FormatBool(v), true
	}
	return "", false
}

// Truth returns a bool or an Undecided. What is absent is false.
func Truth(v Value) Value {
	switch v {
	case nil, false, "false":
		return false
	case true, "true":
		return true
	case Later:
		return Later
	}
	return Unknown
}

// undecided returns the greatest Undecided among values, or 0.
func undecided(values ...Value) (worst Undecided) {
	for _, v := range values {
		if u, ok := v.(Undecided); ok {
			worst = max(worst, u)
		}
	}
	return worst
}

// settle folds n truths: `or` if decisive is true, `and` if it is false.
func settle(decisive bool, n int, truth func(i int) Value) Value {
	var worst Undecided
	for i := range n {
		t := Truth(truth(i))
		if t == decisive {
			return decisive
		}
		worst = max(worst, undecided(t))
	}
	if worst != 0 {
		return worst
	}
	return !decisive
}

func not(v Value) Value {
	t := Truth(v)
	if b, ok := t.(bool); ok {
		return !b
	}
	return t
}

// equal compares two values. A lenient server might take ["a"] for "a", or "1"
// for true, so values of different types are not unequal but Unknown.
func equal(a, b Value) Value {
	if u := undecided(a, b); u != 0 {
		return u
	}
	if a == nil || b == nil {
		return false
	}
	switch b.(type) {
	case Number, bool:
		a, b = b, a
	}
	switch a := a.(type) {
	case string:
		if b, ok := b.(string); ok {
			return a == b
		}
	case Number:
		if x, ok := Rat(a); ok {
			if y, ok := Rat(b); ok {
				return x.Cmp(y) == 0
			}
		}
	case bool:
		if b, ok := Truth(b).(bool); ok {
			return a == b
		}
	case List:
		if b, ok := b.(List); ok {
			if len(a) != len(b) {
				return false
			}
			return settle(false, len(a), func(i int) Value { return same(a[i], b[i]) })
		}
	case *Object:
		if b, ok := b.(*Object); ok {
			return equalObjects(a, b)
		}
	}
	return Unknown
}

// same is equal inside a collection, where null equals null.
func same(a, b Value) Value {
	if a == nil && b == nil {
		return true
	}
	return equal(a, b)
}

// maxCompared bounds the fields of objects that are compared whole.
const maxCompared = 1000

func equalObjects(a, b *Object) Value {
	keys, values, ok := a.Entries()
	others, _, ok2 := b.Entries()
	switch {
	case !ok || !ok2:
		return Unknown
	case len(keys) != len(others):
		return false
	case len(keys) > maxCompared:
		return Unknown
	}
	return settle(false, len(keys), func(i int) Value { return same(values[i], b.Get(keys[i])) })
}
