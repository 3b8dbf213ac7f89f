// Package websocket reads and writes the messages of RFC 6455, without
// extensions. It must not know what they hold.
package websocket

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// MaxMessage bounds one message, with all its fragments.
const MaxMessage = 64 << 20

// Kind is a frame's opcode.
type Kind byte

// The kinds of frame.
const (
	continuation Kind = 0
	Text         Kind = 1
	Binary       Kind = 2
	Close        Kind = 8
	Ping         Kind = 9
	Pong         Kind = 10
)

// Control says whether frames of this kind stand outside the messages.
func (k Kind) Control() bool { return k >= Close }

// The codes with which Weir closes a connection.
const (
	GoingAway       = 1001
	ProtocolError   = 1002
	PolicyViolation = 1008
	TooBig          = 1009
)

const (
	final, reserved, masked = 0x80, 0x70, 0x80
	maxControl              = 125
)

var (
	// ErrFraming wraps what is wrong with a frame.
	ErrFraming = errors.New("a WebSocket frame is malformed")
	// ErrTooLarge is a message past MaxMessage.
	ErrTooLarge = fmt.Errorf("a WebSocket message is larger than %d MiB", MaxMessage>>20)
)

// Reader joins one direction's frames into messages.
type Reader struct {
	in         *bufio.Reader
	fromClient bool
	// grow is told of the bytes that are about to be kept, and may refuse them.
	grow    func(n int) error
	kind    Kind
	message []byte
}

// NewReader reads a client's frames, which are masked, or a server's.
func NewReader(in io.Reader, fromClient bool, grow func(n int) error) *Reader {
	return &Reader{in: bufio.NewReader(in), fromClient: fromClient, grow: grow}
}

// Next returns the next whole message or control frame, which is the caller's to keep.
func (r *Reader) Next() (Kind, []byte, error) {
	for {
		kind, last, size, key, err := r.header()
		if err != nil {
			return 0, nil, err
		}
		switch {
		case kind.Control() && (!last || size > maxControl):
			return 0, nil, fmt.Errorf("%w: a control frame is too long, or in pieces", ErrFraming)
		case kind.Control():
			payload, err := r.payload(nil, int(size), key)
			return kind, payload, err
		case (kind == continuation) != (r.kind != continuation):
			return 0, nil, fmt.Errorf("%w: its fragments are out of order", ErrFraming)
		case size > uint64(MaxMessage-len(r.message)):
			return 0, nil, ErrTooLarge
		}
		if r.message, err = r.payload(r.message, int(size), key); err != nil {
			return 0, nil, err
		}
		if r.kind = max(r.kind, kind); last {
			kind, message := r.kind, r.message
			r.kind, r.message = continuation, nil
			return kind, message, nil
		}
	}
}

func (r *Reader) header() (kind Kind, last bool, size uint64, key [4]byte, err error) {
	var b [8]byte
	if _, err = io.ReadFull(r.in, b[:2]); err != nil {
		return
	}
	kind, last, size = Kind(b[0]&0x0f), b[0]&final != 0, uint64(b[1]&^masked)
	switch {
	case b[0]&reserved != 0 || kind&^Close > Binary:
		err = fmt.Errorf("%w: it uses an extension", ErrFraming)
	case (b[1]&masked != 0) != r.fromClient:
		err = fmt.Errorf("%w: a client must mask it, and a server must not", ErrFraming)
	case size == 126:
		_, err = io.ReadFull(r.in, b[:2])
		size = uint64(binary.BigEndian.Uint16(b[:]))
	case size == 127:
		_, err = io.ReadFull(r.in, b[:])
		size = binary.BigEndian.Uint64(b[:])
	}
	if err == nil && r.fromClient {
		_, err = io.ReadFull(r.in, key[:])
	}
	return
}

// payload appends a frame's payload. Memory grows with what arrives, not with
// what was announced.
func (r *Reader) payload(to []byte, size int, key [4]byte) ([]byte, error) {
	start := len(to)
	for size > 0 {
		n := min(size, 64<<10)
		if err := r.grow(n); err != nil {
			return nil, err
		}
		to = slices.Grow(to, n)[:len(to)+n]
		if _, err := io.ReadFull(r.in, to[len(to)-n:]); err == io.EOF {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
		size -= n
	}
	mask(to[start:], key)
	return to, nil
}

func mask(b []byte, key [4]byte) {
	wide := uint64(binary.LittleEndian.Uint32(key[:])) * (1<<32 + 1)
	for ; wide != 0 && len(b) >= 8; b = b[8:] {
		binary.LittleEndian.PutUint64(b, binary.LittleEndian.Uint64(b)^wide)
	}
	for i := 0; wide != 0 && i < len(b); i++ {
		b[i] ^= key[i%4]
	}
}

// Frame returns a payload as one frame. A client's gets a new mask, so that
// neither the mask nor the fragments' sizes carry anything of the guest's choice.
func Frame(kind Kind, payload []byte, fromClient bool) []byte {
	b := append(make([]byte, 0, len(payload)+14), final|byte(kind), 0)
	switch n := len(payload); {
	case n <= maxControl:
		b[1] = byte(n)
	case n <= 0xffff:
		b[1], b = 126, binary.BigEndian.AppendUint16(b, uint16(n))
	default:
		b[1], b = 127, binary.BigEndian.AppendUint64(b, uint64(n))
	}
	var key [4]byte
	if fromClient {
		_, _ = rand.Read(key[:])
		b[1], b = b[1]|masked, append(b, key[:]...)
	}
	b = append(b, payload...)
	mask(b[len(b)-len(payload):], key)
	return b
}

// Closing returns the payload of a close frame, with as much of why as fits.
func Closing(code uint16, why string) []byte {
	why = strings.ToValidUTF8(why[:min(len(why), maxControl-2)], "")
	return append(binary.BigEndian.AppendUint16(nil, code), why...)
}
