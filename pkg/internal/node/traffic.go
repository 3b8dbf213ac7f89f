package node

import (
	"context"
	"path/filepath"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/credential"
	"github.com/weirproject/weir/pkg/internal/datapath"
	"github.com/weirproject/weir/pkg/internal/flowlog"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// resident is a sandbox as the rules see it. None of its traffic is served.
type resident struct {
	id     string
	policy *policy.Policy
	wallet *credential.Wallet
	flows  *flowlog.Log
}

func (r *resident) Log(ev *api.Event) {
	ev.Sandbox, ev.Policy = r.id, r.policy.Name
	r.flows.Record(ev)
}

func (n *Node) openTraffic(rules *policy.Rules) (err error) {
	n.rules, n.broker = rules, credential.NewBroker(n.db.Bucket("credentials"))
	cfg := datapath.Config{Log: n.log}
	if !n.ephemeral {
		cfg.Dir = filepath.Join(n.dir, "net")
	}
	if n.bridge, err = datapath.Open(cfg); err == nil {
		n.atClose(n.bridge.Close)
	}
	return err
}

func (n *Node) serveTraffic() error { return nil }

// Describe says what the node is and has.
func (n *Node) Describe() api.Node {
	return api.Node{Name: n.cfg.Node, Version: n.version, RulesHash: n.rules.Hash, Policies: n.rules.Names(), Sandboxes: len(n.allBoxes())}
}

// Reload is refused.
func (n *Node) Reload(context.Context, string) (api.Node, error) { return api.Node{}, ErrConflict }

func (n *Node) checkPolicy(ctx context.Context, name string) error {
	p, err := n.rules.Policy(name)
	if err != nil {
		return as(ErrInvalid, err)
	}
	return checkCredentials(ctx, p.Credentials)
}

func (n *Node) admit(ctx context.Context, b *box, name, _ string) error {
	p, err := n.rules.Policy(name)
	if err != nil {
		return err
	}
	b.tenant = &resident{id: b.id, policy: p, flows: n.flows}
	b.tenant.wallet, err = n.broker.Wallet(ctx, b.record().Lineage, p.Credentials)
	return err
}

func (n *Node) readmit(b *box) bool                               { return n.admit(n.ctx, b, "", "") == nil }
func (n *Node) admitSnapshot(context.Context, string, *box) error { return nil }
func (n *Node) dismiss(string) error                              { return nil }
func (n *Node) sweepTenants(func(string) bool) error              { return nil }
func (n *Node) plug(b *box, port *datapath.Port)                  { b.set(func() { b.port = port }) }

func (n *Node) unplug(b *box) error {
	var port *datapath.Port
	if b.set(func() { port, b.port = b.port, nil }); port == nil {
		return nil
	}
	return port.Close()
}

func (n *Node) mask(s string) string { return n.rules.Detectors.Scanner(nil).Mask(s) }

func (n *Node) audit(b *box, actor, action, detail string) {
	ev := &api.Event{Kind: api.KindControl, Verdict: api.VerdictAllow, Actor: actor, Action: action, Detail: detail}
	if b != nil {
		ev.Sandbox = b.id
	}
	n.flows.Record(ev)
}

func describeTenant(r *resident, s *api.Sandbox)  { s.Policy = r.policy.Name }
func syscallPolicy(r *resident) api.SyscallPolicy { return r.policy.Syscalls }
func quietFor(*resident) time.Duration            { return 1 << 62 }

func placeholders(r *resident) (env []string, files []api.GuestFile) {
	for _, f := range r.wallet.Files() {
		files = append(files, api.GuestFile{Path: f.Path, Mode: uint32(f.Mode), Data: f.Content})
	}
	return r.wallet.Env(), files
}
