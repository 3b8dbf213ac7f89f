package policy

import (
	"errors"
	"math"
	"math/big"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

// MaxLimit is the largest limit, in units. Two of them in millionths add up
// without overflow.
const MaxLimit = 1 << 42

var (
	errAbsent   = errors.New("the amount is absent")
	errUnknown  = errors.New("the amount cannot be read: " + unreadable)
	errNegative = errors.New("the amount is negative")
)

// millionths converts an amount. It rounds up, so that many tiny amounts are
// not free, and caps what no limit could admit.
func millionths(v expr.Value) (int64, error) {
	n, ok := expr.Rat(v)
	switch {
	case v == nil:
		return 0, errAbsent
	case !ok:
		return 0, errUnknown
	case n.Sign() < 0:
		return 0, errNegative
	case n.Cmp(big.NewRat(MaxLimit, 1)) > 0:
		return MaxLimit*Unit + 1, nil
	}
	whole, rest := new(big.Int).QuoRem(new(big.Int).Mul(n.Num(), big.NewInt(Unit)), n.Denom(), new(big.Int))
	return whole.Int64() + int64(rest.Sign()), nil
}

func saturatingAdd(a, b int64) int64 { return min(min(a, math.MaxInt64-b)+b, MaxLimit*Unit+1) }

func (b *Budget) charge(v *view) Charge {
	c := Charge{Budget: b}
	switch {
	case v.query.logged:
	case b.CountsTokens():
		c.Err = b.countable(v)
	case b.Meter != ByRequest:
	case b.amount == nil:
		c.Amount = Unit
	default:
		if c.Amount, c.Err = millionths(b.amount.Eval(v)); c.Err != nil && v.tooLarge != "" {
			c.Err = errors.New(v.tooLarge)
		}
	}
	return c
}

type replyFacts struct{ json expr.Value }

func (f replyFacts) Fact(string) expr.Value { return f.json }

// ReplyAmount returns the amount, in millionths, in one JSON document: a whole
// reply, or the data of one server-sent event.
func (b *Budget) ReplyAmount(doc []byte) (int64, bool) {
	if b.Meter != ByReply {
		return 0, false
	}
	n, err := millionths(b.amount.Eval(replyFacts{jsonvalue.Parse(doc)}))
	return n, err == nil
}

func (l *loader) budget(b *hclfile.Reader, r *Rule) *Budget {
	budget := &Budget{Per: b.Duration("per", 0), Shared: b.Bool("shared", false)}
	budget.amount = l.program(b, "amount", amountFields, expr.TypeNumber)
	b.Require("limit")
	meter := b.OneOf("meter", "amount", "amount", "bytes", "tokens", "cost")
	budget.Meter = map[string]Meter{"bytes": ByBytes, "tokens": ByTokens, "cost": ByCost}[meter]
	if budget.Meter != ByRequest && budget.amount != nil {
		b.Errorf("amount", "a budget with meter = %q takes no amount", meter)
	}
	if budget.CountsTokens() && r.protocol != "" && r.protocol != HTTP {
		b.Errorf("meter", "only HTTP has model calls")
	}
	switch budget.prices = prices(b); {
	case budget.Meter == ByCost && budget.prices == nil:
		b.Errorf("meter", `Weir knows no prices: add price "MODEL" { input = …, output = … }, for a million tokens each`)
	case budget.Meter != ByCost && budget.prices != nil:
		b.Errorf("meter", `prices need meter = "cost"`)
	case budget.Meter == ByTokens:
		budget.prices = []price{tokenPrice}
	}
	var limit expr.Value
	if budget.Meter == ByBytes {
		limit = expr.Int(b.Size("limit", 0))
	} else {
		limit = b.StringOr("limit", "0")
	}
	var err error
	switch budget.Limit, err = millionths(limit); {
	case err != nil:
		b.Errorf("limit", `limit must be a number that is not negative; a size needs meter = "bytes"`)
	case budget.Limit > MaxLimit*Unit:
		b.Errorf("limit", "limit can be at most %d, or 4TiB", int64(MaxLimit))
	}
	switch fields := budget.amount.Fields(); {
	case budget.amount.Uses("reply."):
		budget.Meter = ByReply
		if len(fields) > 1 {
			b.Errorf("amount", "an amount comes from the request or from the reply, not from both")
		}
		if r.protocol != "" && r.protocol != HTTP {
			b.Errorf("amount", "only HTTP has a reply.json")
		}
	case budget.amount != nil && len(fields) == 0 && !b.Failed():
		if _, err := millionths(budget.amount.Eval(nil)); err != nil {
			b.Errorf("amount", "%v", err)
		}
	}
	return budget
}
