package request

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

var errFull = errors.New("full")

type countedQuota struct {
	limit, kept int
	holding     bool
}

func (r *countedQuota) Reserve(n int) error {
	if r.kept+n > r.limit {
		return errFull
	}
	r.kept += n
	return nil
}
func (r *countedQuota) Lease() *memory.Lease { return memory.Uncounted }
func (r *countedQuota) Acquire() error       { r.holding = true; return nil }
func (r *countedQuota) Release()             { r.holding = false }

// sender gives its bytes in pieces, and must never be awaited by one who has a slot.
type sender struct {
	*testing.T
	quota  *countedQuota
	random *rand.Rand
	rest   io.Reader
}

func (s sender) Read(p []byte) (int, error) {
	if s.quota.holding {
		s.Error("a slot is held while the sender is awaited")
	}
	return s.rest.Read(p[:1+s.random.IntN(len(p))])
}

func TestABodyCountsAllTheSpaceThatItTakes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := make([]byte, 2*PeekLimit)
	_, _ = rand.NewChaCha8([32]byte{}).Read(text)
	size := func() int { return 1 + random.IntN(1<<random.IntN(25)) }
	for range 300 {
		sent, quota := text[:size()], &countedQuota{limit: len(text)}
		length := int64(len(sent))
		if random.IntN(2) == 0 {
			length = -1
		}
		b := Stream(sender{t, quota, random, bytes.NewReader(sent)}, length)
		b.SetQuota(quota)
		for range 3 {
			n := size()
			b.Inspect(func() {
				head, whole, err := b.Peek(n)
				if err != nil || !bytes.HasPrefix(sent, head) || len(head) < min(n, len(sent), PeekLimit) || whole && len(head) != len(sent) {
					t.Fatalf("a peek at %d of %d bytes (declared: %d) gave %d, %v, %v", n, len(sent), length, len(head), whole, err)
				}
				if quota.kept != cap(head) || !quota.holding {
					t.Fatalf("%d bytes are counted for a space of %d; has a slot: %v", quota.kept, cap(head), quota.holding)
				}
			})
			if quota.holding {
				t.Fatal("the slot outlasts Inspect")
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
		outer.SetQuota(&countedQuota{limit: limit})
		b := outer.Through(outer.Reader(), size)
		if _, whole, err := b.Peek(WholeLimit); !errors.Is(err, want) || whole != (want == nil) {
			t.Errorf("with quota for %d, a peek gave %v, %v", limit, whole, err)
		}
		if _, err := io.ReadAll(b.Reader()); !errors.Is(err, want) {
			t.Errorf("with quota for %d, reading gave %v", limit, err)
		}
	}
}
