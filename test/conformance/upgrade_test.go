package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

const upgradeRules = `
credential "token" "model" {
  env    = "MODEL_KEY"
  hosts  = ["model.example.com"]
  secret = env("REAL_MODEL_KEY")
}
policy "agent" {
  credentials = ["model"]
  allow "apis" { hosts = ["model.example.com", "docs.example.com"] }
  ask "risky" { paths = ["/risky"] }
  %s
  budget "calls" {
    paths = ["/counted"]
    limit = 1000000
  }
}`

// tokenBudget is newer than the last release.
const tokenBudget = `budget "tokens" {
  meter = "tokens"
  limit = 1000000
}`

// upgradeWorld has a model, a plain origin, and a client of the daemon.
type upgradeWorld struct {
	*world
	model   *model
	docs    *lab.Origin
	control *client.Client
}

func newUpgradeWorld(t *testing.T, weir, moreRules string) *upgradeWorld {
	w := &upgradeWorld{world: &world{Lab: lab.New(t)}, model: new(model)}
	w.Setenv("REAL_MODEL_KEY", stripeKey)
	w.Rules(fmt.Sprintf(upgradeRules, moreRules))
	w.Origin("model.example.com", w.model)
	w.docs = w.Origin("docs.example.com", nil)
	w.Install(weir)
	w.daemon = w.Serve()
	w.box = w.daemon.Create(mountProbe(t)...)
	var err error
	w.control, err = client.New(client.Options{Address: w.Socket()})
	must(t, err)
	t.Cleanup(w.control.Close)
	return w
}

func (w *upgradeWorld) upgrade(flags ...string) {
	w.T.Helper()
	w.Weir(append([]string{"upgrade", "--timeout", lab.Patience.String()}, flags...)...).Has("Upgraded from ").OK()
}

func (w *upgradeWorld) describe() api.Sandbox {
	w.T.Helper()
	w.control.Close() // a daemon that was killed has left it a dead connection
	s, err := w.control.Sandbox(w.T.Context(), w.box.ID)
	if err != nil {
		w.T.Fatal(err)
	}
	return s
}

func (w *upgradeWorld) spent(budget string) int {
	w.T.Helper()
	for _, b := range w.describe().Budgets {
		if strings.HasSuffix(b.ID, budget) {
			return int(b.Spent)
		}
	}
	w.T.Fatal("there is no budget " + budget)
	return 0
}

func (w *upgradeWorld) waitForGateways(n int) {
	w.T.Helper()
	w.Eventually(fmt.Sprint(n, " gateways"), func() bool { return len(w.daemon.Gateways()) == n })
}

// TestUpgrade takes one sandbox through upgrades, and then through crashes.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	w := newUpgradeWorld(t, lab.Binary(t, "weir"), tokenBudget)
	w.step("ten upgrades", func(t *testing.T, _ *world) { tenUpgrades(t, w) })
	w.step("a revocation in both gateways", func(t *testing.T, _ *world) {
		a := w.startAgent(w.model)
		a.begin("old1", 1)
		a.begin("old2", 2)
		w.upgrade()
		a.begin("new", 1)
		equal(t, "gateways", len(w.daemon.Gateways()), 2)
		must(t, w.control.Revoke(t.Context(), w.box.ID, "model"))
		// What the model sends from here on would make them whole.
		names := []string{"old1", "old2", "new"}
		for _, name := range names {
			w.model.finish(name)
		}
		for _, name := range names {
			a.end(name, "early")
		}
		w.Eventually("three revoked flows", func() bool { return len(w.Flows(api.Event{Reason: api.ReasonRevoked})) == 3 })
		must(t, w.control.Restore(t.Context(), w.box.ID, "model"))
		a.quit()
		w.waitForGateways(1)
	})
	w.step("a request held in the old gateway", func(t *testing.T, _ *world) {
		curl := w.Start(w.box.Command("curl", "-sS", "https://docs.example.com/risky"))
		w.WaitFlow(api.Event{Path: "/risky", Verdict: api.VerdictHold})
		w.upgrade()
		held, err := w.control.Approvals(t.Context())
		if err != nil || len(held) != 1 {
			t.Fatalf("held: %v, %v", held, err)
		}
		must(t, w.control.Approve(t.Context(), held[0].ID))
		equal(t, "reply", curl.Wait().OK(), "ok")
		w.waitForGateways(1)
	})
	w.step("the deadline", func(t *testing.T, _ *world) {
		a := w.startAgent(w.model)
		a.begin("endless", 1)
		w.upgrade("--deadline", "300ms")
		a.await("endless ended early")
		w.waitForGateways(1)
		w.Eventually("a record of the stream's end", func() bool {
			return slices.ContainsFunc(w.Flows(api.Event{Path: "/v1/messages"}), func(ev api.Event) bool { return strings.Contains(ev.Detail, "upgrade") })
		})
		a.quit()
	})
	w.step("rules that narrow at the upgrade", func(t *testing.T, _ *world) {
		a := w.startAgent(w.model)
		a.begin("denied", 2)
		w.Rules(fmt.Sprintf(upgradeRules, `deny "model" { paths = ["/v1/messages"] }`))
		w.upgrade()
		a.end("denied", "early")
		a.quit()
		w.Rules(fmt.Sprintf(upgradeRules, tokenBudget))
		w.Weir("rules", "reload").OK()
	})
	// This comes last, since the daemon that it starts ends with it.
	w.step("kills at random", func(t *testing.T, _ *world) {
		killsAtRandom(t, w)
		w.Weir("flows", "verify").OK()
	})
	w.NoLeak(stripeKey)
}

func tenUpgrades(t *testing.T, w *upgradeWorld) {
	const upgrades = 10
	a := w.startAgent(w.model)
	a.order("load")
	a.begin("long", 2)
	for i := range upgrades {
		name := fmt.Sprint("short", i)
		a.begin(name, 1+i%2)
		before := w.daemon.Gateways()
		w.upgrade("--deadline", "1h") // on an emulated host, ten upgrades outlast the default
		if now := w.daemon.Gateways(); len(now) < 2 || slices.Contains(before, now[len(now)-1]) {
			t.Fatalf("the gateways were %v, and are %v", before, now)
		}
		a.end(name, "whole")
		sent := len(w.docs.Requests())
		w.Eventually("more requests", func() bool { return len(w.docs.Requests()) >= sent+6 })
	}
	a.end("long", "whole")
	passed := a.rest()
	a.quit()
	w.waitForGateways(1)

	equal(t, "requests at the origin", len(w.docs.Requests()), passed)
	equal(t, "calls charged", w.spent("calls"), passed)
	equal(t, "tokens charged", w.spent("tokens"), (upgrades+1)*tokensPerCall)
	w.Eventually("a record of each request", func() bool {
		ended := slices.DeleteFunc(w.Flows(api.Event{Path: "/counted"}), func(ev api.Event) bool { return ev.Open })
		return len(ended) == passed
	})
	equal(t, "upgrades logged", len(w.Flows(api.Event{Action: "node.upgrade", Verdict: api.VerdictAllow})), upgrades)
	equal(t, "refusals", len(w.Flows(api.Event{Verdict: api.VerdictDeny})), 0)
}

// killsAtRandom makes changes without pause, while a command runs and the daemon
// or a gateway is killed, sometimes in the middle of an upgrade.
func killsAtRandom(t *testing.T, w *upgradeWorld) {
	random := rand.New(rand.NewPCG(14, 1))
	a := w.startAgent(w.model)
	var labels, grants []string
	revoked := false
	for round := range 8 {
		var changes atomic.Int32
		var stop atomic.Bool
		stopped := make(chan bool)
		go func() {
			// It says whether the credential's state is known, which it is not after an error.
			ctx, known := t.Context(), true
			for i := 0; known && !stop.Load() && i < 24; i++ {
				name := fmt.Sprintf("r%d-%d", round, i)
				if i%3 == 0 && w.control.AddLabel(ctx, w.box.ID, name) == nil {
					labels = append(labels, name)
				} else if i%3 == 1 {
					if g, err := w.control.AddGrant(ctx, w.box.ID, api.GrantSpec{Host: name + ".example.com", For: api.Duration(3 * time.Hour)}); err == nil {
						grants = append(grants, g.ID)
					}
				} else if revoked = !revoked; revoked {
					known = w.control.Revoke(ctx, w.box.ID, "model") == nil
				} else {
					known = w.control.Restore(ctx, w.box.ID, "model") == nil
				}
				changes.Add(1)
			}
			changes.Add(100)
			stopped <- known
		}()
		var upgrading *lab.Process
		if round >= 4 {
			upgrading = w.Start(w.Command("upgrade", "--timeout", lab.Patience.String()))
			time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
		}
		for after := 3 + random.Int32N(12); changes.Load() < after; {
			time.Sleep(200 * time.Microsecond)
		}
		if round%2 == 0 {
			w.daemon.Kill()
		} else {
			gateways := w.daemon.Gateways()
			_ = syscall.Kill(gateways[random.IntN(len(gateways))], syscall.SIGKILL) // one that drains may have just ended
		}
		stop.Store(true)
		known := <-stopped
		if upgrading != nil {
			upgrading.Wait()
		}
		if round%2 == 0 {
			w.daemon.Start()
		}

		now := w.describe()
		for _, label := range labels {
			equal(t, fmt.Sprint("round ", round, " kept the label ", label), slices.Contains(now.Labels, label), true)
		}
		for _, id := range grants {
			equal(t, fmt.Sprint("round ", round, " kept the grant ", id), slices.ContainsFunc(now.Grants, func(g api.Grant) bool { return g.ID == id }), true)
		}
		if known {
			equal(t, "revoked", now.Credentials[0].Revoked, revoked)
		}
		revoked = now.Credentials[0].Revoked
		name, how := fmt.Sprint("after", round), map[bool]string{true: "early: 403", false: "whole"}[revoked]
		a.order("stream", name, 1)
		a.end(name, how)
	}
	if len(labels) == 0 || len(grants) == 0 {
		t.Error("no change was acknowledged")
	}
	a.quit()
}

func TestANodeOfTheLastReleaseIsTakenOver(t *testing.T) {
	t.Parallel()
	w := newUpgradeWorld(t, lab.Release(t, "weir"), "")
	w.Origin("granted.example.com", nil)
	old := func(args ...string) string {
		cmd := w.Command(args...)
		cmd.Args[2] = lab.Release(t, "weir")
		return w.Do(cmd).OK()
	}
	const calls = `curl -sS https://docs.example.com/counted https://granted.example.com/ &&
		curl -sS -H "X-Api-Key: $MODEL_KEY" https://model.example.com/ | grep -o '"revoked"'`
	old("credential", "revoke", w.box.ID, "model")
	old("grant", "add", w.box.ID, "--host", "granted.example.com", "--uses", "2")
	before := old("exec", w.box.ID, "--", "sh", "-c", `setsid sleep 9999 </dev/null >/dev/null 2>&1 & echo $! >/tmp/pid; echo $MODEL_KEY;`+calls)

	w.Install(lab.Binary(t, "weir"))
	equal(t, "the status that asks for a restart", w.Weir("upgrade").Fails("restart it").Code, 3)
	w.daemon.Stop()
	w.daemon.Start()
	w.upgrade()

	equal(t, "what the guest sees", w.box.Exec(`kill -0 $(cat /tmp/pid) && echo $MODEL_KEY && `+calls).OK(), before)
	w.box.Exec(`curl -sS https://granted.example.com/`).Has("no_rule")
	equal(t, "calls charged", w.spent("calls"), 2)
	w.Eventually("both releases' records", func() bool { return len(w.Flows(api.Event{Reason: api.ReasonRevoked})) == 2 })
	w.Weir("flows", "verify").OK()
}
