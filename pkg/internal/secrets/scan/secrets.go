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
	// grams and opening count the needles that need each entry of the snapshot.
	grams   map[uint32]int32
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
	// sieve may have the grams of secrets that are gone.
	sieve *sieve
	// opening has each byte that is among the first four of a needle, and wide
	// is set if one of those is not ASCII.
	opening [256]bool
	wide    bool
}

var noSecrets = &snapshot{sieve: new(sieve)}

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
	grams := fresh.grams()

	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.byText[text]; known != nil {
		known.names = append(known.names, name)
		return
	}
	if s.byText == nil {
		s.byText, s.grams = map[string]*heldSecret{}, map[uint32]int32{}
	}
	s.byText[text] = fresh
	old := s.now()
	held := s.changed(fresh, 1, (*trie).with)
	for _, gram := range grams {
		if s.grams[gram]++; s.grams[gram] == 1 {
			if held.sieve == old.sieve {
				held.sieve = new(*old.sieve)
			}
			held.sieve.add(gram)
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
	for _, gram := range known.grams() {
		if s.grams[gram]--; s.grams[gram] == 0 {
			delete(s.grams, gram)
		}
	}
	// A sieve cannot forget a gram, so it is made anew when a third are stale.
	if 2*held.sieve.grams > 3*len(s.grams) {
		held.sieve = new(sieve)
		for gram := range s.grams {
			held.sieve.add(gram)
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

func (h *heldSecret) grams() (grams []uint32) {
	for _, n := range h.needles {
		grams = append(grams, n.grams()...)
	}
	return grams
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
		for _, c := range n.text[:gramSize] {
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
	held.wide = slices.Contains(held.opening[utf8.RuneSelf:], true)
	return &held
}

// at visits the needles with which b starts, and reports whether visit never stopped it.
func (held *snapshot) at(b []byte, m matcher, visit visitor) bool {
	return held.text.walk(m.of(asText), b, 0, 0, visit) && held.encoded.walk(m.of(asBase64), b, 0, 0, visit)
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
	if b[0] != '&' && c != '&' {
		return false
	}
	r, size := entityAt(b)
	return size == cutOff || size > 0 && (r == '&' || r < utf8.RuneSelf && held.opening[r] || r >= utf8.RuneSelf && held.wide)
}
