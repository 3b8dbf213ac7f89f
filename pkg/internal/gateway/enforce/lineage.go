package enforce

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/gateway/names"
)

const (
	// maxCounted is how many hosts have a transfer count of their own. Those
	// that come later share one.
	maxCounted = 4096
	otherHosts = "*"
	// unsavedBytes is how far transfer counts may move before they are stored.
	unsavedBytes = 256 << 10
	// maxSeen is how many facts about secrets are remembered.
	maxSeen = 8192
)

// lineage is what a sandbox shares with its forks and restores, so that none of
// them starts with a clean slate.
type lineage struct {
	id       string
	registry *Registry
	bucket   *store.Bucket
	book     *names.Book
	members  int // guarded by the registry's mu
	unsaved  atomic.Int64

	saving    sync.Mutex
	savedBook atomic.Uint64
	gone      bool
	// settled is the part of sent that the state, or the successor, has.
	settled map[string]int64

	mu   sync.Mutex
	sent map[string]int64
	// seen has a hash of each thing that remember was told.
	seen map[string]bool
}

type storedLineage struct {
	Names *names.Book      `json:"names"`
	Sent  map[string]int64 `json:"sent"`
	Seen  map[string]bool  `json:"seen,omitempty"`
}

func (r *Registry) loadLineage(id string) (*lineage, error) {
	bucket := store.In(r.cfg.State, lineageBucket)
	stored := storedLineage{Names: names.New(), Sent: map[string]int64{}, Seen: map[string]bool{}}
	if _, err := bucket.GetJSON(id, &stored); err != nil {
		return nil, fmt.Errorf("its stored names and counts: %w", err)
	}
	l := &lineage{id: id, registry: r, bucket: bucket, settled: maps.Clone(stored.Sent), book: stored.Names, sent: stored.Sent, seen: stored.Seen}
	l.savedBook.Store(l.book.Version())
	return l, nil
}

func (l *lineage) save() error {
	l.saving.Lock()
	defer l.saving.Unlock()
	version, moved := l.book.Version(), l.unsaved.Load()
	if l.gone || moved == 0 && version == l.savedBook.Load() {
		return nil
	}
	l.mu.Lock()
	stored := storedLineage{l.book, maps.Clone(l.sent), maps.Clone(l.seen)}
	l.mu.Unlock()
	if successor := l.registry.draining(); successor != nil {
		if err := l.forward(successor, stored); err != nil {
			return err
		}
	} else if err := l.bucket.PutJSON(l.id, stored); err != nil {
		return err
	} else {
		l.settled = stored.Sent
	}
	l.savedBook.Store(version)
	l.unsaved.Add(-moved)
	return nil
}

// forward gives the successor what was counted here, and learns what was counted there.
func (l *lineage) forward(to Successor, now storedLineage) error {
	news := Counts{Lineage: l.id, Sent: map[string]int64{}, Seen: slices.Collect(maps.Keys(now.Seen))}
	for host, n := range now.Sent {
		if n != l.settled[host] {
			news.Sent[host] = n - l.settled[host]
		}
	}
	totals, err := to.Count(news)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for host, n := range totals.Sent {
		l.sent[host] += n - now.Sent[host]
		now.Sent[host] = n
	}
	l.settled = now.Sent
	return nil
}

// merge takes in a draining registry's counts, and returns the totals.
func (l *lineage) merge(c Counts) map[string]int64 {
	for host, n := range c.Sent {
		l.count(host, n, 0)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range c.Seen {
		l.rememberKey(key)
	}
	return maps.Clone(l.sent)
}

// standIn returns the address that means a host. The successor's is the one that counts, since it takes the connection.
func (l *lineage) standIn(host string) netip.Addr {
	addr := l.book.StandIn(host)
	l.saveNames()
	if successor := l.registry.draining(); successor != nil {
		if theirs, err := successor.Count(Counts{Lineage: l.id, Host: host}); err == nil {
			return theirs.StandIn
		}
	}
	return addr
}

// saveNames stores the book if it has changed. With the disk full it still
// holds in memory, and is stored at the next chance.
func (l *lineage) saveNames() {
	if l.book.Version() != l.savedBook.Load() {
		_ = l.save()
	}
}

func (l *lineage) forget() error {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.gone = true
	return l.bucket.Delete(l.id)
}

// count adds to the bytes sent to a host and returns the sum, unless that would
// pass a limit other than 0.
func (l *lineage) count(host string, n, limit int64) (total int64, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	host = l.countedAs(host)
	if total = l.sent[host]; limit > 0 && n > limit-total {
		return total, false
	}
	l.sent[host] = total + n
	l.unsaved.Add(max(n, -n))
	return total + n, true
}

func (l *lineage) sentTo(host string) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sent[l.countedAs(host)]
}

func (l *lineage) countedAs(host string) string {
	if _, known := l.sent[host]; !known && len(l.sent) >= maxCounted {
		return otherHosts
	}
	return host
}

// The kinds of fact that a lineage remembers about a secret.
const (
	loggedFor = "logged"  // its finding is in the log
	writtenBy = "written" // a host wrote it itself
)

func seenKey(fact []string) string {
	sum := sha256.Sum256([]byte(strings.Join(fact, "\x00")))
	return hex.EncodeToString(sum[:12])
}

// remember reports whether a fact is new. Past maxSeen, every new one stays so.
func (l *lineage) remember(fact ...string) (isNew bool) {
	key := seenKey(fact)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rememberKey(key)
}

func (l *lineage) rememberKey(key string) (isNew bool) {
	if isNew = !l.seen[key]; isNew && len(l.seen) < maxSeen {
		l.seen[key] = true
		l.unsaved.Add(unsavedBytes + 1)
	}
	return isNew
}

func (l *lineage) remembers(fact ...string) bool {
	key := seenKey(fact)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.seen[key]
}
