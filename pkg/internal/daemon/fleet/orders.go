package fleet

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/weirproject/weir/pkg/internal/base/hint"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/nomad"
)

// orders are what every node is to enforce. They are small, so that a
// revocation does not carry the rules with it.
type orders struct {
	Rules edition `json:"rules"`
	// Credentials are the names that the rules define.
	Credentials []string `json:"credentials,omitempty"`
	// Revoked says who revoked each credential.
	Revoked map[string]string `json:"revoked,omitempty"`
	// Actor wrote these orders.
	Actor string `json:"actor"`
	// Nonce makes each write a change: Nomad ignores one that is none.
	Nonce string `json:"nonce"`
}

// edition names one publication. Its ID is empty before the first.
type edition struct {
	ID     string `json:"id"`
	Hash   string `json:"hash"`
	Pieces int    `json:"pieces"`
	Actor  string `json:"actor"`
	// Force has nodes take lists that are empty or have shrunk.
	Force bool `json:"force,omitempty"`
}

// Order is a change that Nomad has stored, and that nodes are taking up.
type Order struct {
	// Hash is that of the rules in force after it.
	Hash string

	stored  nomad.Variable
	ofRules bool
}

func (f *Fleet) order(ctx context.Context, actor string, change func(*orders) error) (Order, error) {
	o, stored, err := update(ctx, f, f.path("orders"), func(o *orders) error {
		o.Actor, o.Nonce = actor, rand.Text()
		return change(o)
	})
	return Order{Hash: o.Rules.Hash, stored: stored}, err
}

// Publish replaces the fleet's rules. Nodes see all of the new ones or none.
func (f *Fleet) Publish(ctx context.Context, actor string, p *Publication, force bool) (Order, error) {
	if !force {
		if err := f.checkStranding(ctx, p); err != nil {
			return Order{}, err
		}
	}
	next := edition{ID: rand.Text(), Hash: p.rules.Hash, Actor: actor, Force: force}
	for piece := range slices.Chunk(p.packed, pieceSize) {
		if _, err := f.store.Put(ctx, encode(nomad.Variable{Path: f.piece(next, next.Pieces)}, piece)); err != nil {
			f.discard(ctx, next)
			return Order{}, err
		}
		next.Pieces++
	}
	var displaced edition
	order, err := f.order(ctx, actor, func(o *orders) error {
		displaced, o.Rules, o.Credentials = o.Rules, next, slices.Sorted(maps.Keys(p.rules.Credentials))
		return nil
	})
	if order.ofRules = true; err == nil {
		f.discard(ctx, displaced) // a node that is still fetching them starts again
	}
	return order, err
}

func (f *Fleet) checkStranding(ctx context.Context, p *Publication) error {
	nodes, err := f.Status(ctx)
	for _, n := range nodes {
		for _, name := range n.Policies {
			if n.State != Lapsed && name != "" && !slices.Contains(p.rules.Names(), name) {
				return hint.With(fmt.Errorf("the new rules lack the policy %q, under which %s has sandboxes", name, n.Name), "move them first with `weir policy set`, or add --force")
			}
		}
	}
	return err
}

func (f *Fleet) piece(e edition, n int) string { return f.path("rules", e.ID, strconv.Itoa(n)) }

// discard may fail: pieces that no orders name do no harm.
func (f *Fleet) discard(ctx context.Context, e edition) {
	for n := 0; n < e.Pieces && f.store.Delete(ctx, f.piece(e, n)) == nil; n++ {
	}
}

func (f *Fleet) fetch(ctx context.Context, e edition) (bundle, error) {
	if e.ID == "" {
		return bundle{"rules.hcl": "# No rules have been published yet.\n"}, nil
	}
	var packed []byte
	for n := range min(e.Pieces, MaxPacked/pieceSize+1) {
		piece, v, err := load[[]byte](ctx, f, f.piece(e, n), nil)
		if err != nil {
			return nil, err
		}
		if v.Index == 0 {
			return nil, fmt.Errorf("the variable %s is missing: publish the rules again", v.Path)
		}
		packed = append(packed, piece...)
	}
	return unpack(packed)
}

// Revoke refuses a credential to every sandbox of every node, later ones too.
func (f *Fleet) Revoke(ctx context.Context, actor, credential string) (Order, error) {
	return f.order(ctx, actor, func(o *orders) error {
		err := o.know(credential)
		if o.Revoked == nil {
			o.Revoked = map[string]string{}
		}
		o.Revoked[credential] = actor
		return err
	})
}

// Restore undoes Revoke. What was revoked on a node itself stays revoked.
func (f *Fleet) Restore(ctx context.Context, actor, credential string) (Order, error) {
	return f.order(ctx, actor, func(o *orders) error {
		defer delete(o.Revoked, credential)
		return o.know(credential)
	})
}

// know catches a misspelt name, which would otherwise be revoked with success.
func (o *orders) know(credential string) error {
	if known := slices.Concat(o.Credentials, o.revoked()); !slices.Contains(known, credential) {
		return fmt.Errorf("the published rules have no credential %q%s", credential, hclfile.Suggest(credential, known))
	}
	return nil
}

func (o *orders) revoked() []string { return slices.Sorted(maps.Keys(o.Revoked)) }
