package test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestARestartWithVaultDownFailsOnlyItsCredentials(t *testing.T) {
	t.Parallel()
	const vaultKey, laterKey = "made-up-vault-secret-4471-qzx", "made-up-later-secret-9015-kwv"
	l := lab.New(t)
	var down atomic.Bool
	vault := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			http.Error(w, `{"errors":["Vault is sealed"]}`, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintf(w, `{"data":{"first":%q,"later":%q}}`, vaultKey, laterKey)
	})}
	listener := l.Host.Listen("127.0.0.1:8200")
	go func() { _ = vault.Serve(listener) }()
	l.Setenv("VAULT_ADDR", "http://127.0.0.1:8200")
	l.Setenv("VAULT_TOKEN", "made-up")
	l.Setenv("CORP_KEY", heldKey)
	rules := func(more string) {
		var text string
		for name, secret := range map[string]string{"corp": `env("CORP_KEY")`, "first": `vault("kv/a", "first")`, "later": `vault("kv/a", "later")`} {
			text += fmt.Sprintf("credential \"token\" %q {\n env = %q\n hosts = [\"api.example.com\"]\n secret = %s\n}\n", name, strings.ToUpper(name), secret)
		}
		l.Rules(text + `policy "p" {
		  credentials = ["corp", "first"` + more + `]
		  allow "web" { hosts = ["api.example.com", "other.example.com"] }
		}`)
	}
	origin := l.Origin("api.example.com", nil)
	l.Origin("other.example.com", nil)
	rules("")
	d := l.Serve()
	s := d.Create("--syscalls", "off")
	call := func(variable string) lab.Reply {
		return s.Fetch("GET", "https://api.example.com/", "", "Authorization: Bearer "+s.Env(variable))
	}
	wantPassed(t, call("FIRST"))

	// The sandbox has a placeholder for one of Vault's secrets, and none for the other.
	d.Stop()
	down.Store(true)
	rules(`, "later"`)
	d.Start()
	wantPassed(t, call("CORP"))
	if detail := wantCredentialRefusal(l, call("FIRST"), api.ReasonUpstream).Detail; !strings.Contains(detail, `credential "first"`) {
		t.Error(detail)
	}
	d.WaitOutput("a secret cannot be read")
	l.Eventually("a record for each", func() bool {
		return len(l.Flows(api.Event{Action: "credential.unavailable", Verdict: api.VerdictError})) == 2
	})
	l.Weir("rules", "reload").Fails("first")

	down.Store(false)
	// No request reads this one, and yet the guest is given it and inspection knows it.
	l.Eventually("the new placeholder", func() bool { return s.Exec(`echo "$LATER"`).OK() != "" })
	refusedFor(t, s.Fetch("POST", "https://other.example.com/", laterKey), api.ReasonSecret)
	l.Eventually("the credential to work", func() bool { return call("FIRST").StatusCode == http.StatusOK })
	if got := origin.Last().Header.Get("Authorization"); got != "Bearer "+vaultKey {
		t.Errorf("the origin got %q", got)
	}
	l.Eventually("a record for each", func() bool { return len(l.Flows(api.Event{Action: "credential.available"})) == 2 })
	l.NoLeak(vaultKey, laterKey)
}

func TestASandboxThatCannotBeAdoptedFailsAlone(t *testing.T) {
	l, d, bad := liveLab(t, "")
	origin := l.Origin("api.example.com", nil)
	good := d.Create("--policy", "p", "--syscalls", "off")
	bad.Exec("echo work > /tmp/kept").OK()
	key := bad.Env("CORP_KEY")
	wantPassed(t, bad.Fetch("GET", "https://api.example.com/", ""))
	d.Stop()
	records, _ := filepath.Glob(l.Path("*/machines/*/" + bad.ID + "/*.json"))
	if len(records) != 1 {
		t.Fatalf("the driver's records are %v", records)
	}
	// A folder in its place cannot be read, and does not say that the sandbox is gone.
	if err := errors.Join(os.Rename(records[0], l.Path("aside")), os.Mkdir(records[0], 0o700)); err != nil {
		t.Fatal(err)
	}
	mend := sync.OnceFunc(func() { _, _ = os.Remove(records[0]), os.Rename(l.Path("aside"), records[0]) })
	t.Cleanup(mend)

	d.Start()
	wantPassed(t, good.Fetch("GET", "https://api.example.com/", ""))
	d.WaitOutput("cannot take over sandbox " + bad.ID)
	l.WaitFlow(api.Event{Sandbox: bad.ID, Action: "adopt", Verdict: api.VerdictError})
	l.Weir("ls").Has(bad.ID, "failed").OK()
	bad.Exec("true").Fails("cannot take over", "has deleted nothing")
	if sent := len(origin.Requests()); passesWithin(bad, 300*time.Millisecond, "https://api.example.com/", key) || len(origin.Requests()) > sent {
		t.Error("a sandbox that was not adopted has a way out")
	}

	d.Signal(syscall.SIGSTOP) // a missing file would say just that
	mend()
	d.Signal(syscall.SIGCONT)
	l.WaitFlow(api.Event{Sandbox: bad.ID, Action: "adopt", Verdict: api.VerdictAllow})
	bad.Exec("cat /tmp/kept; curl -sS https://api.example.com/").Has("work", "ok").OK()
}
