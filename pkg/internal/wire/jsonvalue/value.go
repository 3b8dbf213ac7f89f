// Package jsonvalue holds a JSON document so that a field which servers could
// read in different ways is known as such. It must not know what a field means.
package jsonvalue

import (
	"iter"
	"slices"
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

// Len returns the number of fields, repeated keys too.
func (o *Object) Len() int { return len(o.keys) }

// Values returns the value of every field, repeated keys too. The caller must not change it.
func (o *Object) Values() List { return o.values }

// Exact is the Alias of an object that the guest did not write.
func Exact(_, _ string) bool { return false }

// Entries returns the fields, or false if a key is given twice.
func (o *Object) Entries() (keys []string, values List, ok bool) {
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
