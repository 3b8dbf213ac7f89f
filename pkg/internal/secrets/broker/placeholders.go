package broker

import (
	"maps"
	"slices"
)

// AllPlaceholders returns every placeholder of the wallet's lineage, also those
// that an earlier policy gave it.
func (w *Wallet) AllPlaceholders() []string {
	l := w.lineage
	l.mu.Lock()
	defer l.mu.Unlock()
	all := slices.Collect(maps.Values(l.placeholders))
	for _, m := range l.mintedNow() {
		all = append(all, m.Placeholders...)
	}
	return all
}
