package policy

import (
	"cmp"
	"errors"
	"math/big"
	"net/http"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
)

var (
	errUnpriced = errors.New("it has no price for this model")
	errDeferred = errors.New("the reply to a background request has no count of tokens; send it without background")
)

// price is what a million tokens of each kind cost, in millionths.
type price struct {
	models                            string
	input, output, cached, cacheWrite int64
}

// tokenPrice makes a budget count the tokens themselves.
var tokenPrice = price{"*", Unit * Unit, Unit * Unit, Unit * Unit, Unit * Unit}

// prices decodes a budget's price blocks, the closest pattern first.
func prices(budget *hclfile.Reader) (list []price) {
	taken := map[string]string{}
	for _, b := range budget.Blocks("price", "model") {
		claim(taken, b)
		b.Require("input", "output")
		amount := func(name, def string) int64 {
			n, err := millionths(b.StringOr(name, def))
			if err != nil {
				b.Errorf(name, "%s is the price of a million tokens: a number that is not negative", name)
			}
			return n
		}
		p := price{models: b.Name(), input: amount("input", "0"), output: amount("output", "0")}
		if p.cached, p.cacheWrite = p.input, p.input; b.Has("cached") {
			p.cached = amount("cached", "0")
		}
		if b.Has("cache_write") {
			p.cacheWrite = amount("cache_write", "0")
		}
		list = append(list, p)
	}
	slices.SortFunc(list, byCloseness)
	return list
}

func byCloseness(a, b price) int {
	fixed := func(p price) int { return len(strings.ReplaceAll(p.models, "*", "")) }
	return cmp.Or(fixed(b)-fixed(a), len(a.models)-len(b.models), cmp.Compare(a.models, b.models))
}

func (b *Budget) price(model string) (price, bool) {
	for _, p := range b.prices {
		if match.Glob(p.models, model) {
			return p, true
		}
	}
	return price{}, false
}

// CountsTokens reports whether the budget is charged by UsageAmount.
func (b *Budget) CountsTokens() bool { return b.Meter == ByTokens || b.Meter == ByCost }

// UsageAmount returns what a model's use of tokens costs the budget, in
// millionths and rounded up, or false if the model has no price.
func (b *Budget) UsageAmount(model string, u llm.Usage) (int64, bool) {
	p, ok := b.price(model)
	sum := new(big.Int)
	for _, term := range [][2]int64{
		{max(0, u.Input-u.Cached-u.CacheWrite), p.input}, {u.Cached, p.cached}, {u.CacheWrite, p.cacheWrite}, {u.Output, p.output},
	} {
		sum.Add(sum, new(big.Int).Mul(big.NewInt(term[0]), big.NewInt(term[1])))
	}
	sum.Add(sum, big.NewInt(Unit-1)).Quo(sum, big.NewInt(Unit))
	if most := big.NewInt(MaxLimit*Unit + 1); sum.Cmp(most) > 0 {
		sum = most
	}
	return sum.Int64(), ok
}

// covers reports whether a budget of tokens or cost is about a view at all. One
// that names hosts or paths also covers a POST there that is no known API, so
// that a way to spend which Weir cannot read is flagged.
func (b *Budget) covers(v *view) bool {
	if !b.CountsTokens() {
		return true
	}
	if e := v.endpoint(); e.API != llm.None {
		return !e.Free
	}
	return v.method == http.MethodPost && (b.hosts != nil || b.paths != nil)
}

// countable says why a call could not be charged once its reply has come.
func (b *Budget) countable(v *view) error {
	if b.Meter == ByTokens && v.endpoint().API != llm.OpenAIResponses {
		return nil // with no need to parse the body
	}
	call := v.modelCall()
	if call.Deferred {
		return errDeferred
	}
	switch model := call.Model.(type) {
	case string:
		if _, ok := b.price(model); !ok {
			return errUnpriced
		}
	case expr.Undecided:
		if model == expr.Unknown {
			return errors.New("the request cannot be read: " + v.whyUnknown())
		}
	default:
		if _, ok := b.price(""); !ok && v.endpoint().API != llm.None {
			return errUnpriced
		}
	}
	return nil
}
