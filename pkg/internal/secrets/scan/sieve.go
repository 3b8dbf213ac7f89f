package scan

import "encoding/binary"

// A gram is the first four bytes of something that is looked for.
const gramSize = 4

func gramOf(b []byte) uint32 { return binary.LittleEndian.Uint32(b) }

// sieve is a set of grams with a few false members, small enough to stay in
// the first-level cache.
type sieve struct {
	bits [1 << 12]uint32
	// coarse is a Bloom filter that fits in vector registers. It spares
	// most offsets a look at them.
	coarse [4][128]byte
	grams  int
	// second is a set like bits, with another hash and so other false members.
	second [1 << 10]uint64
}

const gramHash, secondHash = 0x9e3779b1, 0xc2b2ae35

// scramble is the table from which the coarse filter's hashes are made.
var scramble = func() (t [64]byte) {
	for i := range t {
		t[i] = byte(uint32(i*i+i+7) * gramHash >> 24)
	}
	return t
}()

func (s *sieve) add(gram uint32) {
	h := gram * gramHash
	s.bits[h>>20] |= 1 << 31 >> (h >> 15 & 31)
	s.grams++
	h = gram * secondHash
	s.second[h>>22] |= 1 << (h >> 16 & 63)

	// Many grams differ only in their last byte, so it picks no index.
	b0, b1, b2, b3 := byte(gram), byte(gram>>8), byte(gram>>16), byte(gram>>24)
	p0, p1, p2, p3 := scramble[b0&63], scramble[b1&63], scramble[b2&63], scramble[b3&63]
	h0, h1, h2 := (p0+b1)^p2, (p1+b2)^p0, (p2+b0)^p1
	s.coarse[0][h0&127] |= 1 << (b3 & 7)
	s.coarse[1][h1&127] |= 1 << (p3 & 7)
	s.coarse[2][h2&127] |= 1 << (h1 & 7)
	s.coarse[3][(h0+p1)&127] |= 1 << (h2 & 7)
}

// union returns a sieve with the grams of both.
func (s *sieve) union(other *sieve) *sieve {
	both := *s
	both.grams += other.grams
	for i, word := range &other.bits {
		both.bits[i] |= word
	}
	for i, word := range &other.second {
		both.second[i] |= word
	}
	for i := range other.coarse {
		for j, b := range &other.coarse[i] {
			both.coarse[i][j] |= b
		}
	}
	return &both
}

// has is true for each gram of the sieve, and for a few others.
func (s *sieve) has(gram uint32) bool {
	h := gram * secondHash
	return s.second[h>>22]>>(h>>16&63)&1 != 0
}

// marks describes a stride of 64 bytes, one bit for each.
type marks struct {
	gram   uint64 // set where a gram of the sieve starts, and in a few other places
	word   uint64 // a character of base64, in either alphabet
	escape uint64 // %, \u, \x or \/
}

const (
	stride = 64
	// overread is how far past its last stride sift may read.
	overread = 16
)

// siftPortable fills out, for as many strides of b as out is long.
func siftPortable(s *sieve, b []byte, out []marks) {
	for i := range out {
		p := (*[stride + overread]byte)(b[i*stride:])
		var gram, word, escape uint64
		for j := stride - 1; j >= 0; j-- {
			h := gramOf(p[j:]) * gramHash
			gram = gram<<1 | uint64(s.bits[h>>20]<<(h>>15&31)>>31)
			c := class[p[j]]
			word = word<<1 | uint64(c&isWord)
			escape = escape<<1 | uint64((c>>1|c>>2&(class[p[j+1]]>>3))&1)
		}
		out[i] = marks{gram, word, escape}
	}
}

// next marks as much of b as fits in out, and returns the part that it filled.
// The last stride is padded with zeros, whose marks are cleared.
func (s *sieve) next(b []byte, out []marks) []marks {
	if n := min((len(b)-overread)/stride, len(out)); n > 0 {
		sift(s, b, out[:n])
		return out[:n]
	}
	var padded [stride + overread]byte
	copy(padded[:], b)
	sift(s, padded[:], out[:1])
	if whole := len(b) - gramSize + 1; whole < stride {
		out[0].gram &= 1<<max(whole, 0) - 1
	}
	return out[:1]
}

// The classes of a byte. siftPortable relies on the order of the first four.
const (
	isWord = 1 << iota
	isPercent
	isBackslash
	isEscapeKind
	isAlnum
)

const alnum = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

var class = func() (t [256]uint8) {
	for flag, set := range map[uint8]string{
		isWord: alnum + "+/-_", isPercent: "%", isBackslash: `\`, isEscapeKind: "ux/", isAlnum: alnum,
	} {
		for _, c := range []byte(set) {
			t[c] |= flag
		}
	}
	return t
}()
