// Package http2frames finds where the frames of HTTP/2 end, in bytes that pass to or from its library.
package http2frames

import (
	"encoding/binary"

	"golang.org/x/net/http2"
)

const (
	// HeaderLen is the size of a frame's header.
	HeaderLen = 9
	// ShortPayload is the size of the longest payload that is looked at.
	ShortPayload = 80
)

// Follower follows one direction of a connection.
type Follower struct {
	// seen has the current frame's header and, if that is short, its payload.
	seen [HeaderLen + ShortPayload]byte
	// At is how much of the frame has passed. It is negative within the preface.
	At int
	// Block is the size of the header block that is unfinished, or zero.
	Block int
}

// Scan calls ended with each frame that ends in p. A long one has no payload.
func (f *Follower) Scan(p []byte, ended func(h http2.FrameHeader, payload []byte)) {
	for len(p) > 0 {
		if f.At < 0 {
			n := min(len(p), -f.At)
			f.At, p = f.At+n, p[n:]
			continue
		}
		if f.At < len(f.seen) {
			copy(f.seen[f.At:], p)
		}
		length := int(binary.BigEndian.Uint32(f.seen[:]) >> 8)
		if f.At+len(p) < HeaderLen || f.At+len(p) < HeaderLen+length {
			f.At += len(p)
			return
		}
		f.At, p = 0, p[HeaderLen+length-f.At:]
		h := http2.FrameHeader{Type: http2.FrameType(f.seen[3]), Flags: http2.Flags(f.seen[4]), StreamID: binary.BigEndian.Uint32(f.seen[5:]) &^ (1 << 31)}
		if h.Type == http2.FrameHeaders || h.Type == http2.FrameContinuation {
			if f.Block += HeaderLen + length; h.Flags.Has(http2.FlagHeadersEndHeaders) {
				f.Block = 0
			}
		}
		if length > ShortPayload {
			length = 0
		}
		ended(h, f.seen[HeaderLen:][:length])
	}
}

// Between reports whether another frame could be put in here.
func (f *Follower) Between() bool { return f.At == 0 && f.Block == 0 }
