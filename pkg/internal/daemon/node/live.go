package node

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/daemon/gateways"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

// None of the changes here takes a sandbox's lock or asks its guest anything, so
// neither a snapshot under way nor a hostile guest can delay one.

// Gateways returns the gateways, for what concerns no one sandbox.
func (n *Node) Gateways() *gateways.Set { return n.gateways }

// Enforce carries out an operator's change to what a sandbox, or every one, may do.
func (n *Node) Enforce(ctx context.Context, o link.Order) (out link.Outcome, err error) {
	if o.Sandbox != "" {
		if o.Sandbox, err = n.SandboxID(o.Sandbox); err != nil {
			return link.Outcome{}, err
		}
	}
	out, err = n.gateways.Change(o)
	if p, unknown := n.gateways.Rules().Policy(o.Name); err == nil && unknown == nil && o.Action == link.ActionSetPolicy {
		n.leaseBudgets(ctx, p)
	}
	return out, err
}

// JudgeMCP takes a message for an MCP server in a sandbox through its rules. It
// calls held before it waits for an approver.
func (n *Node) JudgeMCP(ctx context.Context, id string, message []byte, held func()) (api.MCPVerdict, error) {
	id, err := n.SandboxID(id)
	if err != nil {
		return api.MCPVerdict{}, err
	}
	return n.gateways.JudgeMCP(ctx, id, message, held)
}

// JudgeMCPOutput scans what an MCP server in a sandbox has written.
func (n *Node) JudgeMCPOutput(ctx context.Context, id string, output api.MCPOutput) (api.MCPVerdict, error) {
	id, err := n.SandboxID(id)
	if err != nil {
		return api.MCPVerdict{}, err
	}
	return n.gateways.JudgeMCPOutput(ctx, id, output)
}

// Describe says what the node is and has.
func (n *Node) Describe() api.Node {
	rules := n.gateways.Rules()
	revoked, _ := n.gateways.Revoked(n.ctx) // with no gateway, no credential is used
	var path string
	if n.member == nil {
		path, _ = filepath.Abs(n.cfg.Rules) // empty if the working folder is gone
	}
	return api.Node{
		Name: n.cfg.Node, Version: n.version, RulesHash: rules.Hash, Policies: append([]string{}, rules.Names()...),
		Sandboxes: len(n.allSandboxes()), Rules: path, Revoked: revoked, Lists: n.lists.Status(rules), LogKey: n.publicLogKey(),
	}
}

// DescribeFor is Describe, with only a developer's own policies and sandboxes.
func (n *Node) DescribeFor(who Caller) api.Node {
	about := n.Describe()
	if !who.Developer() {
		return about
	}
	return api.Node{
		Name: about.Name, Version: about.Version, RulesHash: about.RulesHash, LogKey: about.LogKey, Sandboxes: len(n.SandboxesOf(who.Owner)),
		Policies: slices.DeleteFunc(about.Policies, func(name string) bool { return who.checkGranted(name) != nil }),
	}
}

// checkPolicy finds what would keep a sandbox from being put under a policy.
func (n *Node) checkPolicy(ctx context.Context, name string) error {
	p, err := n.gateways.Rules().Policy(name)
	if err != nil {
		return as(ErrInvalid, err)
	}
	n.leaseBudgets(ctx, p)
	return as(ErrConflict, checkCredentials(ctx, p.Credentials))
}
