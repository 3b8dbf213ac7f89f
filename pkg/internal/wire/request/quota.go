package request

import (
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// largeBuffer is the size from which it is expensive to clear and map a body's memory.
const largeBuffer = 32 << 10

// Quota is the sender's share of the memory and the processors. A body draws on
// it when it is looked into.
type Quota interface {
	// Reserve counts n bytes until the request is over, or refuses them.
	Reserve(n int) error
	// Lease is the memory for what is made of the body.
	Lease() *memory.Lease
	// Acquire waits for a slot of the CPU semaphore, unless it holds one. Release
	// gives the slot up, if it holds one.
	Acquire() error
	Release()
}

// unlimited is the quota of a body that has been given none.
type unlimited struct{}

func (unlimited) Reserve(int) error    { return nil }
func (unlimited) Lease() *memory.Lease { return memory.Uncounted }
func (unlimited) Acquire() error       { return nil }
func (unlimited) Release()             {}

// SetQuota makes the body draw on q.
func (b *Body) SetQuota(q Quota) { b.quota = q }

// Inspect runs work, which may peek at the body but must wait for nothing else.
// From the first Peek on it holds a CPU slot, except while the sender is awaited.
// That also bounds how many decoded bodies are in memory at once.
func (b *Body) Inspect(work func()) {
	b.inspecting = true
	defer func() {
		b.scratch.Close()
		b.inspecting, b.scratch = false, nil
		b.quota.Release()
	}()
	work()
}

// Memory returns the lease for what is made of the body or its reply. What is
// taken during Inspect counts until that returns, and the rest until the request is over.
func (b *Body) Memory() *memory.Lease {
	if !b.inspecting {
		return b.quota.Lease()
	}
	if b.scratch == nil {
		b.scratch = new(b.quota.Lease().Part())
	}
	return b.scratch
}

// NoteRefusal makes err the body's own error, if it is Memory's refusal.
func (b *Body) NoteRefusal(err error) {
	if refusal.As(err) != nil {
		b.err = err
	}
}

// Reserve counts memory that is made of the body, and kept while more of it is awaited.
func (b *Body) Reserve(n int) error {
	err := b.quota.Reserve(n)
	if err != nil {
		b.err = err
	}
	return err
}

// grow makes space towards want bytes: all at once for a body that is judged
// whole, and otherwise in step with what has arrived. The space counts whether
// or not it is ever filled.
func (b *Body) grow(want int) error {
	have := len(b.head)
	size := min(max(want, 2*have, 512), max(4*have, 128<<10), max(want, PeekLimit+1))
	if b.length >= int64(have) && b.length < int64(max(size, min(want, WholeLimit+1))) {
		size = int(b.length) + 1
	}
	err := b.quota.Reserve(size - have)
	if err == nil && size >= largeBuffer {
		err = b.quota.Acquire()
	}
	if err == nil {
		b.head = append(make([]byte, 0, size), b.head...)
	}
	return err
}
