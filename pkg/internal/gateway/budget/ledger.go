// Package budget counts what has been spent from each budget. The daemon keeps
// the one Ledger, so that amounts are exact across a gateway that was killed and
// across two during an upgrade. It must not know what a request costs.
package budget

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// MaxAccounts bounds the accounts of one node, and maxKey the name of each.
	MaxAccounts = 1 << 18
	maxKey      = 2048
	// MaxPooled bounds those that a Pool keeps for it.
	MaxPooled = 4096
	saveEvery = time.Second
)

// Ref names an account, and gives its budget's terms.
type Ref struct {
	// Owner is a policy's name if the budget is shared, and otherwise a lineage's id.
	Owner, Name     string
	Shared, Monitor bool
	Meter           policy.Meter
	Limit           int64
	Per             time.Duration
}

// RefTo returns the reference to an owner's account for a budget.
func RefTo(owner string, b *policy.Budget) Ref {
	return Ref{Owner: owner, Name: b.Name, Shared: b.Shared, Monitor: b.Monitor, Meter: b.Meter, Limit: b.Limit, Per: b.Per}
}

func (r Ref) budget() *policy.Budget {
	return &policy.Budget{Rule: policy.Rule{Name: r.Name}, Shared: r.Shared, Meter: r.Meter, Limit: r.Limit, Per: r.Per}
}

// key has the budget's name and meter, so that neither a reload nor another
// policy with the same budget starts the account afresh.
func (r Ref) key() string {
	owner := lineageKey(r.Owner)
	if r.Shared {
		owner = "policy\x00" + r.Owner + "\x00"
	}
	return owner + r.Name + "\x00" + strconv.Itoa(int(r.Meter))
}

func lineageKey(id string) string { return "lineage\x00" + id + "\x00" }

// Draw is an amount for one account, in millionths.
type Draw struct {
	Ref
	Amount int64
}

// Order is several draws that belong together.
type Order struct {
	Draws []Draw
	At    time.Time
	// Save waits for the disk.
	Save bool
}

// Receipt lists the draws for which too little was left. If the last of them is
// not merely monitored, nothing was taken.
type Receipt struct{ Short []Shortfall }

// Shortfall is a draw's index in its order, and what its account had spent.
type Shortfall struct {
	Draw  int
	Spent int64
}

// Keeper is a Ledger, in this process or another.
type Keeper interface {
	// Take makes all of an order's draws or none. After an error it has made none.
	Take(Order) (Receipt, error)
	// Add makes the draws whatever is left. A negative one hands back what was spent at that time.
	Add(Order) error
	Spent(Ref) (int64, error)
	// Forget deletes the accounts of a lineage.
	Forget(lineage string) error
}

// Ledger is safe for concurrent use.
type Ledger struct {
	bucket *store.Bucket
	pool   Pool
	// taking is one lock for the node, so that no request is refused over an
	// amount that another is about to hand back.
	taking        sync.Mutex
	stop, stopped chan struct{}

	mu       sync.Mutex
	accounts map[string]*account
	pooled   map[string]bool
}

// Open reads the stored accounts. Pool, if not nil, keeps the shared ones.
func Open(bucket *store.Bucket, pool Pool) (*Ledger, error) {
	l := &Ledger{bucket: bucket, pool: pool, accounts: map[string]*account{}, pooled: map[string]bool{}, stop: make(chan struct{}), stopped: make(chan struct{})}
	err := bucket.Each(func(key string, value []byte) error {
		a := &account{bucket: bucket, key: key}
		if err := json.Unmarshal(value, &a.slots); err != nil {
			return fmt.Errorf("the stored budget %q: %w", key, err)
		}
		l.accounts[key] = a
		return nil
	})
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(l.stopped)
		for tick := time.Tick(saveEvery); ; {
			select {
			case <-tick:
				_ = l.saveAll() // what fails is tried again
			case <-l.stop:
				return
			}
		}
	}()
	return l, nil
}

// Close stores what is counted in memory.
func (l *Ledger) Close() error {
	close(l.stop)
	<-l.stopped
	return l.saveAll()
}

func (l *Ledger) saveAll() error {
	l.mu.Lock()
	accounts := slices.Collect(maps.Values(l.accounts))
	l.mu.Unlock()
	var saves errgroup.Group // at once, so that they share one flush
	for _, a := range accounts {
		if a.unsaved() {
			saves.Go(a.Save)
		}
	}
	return saves.Wait()
}

func (l *Ledger) account(r Ref) (Account, error) {
	key := r.key()
	if len(key) > maxKey || r.Limit < 0 || r.Limit >= mostSpent || r.Per < 0 {
		return nil, errors.New("no rule can have such a budget")
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.Shared && l.pool != nil {
		if !l.pooled[key] && len(l.pooled) >= MaxPooled {
			return nil, fmt.Errorf("there are %d shared budgets, which is the limit", MaxPooled)
		}
		l.pooled[key] = true
		return l.pool.Account(r.Owner, r.budget()), nil
	}
	if l.accounts[key] == nil {
		if len(l.accounts) >= MaxAccounts {
			return nil, fmt.Errorf("there are %d budget accounts, which is the limit", MaxAccounts)
		}
		l.accounts[key] = &account{bucket: l.bucket, key: key}
	}
	return l.accounts[key], nil
}

func (l *Ledger) accountsOf(o Order) (accounts []Account, err error) {
	accounts = make([]Account, len(o.Draws))
	for i, d := range o.Draws {
		if accounts[i], err = l.account(d.Ref); err != nil {
			return nil, err
		}
	}
	return accounts, nil
}

// Take implements Keeper.
func (l *Ledger) Take(o Order) (r Receipt, err error) {
	accounts, err := l.accountsOf(o)
	if err != nil {
		return r, err
	}
	undo := func(draws []Draw) {
		for i, d := range draws {
			accounts[i].Add(d.budget(), -d.Amount, o.At)
		}
	}
	l.taking.Lock()
	for i, d := range o.Draws {
		b := d.budget()
		if accounts[i].Take(b, d.Amount, o.At) {
			continue
		}
		if r.Short = append(r.Short, Shortfall{i, accounts[i].Spent(b)}); !d.Monitor {
			undo(o.Draws[:i])
			l.taking.Unlock()
			return r, nil
		}
		accounts[i].Add(b, d.Amount, o.At)
	}
	l.taking.Unlock()
	for i, d := range o.Draws {
		if !o.Save || d.Amount == 0 {
			continue
		}
		if err := accounts[i].Save(); err != nil {
			undo(o.Draws)
			return Receipt{}, err
		}
	}
	return r, nil
}

// Add implements Keeper.
func (l *Ledger) Add(o Order) error {
	accounts, err := l.accountsOf(o)
	for i, a := range accounts {
		if d := o.Draws[i]; d.Amount != 0 {
			a.Add(d.budget(), d.Amount, o.At)
		}
		if o.Save {
			err = errors.Join(err, a.Save())
		}
	}
	return err
}

// Spent implements Keeper.
func (l *Ledger) Spent(r Ref) (int64, error) {
	a, err := l.account(r)
	if err != nil {
		return 0, err
	}
	return a.Spent(r.budget()), nil
}

// Forget implements Keeper.
func (l *Ledger) Forget(lineage string) error {
	var deletes errgroup.Group
	l.mu.Lock()
	for key, a := range l.accounts {
		if strings.HasPrefix(key, lineageKey(lineage)) {
			delete(l.accounts, key)
			deletes.Go(a.delete)
		}
	}
	l.mu.Unlock()
	return deletes.Wait()
}
