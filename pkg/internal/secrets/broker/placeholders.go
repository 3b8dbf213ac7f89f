package broker

// AllPlaceholders returns every placeholder of the wallet's lineage, also those
// that an earlier policy gave it.
func (w *Wallet) AllPlaceholders() []string {
	w.lineage.mu.Lock()
	defer w.lineage.mu.Unlock()
	return w.lineage.allPlaceholders()
}
