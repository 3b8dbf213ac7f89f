//go:build !amd64 || purego

package scan

func sift(s *sieve, b []byte, out []marks) { siftPortable(s, b, out) }

func skipNoise([]byte) int { return 0 }
