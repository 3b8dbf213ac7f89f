package broker

import "strings"

// Merge takes in a value that another broker with the same sealing key has put
// in its Store, so that a token minted by either is swapped and scrubbed by both.
//
// With store set, the union is stored before Merge returns. Without, Merge waits
// for no other operation, so it may be called while this broker's own Put waits.
func (b *Broker) Merge(key string, value []byte, store bool) error {
	id, isLineage := strings.CutPrefix(key, lineageKey(""))
	switch {
	case !isLineage && store:
		return b.store.Put(key, value)
	case !isLineage: // it is read from the store at each use
		return nil
	case !store:
		b.mu.RLock()
		l := b.lineages[id]
		b.mu.RUnlock()
		if l == nil { // a later load reads it from the store
			return nil
		}
		return l.merge(value)
	}
	l := b.lineage(id)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.load(); err != nil {
		return err
	}
	if err := l.merge(value); err != nil {
		return err
	}
	if err := l.load(); err != nil {
		return err
	}
	return l.save(l.mintedNow())
}
