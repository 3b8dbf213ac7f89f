package enforce

// The budgets in this file are charged by the reply. An HTTP exchange has one
// reply, and a WebSocket one for each turn.

import (
	"net/http"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
)

func byReply(d *draw) bool { return d.budget.Meter == policy.ByReply || d.budget.CountsTokens() }

// Metered reports whether a budget takes its amount from the flow's reply.
func (f *Flow) Metered() bool {
	f.costs.mu.Lock()
	defer f.costs.mu.Unlock()
	return slices.ContainsFunc(f.costs.draws, byReply)
}

// setReply makes amount what the current reply has cost.
func (d *draw) setReply(amount int64) {
	d.account.Add(d.budget, amount-d.reply, time.Now())
	d.amount, d.reply = d.amount+amount-d.reply, amount
}

// Meter charges for one JSON document of the reply. Services give running
// totals, so the reply costs the largest amount that it shows.
func (f *Flow) Meter(doc []byte) {
	f.costs.mu.Lock()
	defer f.costs.mu.Unlock()
	for _, d := range f.costs.draws {
		if amount, ok := d.budget.ReplyAmount(doc); ok {
			d.seen = true
			d.setReply(max(amount, d.reply))
		}
	}
}

// MeterTokens charges for the tokens that the current reply has used so far.
func (f *Flow) MeterTokens(model string, used llm.Usage) {
	f.costs.mu.Lock()
	defer f.costs.mu.Unlock()
	for _, d := range f.costs.draws {
		if !d.budget.CountsTokens() {
			continue
		}
		if amount, priced := d.budget.UsageAmount(model, used); priced {
			d.setReply(amount)
		} else if !d.unpriced {
			d.unpriced = true
			f.flag(f.finding(), byRule(&d.budget.Rule, api.ReasonBudget, "the budget %q has no price for the model that answered", d.budget.Name))
		}
	}
}

// FlagUncounted logs that a reply gave no count of its tokens. What says how it was charged.
func (f *Flow) FlagUncounted(what string) {
	f.costs.mu.Lock()
	defer f.costs.mu.Unlock()
	for _, d := range f.costs.draws {
		if d.budget.CountsTokens() {
			f.flag(f.finding(), byRule(&d.budget.Rule, api.ReasonBudget, "the reply had no count of tokens for the budget %q, which was charged %s", d.budget.Name, what))
		}
	}
}

// NextMessage ends a socket's message, whose amount the next ones add to. With
// endsTurn set it does the same for tokens. It refuses the flow if a budget that
// was charged is now spent.
func (f *Flow) NextMessage(endsTurn bool) (err error) {
	f.costs.mu.Lock()
	defer f.costs.mu.Unlock()
	for _, d := range f.costs.draws {
		if d.reply == 0 || d.budget.CountsTokens() && !endsTurn {
			continue
		}
		if d.reply = 0; err == nil && d.account.Spent(d.budget) >= d.budget.Limit {
			err = f.overdrawn(d, d.shortOf(0, d.budget.Limit))
		}
	}
	return err
}

// settle stores what was charged after Admit, and flags a successful reply
// that gave a budget's expression nothing to count.
func (f *Flow) settle() {
	f.costs.mu.Lock()
	defer f.costs.mu.Unlock()
	for _, d := range f.costs.draws {
		if !byReply(d) {
			continue
		}
		_ = d.account.Save() // what fails is tried again each second
		ev := f.finding()
		if answered := ev.Status/100 == 2 || ev.Status == http.StatusSwitchingProtocols; answered && !d.seen && d.budget.Meter == policy.ByReply {
			f.flag(ev, byRule(&d.budget.Rule, api.ReasonBudget, "the reply had no amount for the budget %q to count", d.budget.Name))
		}
	}
}
