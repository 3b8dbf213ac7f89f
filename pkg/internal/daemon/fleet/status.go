package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/nomad"
)

// readers is how many reports are read at once.
const readers = 16

// Report is what a node says of itself.
type Report struct {
	Name      string   `json:"id"`
	Version   string   `json:"version"`
	RulesHash string   `json:"rules_hash"`
	Revoked   []string `json:"revoked"`
	Sandboxes []string `json:"sandboxes"`
	// Policies are those that its sandboxes are under.
	Policies []string `json:"policies,omitempty"`
	// Orders is the index of the orders whose revocations it enforces, and
	// RulesOrders that of the last whose rules it has taken up.
	Orders      uint64 `json:"orders"`
	RulesOrders uint64 `json:"rules_orders"`
	// Error says why it has not taken up the rules of Orders.
	Error string `json:"error,omitempty"`
	// Grace is how long after this report it may use credentials.
	Grace api.Duration `json:"grace"`
	// Time is by the clock of Nomad's leader. The node writes its own, since
	// Nomad ignores a write that changes nothing.
	Time time.Time `json:"time"`
}

// The states of a Node.
const (
	// Current enforces the latest orders.
	Current = "current"
	// Behind has yet to.
	Behind = "behind"
	// Lapsed has been silent for longer than its grace, and so uses no credential.
	Lapsed = "lapsed"
)

// Node is a node's last report, and what follows from it.
type Node struct {
	Report
	State string `json:"state"`
	// Nomad is the state of the Nomad client of the same name, if there is one.
	Nomad string `json:"nomad,omitempty"`

	index uint64 // of the report
}

func (n Node) lapsedAt(t time.Time) bool { return t.After(n.Time.Add(time.Duration(n.Grace))) }

// roster holds the nodes by the paths of their reports.
type roster map[string]Node

// refresh reads the reports that have changed.
func (r roster) refresh(ctx context.Context, f *Fleet, wait *nomad.Wait) error {
	states, err := f.store.Nodes(ctx)
	if err != nil {
		return err
	}
	list, err := f.store.List(ctx, f.path("nodes", ""), wait)
	if err != nil {
		return err
	}
	nodes := make([]Node, len(list))
	var group errgroup.Group
	group.SetLimit(readers)
	for i, v := range list {
		if nodes[i] = r[v.Path]; nodes[i].index != v.Index {
			group.Go(func() error {
				report, v, err := load[Report](ctx, f, v.Path, nil)
				report.Time = v.Time
				nodes[i] = Node{Report: report, index: v.Index}
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	clear(r)
	for i, n := range nodes {
		if n.Nomad = states[n.Name]; n.index != 0 {
			r[list[i].Path] = n
		}
	}
	return nil
}

// judge gives each node its state at a time. It leaves out those that have
// lapsed and that Nomad has forgotten too.
func (r roster) judge(at time.Time, current func(Node) bool) []Node {
	nodes := []Node{}
	for n := range maps.Values(r) {
		switch {
		case n.lapsedAt(at):
			n.State = Lapsed
		case current(n):
			n.State = Current
		default:
			n.State = Behind
		}
		if n.State != Lapsed || n.Nomad != "" {
			nodes = append(nodes, n)
		}
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// Status lists the nodes by name.
func (f *Fleet) Status(ctx context.Context) ([]Node, error) {
	_, v, err := load[orders](ctx, f, f.path("orders"), nil)
	r := roster{}
	if err == nil {
		err = r.refresh(ctx, f, nil)
	}
	return r.judge(time.Now(), func(n Node) bool { return n.RulesOrders >= v.Index }), err
}

// Await returns the nodes once each has enforced an order, has lapsed, has said
// why it cannot, or is lost to Nomad; or else when patience runs out.
//
// A node that it does not list is safe too: each writes its report, and reads
// the orders after that, before it uses a credential.
func (f *Fleet) Await(ctx context.Context, o Order, patience time.Duration) ([]Node, error) {
	began, r, wait := time.Now(), roster{}, &nomad.Wait{}
	current := func(n Node) bool { return n.RulesOrders >= o.stored.Index || !o.ofRules && n.Orders >= o.stored.Index }
	awaited := func(n Node) bool {
		failed := n.Error != "" && n.Orders >= o.stored.Index
		return n.State == Behind && !failed && n.Nomad != "down" && n.Nomad != "disconnected"
	}
	for {
		// By Nomad's clock, and never later than the list that follows.
		at := o.stored.Time.Add(time.Since(began))
		if err := r.refresh(ctx, f, wait); err != nil {
			return nil, err
		}
		nodes, left := r.judge(at, current), patience-time.Since(began)
		if left <= 0 || !slices.ContainsFunc(nodes, awaited) {
			return nodes, nil
		}
		wait.For = max(min(left, time.Second), time.Millisecond)
	}
}
