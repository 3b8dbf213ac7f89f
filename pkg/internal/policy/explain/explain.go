// Package explain says why rules give a request its verdict, and what would change it.
// It must not know where the rules or the log are kept, or how its answer is shown.
package explain

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/lookup"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/learn"
)

// grantTime is how long a suggested grant lasts.
const grantTime = 15 * time.Minute

type explanation struct {
	api.Explanation
	// allowing is the allow that passes the request, under the settings in inspect.
	allowing *policy.Rule
	inspect  policy.Inspect
	push     bool
}

// Request explains a query under one of the rules' policies.
func Request(rules *policy.Rules, p *policy.Policy, sandbox *policy.Sandbox, q *policy.Query) api.Explanation {
	return judge(rules, p, sandbox, q).Explanation
}

// Finder picks one flow, or one finding with its flow, out of a log's records.
type Finder struct {
	search     lookup.Search
	last, flow *api.Event
}

// NewFinder takes an id, or the start of one.
func NewFinder(id string) *Finder { return &Finder{search: lookup.Search{Kind: "flow", Text: id}} }

// Add takes the log's next record, and may keep it.
func (f *Finder) Add(ev *api.Event) {
	if id := f.search.Text; f.search.Add(ev.ID, "") && (f.last == nil || f.last.ID != id || ev.ID == id) {
		f.last = ev
	} else if f.last != nil && f.last.Flow != "" && ev.ID == f.last.Flow {
		f.flow = ev
	}
}

// Found returns the last record with the id, or nil. It fails if several ids begin so.
func (f *Finder) Found() (*api.Event, error) {
	_, ambiguous := f.search.ID()
	return f.last, ambiguous
}

// Explain judges what was found by a policy, or by its own, and at a time, or at its own.
func (f *Finder) Explain(rules *policy.Rules, policyName string, at time.Time) (api.Explanation, error) {
	last, flow := f.last, cmp.Or(f.flow, f.last) // a finding is judged as the flow in which it was made
	sandbox, q, ok := policy.Logged(flow)
	if !ok {
		e := &explanation{Explanation: api.Explanation{Request: strings.TrimSpace(string(last.Kind) + " " + last.DstHost), Policy: last.Policy}}
		e.addLogged(last, true)
		e.OtherRules = last.RulesHash != "" && last.RulesHash != rules.Hash
		return e.Explanation, nil
	}
	p, err := rules.Policy(policyName)
	if same, missing := rules.Policy(last.Policy); policyName == "" && (missing == nil || err != nil) {
		p, err = same, missing
	}
	if err != nil {
		return api.Explanation{}, err
	}
	if !at.IsZero() {
		sandbox.Now = at
	}
	e := judge(rules, p, sandbox, q)
	if opening := pushOpening(flow, q); opening != nil {
		if d := p.Try(sandbox, opening); d.Rule != nil {
			e.allowing, e.inspect, e.push = d.Rule, d.Inspect, true
		}
	}
	outcome := last
	if last.Verdict != api.VerdictDeny {
		outcome = flow // a finding that refused nothing says nothing of how its flow ended
	}
	e.addLogged(outcome, last.RulesHash == rules.Hash && last.Policy == p.Name)
	e.Logged, e.OtherRules = last, last.RulesHash != "" && last.RulesHash != rules.Hash
	if e.Reason == api.ReasonNoRule && q.HTTP != nil {
		e.Grant = grantFor(q)
	}
	return e.Explanation, nil
}

// grantFor returns nil if the path, which a guest chose, would be read as a pattern.
func grantFor(q *policy.Query) *api.GrantSpec {
	g := &api.GrantSpec{Host: q.Host, Method: q.HTTP.Method, Path: q.HTTP.Path, For: api.Duration(grantTime)}
	if q.Port != 443 {
		g.Host = net.JoinHostPort(q.Host, strconv.Itoa(int(q.Port)))
	}
	if _, err := policy.NewGrant("", g.Host, g.Method, g.Path); err != nil || g.Path == "" || strings.Contains(g.Path, "*") {
		return nil
	}
	return g
}

func route(u *policy.Upstream) *api.Route {
	if u == nil {
		return &api.Route{}
	}
	r := &api.Route{Upstream: u.Name, UpstreamAt: u.At, CAFile: u.CAFile, ClientCert: u.ClientCert != nil}
	for _, server := range u.Resolvers {
		r.Resolvers = append(r.Resolvers, strings.TrimSuffix(server.String(), ":53"))
	}
	for _, proxy := range u.Proxies {
		r.Proxies = append(r.Proxies, proxy.String())
	}
	for _, network := range u.Networks {
		r.Networks = append(r.Networks, network.String())
	}
	return r
}

func judge(rules *policy.Rules, p *policy.Policy, sandbox *policy.Sandbox, q *policy.Query) *explanation {
	d := p.Try(sandbox, q)
	e := &explanation{Explanation: api.Explanation{Request: policy.Describe(q), Policy: p.Name}, allowing: d.Rule, inspect: d.Inspect}
	var deciding *policy.Rule
	if e.Verdict, deciding = learn.Outcome(d); deciding != nil {
		e.Rule, e.RuleAt, e.Deciding = deciding.Name, deciding.At, new(deciding.Info())
	}
	effect := func(r *policy.Rule, what string) {
		e.Effects = append(e.Effects, api.ExplainedRule{RuleInfo: r.Info(), Why: []string{what}})
	}
	for _, r := range d.Monitored {
		effect(r, "would act, but only monitors")
	}
	for _, miss := range p.NearMisses(sandbox, q, d) {
		e.NearMisses = append(e.NearMisses, api.ExplainedRule{RuleInfo: miss.Rule.Info(), Why: miss.Why})
	}
	if d.Refusal != nil {
		e.Reason, e.Detail = d.Refusal.Reason, d.Refusal.Detail
		return e
	}
	if e.Verdict == learn.Depends {
		e.Detail = "the rule's condition looks at a query, header, body or statement that is not known here"
	}
	e.Labels, e.Route = d.Labels, route(rules.Upstream(q.Host))
	if d.Passthrough {
		effect(d.Rule, "passes the connection through uninspected")
	}
	for _, r := range d.Asks {
		effect(r, "holds it for up to "+r.Timeout.String())
	}
	for _, c := range d.Charges {
		effect(&c.Budget.Rule, describeCharge(c))
	}
	return e
}

func describeCharge(c policy.Charge) string {
	units := func(n int64) string { return strconv.FormatFloat(float64(n)/policy.Unit, 'f', -1, 64) }
	amount := map[policy.Meter]string{
		policy.ByBytes: "the bytes sent", policy.ByReply: "an amount from the reply",
		policy.ByTokens: "the model's input and output tokens", policy.ByCost: "the price of the model's tokens",
	}[c.Budget.Meter]
	switch {
	case c.Err != nil:
		return "would refuse, but only monitors: " + c.Err.Error()
	case amount == "" && c.Amount == 0:
		amount = "nothing that is known here"
	case amount == "":
		amount = units(c.Amount)
	}
	return fmt.Sprintf("is charged %s, against a limit of %s", amount, units(c.Budget.Limit))
}
