package scan

import (
	"bytes"
	"encoding/hex"
	"math/bits"
	"net/http"
	"strings"
	"unicode/utf8"
	"unsafe"
)

// StandIns knows what one guest sees in place of real secrets.
type StandIns interface {
	// StandIn returns the text for a secret, which is cut or padded to fit, and
	// the credential whose placeholder that is, if any.
	StandIn(secret []byte) (text []byte, name string)
}

// Scrubber replaces real secrets by their stand-ins. Each piece of a stream is
// searched for the secrets of that moment. Its methods call hit, unless it is
// nil, with the name of each that they replace.
type Scrubber struct {
	Secrets  *Secrets
	StandIns StandIns
	// Turn, if set, is waited for before each piece of a streamed reply, and given back after it.
	Turn interface {
		Acquire() error
		Release()
	}
}

func (s *Scrubber) idle() bool { return s.Secrets.now().text == nil }

// Header scrubs the names and values of headers or trailers.
func (s *Scrubber) Header(h http.Header, hit func(name string)) {
	if s.idle() {
		return
	}
	var renamed [][2]string
	for name, values := range h {
		for i, v := range values {
			if b := unsafe.Slice(unsafe.StringData(v), len(v)); s.holds(b) {
				values[i] = string(s.Bytes(b, hit))
			}
		}
		if clean := s.name(name, hit); clean != name {
			renamed = append(renamed, [2]string{name, clean})
		}
	}
	for _, names := range renamed {
		h[names[1]] = append(h[names[1]], h[names[0]]...)
		delete(h, names[0])
	}
}

// name scrubs the name of a header, which has lost its letter case.
func (s *Scrubber) name(name string, hit func(string)) string {
	held, m := s.Secrets.now(), matcher{inName: true}
	var b []byte
	var last start
	for i, done := 0, 0; i < len(name); i++ {
		if last = last.then(name[i]); startChar[name[i]] != 0 && (i+1 < MinHeld || !held.starts.has(last)) {
			continue
		}
		if b == nil {
			b = []byte(name)
		}
		if n, at, size := held.among(b, max(done, i+1-MinHeld), i+1, m); n != nil {
			s.replace(n, b, at, size, m, hit)
			done = at + size
		}
	}
	if b == nil || string(b) == name {
		return name
	}
	return http.CanonicalHeaderKey(string(b))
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
	if len(b) < MinHeld {
		return false
	}
	n, _, _ := s.Secrets.now().find(b, 0, matcher{})
	return n != nil
}

// scrub rewrites b. If more may follow, it returns where a tail starts that
// could be the beginning of a secret, and otherwise len(b).
func (s *Scrubber) scrub(b []byte, open bool, hit func(string)) (clean int) {
	held, m := s.Secrets.now(), matcher{open: open}
	for from := 0; ; {
		n, at, size := held.find(b, from, m)
		if n == nil {
			return len(b)
		}
		if size == cutOff {
			if n.first.mask != 0 && at > from {
				at--
			}
			return at
		}
		s.replace(n, b, at, size, m, hit)
		from = at + size
	}
}

// isBrief reports whether a tail has so few characters that any text may end in it.
func isBrief(tail []byte) bool {
	for range gramSize {
		if tail = tail[matcher{}.gap(tail, 'a'):]; len(tail) == 0 {
			return true
		}
		_, size := entityAt(tail)
		if size == cutOff {
			return true
		}
		tail = tail[max(1, size):]
	}
	return matcher{}.gap(tail, 'a') == len(tail)
}

// find returns the first needle in b from an offset on. If m is open, that may
// be one which the end of b cuts off.
func (held *snapshot) find(b []byte, from int, m matcher) (_ *needle, at, size int) {
	if held.text == nil {
		return nil, 0, 0
	}
	var buf [32]marks
	for base := from; base < len(b); {
		for _, marked := range held.sieve.next(b[base:], buf[:]) {
			for places := marked.gram | marked.escape; places != 0; places &= places - 1 {
				k := bits.TrailingZeros64(places)
				i := base + k
				gram, first := marked.gram>>k&1 != 0 && held.hasGram(gramOf(b[i:])), i
				if (marked.escape>>k&1 != 0 || gram && b[i] == '&') && held.opens(b[i:]) {
					first = max(from, i-gramSize)
				} else if !gram || !held.mayStart(b[i:]) {
					continue
				}
				if n, at, size := held.among(b, first, i+1, m); n != nil {
					return n, at, size
				}
			}
			base += stride
		}
	}
	if m.open {
		return held.among(b, max(from, len(trimEntityStart(trimCutOff(b)))-gramSize), len(b), m)
	}
	return nil, 0, 0
}

// among tries each offset in a range, without the help of the sieve.
func (held *snapshot) among(b []byte, from, to int, m matcher) (found *needle, at, size int) {
	for at = from; at < to; at++ {
		held.at(b[at:], m, func(n *needle, matched int) bool {
			if found, size = n, matched; m.open && at+size == len(b) && n.last.mask != 0 {
				size = cutOff
			}
			return false
		})
		if found != nil {
			break
		}
	}
	return found, at, size
}

// replace writes the stand-in over the needle at b[at:at+size], in the same form.
func (s *Scrubber) replace(n *needle, b []byte, at, size int, m matcher, hit func(string)) {
	text, name := s.StandIns.StandIn(n.secret.text)
	if name == "" {
		name = *n.secret.name.Load()
	}
	if hit != nil {
		hit(name)
	}
	fitted := bytes.Repeat([]byte("x"), len(n.secret.text))
	copy(fitted, text)
	standIn, first, last := n.form.encode(fitted)
	var places []place
	m.match(n, b[at:], func(i, from, size int) { places = append(places, place{i, Span{from, from + size}}) })
	old := b[at : at+size]
	n.copyCase(standIn, old, places)
	for i := copy(old, n.rewrite(standIn, old, places)); i < size; i++ {
		old[i] = 'x'
	}
	n.mend(b, at-1, first)
	n.mend(b, at+size, last)
}

// place is where the character at an index of a needle's text was found.
type place struct {
	index int
	Span
}

// copyCase puts the stand-in in capitals, or in lower case, if the secret was.
func (n *needle) copyCase(standIn, old []byte, places []place) {
	var raised, lowered bool
	for _, p := range places {
		if got, want := old[p.From], n.text[p.index]; got^want == 0x20 && class[got]&class[want]&isAlnum != 0 {
			raised, lowered = raised || got < want, lowered || got > want
		}
	}
	if raised && !lowered {
		copy(standIn, bytes.ToUpper(standIn))
	} else if lowered && !raised {
		copy(standIn, bytes.ToLower(standIn))
	}
}

// rewrite returns the stand-in with the escapes and gaps that the secret had. An
// escape such as \/ has no equal of its size for a letter, so it may be shorter.
func (n *needle) rewrite(standIn, old []byte, places []place) []byte {
	out := make([]byte, 0, len(old))
	// spare is what entities were longer than the characters that replaced them.
	done, spare := 0, 0
	for _, p := range places {
		out = append(out, old[done:p.From]...)
		done = p.To
		was, c := old[p.From:p.To], standIn[p.index]
		size, ascii := len(was), n.text[p.index] < utf8.RuneSelf
		if _, entity := entityAt(was); entity == size || entity > 0 && was[size-1] == ';' || spare > 0 && size == 1 {
			var fits bool
			if out, fits = appendEntity(out, c, spare+size); fits {
				spare = 0
			} else {
				out, spare = append(out, c), spare+size-1
			}
			continue
		}
		switch {
		case c == n.text[p.index] && size > 1:
			out = append(out, was...)
		case size == 3 && was[0] == '%' || size == 6 && was[1] == 'u' && ascii:
			out = hex.AppendEncode(append(out, was[:size-2]...), []byte{c})
		case !ascii && !isCode(was[0]):
			out = append(out, head(standIn[p.index:], size)...)
		case size > 1 && class[c]&isWord == 0:
			out = append(out, 'x')
		default:
			out = append(out, c)
		}
	}
	return out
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
	alphabet := stdAlphabet
	if n.form.kind == asBase64URL || strings.IndexByte(alphabet, b[at]) < 0 {
		alphabet = urlAlphabet
	}
	b[at] = alphabet[sextet[b[at]]&^e.mask|e.bits&e.mask]
}
