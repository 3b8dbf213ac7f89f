package inspect

import (
	"bytes"
	"hash/crc32"
	"math"
	"regexp"
	"strconv"
	"sync"
)

// madeUp finds what people write where a secret would stand.
var madeUp = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`PLACEHOLDER|placeholder|EXAMPLE|[Ee]xample|REDACTED|redacted|YOUR[-_]|your[-_]|x{8}|X{8}|0{12}`)
})

// judge returns the secret in a match, or nil if it is none, and whether it is
// sure of it.
func (d *Detector) judge(t *threads, match []byte) (secret []byte, sure bool) {
	p := d.pattern.compiled()
	start := 0
	secret = match
	if p.group != nil {
		if at := p.group.FindSubmatchIndex(match); at != nil && at[2] >= 0 {
			start, secret = at[2], match[at[2]:at[3]]
		}
	}
	if at := madeUp().FindIndex(secret); at != nil {
		// A whole secret does not become an example by what follows it.
		n, _, _ := p.run(t, match[:start+at[0]])
		if n <= start {
			return nil, false
		}
		secret = match[start:n]
	}
	if entropy(secret) < d.entropy || d.except != nil && d.except.Match(secret) {
		return nil, false
	}
	if d.checksum != nil {
		return secret, d.Precise && d.checksum(secret)
	}
	return secret, d.Precise && !counts(secret)
}

// entropy returns the bits per character of b's own distribution.
func entropy(b []byte) (bits float64) {
	var count [256]uint16
	for _, c := range b {
		count[c]++
	}
	for _, n := range count {
		if n > 0 {
			share := float64(n) / float64(len(b))
			bits -= share * math.Log2(share)
		}
	}
	return bits
}

// counts reports whether b has a stretch such as 12345678 or abcdefgh.
func counts(b []byte) bool {
	run := 1
	for i := 1; i < len(b) && run < 8; i++ {
		if run++; b[i]|0x20 != b[i-1]|0x20+1 {
			run = 1
		}
	}
	return run == 8
}

// surroundings is how far to each side embedded looks.
const surroundings = 32

// embedded reports whether b[from:to] is a chance piece of a longer word, or
// of base64. A few characters, or a repeated one, do not hide a secret.
func embedded(b []byte, from, to int) bool {
	if kinds, _ := neighbours(b, from, to, isAlnum, 8); kinds >= 5 {
		return true
	}
	kinds, n := neighbours(b, from, to, isWord, surroundings)
	return n == 2*surroundings && kinds >= 30
}

// neighbours counts the bytes of a class that adjoin b[from:to], up to most on
// each side, and how many kinds of them there are.
func neighbours(b []byte, from, to int, flag uint8, most int) (kinds, n int) {
	left, right := from, to
	for left > 0 && from-left < most && class[b[left-1]]&flag != 0 {
		left--
	}
	for right < len(b) && right-to < most && class[b[right]]&flag != 0 {
		right++
	}
	if left > 0 && left < from {
		if _, size := escapeAt(b[left-1:]); size > 1 {
			left = min(from, left-1+size)
		}
	}
	var seen [256]bool
	for _, side := range [][]byte{b[left:from], b[to:right]} {
		for _, c := range side {
			if n++; !seen[c] {
				seen[c] = true
				kinds++
			}
		}
	}
	return kinds, n
}

var checksums = map[string]func([]byte) bool{
	// GitHub's and npm's: six digits of base 62, over what follows the prefix.
	"crc32_base62": func(secret []byte) bool {
		const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
		body := secret[bytes.IndexByte(secret, '_')+1:]
		if len(body) <= 6 {
			return false
		}
		sum := crc32.ChecksumIEEE(body[:len(body)-6])
		for i := range 6 {
			if body[len(body)-1-i] != digits[sum%62] {
				return false
			}
			sum /= 62
		}
		return true
	},
	// GitLab's: seven digits of base 36, over all that comes before them.
	"crc32_base36": func(secret []byte) bool {
		n := max(0, len(secret)-7)
		sum, err := strconv.ParseUint(string(secret[n:]), 36, 32)
		return err == nil && uint32(sum) == crc32.ChecksumIEEE(secret[:n])
	},
}
