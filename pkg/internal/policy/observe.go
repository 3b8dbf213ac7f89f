package policy

import (
	"maps"
	"slices"
	"strconv"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/policy/expr"
)

// maxObservations bounds what an approver is shown of conditions' inputs.
const maxObservations = 32

// Observe returns the values that some rules' conditions look at in a query, each cut at about limit bytes.
// Of an MCP batch, those are the values of each message that a rule acts on.
func (p *Policy) Observe(s *Sandbox, q *Query, rules []*Rule, limit int) (seen []api.Observation) {
	v := &view{facts: &facts{policy: p, sandbox: s, query: q}}
	if q.HTTP != nil {
		v.method, v.path = q.HTTP.Method, match.Escaped(q.HTTP.Path)
	}
	for ; v.message == 0 || v.message < len(v.batch); v.message++ {
		for _, r := range rules {
			if r.when == nil || !acts(r.holds(v)) && len(v.batch) > 1 {
				continue
			}
			for _, name := range slices.Sorted(maps.Keys(r.when.Inputs)) {
				value := r.when.Inputs[name].Eval(v)
				_, unknown := value.(expr.Undecided)
				o := api.Observation{Name: name, Absent: value == nil, Unknown: unknown}
				if text, isText := value.(string); isText {
					o.Value = text[:min(len(text), limit)]
				} else if !o.Absent && !o.Unknown {
					o.Value = string(appendValue(nil, value, limit))
				}
				if len(seen) < maxObservations && !slices.Contains(seen, o) {
					seen = append(seen, o)
				}
			}
		}
	}
	return seen
}

// appendValue writes a value as a condition would have it, and stops once past limit.
func appendValue(b []byte, value expr.Value, limit int) []byte {
	switch value := value.(type) {
	case nil:
		return append(b, "null"...)
	case bool:
		return strconv.AppendBool(b, value)
	case string:
		return strconv.AppendQuote(b, value[:min(len(value), limit)])
	case expr.Number:
		return append(b, value[:min(len(value), limit)]...)
	case expr.List:
		b = append(b, '[')
		for i := 0; i < len(value) && len(b) < limit; i++ {
			if i > 0 {
				b = append(b, ", "...)
			}
			b = appendValue(b, value[i], limit)
		}
		return append(b, ']')
	case *expr.Object:
		b = append(b, '{')
		separator := ""
		for key, item := range value.All() {
			if len(b) >= limit {
				break
			}
			b, separator = appendValue(append(appendValue(append(b, separator...), key, limit), ": "...), item, limit), ", "
		}
		return append(b, '}')
	}
	return append(b, '?')
}
