package source

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

var delegate atomic.Pointer[func(context.Context, string) (Value, error)]

// ReadThrough has every reference in this process ask another process for its
// value, by name. That one answers with Catalog.Read.
func ReadThrough(ask func(ctx context.Context, name string) (Value, error)) { delegate.Store(&ask) }

// nameOf is a digest, since a command's arguments may hold a password.
func nameOf(kind string, args []string) string {
	return fmt.Sprintf("%s:%x", kind, sha256.Sum256(fmt.Appendf(nil, "%q", args)))
}

// Identity tells references apart, for Derived. The reference may be nil.
func (r *Ref) Identity() string {
	switch {
	case r == nil:
		return ""
	case r.name == "":
		fixed, _ := r.Read(context.Background()) // an empty one is no value
		return nameOf("fixed", []string{string(fixed)})
	}
	return r.name
}

// ErrUnknown means that a name is not in a catalog.
var ErrUnknown = errors.New("the daemon's rules name no such secret")

// Catalog holds the references that another process may ask for. A name only
// selects one of them: nothing in it is run or opened.
type Catalog map[string]*Ref

// Add lists references, which may be nil.
func (c Catalog) Add(refs ...*Ref) {
	for _, r := range refs {
		if r != nil && r.name != "" {
			c[r.name] = r
		}
	}
}

// Read returns a secret with what is left of its time, so that two caches keep
// it no longer than one.
func (c Catalog) Read(ctx context.Context, name string) (Value, error) {
	r := c[name]
	if r == nil {
		return Value{}, ErrUnknown
	}
	last := r.last.Load()
	if last == nil || !time.Now().Before(last.renew) {
		last = r.await(ctx)
	}
	return Value{last.value, time.Until(last.expires)}, last.err
}
