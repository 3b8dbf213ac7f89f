// Package flowid makes the ids by which the flow log knows flows and connections.
package flowid

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"time"
)

// New returns an id for a flow or a connection. It is unique, not secret.
// It ends with the time, so that a flow is found without an index, and so that its start alone tells it from others.
func New() string {
	var raw [12]byte
	binary.LittleEndian.PutUint64(raw[:], rand.Uint64())
	binary.BigEndian.PutUint32(raw[8:], uint32(time.Now().Unix()))
	var text [2 * len(raw)]byte
	hex.Encode(text[:], raw[:])
	return string(text[:])
}

// Time returns when a whole id was made. For one from the first release, that is any time.
func Time(id string) (time.Time, bool) {
	raw, err := hex.DecodeString(id)
	if err != nil || len(raw) != 12 {
		return time.Time{}, false
	}
	return time.Unix(int64(binary.BigEndian.Uint32(raw[8:])), 0), true
}
