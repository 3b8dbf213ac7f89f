package process

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

var errDeadline = refusal.New(api.ReasonUpstream, "Weir has been upgraded, and this was still open at the upgrade's deadline; connect again")

// suspend lets streams go on, and makes all that needs the daemon wait.
func (g *gateway) suspend() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped {
		return errors.New("the gateway has stopped")
	}
	if g.thaw == nil {
		g.thaw = g.registry.Freeze()
		g.daemon.Flush()
		g.daemon.gate.Lock()
		g.daemon.suspended.Store(true)
	}
	return nil
}

func (g *gateway) resume(r link.Resumption) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.thaw == nil {
		return
	}
	var successor enforce.Successor
	if !r.Deadline.IsZero() && !g.daemon.draining.Swap(true) {
		successor = g.daemon
		go g.drain(g.servers, r.Deadline)
	}
	g.thaw(successor)
	g.thaw = nil
	g.daemon.suspended.Store(false)
	g.daemon.gate.Unlock()
}

// drain ends the process when no connection is left, or at the deadline.
func (g *gateway) drain(s *servers, deadline time.Time) {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	if err := s.drain(ctx); err != nil {
		g.log.Warn("an earlier gateway ends the connections that it still has", "error", err)
	}
	g.registry.EndFlows(errDeadline)
	// During another upgrade the last records must wait for the next daemon.
	for g.stop(errDeadline) != nil && g.daemon.suspended.Load() {
		time.Sleep(10 * time.Millisecond)
	}
	os.Exit(0)
}

// follow takes up what narrows first, since rules may wait for a secret.
func (g *gateway) follow(ctx context.Context, u link.Update) (err error) {
	for _, id := range u.Unbind {
		_ = g.bind(link.Binding{Sandbox: id}) // it may be newer than this gateway
	}
	if u.Withheld != nil {
		g.registry.Withhold(u.Withheld.WhyAll, u.Withheld.Names)
	}
	if u.Credential != nil {
		err = g.broker.Merge(u.Credential.Key, u.Credential.Value, false)
	}
	for id, record := range u.Records {
		err = errors.Join(err, g.registry.Mirror(ctx, id, record, !u.Unstored))
	}
	if u.Rules == nil || err != nil {
		return err
	}
	rules, err := g.compile(ctx, u.Rules)
	if err != nil {
		return err
	}
	return g.registry.MirrorRules(ctx, rules)
}
