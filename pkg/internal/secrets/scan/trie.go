package scan

import (
	"bytes"
	"math/bits"
	"slices"
	"strings"
	"unicode/utf8"
)

// trie is a radix tree of needles. It is immutable: a change copies the nodes on
// one path, so its cost depends on the needle and not on how many there are.
// The empty trie is nil.
type trie struct {
	// sample is any needle at or below the node. Its first depth bytes lead here.
	sample *needle
	depth  int
	// kids are the nodes below, and next the first byte on the way to each.
	next string
	kids []*trie
	// ends are the needles whose key ends here, the longest first.
	ends []*needle
}

// key is the start of the needle in which each character has one reading.
func (n *needle) key() []byte {
	for i, c := range n.text {
		if c >= utf8.RuneSelf || strings.IndexByte(escapeLeads, c) >= 0 {
			return n.text[:i]
		}
	}
	return n.text
}

// with returns t with a needle, whose key is given.
func (t *trie) with(n *needle, key []byte) *trie {
	if t == nil {
		return &trie{sample: n, depth: len(key), ends: []*needle{n}}
	}
	shared := 0
	for shared < min(t.depth, len(key)) && key[shared] == t.sample.text[shared] {
		shared++
	}
	out := *t
	if shared < t.depth {
		out = trie{sample: n, depth: shared, next: string(t.sample.text[shared : shared+1]), kids: []*trie{t}}
	}
	if shared == len(key) {
		out.ends = append(slices.Clone(out.ends), n)
		slices.SortStableFunc(out.ends, func(a, b *needle) int { return len(b.text) - len(a.text) })
	} else if i := strings.IndexByte(out.next, key[shared]); i >= 0 {
		out.kids = slices.Clone(out.kids)
		out.kids[i] = out.kids[i].with(n, key)
	} else {
		out.next += string(key[shared : shared+1])
		out.kids = slices.Concat(out.kids, []*trie{(*trie)(nil).with(n, key)})
	}
	return &out
}

// without returns t without a needle that it has.
func (t *trie) without(n *needle, key []byte) *trie {
	out := *t
	if t.depth == len(key) {
		out.ends = slices.DeleteFunc(slices.Clone(t.ends), func(other *needle) bool { return other == n })
	} else {
		i := strings.IndexByte(t.next, key[t.depth])
		out.kids = slices.Clone(t.kids)
		if out.kids[i] = t.kids[i].without(n, key); out.kids[i] == nil {
			out.next, out.kids = t.next[:i]+t.next[i+1:], slices.Delete(out.kids, i, i+1)
		}
	}
	switch {
	case len(out.ends) > 0:
		out.sample = out.ends[0]
	case len(out.kids) > 1:
		out.sample = out.kids[0].sample
	case len(out.kids) == 1:
		return out.kids[0]
	default:
		return nil
	}
	return &out
}

// A visitor is told of a needle and of what match returns for it, which is not
// 0. One that is cut off stands for all that start alike. It returns false to stop.
type visitor func(n *needle, size int) bool

// walk visits the needles at the start of b, a longer before one that it starts
// with. The first i bytes of their text end at b[at].
func (t *trie) walk(m matcher, b []byte, at, i int, visit visitor) bool {
	if t == nil {
		return true
	}
	depth := t.depth
	if m.most > 0 {
		depth = min(depth, m.most)
	}
	if i < depth {
		if at = m.advance(b, at, t.sample.text[:depth], i, nil); at <= 0 {
			return at == 0 || visit(t.sample, cutOff)
		}
		if depth == m.most {
			return visit(t.sample, at)
		}
	}
	if len(t.kids) > 0 && !t.descend(m, b, at, visit) {
		return false
	}
	for _, n := range t.ends {
		if size := m.match(n, b, nil); size != 0 && !visit(n, size) {
			return false
		}
	}
	return true
}

// descend walks the nodes below t that b[at] may lead to.
func (t *trie) descend(m matcher, b []byte, at int, visit visitor) bool {
	var next readings
	cut := next.read(b[at:], m.caseless)
	if !cut && t.depth > 0 && !verbatim[b[at]] {
		// How much is skipped depends on whether the secret has a line end here.
		for _, want := range []byte{'a', '\n'} {
			if gap := m.gap(b[at:], want); gap > 0 {
				cut = next.read(b[at+gap:], m.caseless) || cut
			}
		}
	}
	if cut && m.open {
		return visit(t.kids[0].sample, cutOff)
	}
	for half, set := range next {
		for ; set != 0; set &= set - 1 {
			i := strings.IndexByte(t.next, byte(half<<6|bits.TrailingZeros64(set)))
			if i >= 0 && !t.kids[i].walk(m, b, at, t.depth, visit) {
				return false
			}
		}
	}
	return true
}

// exactly visits the needles with which b starts as it stands. Their keys must be their texts.
func (t *trie) exactly(b []byte, visit func(*needle)) {
	for t != nil && bytes.HasPrefix(b, t.sample.text[:t.depth]) {
		for _, n := range t.ends {
			visit(n)
		}
		if len(b) == t.depth {
			return
		}
		i := strings.IndexByte(t.next, b[t.depth])
		if i < 0 {
			return
		}
		t = t.kids[i]
	}
}
