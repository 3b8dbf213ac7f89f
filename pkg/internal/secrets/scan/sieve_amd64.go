//go:build !purego

package scan

import (
	"math/bits"

	"golang.org/x/sys/cpu"
)

// crowded is the number of grams at which the coarse filter passes too much.
const crowded = 2000

var hasAVX512 = cpu.X86.HasAVX512VBMI && cpu.X86.HasAVX512BW && cpu.X86.HasBMI2

func sift(s *sieve, b []byte, out []marks) {
	_ = b[len(out)*stride+overread-1]
	switch {
	case hasAVX512 && s.grams < crowded:
		siftAVX512(s, &b[0], &out[0], len(out))
	case cpu.X86.HasAVX2:
		siftAVX2(s, &b[0], &out[0], len(out))
	default:
		siftPortable(s, b, out)
	}
}

// siftAVX2 gathers from the sieve, which microcode makes slow on many Intel
// processors.
//
//go:noescape
func siftAVX2(s *sieve, b *byte, out *marks, strides int)

// siftAVX512 marks only what the coarse filter passes too.
//
//go:noescape
func siftAVX512(s *sieve, b *byte, out *marks, strides int)

// skipNoise returns an offset in a run before which no stretch of text starts.
// It is findText for 40 offsets at once.
func skipNoise(chars []byte) (n int) {
	for ; hasAVX512 && n+stride <= len(chars); n += stride - minHex {
		first, second, third, hex := planesAVX512(&textualPlanes, &chars[n])
		quads := first & (second >> 1) & (third >> 2)
		pairs := quads & (quads >> 4)
		if pairs&(pairs>>8)&(quads>>16)|runEnds(hex) != 0 {
			break
		}
	}
	return n
}

// textualPlanes has, from the top bit down, the first three offsets of textual,
// and whether a character is hex.
var textualPlanes = func() (t [128]byte) {
	for c := range t {
		t[c] = bits.Reverse8(byte(textual[c]&7 | textual[c]>>(hexStart+1)&1<<3))
	}
	return t
}()

// planesAVX512 looks up 64 characters, and returns the top four bits of each.
//
//go:noescape
func planesAVX512(table *[128]byte, chars *byte) (first, second, third, fourth uint64)
