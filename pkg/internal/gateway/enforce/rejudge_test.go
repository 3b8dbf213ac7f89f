package enforce

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const rejudgeRules = `
credential "token" "key" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = file("secret")
}
policy "p" {
  credentials = ["key"]
  allow "api" {
    hosts = ["api.example.com"]
    when  = request.method == "GET" || request.json.ok == true
  }
  deny "watched" { when = contains(sandbox.labels, "watched") }
  %s
}`

type unreadLog struct{}

func (unreadLog) Record(*api.Event) {}
func (unreadLog) Sync() error       { return nil }
func (unreadLog) Err() error        { return nil }

// changeRig is a registry with the sandboxes a and b.
type changeRig struct {
	testing.TB
	*Registry
	dir  string
	a, b *Sandbox
}

func newChangeRig(t testing.TB) *changeRig {
	r := &changeRig{TB: t, dir: t.TempDir()}
	r.ok(os.WriteFile(filepath.Join(r.dir, "secret"), []byte("plum-orchard-at-dusk-4471"), 0o600))
	db, err := store.OpenEphemeral(r.dir)
	r.ok(err)
	ledger, err := budget.Open(db.Bucket("budgets"), nil)
	r.ok(err)
	r.Registry, err = Open(t.Context(), Config{Rules: r.parse(""), Log: unreadLog{}, State: db, Budgets: ledger, Broker: broker.NewBroker(db.Bucket("credentials"))})
	r.ok(err)
	t.Cleanup(func() { _, _, _ = r.Close(), ledger.Close(), db.Close() })
	r.a, err = r.Add(t.Context(), Spec{ID: "a"})
	r.ok(err)
	r.b, err = r.Add(t.Context(), Spec{ID: "b"})
	r.ok(err)
	return r
}

func (r *changeRig) ok(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func (r *changeRig) parse(more string) *policy.Rules {
	rules, err := policy.Parse(filepath.Join(r.dir, "rules.hcl"), fmt.Appendf(nil, rejudgeRules, more))
	r.ok(err)
	return rules
}

func (r *changeRig) reload(more string) error {
	_, err := r.Reload(context.Background(), "test", r.parse(more), false)
	return err
}

// admit starts a GET or, given a body in gzip, a POST.
func (r *changeRig) admit(sb *Sandbox, host string, body []byte, credentials ...string) *Flow {
	req := &request.Request{Method: "GET", Host: host, Path: "/", Header: http.Header{}, Body: request.Bytes(body)}
	if body != nil {
		req.Method, req.Header = "POST", http.Header{"Content-Type": {"application/json"}, "Content-Encoding": {"gzip"}}
	}
	f, _ := sb.Open(context.Background(), &policy.Query{Protocol: policy.HTTP, Host: host, Port: 443, HTTP: req}, api.Event{})
	_, err := f.Admit(credentials, nil)
	r.ok(err)
	return f
}

func packedJSON(size int) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = fmt.Fprintf(w, `{"filler":%q,"ok":true}`, strings.Repeat("a", size))
	_ = w.Close()
	return packed.Bytes()
}

func (r *changeRig) until(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatal("waited in vain for " + what)
		}
	}
}

// start runs a change on a goroutine of its own.
func (r *changeRig) start(change func() error) (returned func() bool) {
	done := make(chan error, 1)
	go func() {
		if err := change(); err != nil {
			r.Error(err)
		}
		done <- nil
	}()
	return func() bool { return len(done) > 0 }
}

func reasonOf(f *Flow) api.Reason {
	if refused := refusal.As(f.Err()); refused != nil {
		return refused.Reason
	}
	return ""
}

// Holding a flow's judging lock stands for rules that take for ever over its body.
func TestARevocationWaitsForNoRule(t *testing.T) {
	slow := map[string]func(*changeRig) error{
		"reload": func(r *changeRig) error { return r.reload("") },
		"label":  func(r *changeRig) error { return r.a.AddLabel("test", "other") },
	}
	for name, c := range map[string]struct {
		change func(*changeRig) error
		// a and b are why the flows of each that have the credential end.
		a, b api.Reason
	}{
		"its own":             {func(r *changeRig) error { return r.a.Revoke("test", "key") }, api.ReasonRevoked, ""},
		"a neighbour's":       {func(r *changeRig) error { return r.b.Revoke("test", "key") }, "", api.ReasonRevoked},
		"everybody's":         {func(r *changeRig) error { return r.RevokeAll("test", "key") }, api.ReasonRevoked, api.ReasonRevoked},
		"the fleet's":         {func(r *changeRig) error { r.Withhold("", []string{"key"}); return nil }, api.ReasonRevoked, api.ReasonRevoked},
		"a cut-off":           {func(r *changeRig) error { return r.a.CutOff("test") }, api.ReasonCutOff, ""},
		"a neighbour's label": {func(r *changeRig) error { return r.b.AddLabel("test", "watched") }, "", api.ReasonRule},
		"a grant and its use": {func(r *changeRig) error {
			_, err := r.a.AddGrant("test", "g", api.GrantSpec{Host: "other.example.com", Uses: 2})
			r.admit(r.a, "other.example.com", nil)
			return err
		}, "", ""},
	} {
		for behind, slowChange := range slow {
			t.Run(name+" behind a "+behind, func(t *testing.T) {
				r := newChangeRig(t)
				stuck, bare := r.admit(r.a, "api.example.com", packedJSON(10), "key"), r.admit(r.b, "api.example.com", nil)
				neighbour := r.admit(r.b, "api.example.com", nil, "key")
				stuck.judging.Lock()
				slowReturned := r.start(func() error { return slowChange(r) })
				r.until("the slow change to begin", func() bool { return r.a.View().epoch > 0 })
				r.until("the change to return", r.start(func() error { return c.change(r) }))
				if a, b := reasonOf(stuck), reasonOf(neighbour); a != c.a || b != c.b || c.b != api.ReasonRule && bare.Err() != nil {
					t.Errorf("the flows ended as %q and %q, and one with no credential as %v", a, b, bare.Err())
				}
				if c.a == "" && slowReturned() {
					t.Error("the control returned before its flows were judged")
				}
				stuck.judging.Unlock()
				r.until("the slow change to return", slowReturned)
			})
		}
	}
}

func TestARepeatedLabelWaitsForTheFirstToHold(t *testing.T) {
	r := newChangeRig(t)
	f := r.admit(r.a, "api.example.com", nil)
	// The first call has stored the label, and has yet to judge the flows.
	r.ok(r.a.narrow(labelling("watched")))
	if f.Err() != nil {
		t.Fatal("the rules were run under the change's lock")
	}
	r.ok(r.a.AddLabel("test", "watched"))
	if reasonOf(f) != api.ReasonRule {
		t.Errorf("the flow ended as %v", f.Err())
	}
}

func TestBodiesThatCannotBeJudgedInTimeAreEnded(t *testing.T) {
	r := newChangeRig(t)
	post, get := r.admit(r.a, "api.example.com", packedJSON(10)), r.admit(r.a, "api.example.com", nil)
	if r.ok(r.reload("")); post.Err() != nil {
		t.Fatal("the control:", post.Err())
	}
	defer func(was time.Duration) { rejudgeLimit = was }(rejudgeLimit)
	rejudgeLimit = -1
	if r.ok(r.reload("")); reasonOf(post) != api.ReasonLimit || get.Err() != nil {
		t.Errorf("the POST ended as %v, and the GET as %v", post.Err(), get.Err())
	}
	if r.ok(r.reload(`deny "all" {}`)); reasonOf(get) != api.ReasonRule {
		t.Errorf("past the limit, a refused GET ended as %v", get.Err())
	}
}

func TestAGrantExpiresWhileAChangeIsStuck(t *testing.T) {
	r := newChangeRig(t)
	_, err := r.a.AddGrant("test", "g", api.GrantSpec{Host: "other.example.com"})
	r.ok(err)
	f := r.admit(r.a, "other.example.com", nil)
	unlock := r.a.lock()
	r.ok(r.a.narrow(func(rec *record) {
		rec.Grants = []api.Grant{{ID: "g", Host: "other.example.com", Expires: time.Now().Add(20 * time.Millisecond)}}
	}))
	r.until("the grant to go", func() bool { return len(r.a.View().Sandbox.Grants) == 0 })
	unlock()
	r.until("its flow to end", func() bool { return reasonOf(f) == api.ReasonNoRule })
}

// BenchmarkChange has 200 requests open, each of which inflates to 1 MiB of JSON that
// a rule reads. A reload must judge them again, and a revocation need not.
func BenchmarkChange(b *testing.B) {
	r, body := newChangeRig(b), packedJSON(1<<20)
	for range 200 {
		r.admit(r.a, "api.example.com", body).DropBody()
	}
	revoke := func(b *testing.B) {
		for b.Loop() {
			r.ok(r.a.Revoke("test", "key"))
			r.ok(r.a.Restore("test", "key"))
		}
	}
	b.Run("reload", func(b *testing.B) {
		for b.Loop() {
			r.ok(r.reload(""))
		}
	})
	b.Run("revoke-and-restore", revoke)
	b.Run("revoke-and-restore-during-reloads", func(b *testing.B) {
		ctx, stop := context.WithCancel(b.Context())
		stopped := r.start(func() (err error) {
			for ctx.Err() == nil && err == nil {
				err = r.reload("")
			}
			return err
		})
		revoke(b)
		stop()
		r.until("the reloads to stop", stopped)
	})
}
