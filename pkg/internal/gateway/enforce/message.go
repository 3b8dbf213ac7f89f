package enforce

import (
	"slices"

	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

// AdmitMessage is Admit for one message on a model's WebSocket, which is a
// request of its own. What the socket's own request has paid for stays paid.
func (f Admitted) AdmitMessage(message []byte) error {
	var approved []string
	for {
		v := f.sandbox.View()
		f.judging.Lock()
		sandbox, q := f.sandboxUnder(v), f.frozen.Query
		f.judging.Unlock()
		q.Message = message
		var d policy.Decision
		err := f.sandbox.Compute(f.ctx, func() error {
			parsed := f.Memory().Part()
			defer parsed.Close()
			if err := parsed.Take(jsonvalue.Size(message)); err != nil {
				return err
			}
			d = v.decide(&sandbox, &q)
			return nil
		})
		if err != nil {
			return err
		} else if d.Refusal != nil {
			return d.Refusal
		}

		asks := slices.DeleteFunc(d.Asks, func(r *policy.Rule) bool { return !r.PerMessage() || slices.Contains(approved, r.Name) })
		if len(asks) > 0 {
			if err := f.hold(asks, &q); err != nil {
				return err
			}
			for _, r := range asks {
				approved = append(approved, r.Name)
			}
			continue
		}
		f.flagMonitored(slices.DeleteFunc(d.Monitored, func(r *policy.Rule) bool { return !r.PerMessage() }))
		charges := slices.DeleteFunc(d.Charges, func(c policy.Charge) bool { return !c.Budget.PerMessage() && !c.Budget.CountsTokens() })
		if err := f.charge(v, charges); err != nil {
			return err
		}
		return f.label(v, d.Labels)
	}
}
