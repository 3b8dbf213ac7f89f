package enforce

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// load installs the stored sandboxes. One that cannot be read fails alone.
func (r *Registry) load(ctx context.Context) error {
	if _, err := store.In(r.cfg.State, nodeBucket).GetJSON(revokedKey, &r.revoked); err != nil {
		return fmt.Errorf("the stored revocations: %w", err)
	}
	return store.In(r.cfg.State, SandboxBucket).Each(func(id string, value []byte) error {
		var rec record
		var terms terms
		err := json.Unmarshal(value, &rec)
		if err == nil {
			terms, err = r.availableTerms(ctx, r.Rules(), rec)
		}
		if err == nil {
			_, err = r.install(id, rec, terms)
		}
		if err != nil {
			r.unreadable[id] = fmt.Errorf("the policy of sandbox %s in %s: %w", id, store.FileName, err)
		}
		return nil
	})
}

// availableTerms is standingTerms, less the credentials that cannot be issued now.
func (r *Registry) availableTerms(ctx context.Context, rules *policy.Rules, rec record) (terms, error) {
	p := standingPolicy(rules, rec.Policy)
	wallet, err := r.cfg.Broker.Reopen(ctx, rec.Lineage, p.Credentials)
	return terms{rules, p, wallet}, err
}

// ReadSecrets reads every sandbox's secrets again, so that inspection knows those
// whose source is back, and issues the credentials that were left out for want of one.
func (r *Registry) ReadSecrets(ctx context.Context) (complete bool) {
	complete = true
	for _, sb := range r.All() {
		seen := sb.view.Load()
		terms, err := r.availableTerms(ctx, seen.Rules, seen.record)
		if seen.Wallet.Missing() != nil && (err != nil || !sb.replaceView(seen, terms, func(rec record) record { return rec })) {
			complete = false
		}
		complete = complete && sb.view.Load().Wallet.Missing() == nil
	}
	return complete
}

// Entry names a sandbox or a snapshot that the state holds.
type Entry struct {
	ID, Policy string
	// Problem says why its record cannot be used. It then passes nothing.
	Problem string `json:",omitempty"`
}

// Entries lists what the state holds, in no order.
func (r *Registry) Entries() (list []Entry) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for id, sb := range r.sandboxes {
		list = append(list, Entry{ID: id, Policy: sb.view.Load().record.Policy})
	}
	for id, err := range r.unreadable {
		list = append(list, Entry{ID: id, Problem: err.Error()})
	}
	return list
}
