package memory

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
)

// fill takes all that a new sandbox can get.
func fill(p *Pool) *Lease {
	lease := new(p.NewAccount().Lease())
	for n := 8 << 20; n >= 1<<10; n /= 2 {
		for lease.TakeFirst(n) == nil {
			continue
		}
	}
	return lease
}

func TestASandboxAtItsQuotaCanStillBeTold(t *testing.T) {
	account := new(Pool).NewAccount()
	lease := account.Lease()
	if !lease.TakeSpare(DefaultQuota/4) || lease.TakeSpare(1) || account.Short() {
		t.Error("spare memory is not a quarter of the quota")
	}
	if err := lease.Set(DefaultQuota); err != nil || !account.Short() {
		t.Fatal(err)
	}
	if err := lease.Take(1); err == nil || !strings.Contains(err.Error(), "limit of 256 MiB") || account.Held() != DefaultQuota {
		t.Errorf("past the quota: %v, and it holds %d", err, account.Held())
	}
	if err := lease.TakeFirst(64 << 10); err != nil {
		t.Errorf("a connection: %v", err)
	}
}

func TestGreedySandboxesLeaveAModestOneItsShare(t *testing.T) {
	for _, c := range []struct{ pool, greedy, modest int }{{256 << 20, 8, 2 << 20}, {256 << 20, 24, 768 << 10}, {6 << 30, 100, 12 << 20}} {
		p := &Pool{Limits: Limits{Pool: int64(c.pool)}}
		var greedy []*Lease
		neighbour := p.NewAccount().Lease()
		if !neighbour.TakeSpare(16 << 20) {
			t.Fatal("an empty pool has nothing to spare")
		}
		for range c.greedy {
			greedy = append(greedy, fill(p))
		}
		if err := neighbour.Take(c.modest); err != nil {
			t.Errorf("%+v: %v", c, err)
		}
		if err := neighbour.Take(16 << 20); err == nil || !strings.Contains(err.Error(), "node's") {
			t.Errorf("%+v, with more: %v", c, err)
		}
		if u := p.Usage(); u.Used > u.Size || u.Refusals == 0 {
			t.Errorf("%+v: %+v", c, u)
		}
		for _, lease := range greedy {
			lease.Close()
		}
		if err := neighbour.Take(16 << 20); err != nil {
			t.Errorf("%+v, alone: %v", c, err)
		}
	}
}

func TestClosingALeaseFreesItsPartsOnce(t *testing.T) {
	p := &Pool{Limits: Limits{Pool: 1 << 20}}
	var workers sync.WaitGroup
	for seed := range uint64(8) {
		whole := new(p.NewAccount().Lease())
		for part := range uint64(4) {
			workers.Go(func() {
				random, lease := rand.New(rand.NewPCG(seed, part)), whole.Part()
				for i := range 1000 {
					_, _ = lease.Take(random.IntN(64<<10)), lease.Set(random.IntN(64<<10))
					if lease.Give(random.IntN(64 << 10)); part == 0 && i == 900 {
						whole.Close()
					}
					if u := p.Usage(); u.Used < 0 || u.Used > u.Size {
						t.Errorf("%+v", u)
					}
				}
			})
		}
	}
	if workers.Wait(); p.Usage().Used != 0 {
		t.Errorf("%d bytes are left", p.Usage().Used)
	}
}

func TestABufferCountsItsSpace(t *testing.T) {
	account := (&Pool{Limits: Limits{Quota: 1 << 20}}).NewAccount()
	lease, text := account.Lease(), bytes.Repeat([]byte("text"), 100_000)
	got, err := lease.ReadAll(iotest.DataErrReader(bytes.NewReader(text)))
	if err != nil || !bytes.Equal(got, text) || account.Held() != int64(cap(got)) {
		t.Fatalf("%d bytes in a space of %d count for %d: %v", len(got), cap(got), account.Held(), err)
	}
	if more, err := lease.Append(got, bytes.Repeat(text, 2)); err == nil || len(more) != len(got) {
		t.Errorf("past the quota it has %d bytes: %v", len(more), err)
	}
}
