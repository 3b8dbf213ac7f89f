package node

import (
	"context"
	"errors"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/audit/report"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

// LoggedSandbox is OwnSandbox, and also finds one of which only the flow log still knows.
func (n *Node) LoggedSandbox(ctx context.Context, owner, text string) (string, error) {
	id, err := n.OwnSandbox(owner, text)
	if !errors.Is(err, ErrNotFound) {
		return id, err
	}
	path, err := n.ReadableFlowLog()
	if err != nil {
		return "", err
	}
	return flowlog.FindSandbox(ctx, path, owner, text)
}

// Report sums up one of an owner's sandboxes, or anybody's, from the flow log.
func (n *Node) Report(ctx context.Context, owner, text string) (api.Report, error) {
	path, err := n.ReadableFlowLog()
	if err != nil {
		return api.Report{}, err
	}
	missing := errorf(ErrNotFound, "there is no sandbox %q", text)
	id, err := n.LoggedSandbox(ctx, owner, text)
	if errors.Is(err, flowlog.ErrUnknownSandbox) {
		return api.Report{}, missing
	} else if err != nil {
		return api.Report{}, as(ErrInvalid, err)
	}
	filter := api.FlowFilter{Sandboxes: []string{id}, Owner: owner}
	n.mu.Lock()
	sb := n.sandboxes[id]
	n.mu.Unlock()
	if sb != nil {
		filter.Since = sb.record().Created
	}
	var b report.Builder
	if err := flowlog.SelectEvents(ctx, path, api.FlowQuery{FlowFilter: filter}, b.Add); err != nil {
		return api.Report{}, err
	}
	r := b.Report()
	if r.ID == "" && (sb == nil || !Sees(owner, sb.owner)) {
		return api.Report{}, missing
	}
	r.ID = id
	return r, nil
}

// HoldOutcome says what has become of the held request with a whole id.
func (n *Node) HoldOutcome(ctx context.Context, id string) (outcome api.HoldOutcome, err error) {
	if _, err := n.gateways.Approval(ctx, id); err == nil {
		return api.HoldOutcome{State: "waiting"}, nil
	}
	path, err := n.ReadableFlowLog()
	if err != nil {
		return outcome, err
	}
	err = flowlog.SelectEvents(ctx, path, api.FlowQuery{FlowFilter: api.FlowFilter{ID: id}}, func(ev *api.Event) error {
		switch {
		case ev.ID != id && ev.Flow != id:
		case ev.Verdict == api.VerdictHold:
			outcome = api.HoldOutcome{State: "waiting"} // its answer is being recorded
		case ev.Action == link.ActionApprove:
			outcome = api.HoldOutcome{State: "approved", Actor: ev.Actor}
		case ev.Action == link.ActionDeny:
			outcome = api.HoldOutcome{State: "denied", Actor: ev.Actor}
		case ev.Reason == api.ReasonApprovalTimeout:
			outcome.State = "timed_out"
		case outcome.State == "waiting" && ev.ID == id && !ev.Open:
			outcome.State = "ended"
		}
		return nil
	})
	if err == nil && outcome.State == "" {
		err = errorf(ErrNotFound, "no request %q has been held", id)
	}
	return outcome, err
}
