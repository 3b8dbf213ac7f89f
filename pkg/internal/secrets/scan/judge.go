package scan

import (
	"bytes"
	"hash/crc32"
	"math"
	"regexp"
	"slices"
	"strconv"
	"sync"
)

// madeUp returns where b has what people write in place of a secret, or nil.
func madeUp(b []byte) []int {
	// The pattern is slow, and real secrets have none of these.
	lower := bytes.ToLower(b)
	for _, word := range []string{"placeholder", "example", "redacted", "xxxxxxxx", "000000000000", "your", "change", "replace"} {
		if bytes.Contains(lower, []byte(word)) {
			return madeUpPattern().FindIndex(b)
		}
	}
	return nil
}

var madeUpPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`PLACEHOLDER|placeholder|EXAMPLE|[Ee]xample|REDACTED|redacted|x{8}|X{8}|0{12}|` +
		`YOUR(?:[-_]|API|ACCESS|SECRET|TOKEN|KEY)|your[-_]|[Yy]our[A-Za-z]{0,12}(?:[Ss]ecret|[Tt]oken|[Kk]ey)|` +
		`(?i:(?:change|replace)[-_]?(?:me|this|with))`)
})

// judge returns where the secret is in a match, or the zero span if it is none,
// and whether it is sure of it.
func (d *Detector) judge(t *threads, match []byte) (place Span, sure bool) {
	p := d.pattern.compiled()
	place = Span{0, len(match)}
	if p.group != nil {
		if at := p.group.FindSubmatchIndex(match); at != nil && at[2] >= 0 {
			place = Span{at[2], at[3]}
		}
	}
	if at := madeUp(head(match[place.From:place.To], maxMatch)); at != nil {
		// A whole secret does not become an example by what follows it.
		if place.To, _, _ = p.run(t, match[:place.From+at[0]]); place.To <= place.From {
			return Span{}, false
		}
	}
	secret := head(match[place.From:place.To], maxMatch)
	if entropy(secret) < d.entropy || d.except != nil && d.except.Match(secret) {
		return Span{}, false
	}
	if d.checksum != nil {
		return place, d.Precise && d.checksum(secret)
	}
	return place, d.Precise && !counts(secret)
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
// of base64. A few characters, or a repeated one, do not hide a secret. The
// answer is settled unless what follows b could change it.
func embedded(b []byte, from, to int) (inside, settled bool) {
	const span = 4 * surroundings
	var buf [2][span]byte
	plain := func(out, b []byte) []byte {
		out, _ = unescape(out, b, span)
		out, _ = unescape(out[:0], out, span)
		return out
	}
	left, right := plain(buf[0][:0], b[max(0, from-span):from]), plain(buf[1][:0], b[to:min(len(b), to+span)])
	slices.Reverse(left)

	if kinds(leading(left, isAlnum, 8), leading(right, isAlnum, 8)) >= 5 {
		return true, true
	}
	settled = len(leading(right, isWord, surroundings)) < len(right) || len(b) >= to+span
	if len(leading(left, isWord, 1))+len(leading(right, isWord, 1)) == 0 {
		return false, settled
	}
	left = leading(slices.DeleteFunc(left, isLineEnd), isWord, surroundings)
	right = leading(slices.DeleteFunc(right, isLineEnd), isWord, surroundings)
	return len(left)+len(right) == 2*surroundings && kinds(left, right) >= 30, settled
}

// leading returns the bytes of a class that b starts with, up to most.
func leading(b []byte, flag uint8, most int) []byte {
	n := 0
	for n < min(len(b), most) && class[b[n]]&flag != 0 {
		n++
	}
	return b[:n]
}

// kinds counts the different bytes in two texts.
func kinds(a, b []byte) (n int) {
	var seen [256]bool
	for _, text := range [][]byte{a, b} {
		for _, c := range text {
			if !seen[c] {
				seen[c] = true
				n++
			}
		}
	}
	return n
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
