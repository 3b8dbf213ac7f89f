// Package hostlist reads lists of domains and addresses as feeds publish them, and
// answers in constant time whether a host is on one. It must not know where a list
// comes from, or what is done about a host that is on it.
package hostlist

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"hash/maphash"
	"io"
	"iter"
	"math/bits"
	"net/netip"
	"slices"
	"strings"
)

// Set is an immutable list. A name covers itself and all below it.
type Set struct {
	// Digest identifies the entries.
	Digest string
	// Bad counts the lines that could not be read, and BadLines has the first few.
	Bad      int
	BadLines []BadLine

	// names has one a line. A million strings in a map would take five times the memory.
	names []byte
	count int
	// An open-addressed table of offsets into names. A tag is a byte of the hash,
	// or 0 for a free slot, so that most misses touch only the small array.
	tags    []uint8
	offsets []uint32
	seed    maphash.Seed
	// topLevel says that some name has only one label.
	topLevel bool
	// networks are sorted, and none lies within another.
	networks []netip.Prefix
}

// BadLine is a line that is no entry.
type BadLine struct {
	Number int
	Why    string
}

// Len returns the number of entries.
func (s *Set) Len() int { return s.count + len(s.networks) }

// index builds the table for about n names, and drops the entries that repeat.
func (s *Set) index(n int) {
	size := 1 << bits.Len(uint(2*n))
	s.seed, s.tags, s.offsets = maphash.MakeSeed(), make([]uint8, size), make([]uint32, size)
	kept := s.names[:0]
	for line := range bytes.Lines(s.names) {
		name := line[:len(line)-1]
		hash := maphash.Bytes(s.seed, name)
		if slot, found := find(s, hash, name); !found {
			s.tags[slot], s.offsets[slot] = tag(hash), uint32(len(kept))
			s.count, s.topLevel = s.count+1, s.topLevel || bytes.IndexByte(name, '.') < 0
			kept = append(kept, line...)
		}
	}
	s.names = kept

	slices.SortFunc(s.networks, netip.Prefix.Compare)
	outer := s.networks[:0]
	for _, p := range s.networks {
		if len(outer) == 0 || !outer[len(outer)-1].Contains(p.Addr()) {
			outer = append(outer, p)
		}
	}
	s.networks = outer
	sum := sha256.New()
	_ = s.Write(sum) // a hash takes all
	s.Digest = hex.EncodeToString(sum.Sum(nil)[:16])
}

func tag(hash uint64) uint8 { return max(1, uint8(hash>>56)) }

// find returns the slot that has a name, or the free one where it belongs.
func find[T string | []byte](s *Set, hash uint64, name T) (slot uint64, found bool) {
	mask := uint64(len(s.tags) - 1)
	for slot = hash & mask; s.tags[slot] != 0; slot = (slot + 1) & mask {
		if s.tags[slot] == tag(hash) {
			if rest := s.names[s.offsets[slot]:]; len(rest) > len(name) && rest[len(name)] == '\n' && string(rest[:len(name)]) == string(name) {
				return slot, true
			}
		}
	}
	return slot, false
}

// Name returns the longest entry that covers a name in normal form, or "".
func (s *Set) Name(name string) string {
	for s.count > 0 {
		dot := strings.IndexByte(name, '.')
		if dot >= 0 || s.topLevel {
			if _, found := find(s, maphash.String(s.seed, name), name); found {
				return name
			}
		}
		if dot < 0 {
			break
		}
		name = name[dot+1:]
	}
	return ""
}

// Network returns the entry that covers an address.
func (s *Set) Network(addr netip.Addr) (netip.Prefix, bool) {
	i, exact := slices.BinarySearchFunc(s.networks, addr, func(p netip.Prefix, addr netip.Addr) int { return p.Addr().Compare(addr) })
	if !exact {
		i--
	}
	if i < 0 || !s.networks[i].Contains(addr) {
		return netip.Prefix{}, false
	}
	return s.networks[i], true
}

// Networks returns the addresses and CIDRs, which the caller must not change.
func (s *Set) Networks() []netip.Prefix { return s.networks }

// Names yields the names.
func (s *Set) Names() iter.Seq[string] {
	return func(yield func(string) bool) {
		for line := range bytes.Lines(s.names) {
			if !yield(string(line[:len(line)-1])) {
				return
			}
		}
	}
}

// Write writes the entries in a form from which Read makes the same set.
func (s *Set) Write(w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10) // it keeps its first error for Flush
	for line := range bytes.Lines(s.names) {
		if s.topLevel && bytes.IndexByte(line, '.') < 0 {
			_ = out.WriteByte('.')
		}
		_, _ = out.Write(line)
	}
	for _, p := range s.networks {
		_, _ = out.Write(append(p.AppendTo(out.AvailableBuffer()), '\n'))
	}
	return out.Flush()
}
