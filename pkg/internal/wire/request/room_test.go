package request

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
)

var errFull = errors.New("full")

type countedRoom struct {
	limit, kept int
	holding     bool
}

func (r *countedRoom) Reserve(n int) error {
	if r.kept+n > r.limit {
		return errFull
	}
	r.kept += n
	return nil
}
func (r *countedRoom) Take() error { r.holding = true; return nil }
func (r *countedRoom) Yield()      { r.holding = false }

// sender gives its bytes in pieces, and must never be awaited by one who has a turn.
type sender struct {
	*testing.T
	room   *countedRoom
	random *rand.Rand
	rest   io.Reader
}

func (s sender) Read(p []byte) (int, error) {
	if s.room.holding {
		s.Error("a turn is held while the sender is awaited")
	}
	return s.rest.Read(p[:1+s.random.IntN(len(p))])
}

func TestABodyCountsAllTheSpaceThatItTakes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := make([]byte, 2*PeekLimit)
	_, _ = rand.NewChaCha8([32]byte{}).Read(text)
	size := func() int { return 1 + random.IntN(1<<random.IntN(25)) }
	for range 300 {
		sent, room := text[:size()], &countedRoom{limit: len(text)}
		length := int64(len(sent))
		if random.IntN(2) == 0 {
			length = -1
		}
		b := Stream(sender{t, room, random, bytes.NewReader(sent)}, length)
		b.Lodge(room)
		for range 3 {
			n := size()
			b.Study(func() {
				head, whole, err := b.Peek(n)
				if err != nil || !bytes.HasPrefix(sent, head) || len(head) < min(n, len(sent), PeekLimit) || whole && len(head) != len(sent) {
					t.Fatalf("a peek at %d of %d bytes (declared: %d) gave %d, %v, %v", n, len(sent), length, len(head), whole, err)
				}
				if room.kept != cap(head) || !room.holding {
					t.Fatalf("%d bytes are counted for a space of %d; has a turn: %v", room.kept, cap(head), room.holding)
				}
			})
			if room.holding {
				t.Fatal("the turn outlasts the study")
			}
		}
		if got, err := io.ReadAll(b.Reader()); err != nil || !bytes.Equal(got, sent) {
			t.Fatalf("%d of %d bytes were passed on: %v", len(got), len(sent), err)
		}
	}
}

func TestABodyThatDoesNotFitIsRefused(t *testing.T) {
	const size = 100_000
	for limit, want := range map[int]error{size + 1: nil, size / 2: errFull} {
		outer := Stream(bytes.NewReader(make([]byte, size)), size)
		outer.Lodge(&countedRoom{limit: limit})
		b := outer.Through(outer.Reader(), size)
		if _, whole, err := b.Peek(WholeLimit); !errors.Is(err, want) || whole != (want == nil) {
			t.Errorf("with room for %d, a peek gave %v, %v", limit, whole, err)
		}
		if _, err := io.ReadAll(b.Reader()); !errors.Is(err, want) {
			t.Errorf("with room for %d, reading gave %v", limit, err)
		}
	}
}
