package scan

import (
	"bytes"
	"encoding/base32"
	"slices"
	"strings"
)

// Name scans a host name. A name keeps no letter case and can be cut into
// labels anywhere, so it is also read joined, in upper case, and as base32.
func (s *Scanner) Name(host string, w Watch) error {
	x := s.begin(w, "name")
	defer x.end()
	x.name(host)
	return x.err
}

// heldInName returns how many letters and digits the name has.
func (x *scan) heldInName(name string) int {
	var buf [256]byte
	folded := appendFolded(buf[:0], name)
	for at := 0; at+minCaseless <= len(folded); at++ {
		x.held.folded.exactly(folded[at:], func(n *needle) { x.foundHeld(n.secret, nil) })
	}
	return len(folded)
}

func (x *scan) name(name string) {
	x.text(name)
	if x.heldInName(name) < minRun {
		return
	}
	x.caseless = true
	defer func() { x.caseless = false }()
	x.nameBuf = append(x.nameBuf[:0], name...)
	for i, c := range x.nameBuf {
		if 'a' <= c && c <= 'z' {
			x.nameBuf[i] = c &^ 0x20
		}
	}
	x.whole(x.nameBuf)
	if !strings.Contains(name, ".") {
		return
	}
	// The joined labels are tried without each of the last few, which are the domain.
	for range 4 {
		end := max(0, bytes.LastIndexByte(x.nameBuf, '.'))
		x.nameBuf = x.nameBuf[:end]
		x.whole(bytes.ReplaceAll(x.nameBuf, []byte("."), nil))
	}
	x.caseless = false
	joined := []byte(strings.ReplaceAll(name, ".", ""))
	x.whole(joined)
	for _, word := range bytes.FieldsFunc(bytes.ToUpper(joined), func(r rune) bool { return (r < 'A' || r > 'Z') && (r < '2' || r > '7') }) {
		for shift := 0; shift < 8 && len(word)-shift >= minHex; shift++ {
			padded := append(slices.Clone(word[shift:]), "AAAAAAA"[:-(len(word)-shift)&7]...)
			decoded, _ := base32.StdEncoding.AppendDecode(nil, padded)
			x.whole(decoded)
		}
	}
}

// appendFolded appends the letters and digits of s, in lower case.
func appendFolded(out []byte, s string) []byte {
	for i := range len(s) {
		if class[s[i]]&isAlnum != 0 {
			out = append(out, s[i]|0x20)
		}
	}
	return out
}

func hasDigit(b []byte) bool { return bytes.ContainsAny(b, "0123456789") }
