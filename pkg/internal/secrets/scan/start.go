package scan

import "unicode/utf8"

// A start is the first MinHeld characters of a needle, without their case. Most
// places that the sieve marks are told from every needle by it, at a fraction
// of the cost of a walk through the tries.
type start uint64

const (
	// isStart tells a start from a gram, where both are counted.
	isStart = 1 << 63
	// maxZeros is how many zeros UTF-32 can have between two characters.
	maxZeros = 6
)

// startChar has each byte as a start holds it, or 0 if it may stand for another or for none.
var startChar = func() (t [256]byte) {
	for c := range byte(utf8.RuneSelf) {
		if verbatim[c] {
			t[c] = c | 0x20
		}
	}
	t['+'] = ' '
	return t
}()

func (s start) then(c byte) start { return (s<<8 | start(startChar[c])) & (1<<(8*MinHeld) - 1) }

func (n *needle) start() (s start) {
	for _, c := range n.text[:MinHeld] {
		s = s.then(c)
	}
	return s
}

// starts is a set of starts, and of grams, with a few false members.
type starts [1 << 12]uint64

// place returns the word of the set that holds s, and its two bits there.
func (s start) place() (word int, bits uint64) {
	h := uint64(s) * 0x9e3779b97f4a7c15
	return int(h >> 52), 1<<(h>>46&63) | 1<<(h>>40&63)
}

func (set *starts) add(s start) {
	word, bits := s.place()
	set[word] |= bits
}

func (set *starts) has(s start) bool {
	word, bits := s.place()
	return set[word]&bits == bits
}

// mayStart is true wherever a needle starts, and seldom elsewhere.
func (held *snapshot) mayStart(b []byte) bool {
	var s start
	chars, zeros := 0, 0
	for _, c := range b {
		switch {
		case startChar[c] != 0:
			if s, chars, zeros = s.then(c), chars+1, 0; chars == MinHeld {
				return held.starts.has(s)
			}
		case c == 0 && chars > 0 && zeros < maxZeros:
			zeros++
		default:
			return held.wide || c != 0 && c < utf8.RuneSelf
		}
	}
	return true
}
