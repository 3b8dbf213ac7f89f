package request

import (
	"cmp"
	"errors"
	"io"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

const (
	// WholeLimit is the size up to which a body of known length is judged
	// whole before any of it leaves.
	WholeLimit = 1 << 20
	// PeekLimit is the most of a body that rules and credentials look at, but for a model's prompt.
	PeekLimit = 8 << 20
)

var (
	// ErrSealed is Peek's answer for bytes that were streamed on without being kept.
	ErrSealed = errors.New("the body is already on its way")
	// ErrTooLarge is Whole's answer for a body past its limit.
	ErrTooLarge = errors.New("the body is too large")
)

// Body is a request body that can be looked into before it is streamed.
//
// One goroutine uses it. Frozen gives others a copy to look into.
type Body struct {
	head    []byte
	rest    io.Reader // nil once head is all there is
	length  int64
	err     error
	quota   Quota
	scratch *memory.Lease
	// sealed ends reading, and inspecting says that Inspect is running.
	sealed, inspecting bool
}

// Stream returns a body that reads from r. Its length is -1 if unknown.
func Stream(r io.Reader, length int64) *Body {
	if length == 0 {
		return Bytes(nil)
	}
	return &Body{rest: r, length: length, quota: unlimited{}}
}

// Through returns the body that r makes of this one, under the same quota.
func (b *Body) Through(r io.Reader, length int64) *Body {
	next := Stream(r, length)
	next.quota = b.quota
	return next
}

// Bytes returns a body that is b.
func Bytes(b []byte) *Body { return &Body{head: b, length: int64(len(b)), quota: unlimited{}} }

// Len returns the length that the sender declared, or -1.
func (b *Body) Len() int64 { return b.length }

// Buffered returns the whole body if it is in memory. It never reads.
func (b *Body) Buffered() ([]byte, bool) { return b.head, b.rest == nil }

// Peek waits for the first n bytes, at most PeekLimit, and returns them
// without consuming them. It may return more. whole says that nothing follows.
// The caller must not change the bytes.
func (b *Body) Peek(n int) (head []byte, whole bool, err error) { return b.peek(min(n, PeekLimit)) }

// Whole waits for all of a body of up to limit bytes, which may be more than
// PeekLimit. Its error is ErrTooLarge for a longer one.
func (b *Body) Whole(limit int) ([]byte, error) {
	if b.length > int64(limit) {
		return nil, ErrTooLarge
	}
	head, whole, err := b.peek(limit)
	if len(head) > limit {
		return nil, ErrTooLarge
	} else if !whole {
		return nil, cmp.Or(err, ErrSealed)
	}
	return head, nil
}

func (b *Body) peek(n int) (head []byte, whole bool, err error) {
	// One byte more tells a body of exactly n bytes from a longer one.
	for b.rest != nil && b.err == nil && !b.sealed && len(b.head) <= n {
		b.fill(n + 1)
	}
	if b.inspecting && len(b.head) > 0 {
		if err := b.quota.Acquire(); err != nil {
			b.err = err
			return nil, false, err
		}
	}
	switch {
	case b.rest == nil:
		return b.head, true, nil
	case len(b.head) >= n:
		return b.head, false, nil
	case b.err != nil:
		return b.head, false, b.err
	}
	return b.head, false, ErrSealed
}

// fill reads once towards want bytes.
func (b *Body) fill(want int) {
	if len(b.head) == cap(b.head) {
		if b.err = b.grow(want); b.err != nil {
			return
		}
	}
	b.quota.Release()
	n, err := b.rest.Read(b.head[len(b.head):cap(b.head)])
	b.head = b.head[:len(b.head)+n]
	if errors.Is(err, io.EOF) {
		b.rest = nil
	} else {
		b.err = err
	}
}

// Err returns the error that ended a Peek, if one did.
func (b *Body) Err() error { return b.err }

// Seal ends the time in which Peek may read.
func (b *Body) Seal() { b.sealed = true }

// Frozen returns a sealed copy with what has been peeked at so far, by which a
// running exchange can be judged again.
func (b *Body) Frozen() Body {
	frozen := *b
	frozen.sealed, frozen.quota, frozen.scratch = true, unlimited{}, nil
	return frozen
}

// Reader seals the body and returns it from its first byte. Unless the body is
// Buffered, only one such reader may be used.
func (b *Body) Reader() io.Reader {
	b.Seal()
	return &reader{head: b.head, rest: b.rest, err: b.err}
}

type reader struct {
	head []byte
	rest io.Reader
	err  error
}

func (r *reader) Read(p []byte) (int, error) {
	switch {
	case len(r.head) > 0:
		n := copy(p, r.head)
		r.head = r.head[n:]
		return n, nil
	case r.err != nil:
		return 0, r.err
	case r.rest == nil:
		return 0, io.EOF
	}
	return r.rest.Read(p)
}
