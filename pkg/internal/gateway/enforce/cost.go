package enforce

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// costs is what one flow has drawn from its budgets.
type costs struct {
	mu    sync.Mutex
	draws []*draw
}

type draw struct {
	budget  *policy.Budget
	account account
	at      time.Time
	amount  int64
	// reply is the part of amount that the current reply has cost.
	reply int64
	// seen says that a reply has given its amount. Flagged and unpriced say that a
	// monitored budget, and a model without a price, have been reported.
	seen, flagged, unpriced bool
}

func (sb *Sandbox) budgets(v *View) (list []api.Budget) {
	for _, b := range v.Policy.Budgets() {
		state := api.Budget{ID: b.Name, Limit: units(b.Limit), Spent: units(sb.account(v, b).Spent(b)), Shared: b.Shared, Meter: b.Meter.String()}
		if b.Per > 0 {
			state.Per = b.Per.String()
		}
		list = append(list, state)
	}
	return list
}

func units(millionths int64) float64 { return float64(millionths) / policy.Unit }

func figure(millionths int64) string { return strconv.FormatFloat(units(millionths), 'f', -1, 64) }

// charge draws from all of some budgets or from none, and returns when that is on disk.
func (f *Flow) charge(v *View, charges []policy.Charge) error {
	if len(charges) == 0 {
		return nil
	}
	f.costs.mu.Lock()
	defer f.costs.mu.Unlock()
	draws, amounts := make([]*draw, len(charges)), make([]int64, len(charges))
	for i, c := range charges {
		draws[i], amounts[i] = f.drawOn(v, c.Budget), c.Amount
		if c.Err == nil {
			continue
		}
		if err := f.overdrawn(draws[i], fmt.Sprintf("the budget %q cannot count this request: %v", c.Budget.Name, c.Err)); err != nil {
			return err
		}
	}
	return f.take(draws, amounts, true)
}

// charges lists what the flow has cost its budgets.
func (f *Flow) charges() (list []api.Charge) {
	f.costs.mu.Lock()
	defer f.costs.mu.Unlock()
	for _, d := range f.costs.draws {
		if d.amount > 0 {
			list = append(list, api.Charge{Budget: d.budget.Name, Amount: units(d.amount), Meter: d.budget.Meter.String()})
		}
	}
	return list
}

// drawOn returns the flow's draw on a budget, which the messages of a socket share.
func (f *Flow) drawOn(v *View, b *policy.Budget) *draw {
	i := slices.IndexFunc(f.costs.draws, func(d *draw) bool { return d.budget.Name == b.Name && d.budget.Meter == b.Meter })
	if i < 0 {
		i, f.costs.draws = len(f.costs.draws), append(f.costs.draws, &draw{at: time.Now()})
	}
	d := f.costs.draws[i]
	d.budget, d.account = b, f.sandbox.account(v, b)
	return d
}

// take draws each amount from its account, or none if a budget refuses. With
// save set, it returns when that is on disk.
func (f *Flow) take(draws []*draw, amounts []int64, save bool) error {
	order := budget.Order{At: time.Now(), Save: save}
	for i, d := range draws {
		order.Draws = append(order.Draws, budget.Draw{Ref: d.account.ref(d.budget), Amount: amounts[i]})
	}
	receipt, err := f.sandbox.registry.cfg.Budgets.Take(order)
	if err != nil {
		return errUnstored
	}
	for _, short := range receipt.Short {
		d := draws[short.Draw]
		if err := f.overdrawn(d, d.shortOf(amounts[short.Draw], short.Spent)); err != nil {
			return err
		}
	}
	for i, d := range draws {
		d.at, d.amount = order.At, d.amount+amounts[i]
	}
	return nil
}

func (d *draw) shortOf(amount, spent int64) string {
	b := d.budget
	detail := fmt.Sprintf("the budget %q has %s of %s left", b.Name, figure(max(0, b.Limit-spent)), figure(b.Limit))
	if b.Per > 0 {
		detail += fmt.Sprintf(" per %v", b.Per)
	}
	if amount > 0 {
		detail += ", and this needs " + figure(amount)
	}
	return detail
}

// overdrawn returns a budget's refusal, or logs it if the budget is only monitored.
func (f *Flow) overdrawn(d *draw, detail string) error {
	refused := byRule(&d.budget.Rule, api.ReasonBudget, "%s", detail)
	if !d.budget.Monitor {
		return refused
	}
	if !d.flagged {
		d.flagged = true
		refused.Detail += "; it is only monitored"
		f.flag(f.finding(), refused)
	}
	return nil
}

// Expect refuses a flow that says it will send more than Send would let it, so
// that none of it leaves. It counts nothing.
func (f Admitted) Expect(n int64) error {
	if total, limit := f.sandbox.lineage.sentTo(f.query.Host), f.settings().MaxTransfer; limit > 0 && n > limit-total {
		return tooMuch(limit, total)
	}
	f.costs.mu.Lock()
	defer f.costs.mu.Unlock()
	for _, d := range f.costs.draws {
		if b := d.budget; b.Meter == policy.ByBytes && n > (b.Limit-d.account.Spent(b))/policy.Unit {
			if err := f.overdrawn(d, d.shortOf(min(n, policy.MaxLimit)*policy.Unit, d.account.Spent(b))); err != nil {
				return err
			}
		}
	}
	return nil
}

func tooMuch(limit, total int64) error {
	return refusal.New(api.ReasonLargeTransfer, "the sandbox may send %d bytes to this host in all, and has sent %d", limit, total)
}

// Send counts bytes that are about to go upstream, or refuses them: for a byte
// budget, for the host's transfer limit, or because the flow has been ended.
func (f Admitted) Send(n int) error {
	err := f.Err()
	if err == nil && n > 0 {
		err = f.send(n)
	}
	if err == nil && !f.reached.Load() {
		f.reached.Store(true)
	}
	return err
}

func (f *Flow) send(n int) error {
	settings := f.settings()
	total, err := f.count(int64(n), settings.MaxTransfer)
	if err != nil {
		return err
	}
	if step := settings.LargeTransfer; step > 0 && total/step > (total-int64(n))/step {
		ev := f.finding()
		ev.Verdict, ev.Reason, ev.BytesOut = api.VerdictFlag, api.ReasonLargeTransfer, total
		ev.Detail = fmt.Sprintf("the sandbox has sent %d bytes to this host", total)
		f.sandbox.Log(&ev)
	}
	return f.Err()
}

// count returns all that the lineage has sent to the flow's host.
func (f *Flow) count(n, limit int64) (total int64, err error) {
	f.costs.mu.Lock()
	defer f.costs.mu.Unlock()
	l := f.sandbox.lineage
	total, ok := l.count(f.query.Host, n, limit)
	if !ok {
		return 0, tooMuch(limit, total)
	}
	var draws []*draw
	var amounts []int64
	for _, d := range f.costs.draws {
		if d.budget.Meter == policy.ByBytes {
			draws, amounts = append(draws, d), append(amounts, n*policy.Unit)
		}
	}
	if draws != nil {
		if err := f.take(draws, amounts, false); err != nil {
			l.count(f.query.Host, -n, 0)
			return 0, err
		}
	}
	f.out.Add(n)
	return total, nil
}

// Received counts bytes that are about to be given to the guest. It returns Err.
func (f *Flow) Received(n int) error {
	f.in.Add(int64(n))
	return f.Err()
}

// Moved returns how many bytes have gone either way.
func (f *Flow) Moved() int64 { return f.in.Load() + f.out.Load() }

// refund hands back what a flow that had no effect was charged. If it has had a
// connection, its bytes stay in its record and in the host's transfer count, since
// a login that fails has carried the guest's words too.
func (f *Flow) refund() {
	if f.spentGrant != "" {
		_ = f.sandbox.countGrantUse(f.spentGrant, -1) // the grant may have ended meanwhile
	}
	f.mu.Lock()
	connected := f.conn != nil
	f.mu.Unlock()
	f.costs.mu.Lock()
	defer f.costs.mu.Unlock()
	for _, d := range f.costs.draws {
		d.account.Add(d.budget, -d.amount, d.at)
	}
	f.costs.draws = nil
	if sent := f.out.Load(); sent > 0 && !connected {
		f.out.Store(0)
		f.sandbox.lineage.count(f.query.Host, -sent, 0)
	}
}
