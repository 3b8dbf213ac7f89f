package broker

import (
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// Store keeps a Broker's state. Get returns nil for a missing key.
type Store interface {
	Get(key string) ([]byte, error)
	Put(key string, value []byte) error
	Delete(key string) error
}

// Broker issues the placeholders of one node, and knows every real secret.
type Broker struct {
	store    Store
	aead     cipher.AEAD
	held     scan.Secrets
	spooled  atomic.Int64 // bytes of request bodies on disk
	tempFile func() (*os.File, error)

	mu           sync.RWMutex
	lineages     map[string]*lineage
	placeholders map[string]*lineage
	values       map[valueID][]string // oldest first
	turns        map[string]chan struct{}
}

// Option configures a Broker.
type Option func(*Broker)

// WithKey sets the key under which minted secrets are stored. Without it they
// do not outlive the process.
func WithKey(key []byte) Option {
	return func(b *Broker) {
		sum := sha256.Sum256(key)
		b.aead, _ = chacha20poly1305.NewX(sum[:]) // fails only for another size
	}
}

// NewBroker returns a broker that keeps its state in store, or nowhere if
// store is nil.
func NewBroker(store Store, options ...Option) *Broker {
	if store == nil {
		store = &memory{}
	}
	b := &Broker{
		store: store, tempFile: TempFile, lineages: map[string]*lineage{}, placeholders: map[string]*lineage{},
		values: map[valueID][]string{}, turns: map[string]chan struct{}{},
	}
	WithKey([]byte(rand.Text()))(b)
	for _, option := range options {
		option(b)
	}
	return b
}

// reserve makes a placeholder l's, unless it is taken.
func (b *Broker) reserve(l *lineage, placeholder string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.placeholders[placeholder] != nil {
		return false
	}
	b.placeholders[placeholder] = l
	return true
}

func (b *Broker) release(placeholders []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, placeholder := range placeholders {
		delete(b.placeholders, placeholder)
	}
}

func (b *Broker) issued(text string) bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.placeholders[text] != nil
}

// recognises reports whether a slot's value holds any sandbox's placeholder.
func (b *Broker) recognises(value string) bool {
	if len(value) < minPlaceholder {
		return false
	}
	return marked(value) >= 0 || slices.ContainsFunc(append(words(value), strings.Split(value, "/")...), b.issued)
}

// Forget drops the placeholders and minted secrets of a lineage whose last
// sandbox and snapshot are gone.
func (b *Broker) Forget(lineageID string) error {
	b.mu.Lock()
	l := b.lineages[lineageID]
	delete(b.lineages, lineageID)
	b.mu.Unlock()
	if l != nil {
		l.forget()
	}
	return b.store.Delete(lineageKey(lineageID))
}

// seal encrypts plain for one place in the store.
func (b *Broker) seal(place string, plain []byte) []byte {
	nonce := make([]byte, b.aead.NonceSize())
	rand.Read(nonce)
	return b.aead.Seal(nonce, nonce, plain, []byte(place))
}

func (b *Broker) unseal(place string, sealed []byte) ([]byte, bool) {
	n := b.aead.NonceSize()
	if len(sealed) < n {
		return nil, false
	}
	plain, err := b.aead.Open(nil, sealed[:n], sealed[n:], []byte(place))
	return plain, err == nil
}

// memory is the Store of a broker that was given none.
type memory struct{ values sync.Map }

func (m *memory) Get(key string) ([]byte, error) {
	value, _ := m.values.Load(key)
	bytes, _ := value.([]byte)
	return bytes, nil
}

func (m *memory) Put(key string, value []byte) error {
	m.values.Store(key, value)
	return nil
}

func (m *memory) Delete(key string) error {
	m.values.Delete(key)
	return nil
}
