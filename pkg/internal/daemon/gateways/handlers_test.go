package gateways

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/policy"
)

type keptRecords struct {
	nothing
	details []string
}

func (k *keptRecords) Record(ev *api.Event) { k.details = append(k.details, ev.Detail) }

func rulesReading(t *testing.T, secret string) *policy.Rules {
	rules, err := policy.Parse("rules.hcl", fmt.Appendf(nil, "credential \"token\" \"c\" {\n env = \"C\"\n hosts = [\"a.example.com\"]\n secret = %s\n}\npolicy \"p\" {}", secret))
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

// asGateway returns a daemon, and the connection on which the test plays its gateway.
func asGateway(t *testing.T, c *Child) (*Set, *rpc.Conn) {
	db, err := store.OpenEphemeral(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	s := New(Config{
		Log: hclog.NewNullLogger(), Rules: rulesReading(t, `env("NAMED")`), State: db, Flows: &keptRecords{},
		Sign: func(authority, _ string, _ []byte) ([][]byte, error) { return [][]byte{[]byte(authority)}, nil },
	})
	near, far, err := rpc.Pair()
	if err != nil {
		t.Fatal(err)
	}
	defer far.Close()
	socket, err := rpc.Socket(far)
	if err != nil {
		t.Fatal(err)
	}
	c.conn = rpc.New(near, rpc.Options{Handlers: s.handlers(c)})
	t.Cleanup(func() { c.conn.Close(); db.Close() })
	return s, rpc.New(socket, rpc.Options{})
}

func TestAGatewayReachesOnlyItsOwnBuckets(t *testing.T) {
	s, conn := asGateway(t, &Child{})
	for bucket, own := range map[string]bool{enforce.SandboxBucket: true, link.CredentialBucket: true, "tokens": false, "sandboxes": false, "budgets": false, "meta": false, "": false} {
		e := link.Entry{Bucket: bucket, Key: "k", Value: []byte("{}")}
		_, putErr := link.Put.Call(t.Context(), conn, e)
		_, getErr := link.Get.Call(t.Context(), conn, e)
		_, keysErr := link.Keys.Call(t.Context(), conn, bucket)
		stored, _ := s.cfg.State.Get(bucket, "k")
		if slices.Contains([]bool{putErr == nil, getErr == nil, keysErr == nil, stored != nil}, !own) {
			t.Errorf("%q: stored %q; %v, %v, %v", bucket, stored, putErr, getErr, keysErr)
		}
	}
	_, conn = asGateway(t, &Child{deadline: time.Now()})
	if _, err := link.Put.Call(t.Context(), conn, link.Entry{Bucket: enforce.SandboxBucket, Key: "k", Value: []byte("{}")}); err == nil {
		t.Error("a draining gateway stored a record")
	}
}

func TestAGatewayGetsOnlyTheSecretsThatTheRulesName(t *testing.T) {
	t.Setenv("NAMED", "made-up")
	t.Setenv("OTHER", "made-up")
	_, conn := asGateway(t, &Child{})
	ran := filepath.Join(t.TempDir(), "ran")
	for secret, named := range map[string]bool{`env("NAMED")`: true, `env("OTHER")`: false, fmt.Sprintf(`exec("touch", %q)`, ran): false} {
		catalog := rulesReading(t, secret).Secrets()
		if len(catalog) != 1 {
			t.Fatalf("%s has the names %v", secret, catalog)
		}
		for name := range catalog {
			if value, err := link.Secret.Call(t.Context(), conn, name); named != (err == nil) || named != (value.Secret != nil) {
				t.Errorf("%s: %q, %v", secret, value.Secret, err)
			}
		}
		if _, err := link.Secret.Call(t.Context(), conn, secret); err == nil {
			t.Errorf("the text %s was taken for a name", secret)
		}
	}
	if _, err := os.Stat(ran); err == nil {
		t.Error("the daemon ran a gateway's command")
	}
}

func TestAGatewayGetsLeavesOnlyForSandboxesOnTheNetwork(t *testing.T) {
	s, conn := asGateway(t, &Child{})
	s.locked(func() { s.bindings["bound"] = link.Binding{Sandbox: "bound", Authority: "its own"} })
	if chain, err := link.Sign.Call(t.Context(), conn, link.LeafRequest{Sandbox: "bound"}); err != nil || string(chain[0]) != "its own" {
		t.Errorf("%q, %v", chain, err)
	}
	if _, err := link.Sign.Call(t.Context(), conn, link.LeafRequest{Sandbox: "other"}); err == nil {
		t.Error("a leaf was signed for no sandbox")
	}
}

func TestAGatewayCannotWriteInAnOperatorsName(t *testing.T) {
	s, conn := asGateway(t, &Child{})
	end := s.permits.issue("ann", link.ActionRevoke, "sb-1")
	var batch []byte
	for _, ev := range []api.Event{
		{Kind: api.KindHTTP, Detail: "traffic"},
		{Kind: api.KindControl, Actor: "policy", Action: "react", Detail: "a reaction"},
		{Kind: api.KindControl, Actor: "policy", Action: "token.add"},
		{Kind: api.KindControl, Actor: "weir", Action: "gateway.restart"},
		{Kind: api.KindControl, Action: link.ActionRevoke},
		{Kind: api.KindHTTP, Actor: "ann"},
		{Kind: api.KindControl, Actor: "ann", Action: link.ActionRestore, Sandbox: "sb-1"},
		{Kind: api.KindControl, Actor: "ann", Action: link.ActionRevoke, Sandbox: "sb-2"},
		{Kind: api.KindControl, Actor: "ann", Action: link.ActionRevoke, Sandbox: "sb-1", Detail: "her order"},
		{Kind: api.KindControl, Actor: "ann", Action: link.ActionRevoke, Sandbox: "sb-1"},
	} {
		batch = link.AppendEvent(batch, &ev)
	}
	_, err := link.Records.Call(t.Context(), conn, batch)
	if got := s.cfg.Flows.(*keptRecords).details; err != nil || !end(true) || !slices.Equal(got, []string{"traffic", "a reaction", "her order"}) {
		t.Errorf("logged %q, %v", got, err)
	}
}

func TestLikeCallsThatOverlapEachGetTheirRecord(t *testing.T) {
	p := permits{open: map[permit]*tally{}}
	ev := &api.Event{Kind: api.KindControl, Actor: "ann", Action: "exec"}
	first, second := p.issue("ann", "exec", ""), p.issue("ann", "exec", "")
	if got := []bool{p.allow(ev), second(true), p.allow(ev), first(true), !p.allow(ev)}; slices.Contains(got, false) {
		t.Error(got)
	}
}
