package flowlog

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
)

// A line ends with `,"seq":N,"hash":"H"}`. H is the SHA-256 of the previous
// record's H followed by this line up to `,"hash"`. The first record of a file
// that continues another names that previous H, in "prev" before "hash".
const (
	seqKey  = `,"seq":`
	prevKey = `,"prev":"`
	hashKey = `,"hash":"`
	hashLen = 2 * sha256.Size
	// maxSeal is more than the chain adds to a record.
	maxSeal = 64 + 2*hashLen
)

// Link is a record's place in the chain. The zero Link comes before the first.
type Link struct {
	Seq  uint64
	Hash [hashLen]byte // hexadecimal
}

// seal appends the line of the record that follows l, and moves l on to it.
func (l *Link) seal(b, open []byte, firstOfFile bool) []byte {
	start := len(b)
	b = strconv.AppendUint(append(append(b, open...), seqKey...), l.Seq+1, 10)
	if firstOfFile && l.Seq > 0 {
		b = append(append(append(b, prevKey...), l.Hash[:]...), '"')
	}
	*l = l.next(b[start:])
	return append(append(append(b, hashKey...), l.Hash[:]...), "\"}\n"...)
}

// next returns the link of the record after l, given the text that its hash covers.
func (l Link) next(covered []byte) Link {
	h := sha256.New()
	if l.Seq > 0 {
		h.Write(l.Hash[:])
	}
	h.Write(covered)
	var sum [sha256.Size]byte
	next := Link{Seq: l.Seq + 1}
	hex.Encode(next.Hash[:], h.Sum(sum[:0]))
	return next
}

// sealed is what the end of a line says about its place in the chain.
type sealed struct {
	Link
	prev    []byte
	covered []byte
}

// unseal reads the end of a line, which is given without its newline. Quotes
// within values are escaped, so no value can pass for these keys.
func unseal(line []byte) (s sealed, ok bool) {
	rest, ok := bytes.CutSuffix(line, []byte("}"))
	if !ok {
		return s, false
	}
	rest, hash := cutHash(rest, hashKey)
	if hash == nil {
		return s, false
	}
	s.covered, s.Hash = rest, [hashLen]byte(hash)
	rest, s.prev = cutHash(rest, prevKey)
	at := bytes.LastIndex(rest, []byte(seqKey))
	if at < 0 {
		return s, false
	}
	var err error
	s.Seq, err = strconv.ParseUint(string(rest[at+len(seqKey):]), 10, 64)
	return s, err == nil && s.Seq > 0
}

func cutHash(b []byte, key string) (rest, hash []byte) {
	at := len(b) - len(key) - hashLen - 1
	if at < 0 || !bytes.HasPrefix(b[at:], []byte(key)) || b[len(b)-1] != '"' {
		return b, nil
	}
	return b[:at], b[at+len(key) : len(b)-1]
}
