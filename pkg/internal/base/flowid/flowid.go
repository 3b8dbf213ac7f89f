// Package flowid makes the ids by which the flow log knows flows and connections.
package flowid

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
)

// New returns an id for a flow or a connection. It is unique, not secret.
func New() string {
	var raw [12]byte
	binary.LittleEndian.PutUint64(raw[:], rand.Uint64())
	binary.LittleEndian.PutUint32(raw[8:], rand.Uint32())
	var text [2 * len(raw)]byte
	hex.Encode(text[:], raw[:])
	return string(text[:])
}
