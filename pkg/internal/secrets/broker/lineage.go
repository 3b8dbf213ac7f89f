package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	// stateVersion is the format of what the broker stores.
	stateVersion = 1
	// A lineage keeps maxMinted minted secrets for each credential, of
	// maxMintedBytes together. The oldest gives way.
	maxMinted      = 128
	maxMintedBytes = 128 << 10
	// maxMintedSize is the largest one. Few servers take a longer header.
	maxMintedSize = 32 << 10
	// maxDraws bounds the search for a placeholder that is not taken.
	maxDraws = 100
)

// A lineage is what a sandbox shares with its forks and restores.
type lineage struct {
	id     string
	broker *Broker
	minted atomic.Pointer[[]*minted] // replaced, never changed
	// accepted are the tokens that are not foreign, and seen those that only
	// inspection lets pass. Any host can fill the second, so they are apart.
	accepted, seen jar
	// merged is another broker's latest record, whose placeholders load has yet to take in.
	merged atomic.Pointer[lineageRecord]
	// adding orders the changes to minted and to gone. Unlike mu it is never held across a
	// call to the store, which may wait for another broker's Merge.
	adding sync.Mutex

	mu           sync.Mutex
	loaded, gone bool
	unsaved      bool              // one of the maps has changed
	placeholders map[string]string // by credential and field
	facts        map[string]string // likewise: what the guest is told as it is
}

// minted is a secret that a service made: one token, or the parts of a key.
type minted struct {
	Credential   string   `json:"credential"`
	Name         string   `json:"name"`
	Secrets      []string `json:"secrets"`
	Placeholders []string `json:"placeholders"`
}

type lineageRecord struct {
	Version      int               `json:"version"`
	Placeholders map[string]string `json:"placeholders"`
	Facts        map[string]string `json:"facts,omitempty"`
	Minted       []byte            `json:"minted,omitempty"` // sealed
	Accepted     []byte            `json:"accepted,omitempty"`
}

func lineageKey(id string) string { return "lineage/" + id }

func (b *Broker) lineage(id string) *lineage {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lineages[id] == nil {
		b.lineages[id] = &lineage{id: id, broker: b, placeholders: map[string]string{}, facts: map[string]string{}}
	}
	return b.lineages[id]
}

// load reads the stored record, once, and takes in what was merged since. The
// caller holds l.mu.
func (l *lineage) load() error {
	if !l.loaded {
		stored, err := l.broker.store.Get(lineageKey(l.id))
		if err == nil && stored != nil {
			err = l.merge(stored)
		}
		if err != nil {
			return err
		}
		l.loaded = true
	}
	if record := l.merged.Swap(nil); record != nil {
		for key, placeholder := range record.Placeholders {
			if l.placeholders[key] == "" {
				l.placeholders[key] = placeholder
				l.broker.reserve(l, placeholder)
			}
		}
		maps.Copy(record.Facts, l.facts)
		l.facts = record.Facts
	}
	return nil
}

// merge adds what a stored record has and l lacks.
func (l *lineage) merge(stored []byte) error {
	record := &lineageRecord{Version: stateVersion}
	if err := json.Unmarshal(stored, record); err != nil {
		return errors.New("the stored placeholders are damaged")
	}
	if record.Version != stateVersion {
		return fmt.Errorf("the stored placeholders have format %d, and this Weir reads %d", record.Version, stateVersion)
	}
	if record.Facts == nil {
		record.Facts = map[string]string{}
	}
	// Under another key the minted secrets are lost, and clients mint new ones.
	var list []*minted
	if plain, ok := l.broker.unseal(lineageKey(l.id), record.Minted); ok && json.Unmarshal(plain, &list) == nil {
		l.add(list...)
	}
	l.accepted.restore(record.Accepted)
	l.merged.Store(record)
	return nil
}

// add puts minted secrets into use, unless they are already.
func (l *lineage) add(more ...*minted) {
	l.adding.Lock()
	defer l.adding.Unlock()
	if l.gone {
		return
	}
	known := map[string]bool{}
	for _, m := range l.mintedNow() {
		known[m.key()] = true
	}
	if more = slices.DeleteFunc(more, func(m *minted) bool { return known[m.key()] }); len(more) == 0 {
		return
	}
	for _, m := range more {
		for _, placeholder := range m.Placeholders {
			l.broker.reserve(l, placeholder)
		}
		for _, secret := range m.Secrets {
			l.broker.held.Add(m.Name, trimBlanks(secret))
		}
	}
	list, evicted := newest(slices.Concat(l.mintedNow(), more))
	l.minted.Store(&list)
	l.drop(evicted)
}

// drop forgets minted secrets that are no longer listed.
func (l *lineage) drop(list []*minted) {
	for _, m := range list {
		l.broker.release(m.Placeholders)
		for _, secret := range m.Secrets {
			l.broker.held.Remove(m.Name, trimBlanks(secret))
		}
	}
}

func (m *minted) size() (n int) {
	for _, secret := range m.Secrets {
		n += len(secret)
	}
	return n
}

func (m *minted) key() string { return strings.Join(m.Placeholders, " ") }

// newest keeps as many secrets of each credential as the limits allow.
func newest(all []*minted) (kept, evicted []*minted) {
	counts, sizes := map[string]int{}, map[string]int{}
	for _, m := range slices.Backward(all) {
		sizes[m.Credential] += m.size()
		if counts[m.Credential]++; counts[m.Credential] <= maxMinted && sizes[m.Credential] <= maxMintedBytes {
			kept = append(kept, m)
		} else {
			evicted = append(evicted, m)
		}
	}
	slices.Reverse(kept)
	return kept, evicted
}

// save stores the lineage with the given minted secrets. The caller holds l.mu.
func (l *lineage) save(list []*minted) error {
	if l.gone {
		return errors.New("the sandbox is gone")
	}
	record := lineageRecord{Version: stateVersion, Placeholders: l.placeholders, Facts: l.facts, Accepted: l.accepted.dump()}
	if len(list) > 0 {
		plain, err := json.Marshal(list)
		if err != nil {
			return err
		}
		record.Minted = l.broker.seal(lineageKey(l.id), plain)
	}
	stored, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return l.broker.store.Put(lineageKey(l.id), stored)
}

func (l *lineage) mintedNow() []*minted {
	if list := l.minted.Load(); list != nil {
		return *list
	}
	return nil
}

// draw returns the first result of generate that no sandbox has yet.
func (l *lineage) draw(generate func() (string, error)) (string, error) {
	for range maxDraws {
		placeholder, err := generate()
		if err != nil || l.broker.reserve(l, placeholder) {
			return placeholder, err
		}
	}
	return "", errors.New("every placeholder of its shape is taken")
}

// mint keeps what a service made, and returns placeholders once it is stored.
func (l *lineage) mint(c *common, secrets ...string) ([]string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range l.mintedNow() {
		if m.Credential == c.id() && slices.Equal(m.Secrets, secrets) {
			return m.Placeholders, nil
		}
	}
	m := &minted{Credential: c.id(), Name: c.name, Secrets: secrets}
	for _, secret := range secrets {
		placeholder, err := l.draw(func() (string, error) { return imitate(trimBlanks(secret)), nil })
		if err != nil {
			return nil, err
		}
		m.Placeholders = append(m.Placeholders, placeholder)
	}
	list, _ := newest(append(slices.Clone(l.mintedNow()), m))
	if err := l.save(list); err != nil {
		l.broker.release(m.Placeholders)
		return nil, err
	}
	l.add(m)
	return m.Placeholders, nil
}

// accept stores that a token is not foreign within a scope.
func (l *lineage) accept(scope, token string) error {
	if !l.accepted.add(scope, token) {
		return nil
	}
	return l.store()
}

func (l *lineage) store() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.save(l.mintedNow())
}

func (l *lineage) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.adding.Lock()
	defer l.adding.Unlock()
	l.gone = true
	l.broker.release(slices.Collect(maps.Values(l.placeholders)))
	l.drop(l.mintedNow())
	l.minted.Store(nil)
}
