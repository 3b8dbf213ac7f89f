package scan

import (
	"bytes"
	"encoding/hex"
	"math/bits"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"
	"unsafe"
)

// Pair is a real secret, and what a guest sees in its place. A stand-in of
// another length is cut or padded to fit.
type Pair struct {
	Name            string
	Secret, StandIn []byte
}

// Scrubber replaces real secrets by their stand-ins. It is immutable. Its
// methods call hit, unless it is nil, with the name of each that they replace.
type Scrubber struct {
	// Latest, if set before first use, returns the scrubber that has taken this
	// one's place. A stream that is being scrubbed moves on to it with its next piece.
	Latest func() *Scrubber

	needles needles
	sieve   sieve
}

// NewScrubber returns a scrubber for these secrets.
func NewScrubber(pairs []Pair) *Scrubber {
	s := new(Scrubber)
	// Of two secrets that start alike, the longer must be tried first.
	pairs = slices.Clone(pairs)
	slices.SortStableFunc(pairs, func(a, b Pair) int { return len(b.Secret) - len(a.Secret) })
	for i := range pairs {
		if len(pairs[i].Secret) >= MinHeld {
			for _, n := range forms(&pairs[i]) {
				s.needles.add(n, &s.sieve)
			}
		}
	}
	return s
}

func (s *Scrubber) idle() bool { return s.latest().needles.byGram == nil }

func (s *Scrubber) latest() *Scrubber {
	if s.Latest != nil {
		return s.Latest()
	}
	return s
}

func isBrief(tail []byte) bool { return len(tail) <= gramSize }

// Header scrubs the values of headers or trailers.
func (s *Scrubber) Header(h http.Header, hit func(name string)) {
	if s.idle() {
		return
	}
	for _, values := range h {
		for i, v := range values {
			if b := unsafe.Slice(unsafe.StringData(v), len(v)); s.holds(b) {
				values[i] = string(s.Bytes(b, hit))
			}
		}
	}
}

// Bytes returns b if it is clean, and otherwise a scrubbed copy.
func (s *Scrubber) Bytes(b []byte, hit func(name string)) []byte {
	if s.holds(b) {
		b = bytes.Clone(b)
		s.scrub(b, false, hit)
	}
	return b
}

func (s *Scrubber) holds(b []byte) bool {
	if s.idle() || len(b) < MinHeld {
		return false
	}
	n, _, _ := s.latest().find(b, 0, false)
	return n != nil
}

// scrub rewrites b. If more may follow, it returns where a tail starts that
// could be the beginning of a secret, and otherwise len(b).
func (s *Scrubber) scrub(b []byte, open bool, hit func(string)) (clean int) {
	if s = s.latest(); s.idle() {
		return len(b)
	}
	for from := 0; ; {
		n, at, size := s.find(b, from, open)
		if n == nil {
			return len(b)
		}
		if size == cutOff {
			if n.first.mask != 0 && at > from {
				at--
			}
			return at
		}
		n.replace(b, at, size)
		if hit != nil {
			hit(n.pair.Name)
		}
		from = at + size
	}
}

// find returns the first needle in b from an offset on. If open, that may be
// one which the end of b cuts off.
func (s *Scrubber) find(b []byte, from int, open bool) (_ *needle, at, size int) {
	var buf [32]marks
	for base := from; base < len(b); {
		for _, m := range s.sieve.next(b[base:], buf[:]) {
			for places := m.gram | m.escape; places != 0; places &= places - 1 {
				k := bits.TrailingZeros64(places)
				i := base + k
				if m.escape>>k&1 != 0 && s.needles.opens(b[i:]) {
					if n, at, size := s.needles.among(b, max(from, i-gramSize), i+1, open); n != nil {
						return n, at, size
					}
				}
				if m.gram>>k&1 != 0 {
					if n, size := first(s.needles.byGram[gramOf(b[i:])], b[i:], open); n != nil {
						return n, i, size
					}
				}
			}
			base += stride
		}
	}
	if open {
		return s.needles.among(b, max(from, len(trimCutOff(b))-gramSize), len(b), true)
	}
	return nil, 0, 0
}

// replace writes the stand-in over the needle at b[at:at+size], with the same
// escapes and line breaks. An escape such as \/ has no equal of its size for a
// letter, so padding follows the stand-in for each.
func (n *needle) replace(b []byte, at, size int) {
	old := b[at : at+size]
	out := make([]byte, 0, size)
	done := 0
	n.match(old, func(i, from, size int) {
		out = append(out, old[done:from]...)
		done = from + size
		was, c := old[from:done], n.standIn[i]
		switch {
		case c == n.text[i]:
			out = append(out, was...)
		case size == 3 && was[0] == '%' || size == 6 && was[1] == 'u' && n.text[i] < utf8.RuneSelf:
			out = hex.AppendEncode(append(out, was[:size-2]...), []byte{c})
		case size > 1 && class[c]&isWord == 0:
			out = append(out, 'x')
		default:
			out = append(out, c)
		}
	})
	for i := copy(old, out); i < size; i++ {
		old[i] = 'x'
	}
	n.mend(b, at-1, n.first)
	n.mend(b, at+size, n.last)
}

// mend replaces the secret's bits in a character that it shares with other data.
func (n *needle) mend(b []byte, at int, e edge) {
	if e.mask == 0 || at < 0 || at >= len(b) || class[b[at]]&isWord == 0 {
		return
	}
	for i := max(0, at-5); i < at; i++ {
		if _, size := escapeAt(b[i:]); i+size > at {
			return
		}
	}
	alphabet := n.alphabet
	if strings.IndexByte(alphabet, b[at]) < 0 {
		alphabet = urlAlphabet
	}
	b[at] = alphabet[sextet[b[at]]&^e.mask|e.bits&e.mask]
}
