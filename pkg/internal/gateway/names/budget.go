package names

import (
	"crypto/sha256"
	"encoding/base64"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// spending is a sandbox's account under one wildcard.
type spending struct {
	Bytes int `json:"bytes"`
	// Seen holds a digest of each name that was paid for, and of its parents.
	Seen map[string]bool `json:"seen"`
}

// Spend charges for the labels that a guest chose under a wildcard, and refuses
// them if that would pass the budget. With no wildcard it does nothing.
//
// A label costs its length and a dot, once for each place in the tree of names.
// So a.eu-west-1 after b.eu-west-1 costs two bytes, while shuffling labels that
// were paid for, which could spell anything, is paid for again.
func (b *Book) Spend(wildcard, labels string, budget int) error {
	if wildcard == "" || labels == "" {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	spent := b.labels[wildcard]
	if spent == nil {
		spent = &spending{Seen: map[string]bool{}}
		b.labels[wildcard] = spent
	}

	var fresh []string
	cost := 0
	for rest := labels; rest != ""; {
		id := digest(rest)
		if spent.Seen[id] {
			break
		}
		var label string
		label, rest, _ = strings.Cut(rest, ".")
		fresh, cost = append(fresh, id), cost+len(label)+1
	}
	if cost == 0 {
		return nil
	}
	if spent.Bytes+cost > budget {
		return refusal.New(api.ReasonDNSTunnel,
			"this sandbox has used up its %d bytes of new names under %s; names that it has used before still work", budget, wildcard)
	}
	for _, id := range fresh {
		spent.Seen[id] = true
	}
	spent.Bytes += cost
	b.version++
	return nil
}

func digest(labels string) string {
	sum := sha256.Sum256([]byte(labels))
	return base64.RawStdEncoding.EncodeToString(sum[:15])
}
