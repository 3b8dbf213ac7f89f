package budget

import (
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// Account is what has been spent from one budget. Amounts are in millionths.
// Only Save may wait.
type Account interface {
	// Take spends an amount if it is left. Zero from a budget that is metered
	// later, by bytes or by the reply, needs something to be left.
	Take(b *policy.Budget, amount int64, at time.Time) bool
	// Add spends an amount whatever is left, or hands back a negative one that
	// was spent at that time.
	Add(b *policy.Budget, amount int64, at time.Time)
	Spent(b *policy.Budget) int64
	// Save returns when what was spent before it would outlast a crash.
	Save() error
}

// Pool keeps the accounts of budgets that a policy's sandboxes share.
type Pool interface {
	Account(policyName string, b *policy.Budget) Account
}

// slotsPerPeriod is how finely a period slides. Spending is remembered for at
// most one slot longer than the period, and never for less.
const slotsPerPeriod = 60

type account struct {
	bucket *store.Bucket
	key    string

	saving sync.Mutex
	gone   bool

	mu             sync.Mutex
	slots          []slot
	version, saved uint64
}

// slot is what was spent between two times.
type slot struct {
	First  time.Time `json:"first"`
	Last   time.Time `json:"last"`
	Amount int64     `json:"amount"`
}

// mostSpent keeps sums of amounts from overflowing.
const mostSpent = policy.MaxLimit*policy.Unit + 1

func (a *account) Take(b *policy.Budget, amount int64, at time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	left := b.Limit - a.spent(b, at)
	if amount > left || left == 0 && b.Meter != policy.ByRequest {
		return false
	}
	a.add(b, amount, at)
	return true
}

func (a *account) Add(b *policy.Budget, amount int64, at time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.add(b, amount, at)
}

func (a *account) Spent(b *policy.Budget) int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.spent(b, time.Now())
}

func (a *account) spent(b *policy.Budget, now time.Time) (sum int64) {
	a.slots = slices.DeleteFunc(a.slots, func(s slot) bool { return b.Per > 0 && now.Sub(s.Last) >= b.Per })
	for _, s := range a.slots {
		sum = min(sum+s.Amount, mostSpent)
	}
	return sum
}

func (a *account) add(b *policy.Budget, amount int64, at time.Time) {
	if amount == 0 {
		return
	}
	a.version++
	if amount < 0 {
		for i := len(a.slots) - 1; i >= 0 && amount < 0; i-- {
			if s := &a.slots[i]; !s.First.After(at) {
				s.Amount, amount = max(0, s.Amount+amount), s.Amount+amount
			}
		}
		return
	}
	if n := len(a.slots); n == 0 || b.Per > 0 && at.Sub(a.slots[n-1].First) > b.Per/slotsPerPeriod {
		a.slots = append(a.slots, slot{First: at, Last: at})
	}
	s := &a.slots[len(a.slots)-1]
	if s.Amount = min(s.Amount+amount, mostSpent); at.After(s.Last) {
		s.Last = at
	}
}

// Save lets the callers that waited for one write share the next.
func (a *account) Save() error {
	a.mu.Lock()
	want := a.version
	a.mu.Unlock()
	a.saving.Lock()
	defer a.saving.Unlock()
	a.mu.Lock()
	slots, version, done := slices.Clone(a.slots), a.version, a.saved >= want
	a.mu.Unlock()
	if done || a.gone {
		return nil
	}
	if err := a.bucket.PutJSON(a.key, slots); err != nil {
		return err
	}
	a.mu.Lock()
	a.saved = version
	a.mu.Unlock()
	return nil
}

func (a *account) unsaved() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.saved != a.version
}

func (a *account) delete() error {
	a.saving.Lock()
	defer a.saving.Unlock()
	a.gone = true
	return a.bucket.Delete(a.key)
}
