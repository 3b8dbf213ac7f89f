package request

// largeBuffer is the size from which it is dear to clear and map a body's memory.
const largeBuffer = 32 << 10

// Room is the sender's share of the memory and the processors. A body draws on
// it when it is looked into.
type Room interface {
	// Reserve counts n bytes until the request is over, or refuses them.
	Reserve(n int) error
	// Take waits for a turn at a processor, unless it has one. Yield ends the
	// turn, if there is one.
	Take() error
	Yield()
}

// boundless is the room of a body that has been given none.
type boundless struct{}

func (boundless) Reserve(int) error { return nil }
func (boundless) Take() error       { return nil }
func (boundless) Yield()            {}

// Lodge makes the body draw on room.
func (b *Body) Lodge(room Room) { b.room = room }

// Study runs work, which may peek at the body but must wait for nothing else.
// From the first Peek on it has a turn, except while the sender is awaited. That
// also bounds how many decoded bodies are in memory at once.
func (b *Body) Study(work func()) {
	b.studied = true
	defer func() {
		b.studied = false
		b.room.Yield()
	}()
	work()
}

// Reserve counts memory that is made of the body, and kept while more of it is awaited.
func (b *Body) Reserve(n int) error {
	err := b.room.Reserve(n)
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
	err := b.room.Reserve(size - have)
	if err == nil && size >= largeBuffer {
		err = b.room.Take()
	}
	if err == nil {
		b.head = append(make([]byte, 0, size), b.head...)
	}
	return err
}
