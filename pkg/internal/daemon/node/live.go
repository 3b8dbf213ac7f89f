package node

import (
	"context"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
)

// None of the changes here takes a sandbox's turn or asks its guest anything, so
// neither a snapshot under way nor a hostile guest can delay one.

// Registry returns the live policy, for what concerns no one sandbox.
func (n *Node) Registry() *enforce.Registry { return n.registry }

// Enforced returns a sandbox's live policy.
func (n *Node) Enforced(id string) (*enforce.Sandbox, error) {
	sb, err := n.find(id)
	if err != nil {
		return nil, err
	}
	return sb.enforced, nil
}

// Describe says what the node is and has.
func (n *Node) Describe() api.Node {
	rules := n.registry.Rules()
	return api.Node{
		Name: n.cfg.Node, Version: n.version, RulesHash: rules.Hash, Policies: append([]string{}, rules.Names()...),
		Sandboxes: len(n.allSandboxes()), Revoked: n.registry.Revoked(),
	}
}

// Reload reads the rules again. After an error, nothing has changed.
func (n *Node) Reload(ctx context.Context, actor string) (api.Node, error) {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	rules, err := LoadRules(n.cfg.Rules)
	if err == nil && !n.ephemeral {
		err = CheckSecrets(ctx, rules)
	}
	var stranded []string
	if err == nil {
		stranded, err = n.registry.Reload(ctx, actor, rules)
	}
	if n.staleRules.Store(err != nil); err != nil {
		n.log.Error("the rules were not reloaded; those in force stay", "actor", actor, "error", err)
		// The lines after the first quote the file.
		first, _, _ := strings.Cut(err.Error(), "\n")
		n.flows.Record(&api.Event{
			Kind: api.KindControl, Verdict: api.VerdictError, Actor: actor, Action: "rules.reload",
			RulesHash: n.registry.Rules().Hash, Detail: n.mask(first),
		})
		return api.Node{}, as(ErrConflict, err)
	}
	n.log.Info("the rules were reloaded", "actor", actor, "rules_hash", rules.Hash)
	if stranded != nil {
		n.log.Warn("sandboxes whose policy is gone are allowed nothing", "sandboxes", stranded)
	}
	about := n.Describe()
	about.Stranded = stranded
	return about, nil
}

// checkPolicy finds what would keep a sandbox from being put under a policy.
func (n *Node) checkPolicy(ctx context.Context, name string) error {
	p, err := n.registry.Rules().Policy(name)
	if err != nil {
		return as(ErrInvalid, err)
	}
	n.leaseBudgets(ctx, p)
	return as(ErrConflict, checkCredentials(ctx, p.Credentials))
}

// SetPolicy puts a sandbox under another policy.
func (n *Node) SetPolicy(ctx context.Context, actor, id, name string) error {
	enforced, err := n.Enforced(id)
	if err == nil {
		err = enforced.SetPolicy(ctx, actor, name)
	}
	if err == nil {
		n.leaseBudgets(ctx, enforced.View().Policy)
	}
	return err
}

func (n *Node) mask(s string) string { return n.registry.Scanner().Mask(s) }

// audit logs what an actor did to a sandbox or, if b is nil, to the node, and
// returns when that is on disk.
func (n *Node) audit(sb *sandbox, actor, action, detail string) {
	var enforced *enforce.Sandbox
	if sb != nil {
		enforced = sb.enforced
	}
	n.registry.Audit(enforced, actor, action, detail)
}

// note is audit for what is frequent and changes no right. It does not wait for the disk.
func (n *Node) note(sb *sandbox, actor, action, detail string) {
	ev := &api.Event{Kind: api.KindControl, Verdict: api.VerdictAllow, Sandbox: sb.id, Actor: actor, Action: action, Detail: detail}
	if sb.enforced == nil { // its state was lost
		n.flows.Record(ev)
	} else {
		sb.enforced.Log(ev)
	}
}
