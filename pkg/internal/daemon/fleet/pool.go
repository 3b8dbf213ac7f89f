package fleet

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// prepareWait bounds how long a new sandbox waits for its leases.
	prepareWait = 3 * time.Second
	// renewalGap keeps a flood of requests from becoming a flood of writes.
	renewalGap = 20 * time.Millisecond
)

// Pool holds a node's leases on the shared budgets that its sandboxes draw on.
// Requests spend from them in memory, and they are renewed in the background.
type Pool struct {
	fleet *Fleet
	node  string
	log   hclog.Logger
	clock atomic.Pointer[clock]

	ctx   context.Context
	stop  context.CancelFunc
	loops sync.WaitGroup

	mu       sync.Mutex
	accounts map[accountName]*account
}

// accountName has the unit too, so that bytes are never added to money.
type accountName struct{ policy, budget, unit string }

// clock is one reading of Nomad's clock and of ours, so that no node's wall
// clock has a say in a ledger.
type clock struct{ theirs, ours time.Time }

func newPool(f *Fleet, node string, log hclog.Logger) *Pool {
	p := &Pool{fleet: f, node: node, log: log, accounts: map[accountName]*account{}}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

func (p *Pool) setClock(theirs time.Time) { p.clock.Store(&clock{theirs, time.Now()}) }

func (c *clock) at(ours time.Time) time.Time { return c.theirs.Add(ours.Sub(c.ours)) }

// Account implements budget.Pool.
func (p *Pool) Account(policyName string, b *policy.Budget) budget.Account {
	return p.account(policyName, b)
}

func (p *Pool) account(policyName string, b *policy.Budget) *account {
	p.mu.Lock()
	defer p.mu.Unlock()
	name := accountName{policy: policyName, budget: b.Name}
	if b.Meter == policy.ByBytes {
		name.unit = "bytes"
	}
	a := p.accounts[name]
	if a == nil {
		a = &account{pool: p, path: p.fleet.path("budgets", key(name.policy, name.budget, name.unit)), run: rand.Text()[:6], due: newBell(), budget: b}
		if p.accounts[name] = a; p.ctx.Err() == nil {
			p.loops.Go(a.keep)
		}
	}
	return a
}

// want keeps leases on the shared budgets of some policies. It returns those
// that are yet to come.
func (p *Pool) want(policies ...*policy.Policy) (pending []<-chan struct{}) {
	for _, each := range policies {
		for _, b := range each.Budgets() {
			if !b.Shared {
				continue
			}
			if renewed := p.account(each.Name, b).want(b); renewed != nil {
				pending = append(pending, renewed)
			}
		}
	}
	return pending
}

// Prepare waits a moment for leases on the shared budgets of some policies, so
// that a sandbox's first request finds one.
func (p *Pool) Prepare(ctx context.Context, policies ...*policy.Policy) {
	ctx, cancel := context.WithTimeout(ctx, prepareWait)
	defer cancel()
	for _, renewed := range p.want(policies...) {
		select {
		case <-renewed:
		case <-ctx.Done():
		}
	}
}

// close hands every lease back.
func (p *Pool) close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.loops.Wait()
}
