package test

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

const controlRules = `credential "token" "pay" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("PAY_KEY")
}
policy "p" {
  credentials = ["pay"]
  allow "api" { hosts = ["api.example.com"] }
  deny "marked" {
    paths = ["/unmarked-only"]
    when  = contains(sandbox.labels, "marked")
  }
  ask "risky" { paths = ["/risky"] }
  budget "calls" {
    paths = ["/counted"]
    limit = 5
  }
}
policy "closed" {}`

// riskyRequest is held. Its body tries to pass for something else in a terminal and in Slack.
const riskyRequest = `printf 'amount=90000\n\033[2Jrule  harmless <!channel>' |
	curl -sS -o /dev/null -w '%{http_code}' -H "Authorization: Bearer $KEY" --data-binary @- https://api.example.com/risky`

func controlLab(t *testing.T) (*lab.Lab, *lab.Origin) {
	l, origin := lifeLab(t)
	l.Rules(controlRules)
	return l, origin
}

func daemonClient(l *lab.Lab, o client.Options) *client.Client {
	l.T.Helper()
	o.Address = cmp.Or(o.Address, l.Socket())
	c, err := client.New(o)
	if err != nil {
		l.T.Fatal(err)
	}
	l.T.Cleanup(c.Close)
	return c
}

func heldRequest(l *lab.Lab) api.Approval {
	l.T.Helper()
	var held []api.Approval
	l.Eventually("a held request", func() bool {
		held = weirJSON[[]api.Approval](l, "approval", "ls")
		return len(held) > 0
	})
	return held[0]
}

// The daemon is killed the moment that each command returns.
func TestLiveCommandsAreLoggedAndOutliveAKill(t *testing.T) {
	l, _ := controlLab(t)
	l.Origin("other.example.com", nil)
	d := l.Serve()
	box, other := d.Create("--policy", "p"), d.Create("--policy", "p")
	secret := l.Weir("token", "add", "ops", "--role", "admin").OK()
	logged := 0
	change := func(args ...string) string {
		t.Helper()
		cmd := l.Command(args...)
		cmd.Env = append(cmd.Env, "WEIR_TOKEN="+secret)
		out := l.Do(cmd).OK()
		d.Kill()
		now := len(l.Flows(api.Event{Kind: api.KindControl, Actor: "token:ops"}))
		if now == logged {
			t.Errorf("%v is not in the log with its actor", args)
		}
		logged = now
		d.Start()
		return out
	}
	granted := func(want string) {
		t.Helper()
		if got := box.Exec(`curl -sS -o /dev/null -w '%{http_code}' https://other.example.com/a`).OK(); got != want {
			t.Fatalf("the granted host: status %s, want %s", got, want)
		}
	}

	change("credential", "revoke", box.ID, "pay")
	wantStatus(l, box, "/", "403")
	wantStatus(l, other, "/", "200")
	change("credential", "restore", box.ID, "pay")
	wantStatus(l, box, "/", "200")
	change("credential", "revoke", "--all", "pay")
	wantStatus(l, box, "/", "403")
	wantStatus(l, other, "/", "403")
	change("credential", "restore", "--all", "pay")
	wantStatus(l, other, "/unmarked-only", "200")

	change("label", "add", other.ID, "marked")
	wantStatus(l, other, "/unmarked-only", "403")
	change("policy", "set", other.ID, "closed")
	wantStatus(l, other, "/", "403")

	granted("403")
	grant := change("grant", "add", box.ID, "--host", "other.example.com", "--uses", "5", "--for", "1h")
	granted("200")
	l.Weir("grant", "ls", box.ID).Has(grant, "1 of 5", "token:ops")
	change("grant", "rm", grant)
	granted("403")

	change("cutoff", box.ID)
	box.Exec(`curl -fsS https://api.example.com/`).Fails()
	change("reconnect", box.ID)
	wantStatus(l, box, "/counted", "200")
	l.Weir("budget", "ls", box.ID).Has("calls: 1 of 5 spent")

	change("rules", "reload")
	change("extend", box.ID, "1h")
	change("ca", "rotate")
	change("token", "rm", "ops")
	l.NoLeak(lifeSecret)
}

func TestReloadThatFailsChangesNothing(t *testing.T) {
	l, _ := controlLab(t)
	d := l.Serve()
	box := d.Create("--policy", "p")
	narrower := strings.Replace(controlRules, `ask "risky"`, `deny "new" { paths = ["/new"] }`+"\n"+`ask "risky"`, 1)
	hash := func() string {
		about, err := daemonClient(l, client.Options{}).Node(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return about.RulesHash
	}
	before := hash()

	l.Rules(narrower + "\npolcy \"q\" {}")
	l.Weir("rules", "reload").Fails("rules.hcl:21", `did you mean "policy"`)
	d.Signal(syscall.SIGHUP)
	l.WaitFlow(api.Event{Kind: api.KindControl, Actor: "SIGHUP", Verdict: api.VerdictError})
	l.Rules(strings.Replace(narrower, "PAY_KEY", "NEVER_SET", 1))
	l.Weir("rules", "reload").Fails("NEVER_SET")
	wantStatus(l, box, "/new", "200")
	if wantMetric(l, "weir_rules_reload_failed 1"); hash() != before {
		t.Error("the rules' hash has changed")
	}

	l.Rules(narrower)
	d.Signal(syscall.SIGHUP)
	l.WaitFlow(api.Event{Kind: api.KindControl, Actor: "SIGHUP", Verdict: api.VerdictAllow})
	wantStatus(l, box, "/new", "403")
	wantStatus(l, box, "/", "200")
	if wantMetric(l, "weir_rules_reload_failed 0"); hash() == before {
		t.Error("the rules' hash is the same")
	}
}

func TestApproversAreToldAndTheirTokenOnlyApproves(t *testing.T) {
	l, origin := controlLab(t)
	const key = "a key for signing notices"
	l.Setenv("HOOK_SECRET", "whsec_"+base64.StdEncoding.EncodeToString([]byte(key)))
	var failures atomic.Int32
	receiver := l.Origin("203.0.113.200", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.URL.Path == "/json" && failures.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	l.Settings(`webhook "ours" {
	  url    = "https://203.0.113.200/json"
	  secret = env("HOOK_SECRET")
	}
	webhook "chat" {
	  url    = "https://203.0.113.200/slack"
	  format = "slack"
	}`)
	box := l.Serve().Create("--policy", "p")
	secret := l.Weir("token", "add", "oncall", "--role", "approver").OK()
	oncall := func(args ...string) lab.Result {
		cmd := l.Command(args...)
		cmd.Env = append(cmd.Env, "WEIR_TOKEN="+secret)
		return l.Do(cmd)
	}

	curl := l.Start(box.Command("sh", "-c", riskyRequest))
	held := heldRequest(l)
	notices := map[string][]lab.Request{}
	l.Eventually("both notices, one of them twice", func() bool {
		clear(notices)
		for _, r := range receiver.Requests() {
			if r.Err == io.EOF {
				notices[r.URI] = append(notices[r.URI], r)
			}
		}
		return len(notices["/json"]) == 2 && len(notices["/slack"]) == 1
	})
	signed := notices["/json"][1]
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(held.ID + "." + signed.Header.Get("Webhook-Timestamp") + "." + string(signed.Body)))
	if got, want := signed.Header.Get("Webhook-Signature"), "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)); got != want {
		t.Errorf("the signature is %s, want %s", got, want)
	}
	var notice api.Notice
	if err := json.Unmarshal(signed.Body, &notice); err != nil || notice.Data.ID != held.ID || !strings.Contains(notice.Data.Body, "amount=90000") {
		t.Errorf("%v: %s", err, signed.Body)
	}
	for _, body := range []string{string(signed.Body), string(notices["/slack"][0].Body)} {
		if strings.Contains(body, lifeSecret) || !strings.Contains(body, held.ID) {
			t.Errorf("a notice: %s", body)
		}
	}

	if shown := oncall("approval", "show", held.ID).Has("POST", "amount=90000", "risky").OK(); strings.Contains(shown, "\x1b") || strings.Contains(shown, "\nrule  harmless") {
		t.Errorf("the guest's text is not kept in its place:\n%q", shown)
	}
	for _, args := range [][]string{{"ls"}, {"rm", box.ID}, {"flows"}, {"exec", box.ID, "true"}, {"token", "add", "more", "--role", "admin"}} {
		oncall(args...).Fails("the role approver may not")
	}
	if len(origin.Requests()) > 0 {
		t.Fatal("the request was sent while it was held")
	}
	oncall("approval", "approve", held.ID).OK()
	if status := curl.Wait().OK(); status != "200" || origin.Last().Header.Get("Authorization") != "Bearer "+lifeSecret {
		t.Errorf("status %s; the origin got %+v", status, origin.Last())
	}
	oncall("approval", "approve", held.ID).Fails(held.ID)
	l.WaitFlow(api.Event{Kind: api.KindControl, Actor: "token:oncall", Sandbox: box.ID})

	curl = l.Start(box.Command("sh", "-c", riskyRequest))
	oncall("approval", "deny", heldRequest(l).ID).OK()
	if status := curl.Wait().OK(); status != "403" || len(origin.Requests()) != 1 {
		t.Errorf("status %s; the origin has had %d requests", status, len(origin.Requests()))
	}
	l.NoLeak(lifeSecret, key)
}
