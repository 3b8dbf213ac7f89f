package redact

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"unicode"
)

// index finds the lines of known secrets where the scanner would not: a model
// may have copied a single line of a key into an edit, or a password into a
// command, and the guest sends that back in the clear on the next turn.
type index struct {
	// lengths has, for each start, how long the lines are that have it, the longest first.
	lengths map[uint64][]int
	// filter spares most offsets a look at the map.
	filter *[1 << 13]uint8
	// anchors has a part of each line that no encoder escapes, unless unanchored is set.
	anchors    [][]byte
	unanchored bool
}

const (
	startSize = 8
	// A line shorter than wordSize is looked for only if it is not all letters.
	wordSize = 16
	// With more anchors, or shorter ones, to decode a field and filter it is faster.
	maxAnchors, minAnchor = 16, 4
)

func filterBit(start uint64) (index uint64, bit uint8) {
	hash := start * 0x9e3779b97f4a7c15 >> 48
	return hash >> 3, 1 << (hash & 7)
}

func (x *index) add(text string) {
	if len(text) < startSize || len(text) < wordSize && strings.TrimFunc(text, unicode.IsLetter) == "" {
		return
	}
	if x.lengths == nil {
		x.lengths, x.filter = map[uint64][]int{}, new([1 << 13]uint8)
	}
	if anchor := longestWord(text); len(anchor) < minAnchor || len(x.anchors) == maxAnchors {
		x.unanchored = true
	} else {
		x.anchors = append(x.anchors, []byte(anchor))
	}
	start := binary.LittleEndian.Uint64([]byte(text[:startSize]))
	i, bit := filterBit(start)
	x.filter[i] |= bit
	if at, found := slices.BinarySearchFunc(x.lengths[start], len(text), func(a, b int) int { return b - a }); !found {
		x.lengths[start] = slices.Insert(x.lengths[start], at, len(text))
	}
}

// longestWord returns the longest run of ASCII letters and digits.
func longestWord(text string) (longest string) {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		if len(word) > len(longest) {
			longest = word
		}
	}
	return longest
}

// mayBeIn reports whether a field that is not yet decoded could hold a line.
func (x *index) mayBeIn(raw []byte) bool {
	return x.unanchored || slices.ContainsFunc(x.anchors, func(anchor []byte) bool { return bytes.Contains(raw, anchor) })
}

// candidates returns the lengths of the lines that may start b.
func (x *index) candidates(b []byte) []int {
	start := binary.LittleEndian.Uint64(b)
	if i, bit := filterBit(start); x.filter[i]&bit == 0 {
		return nil
	}
	return x.lengths[start]
}
