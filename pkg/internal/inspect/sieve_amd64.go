//go:build !purego

package inspect

import "golang.org/x/sys/cpu"

func sift(s *sieve, b []byte, out []marks) {
	if !cpu.X86.HasAVX2 {
		siftPortable(s, b, out)
		return
	}
	_ = b[len(out)*stride+overread-1]
	siftAVX2(s, &b[0], &out[0], len(out))
}

//go:noescape
func siftAVX2(s *sieve, b *byte, out *marks, strides int)
