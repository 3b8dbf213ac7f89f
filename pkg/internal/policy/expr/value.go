// Package expr evaluates HCL conditions over what a hostile guest sent.
//
// HCL's own evaluator has errors that try() and can() swallow, and no value for
// a field that is absent. This one has three outcomes, true, false and
// undecided, and nothing turns the third into one of the others unless the
// answer is the same whatever the undecided part is. It must not know what the
// variables mean.
package expr

import (
	"iter"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Value is nil for what is absent or null, or a bool, a string, a Number, a
// List, an *Object or an Undecided.
type Value = any

// List is a sequence of values.
type List = []Value

// Number is a number in decimal or as a fraction. It stays text until it is
// used, and is then exact.
type Number string

// Undecided is a value that cannot be told.
type Undecided int

// Where both meet, the greater wins.
const (
	// Later is not there yet, and will be judged when it is.
	Later Undecided = iota + 1
	// Unknown is there but unreadable.
	Unknown
)

// Object has fields, of which one that a server could confuse with another is Unknown.
type Object struct {
	keys   []string
	values []Value
	rivals []string
	// Alias reports whether a key that is not name could be taken for it. The
	// default ignores letter case, as Go's and .NET's decoders do.
	Alias func(key, name string) bool
	// Canonical, if set, gives the form in which keys were added.
	Canonical func(name string) string
}

// Add appends a field, also if the key is there already.
func (o *Object) Add(key string, v Value) {
	o.keys, o.values = append(o.keys, key), append(o.values, v)
}

// AddRival notes a key that is not in the object, but that a server might read
// in place of the object's own.
func (o *Object) AddRival(key string) { o.rivals = append(o.rivals, key) }

// Get returns a field, nil if it is absent, or Unknown if it is given twice.
func (o *Object) Get(name string) (v Value) {
	alias, found := o.Alias, false
	if alias == nil {
		alias = strings.EqualFold
	}
	if o.Canonical != nil {
		name = o.Canonical(name)
	}
	for i, key := range o.keys {
		switch {
		case key == name && !found:
			v, found = o.values[i], true
		case key == name || alias(key, name):
			return Unknown
		}
	}
	if slices.ContainsFunc(o.rivals, func(key string) bool { return alias(key, name) }) {
		return Unknown
	}
	return v
}

// All yields every field as it was added, repeated keys too.
func (o *Object) All() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		for i, key := range o.keys {
			if !yield(key, o.values[i]) {
				return
			}
		}
	}
}

// Exact is the Alias of an object that the guest did not write.
func Exact(_, _ string) bool { return false }

// entries returns the fields, or false if a key is given twice.
func (o *Object) entries() (keys []string, values List, ok bool) {
	seen := make(map[string]bool, len(o.keys))
	for _, key := range o.keys {
		if o.Alias == nil {
			key = strings.ToLower(strings.ToUpper(key))
		}
		if seen[key] {
			return nil, nil, false
		}
		seen[key] = true
	}
	return o.keys, o.values, true
}

// Field returns a field of a value. Nothing has no fields; what is there but is
// not an object may be a batch or an encoding of one, so its fields are Unknown.
func Field(v Value, name string) Value {
	switch v := v.(type) {
	case nil, Undecided:
		return v
	case *Object:
		return v.Get(name)
	}
	return Unknown
}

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
	keys, values, ok := a.entries()
	others, _, ok2 := b.entries()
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
