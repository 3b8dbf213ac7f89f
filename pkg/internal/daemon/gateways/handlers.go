package gateways

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/policy/hostlist"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// handlers is all that a gateway can make the daemon do. It may have been taken
// over by a guest, so each handler checks what it is given.
func (s *Set) handlers(c *Child) rpc.Handlers {
	h := rpc.Handlers{}
	act(h, link.Records, func(batch rpc.Raw) error { return s.takeRecords(c, batch) })
	answer(h, link.Offer, func(batch rpc.Raw) (bool, error) {
		if s.cfg.Flows.Busy() {
			return false, nil
		}
		_ = s.takeRecords(c, batch) // it is reported, and would be no better a second time
		return true, nil
	})
	answer(h, link.Written, func(link.None) (uint64, error) {
		err := s.cfg.Flows.Flush()
		return s.cfg.Flows.Seq(), err
	})
	act(h, link.SyncLog, func(link.None) error { return s.cfg.Flows.Sync() })
	act(h, link.Admit, func(sandbox string) error {
		if s.cfg.Admit != nil {
			if refused := s.cfg.Admit(sandbox); refused != nil {
				return refused
			}
		}
		return nil
	})
	act(h, link.Held, func(a api.Approval) error { s.cfg.Held(a); return nil })
	act(h, link.HeldMCP, func(call string) error {
		if held, ok := s.heldMCP.LoadAndDelete(call); ok {
			close(held.(chan struct{}))
		}
		return nil
	})

	answer(h, link.Get, func(e link.Entry) ([]byte, error) {
		if err := checkBucket(e.Bucket); err != nil {
			return nil, err
		}
		return s.cfg.State.Get(e.Bucket, e.Key)
	})
	answer(h, link.Keys, func(bucket string) ([]string, error) {
		if err := checkBucket(bucket); err != nil {
			return nil, err
		}
		return s.cfg.State.Keys(bucket)
	})
	act(h, link.Put, func(e link.Entry) error { return s.put(c, e) })

	link.Secret.Handle(h, s.secret)
	answer(h, link.Sign, s.sign)
	answer(h, link.ListEntries, s.listEntries)
	answer(h, link.TempFile, func(link.None) (rpc.Attached, error) {
		f, err := broker.TempFile()
		return rpc.Attached{Files: []*os.File{f}}, err
	})

	answer(h, link.BudgetTake, func(o budget.Order) (budget.Receipt, error) { return s.cfg.Budgets.Take(o) })
	act(h, link.BudgetAdd, func(o budget.Order) error { return s.cfg.Budgets.Add(o) })
	answer(h, link.BudgetSpent, func(r budget.Ref) (int64, error) { return s.cfg.Budgets.Spent(r) })
	if c.deadline.IsZero() {
		act(h, link.BudgetForget, func(lineage string) error { return s.cfg.Budgets.Forget(lineage) })
	} else {
		act(h, link.Apply, s.apply)
		answer(h, link.Count, func(c enforce.Counts) (enforce.Counts, error) { return ask(context.Background(), s, link.Count, c) })
	}
	s.handlePackets(h)
	return h
}

func answer[In, Out any](h rpc.Handlers, m rpc.Method[In, Out], f func(In) (Out, error)) {
	m.Handle(h, func(_ context.Context, in In) (Out, error) { return f(in) })
}

func act[In any](h rpc.Handlers, m rpc.Method[In, link.None], f func(In) error) {
	answer(h, m, func(in In) (link.None, error) { return link.None{}, f(in) })
}

func checkBucket(name string) error {
	if name != link.CredentialBucket && !slices.Contains(enforce.Buckets, name) {
		return fmt.Errorf("the bucket %.64q is not a gateway's", name)
	}
	return nil
}

// put stores a value, and returns when the draining gateways have taken it up.
func (s *Set) put(from *Child, e link.Entry) error {
	if err := checkBucket(e.Bucket); err != nil {
		return err
	}
	if !from.deadline.IsZero() {
		if e.Bucket != link.CredentialBucket || e.Value == nil {
			return errors.New("a draining gateway stores nothing")
		}
		return tell(context.Background(), s, link.Merge, e)
	}
	err := s.cfg.State.Put(e.Bucket, e.Key, e.Value)
	switch {
	case e.Value == nil: // a sandbox is unbound before it is removed
	case e.Bucket == enforce.SandboxBucket:
		s.follow(link.Update{Records: map[string]json.RawMessage{e.Key: e.Value}, Unstored: err != nil})
	case e.Bucket == link.CredentialBucket && err == nil:
		s.follow(link.Update{Credential: &e})
	}
	return err
}

// apply passes a draining gateway's change on. A grant's use is not counted twice, so it is tried once.
func (s *Set) apply(d enforce.Delta) error {
	if len(d.GrantUses) == 0 {
		return tell(context.Background(), s, link.Apply, d)
	}
	c, err := s.await(context.Background(), nil)
	if err == nil {
		_, err = link.Apply.Call(context.Background(), c.conn, d)
	}
	return err
}

// secret looks a name up in the daemon's own copy of the rules.
func (s *Set) secret(ctx context.Context, name string) (source.Value, error) {
	var ref *source.Ref
	s.locked(func() { ref = cmp.Or(s.proposed[name], s.secrets[name]) })
	return source.Catalog{name: ref}.Read(ctx, name)
}

func (s *Set) listEntries(digest string) (rpc.Attached, error) {
	var set *hostlist.Set
	if s.locked(func() { set = cmp.Or(s.proposedRules.Entries(digest), s.rules.Entries(digest)) }); set == nil {
		return rpc.Attached{}, fmt.Errorf("the rules have no list with the digest %.64q", digest)
	}
	fd, err := unix.MemfdCreate("weir-list", unix.MFD_CLOEXEC)
	if err != nil {
		return rpc.Attached{}, err
	}
	f := os.NewFile(uintptr(fd), "list")
	if err := set.Write(f); err != nil {
		return rpc.Attached{}, errors.Join(err, f.Close())
	}
	return rpc.Attached{Files: []*os.File{f}}, nil
}

func (s *Set) sign(r link.LeafRequest) ([][]byte, error) {
	var b link.Binding
	if s.locked(func() { b = s.bindings[r.Sandbox] }); b.Sandbox == "" {
		return nil, fmt.Errorf("there is no sandbox %.64q on the network", r.Sandbox)
	}
	return s.cfg.Sign(b.Authority, r.Name, r.PublicKey)
}
