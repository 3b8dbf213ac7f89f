package scan

import (
	"slices"
	"sync"
	"sync/atomic"
	"unicode/utf8"
)

// Secrets is the set of real secrets that a node holds, which all its scanners
// and scrubbers share. Adding or removing one costs the same however many there
// are, and no reader waits for it. The zero value is empty, and safe for
// concurrent use.
type Secrets struct {
	current atomic.Pointer[snapshot]
	scanner atomic.Pointer[Scanner]

	mu     sync.Mutex
	byText map[string]*heldSecret
	// keys and opening count the needles that need each entry of the snapshot. A key is a gram or a start.
	keys    map[uint64]int32
	opening [256]int32
}

// heldSecret is one value, which several credentials may have.
type heldSecret struct {
	text    []byte
	needles []*needle
	// folded, if not nil, is its letters and digits in lower case, as a host name carries it.
	folded *needle
	// names has an entry for each Add, and is guarded by the set's mu. A finding has the first.
	names []string
	name  atomic.Pointer[string]
}

// snapshot is the set at one moment. It is immutable.
type snapshot struct {
	text, encoded, folded *trie
	*prefilter
	// opening has each byte that is among the first of a needle, and wide is set
	// if one of those is zero or not ASCII.
	opening [256]bool
	wide    bool
}

// prefilter says where the tries are worth a look. It may have the keys of secrets that are gone.
type prefilter struct {
	sieve  sieve
	starts starts
	keys   int
}

func (p *prefilter) add(key uint64) {
	p.keys++
	if p.starts.add(start(key &^ isStart)); key&isStart == 0 {
		p.sieve.add(uint32(key))
	}
}

// hasGram has far fewer false members than the sieve.
func (p *prefilter) hasGram(gram uint32) bool { return p.sieve.has(gram) && p.starts.has(start(gram)) }

var noSecrets = &snapshot{prefilter: new(prefilter)}

func (s *Secrets) now() *snapshot {
	if held := s.current.Load(); held != nil {
		return held
	}
	return noSecrets
}

// Add has a credential's secret looked for, unless it is shorter than MinHeld.
// It stays until Remove has been called as often.
func (s *Secrets) Add(name, text string) {
	if len(text) < MinHeld {
		return
	}
	fresh := &heldSecret{text: []byte(text), names: []string{name}}
	fresh.name.Store(&name)
	fresh.needles = forms(fresh)
	// A short password may well be a word, or the name of its own database.
	if folded := appendFolded(nil, text); len(folded) >= minCaseless {
		fresh.folded = &needle{secret: fresh, text: folded}
	}
	keys := fresh.keys()

	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.byText[text]; known != nil {
		known.names = append(known.names, name)
		return
	}
	if s.byText == nil {
		s.byText, s.keys = map[string]*heldSecret{}, map[uint64]int32{}
	}
	s.byText[text] = fresh
	old := s.now()
	held := s.changed(fresh, 1, (*trie).with)
	for _, key := range keys {
		if s.keys[key]++; s.keys[key] == 1 {
			if held.prefilter == old.prefilter {
				held.prefilter = new(*old.prefilter)
			}
			held.add(key)
		}
	}
	s.current.Store(held)
}

// Remove undoes one Add.
func (s *Secrets) Remove(name, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.byText[text]
	if known == nil {
		return
	}
	if i := slices.Index(known.names, name); i >= 0 {
		known.names = slices.Delete(known.names, i, i+1)
	}
	if len(known.names) > 0 {
		known.name.Store(new(known.names[0]))
		return
	}
	delete(s.byText, text)
	held := s.changed(known, -1, (*trie).without)
	for _, key := range known.keys() {
		if s.keys[key]--; s.keys[key] == 0 {
			delete(s.keys, key)
		}
	}
	// A prefilter cannot forget a key, so it is made anew when a third are stale.
	if 2*held.keys > 3*len(s.keys) {
		held.prefilter = new(prefilter)
		for key := range s.keys {
			held.add(key)
		}
	}
	s.current.Store(held)
}

// Has reports whether text is one of the secrets.
func (s *Secrets) Has(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byText[text] != nil
}

func (h *heldSecret) keys() (keys []uint64) {
	for _, n := range h.needles {
		keys = append(keys, uint64(n.start())|isStart)
		for _, gram := range n.grams() {
			keys = append(keys, uint64(gram))
		}
	}
	return keys
}

// changed returns a copy of the snapshot with a secret's needles added or removed. The caller holds s.mu.
func (s *Secrets) changed(h *heldSecret, by int32, change func(*trie, *needle, []byte) *trie) *snapshot {
	held := *s.now()
	for _, n := range h.needles {
		if n.form.kind == asText {
			held.text = change(held.text, n, n.key())
		} else {
			held.encoded = change(held.encoded, n, n.key())
		}
		for i, c := range n.text[:MinHeld] {
			if i >= gramSize && c != 0 && c < utf8.RuneSelf {
				continue
			}
			if s.opening[c] += by; n.form.kind == asText && 'a' <= c|0x20 && c|0x20 <= 'z' {
				s.opening[c^0x20] += by
			}
		}
	}
	if h.folded != nil {
		held.folded = change(held.folded, h.folded, h.folded.text)
	}
	for c, count := range s.opening {
		held.opening[c] = count > 0
	}
	held.wide = held.opening[0] || slices.Contains(held.opening[utf8.RuneSelf:], true)
	return &held
}

// at visits the needles with which b starts, and reports whether visit never stopped it.
func (held *snapshot) at(b []byte, m matcher, visit visitor) bool {
	return !held.mayStart(b) || held.text.walk(m.of(asText), b, 0, 0, visit) && held.encoded.walk(m.of(asBase64), b, 0, 0, visit)
}

// opens reports whether b starts with an escape or an entity that may be among
// the first characters of a needle, or with an escaped colour code or zero.
func (held *snapshot) opens(b []byte) bool {
	if held.text == nil {
		return false
	}
	c, size := escapeAt(b)
	if size > 0 && (held.opening[c] || c == '%' || c == esc || c == 0) || b[0] == '\\' && held.wide {
		return true
	}
	if b[0] == '&' {
		size = 1
	} else if c != '&' {
		return false
	}
	r, size := entityAfter(b, size)
	if r == '&' && !held.opening[r] {
		r, size = entityAfter(b, size)
	}
	return size == cutOff || size > 0 && (r < utf8.RuneSelf && held.opening[r] || r >= utf8.RuneSelf && held.wide)
}
