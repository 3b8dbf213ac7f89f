// Package fleet gives many nodes one set of rules, revocations and budgets,
// through these variables of Nomad's:
//
//	PREFIX/orders        which rules are in force, and what is revoked
//	PREFIX/rules/ID/N    the pieces of one publication, which never change
//	PREFIX/nodes/KEY     a node's report of what it enforces
//	PREFIX/budgets/KEY   a shared budget's spending and leases
//
// Operators write the first two, and nodes the others. The package must not know
// how traffic is judged or where sandboxes are placed.
package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/nomad"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
)

const (
	// format is the version of every variable's content.
	format = "1"
	// maxSwaps is how often a write that others keep overtaking is tried.
	maxSwaps = 20
)

// store is the part of a nomad.Client that is used.
type store interface {
	Read(context.Context, string, *nomad.Wait) (nomad.Variable, error)
	List(context.Context, string, *nomad.Wait) ([]nomad.Variable, error)
	Put(context.Context, nomad.Variable) (nomad.Variable, error)
	Swap(context.Context, nomad.Variable) (nomad.Variable, error)
	Delete(context.Context, string) error
	Nodes(context.Context) (map[string]string, error)
}

// Fleet is safe for concurrent use.
type Fleet struct {
	store  store
	prefix string
	grace  time.Duration
}

// New returns the fleet that some settings describe. It sends nothing yet.
func New(client *nomad.Client, cfg *config.Fleet) *Fleet {
	return &Fleet{store: client, prefix: cfg.Prefix, grace: cfg.Grace}
}

// period is the time between a node's reports, and between renewals of its leases.
func (f *Fleet) period() time.Duration { return min(f.grace/5, time.Minute) }

func (f *Fleet) path(parts ...string) string { return f.prefix + "/" + strings.Join(parts, "/") }

// key turns names into a few characters that a variable's path may have.
func key(names ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(names, "\x00")))
	return base64.RawURLEncoding.EncodeToString(sum[:9])
}

func encode(v nomad.Variable, doc any) nomad.Variable {
	text, _ := json.Marshal(doc) // the documents are plain data
	v.Items = map[string]string{"format": format, "json": string(text)}
	return v
}

// load returns the document in a variable, or an empty one if there is no variable.
func load[T any](ctx context.Context, f *Fleet, path string, wait *nomad.Wait) (doc T, v nomad.Variable, err error) {
	switch v, err = f.store.Read(ctx, path, wait); {
	case err != nil || v.Index == 0:
	case v.Items["format"] != format:
		err = fmt.Errorf("the variable %s has format %q, and this Weir reads format %s", path, v.Items["format"], format)
	case json.Unmarshal([]byte(v.Items["json"]), &doc) != nil:
		err = fmt.Errorf("the variable %s was not written by Weir", path)
	}
	return doc, v, err
}

// update changes a document by check-and-set, so change may run several times.
// After an error, the last change may or may not have been stored.
func update[T any](ctx context.Context, f *Fleet, path string, change func(*T) error) (T, nomad.Variable, error) {
	for try := 1; ; try++ {
		doc, v, err := load[T](ctx, f, path, nil)
		if err == nil {
			err = change(&doc)
		}
		if err == nil {
			v, err = f.store.Swap(ctx, encode(v, doc))
		}
		if !errors.Is(err, nomad.ErrConflict) || try == maxSwaps || !pause(ctx, mathrand.N(time.Duration(try)*10*time.Millisecond)) {
			return doc, v, err
		}
	}
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool { return bell(nil).wait(ctx, d) }

// bell wakes one goroutine. Rings that come while it works count as one.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// wait returns after a ring or after d. It reports false once ctx has ended.
func (b bell) wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-b:
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
