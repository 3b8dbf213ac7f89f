package enforce

import (
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/store"
)

// What these buckets hold has the version of the state file.
const (
	SandboxBucket = "tenants"
	lineageBucket = "lineages"
	nodeBucket    = "revocations"
	revokedKey    = "all"
)

// Buckets are the parts of the state that a registry reads and writes.
var Buckets = []string{SandboxBucket, lineageBucket, nodeBucket}

// record is what is stored of a sandbox. Its slices are replaced, never changed.
type record struct {
	Policy  string            `json:"policy"`
	Lineage string            `json:"lineage"`
	Owner   string            `json:"owner,omitempty"`
	Tags    map[string]string `json:"tags,omitempty"`
	// Follows is, for a snapshot, the sandbox that it was taken of.
	Follows string   `json:"follows,omitempty"`
	Labels  []string `json:"labels,omitempty"`
	Revoked []string `json:"revoked,omitempty"`
	CutOff  bool     `json:"cut_off,omitempty"`
	// Narrowed is nil unless the sandbox is kept to some hosts.
	Narrowed *api.Narrowing `json:"narrowed,omitempty"`
	// Sudo says that the guest's user can become root, which cannot be taken back.
	Sudo bool `json:"sudo,omitempty"`
	// Grants that are used up stay for as long as a flow runs under them.
	Grants []api.Grant `json:"grants,omitempty"`
}

func (r *Registry) store(id string, rec record) error {
	return store.In(r.cfg.State, SandboxBucket).PutJSON(id, rec)
}

// saveCounts stores the transfer counts that have moved by more than some bytes.
func (r *Registry) saveCounts(moved int64) error {
	if r.draining() != nil {
		moved = 0 // the successor counts against the same limits
	}
	var saves []func() error
	r.mu.RLock()
	for _, l := range r.lineages {
		if l.unsaved.Load() > moved {
			saves = append(saves, l.save)
		}
	}
	r.mu.RUnlock()
	return each(saves, func(save func() error) error { return save() })
}

// with returns a sorted set that has more names in it.
func with(set []string, more ...string) []string {
	set = slices.Concat(set, more)
	slices.Sort(set)
	return slices.Compact(set)
}

func without(set []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(set), func(s string) bool { return slices.Contains(names, s) })
}
