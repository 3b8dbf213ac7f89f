// Package names remembers what one sandbox has been told about host names:
// which address stands for which, and how many labels of its own choosing it
// has used under each wildcard. It must not know DNS, rules or other sandboxes.
package names

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// StandIns is the range of the addresses that only mean a name (RFC 2544).
var StandIns = netip.MustParsePrefix("198.18.0.0/16")

// Past these limits, the name that was first given longest ago is forgotten.
const (
	// MaxStandIns is for allowed names.
	MaxStandIns = 4096
	// MaxRefused is for refused names, which so cannot push out allowed ones.
	MaxRefused = 512
	// MaxHints is for real addresses, of which the one that was used longest ago goes.
	MaxHints = 1024
)

const formatVersion = 1

// Book is safe for concurrent use.
type Book struct {
	mu      sync.Mutex
	version uint64
	allowed pool
	refused pool
	hints   *simplelru.LRU[netip.Addr, string]
	labels  map[string]*spending // by wildcard
}

// New returns an empty book.
func New() *Book {
	hints, _ := simplelru.NewLRU[netip.Addr, string](MaxHints, nil) // it fails only for a size below one
	return &Book{
		allowed: pool{half: 0, limit: MaxStandIns},
		refused: pool{half: 1, limit: MaxRefused},
		hints:   hints,
		labels:  map[string]*spending{},
	}
}

// IsStandIn says whether an address can only have been meant as a stand-in.
func IsStandIn(addr netip.Addr) bool { return StandIns.Contains(addr.Unmap()) }

// StandIn returns the address that means an allowed host, and no other.
func (b *Book) StandIn(host string) netip.Addr {
	b.mu.Lock()
	defer b.mu.Unlock()
	addr, fresh := b.allowed.give(host)
	if fresh {
		b.version++
	}
	return addr
}

// Refused is StandIn for a host that is not allowed. Such names may hold
// anything, so they are never saved.
func (b *Book) Refused(host string) netip.Addr {
	b.mu.Lock()
	defer b.mu.Unlock()
	addr, _ := b.refused.give(host)
	return addr
}

// Name returns the host behind a stand-in.
func (b *Book) Name(addr netip.Addr) (host string, ok bool) {
	addr = addr.Unmap()
	b.mu.Lock()
	defer b.mu.Unlock()
	if host, ok = b.allowed.names[addr]; !ok {
		host, ok = b.refused.names[addr]
	}
	return host, ok
}

// Answered notes that the sandbox was given a host's real addresses.
func (b *Book) Answered(host string, addrs []netip.Addr) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, addr := range addrs {
		b.hints.Add(addr, host)
	}
}

// Hint returns the host that was last answered with an address, or "". Hosts
// share real addresses, so it is for logs and never for decisions.
func (b *Book) Hint(addr netip.Addr) string {
	if host, ok := b.Name(addr); ok {
		return host
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	host, _ := b.hints.Get(addr.Unmap())
	return host
}

// Version moves whenever the book needs saving.
func (b *Book) Version() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.version
}

type saved struct {
	Version int `json:"version"`
	// StandIns are the last of the Given names, oldest first.
	Given    uint64               `json:"given,omitempty"`
	StandIns []string             `json:"stand_ins,omitempty"`
	Labels   map[string]*spending `json:"labels,omitempty"`
}

// MarshalJSON saves the allowed names' stand-ins and the label budgets.
func (b *Book) MarshalJSON() ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := saved{Version: formatVersion, Given: b.allowed.given, Labels: b.labels}
	for n := s.Given - uint64(len(b.allowed.names)); n < s.Given; n++ {
		s.StandIns = append(s.StandIns, b.allowed.names[b.allowed.address(n)])
	}
	return json.Marshal(s)
}

// UnmarshalJSON replaces the book with one that was saved.
func (b *Book) UnmarshalJSON(data []byte) error {
	var s saved
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	if s.Version != formatVersion || s.Given < uint64(len(s.StandIns)) {
		return fmt.Errorf("saved names of version %d are damaged, or were written by a newer Weir", s.Version)
	}
	empty := New()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowed, b.refused, b.hints, b.labels = empty.allowed, empty.refused, empty.hints, empty.labels
	b.allowed.given = s.Given - uint64(len(s.StandIns))
	for _, host := range s.StandIns {
		b.allowed.give(host)
	}
	for wildcard, spent := range s.Labels {
		if spent != nil && spent.Seen != nil {
			b.labels[wildcard] = spent
		}
	}
	return nil
}
