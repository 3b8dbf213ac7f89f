package memory

import (
	"io"
	"sync"
)

// Lease is memory that is counted against a sandbox until Close. Whatever
// allocates on a guest's behalf is given one, and asks it first. Its errors are
// refusals, but for io.ErrClosedPipe after Close. It is safe for concurrent use.
type Lease struct {
	// One of these is where it draws from.
	account *Account
	parent  *Lease

	mu          sync.Mutex
	held, spare int64
	closed      bool
}

// Uncounted refuses nothing. It is for work whose size and number no guest chooses.
var Uncounted *Lease

// Lease returns one that holds nothing yet.
func (a *Account) Lease() Lease { return Lease{account: a} }

// Part returns a lease for a part of the work, which may end before the whole.
// Closing the whole frees it too.
func (l *Lease) Part() Lease { return Lease{parent: l} }

// Take counts n more bytes, or refuses them.
func (l *Lease) Take(n int) error { return l.take(int64(n), normal) }

// TakeFirst is Take for what a connection or a request needs before it can be
// answered at all. It may go a little past the limits, so that a sandbox which
// has reached them is told so.
func (l *Lease) TakeFirst(n int) error { return l.take(int64(n), first) }

// TakeSpare is Take for a buffer that only makes things faster. It succeeds
// while the quota and the pool are at most a quarter full, and is kept until Close.
func (l *Lease) TakeSpare(n int) bool { return l.take(int64(n), spare) == nil }

// Give undoes Take.
func (l *Lease) Give(n int) { _ = l.take(-int64(n), normal) } // less is never refused

// Set makes n all that the lease holds. If that is refused, it holds what it did.
func (l *Lease) Set(n int) error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.add(int64(n)-l.held, normal)
}

// Close frees all that the lease holds, and it takes no more.
func (l *Lease) Close() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.add(-l.held, normal)
	if l.spare > 0 {
		l.account.spare.Add(-l.spare)
	}
	l.spare, l.closed = 0, true
}

func (l *Lease) take(n int64, by priority) error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.add(n, by)
}

func (l *Lease) add(n int64, by priority) (err error) {
	switch n = max(n, -l.held); {
	case n == 0:
	case l.closed:
		err = io.ErrClosedPipe
	case l.account == nil:
		err = l.parent.take(n, by)
	case n > 0:
		if err = l.account.take(n, by); err == nil && by == spare {
			l.spare += n
			l.account.spare.Add(n)
		}
	default:
		l.account.give(-n)
	}
	if err == nil {
		l.held += n
	}
	return err
}

// Grow returns b with space for n more bytes, and counts the space that it adds.
func (l *Lease) Grow(b []byte, n int) ([]byte, error) {
	need := len(b) + n
	if need <= cap(b) {
		return b, nil
	}
	size := max(need, cap(b)+min(cap(b), max(cap(b)/4, 256<<10)))
	if err := l.Take(size - cap(b)); err != nil {
		return b, err
	}
	return append(make([]byte, 0, size), b...), nil
}

// ReadAll is io.ReadAll that counts what it returns.
func (l *Lease) ReadAll(r io.Reader) (b []byte, err error) {
	for n := 0; err == nil; b = b[:len(b)+n] {
		if b, err = l.Grow(b, 512); err != nil {
			return nil, err
		}
		n, err = r.Read(b[len(b):cap(b)])
	}
	if err == io.EOF {
		err = nil
	}
	return b, err
}

// Append is append that counts the space that it adds.
func (l *Lease) Append(b, more []byte) ([]byte, error) {
	b, err := l.Grow(b, len(more))
	if err != nil {
		return b, err
	}
	return append(b, more...), nil
}
