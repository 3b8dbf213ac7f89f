package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

var killRounds = 3

const (
	apiURL   = "https://api.example.com/"
	apiKey   = "real-key-0123456789abcdef"
	keyRules = `
credential "token" "key" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("KEY")
}
policy "p" {
  credentials = ["key"]
  allow "api" { hosts = ["api.example.com"] }
  budget "calls" {
    paths = ["/charged"]
    limit = 1000000
  }
}`
)

// ledger holds what the daemon has acknowledged. Each field has its own writer.
type ledger struct {
	labels, grants []string
	// revoked is certain unless a change of it was under way.
	revoked, certain bool
	created, removed []string
}

func TestAKillLosesNothingThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	var charged atomic.Int64
	webServer(l, "api.example.com", func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/charged" {
			charged.Add(1)
		} else if r.URL.Path == "/denied" || r.Header.Get("Authorization") != "Bearer "+apiKey {
			t.Errorf("the origin got %s with %q", r.URL.Path, r.Header.Get("Authorization"))
		}
	})
	l.Setenv("KEY", apiKey)
	l.Rules(keyRules)
	r := serve(l)
	banned := r.daemon.Create()
	check(t, r.control.Revoke(t.Context(), banned.ID, "key"))
	bannedClient, bannedKey := banned.Client(), banned.Env("KEY")

	for round := range killRounds {
		s := r.daemon.Create()
		client, key := s.Client(), s.Env("KEY")
		charged.Store(0)
		var book ledger
		ctx, stop := context.WithCancel(t.Context())
		var running, started sync.WaitGroup
		for _, step := range append(book.changes(ctx, r, s.ID),
			func(int) error { send(ctx, client, http.MethodGet, apiURL+"charged", "", ""); return ctx.Err() },
			func(int) error {
				send(ctx, bannedClient, http.MethodGet, apiURL+"denied", bannedKey, "")
				return ctx.Err()
			},
		) {
			started.Add(1)
			running.Go(func() {
				err := step(0)
				started.Done()
				for i := 1; err == nil; i++ {
					err = step(i)
				}
				if _, refused := errors.AsType[*api.Error](err); refused {
					t.Errorf("round %d: %v", round, err)
				}
			})
		}
		started.Wait()
		time.Sleep(rand.N(150 * time.Millisecond))
		r.daemon.Kill()
		stop()
		running.Wait()
		r.killWhileStarting()
		r.daemon.Start()

		now := book.verify(r, s.ID)
		if spent := now.Budgets[0].Spent; spent < float64(charged.Load()) {
			t.Errorf("round %d: the origin got %d requests, and the budget has %v", round, charged.Load(), spent)
		}
		check(t, r.control.Restore(t.Context(), s.ID, "key"))
		r.mustPass(s.Client(), apiURL, key)
		if got := r.get(banned.Client(), apiURL+"denied", bannedKey); got.reason != api.ReasonRevoked {
			t.Errorf("round %d: a revoked key got %v", round, got)
		}
		for _, other := range must(r.control.Sandboxes(t.Context()))(t) {
			if other.ID != banned.ID {
				l.Sandbox(other.ID).Exec("true").OK() // none is half made
				check(t, r.control.Remove(t.Context(), other.ID))
			}
		}
	}
	r.eachFlow(func(*api.Event) {})
	l.Weir("flows", "verify", l.LogPath()).OK()
}

// killWhileStarting cuts a recovery short.
func (r *rig) killWhileStarting() {
	p := r.Start(r.Command(r.serveArguments()...))
	time.Sleep(rand.N(150 * time.Millisecond))
	_ = p.Cmd.Process.Kill()
	p.Wait()
}

// serveArguments are those that the lab gave the daemon.
func (r *rig) serveArguments() []string {
	args := r.daemon.Cmd.Args
	return args[slices.Index(args, "serve"):]
}

// changes returns steps that each make one more change of a kind.
func (b *ledger) changes(ctx context.Context, r *rig, id string) []func(int) error {
	const most = 30 // under any limit on labels and grants
	return []func(int) error{
		func(i int) error {
			label := fmt.Sprint("label-", i%most)
			err := r.control.AddLabel(ctx, id, label)
			if err == nil {
				b.labels = append(b.labels, label)
			}
			return err
		},
		func(i int) error {
			if i == most {
				return context.Canceled
			}
			grant, err := r.control.AddGrant(ctx, id, api.GrantSpec{Host: fmt.Sprintf("h%d.example.com", i)})
			if err == nil {
				b.grants = append(b.grants, grant.ID)
			}
			return err
		},
		func(i int) (err error) {
			if b.revoked = i%2 == 0; b.revoked {
				err = r.control.Revoke(ctx, id, "key")
			} else {
				err = r.control.Restore(ctx, id, "key")
			}
			b.certain = err == nil
			time.Sleep(rand.N(30 * time.Millisecond)) // so that most kills come between two
			return errors.Join(err, ctx.Err())
		},
		func(i int) error {
			if i%2 == 0 {
				s, err := r.control.Create(ctx, api.SandboxSpec{Driver: lab.Driver, Image: lab.Image})
				if err == nil {
					b.created = append(b.created, s.ID)
				}
				return err
			}
			last := b.created[len(b.created)-1]
			b.created = b.created[:len(b.created)-1]
			err := r.control.Remove(ctx, last)
			if err == nil {
				b.removed = append(b.removed, last)
			}
			return err
		},
	}
}

func (b *ledger) verify(r *rig, id string) api.Sandbox {
	t := r.T
	t.Helper()
	now := must(r.control.Sandbox(t.Context(), id))(t)
	for _, label := range b.labels {
		if !slices.Contains(now.Labels, label) {
			t.Errorf("%s is lost", label)
		}
	}
	for _, grant := range b.grants {
		if !slices.ContainsFunc(now.Grants, func(g api.Grant) bool { return g.ID == grant }) {
			t.Errorf("the grant %s is lost", grant)
		}
	}
	if b.certain && now.Credentials[0].Revoked != b.revoked {
		t.Errorf("revoked was acknowledged as %v", b.revoked)
	}
	for _, other := range slices.Concat(b.created, b.removed) {
		if _, err := r.control.Sandbox(t.Context(), other); (err == nil) != slices.Contains(b.created, other) {
			t.Errorf("%s: %v, though %v were created and %v removed", other, err, b.created, b.removed)
		}
	}
	return now
}
