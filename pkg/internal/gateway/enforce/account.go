package enforce

import (
	"time"

	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// account is a sandbox's handle on one budget. The daemon keeps the amounts.
type account struct {
	keeper budget.Keeper
	opened budget.Ref
}

func (sb *Sandbox) account(v *View, b *policy.Budget) account {
	owner := sb.lineage.id
	if b.Shared {
		owner = v.Policy.Name
	}
	return account{sb.registry.cfg.Budgets, budget.RefTo(owner, b)}
}

func (a account) ref(b *policy.Budget) budget.Ref { return budget.RefTo(a.opened.Owner, b) }

// Add spends an amount whatever is left, or hands back a negative one that was spent at that time.
func (a account) Add(b *policy.Budget, amount int64, at time.Time) {
	if amount != 0 {
		// It fails only with the daemon gone, which ends the gateway.
		_ = a.keeper.Add(budget.Order{At: at, Draws: []budget.Draw{{Ref: a.ref(b), Amount: amount}}})
	}
}

// Spent counts a budget that cannot be read as used up.
func (a account) Spent(b *policy.Budget) int64 {
	spent, err := a.keeper.Spent(a.ref(b))
	if err != nil {
		return b.Limit
	}
	return spent
}

// Save returns when what was spent before it is on disk.
func (a account) Save() error {
	return a.keeper.Add(budget.Order{Save: true, Draws: []budget.Draw{{Ref: a.opened}}})
}
