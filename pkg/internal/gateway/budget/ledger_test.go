package budget

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/store"
)

func TestATakeIsWholeExactAndStored(t *testing.T) {
	db, err := store.OpenEphemeral(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	open := func() *Ledger {
		l, err := Open(db.Bucket("budgets"), nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { l.Close() })
		return l
	}
	wide, watched, narrow := Ref{Name: "wide", Limit: 100}, Ref{Name: "watched", Limit: 1, Monitor: true}, Ref{Name: "narrow", Limit: 7, Shared: true}
	l := open()
	var taken atomic.Int32
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			r, err := l.Take(Order{At: time.Now(), Save: true, Draws: []Draw{{wide, 1}, {watched, 1}, {narrow, 1}}})
			if n := len(r.Short); err == nil && (n == 0 || r.Short[n-1].Draw == 1) {
				taken.Add(1)
			}
		})
	}
	wg.Wait()
	for _, ref := range []Ref{wide, watched, narrow} {
		spent, _ := l.Spent(ref)
		// A crash may keep an amount that was about to be handed back, and loses none.
		if stored, _ := open().Spent(ref); spent != 7 || stored < 7 || taken.Load() != 7 {
			t.Errorf("%s: %d spent and %d stored, by %d takes", ref.Name, spent, stored, taken.Load())
		}
	}
}
