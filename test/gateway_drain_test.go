package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func upgradeNow(l *lab.Lab) {
	l.T.Helper()
	l.Weir("upgrade", "--timeout", lab.Patience.String()).OK()
}

// A request that is held goes on in the old gateway, whenever it is approved.
func TestWhatADrainingGatewayChangesHoldsInTheCurrentOne(t *testing.T) {
	t.Parallel()
	const minted = "made-up-access-token-7731-hjq"
	l := lab.New(t)
	l.Setenv("CLIENT_SECRET", heldKey)
	l.Rules(`credential "oauth2" "corp" {
	  hosts         = ["api.example.com"]
	  token_url     = "https://login.example.com/token"
	  client_id     = "agent"
	  client_secret = env("CLIENT_SECRET")
	}
	policy "p" {
	  credentials = ["corp"]
	  allow "web" { hosts = ["api.example.com", "login.example.com"] }
	  allow "crm" {
	    hosts = ["crm.example.com"]
	    label = "pii"
	    inspect { max_transfer = "10KiB" }
	  }
	  ask "held" { paths = ["/held", "/token"] }
	  react "refused" {
	    reasons = ["approval_denied"]
	    label   = "reacted"
	  }
	}`)
	origin := l.Origin("api.example.com", nil)
	l.Origin("crm.example.com", nil)
	l.Origin("granted.example.com", nil)
	l.Origin("login.example.com", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer"}`, minted)
	}))
	d := l.Serve()
	s, control, ctx := d.Create("--syscalls", "off"), gatewayClient(l), t.Context()
	if _, err := control.AddGrant(ctx, s.ID, api.GrantSpec{Host: "granted.example.com", Uses: 1}); err != nil {
		t.Fatal(err)
	}
	upload := strings.Repeat("a ", 3<<10)
	curls := map[string]*lab.Process{}
	for host, flags := range map[string]string{
		"crm": "/held -d '" + upload + "'", "granted": "/held", "api": "/held",
		"login": `/token -d grant_type=client_credentials -u "$OAUTH_CLIENT_ID:$OAUTH_CLIENT_SECRET"`,
	} {
		curls[host] = l.Start(s.Command("sh", "-c", "exec curl -sS https://"+host+".example.com"+flags))
	}
	l.Eventually("all to be held", func() bool { held, _ := control.Approvals(ctx); return len(held) == len(curls) })

	upgradeNow(l)
	upgradeNow(l) // the gateway that holds them is suspended while it drains
	control.Close()
	held, err := control.Approvals(ctx)
	if err != nil || len(held) != len(curls) {
		t.Fatalf("held: %v, %v", held, err)
	}
	for _, a := range held {
		answer := map[bool]string{true: "deny", false: "approve"}[a.Host == "api.example.com"]
		l.Weir("approval", answer, a.ID).OK()
	}
	curls["crm"].Wait().Has("ok")
	curls["granted"].Wait().Has("ok")
	curls["api"].Wait().Has("approval_denied")
	var token struct {
		Placeholder string `json:"access_token"`
	}
	if out := curls["login"].Wait().OK(); json.Unmarshal([]byte(out), &token) != nil || token.Placeholder == "" {
		t.Fatal(out)
	}

	if now, _ := control.Sandbox(ctx, s.ID); !slices.Equal(now.Labels, []string{"pii", "reacted"}) || len(now.Grants) > 0 {
		t.Errorf("the sandbox has the labels %v and the grants %v", now.Labels, now.Grants)
	}
	wantPassed(t, s.Fetch("GET", "https://api.example.com/", "", "Authorization: Bearer "+token.Placeholder))
	if got := origin.Last().Header.Get("Authorization"); got != "Bearer "+minted {
		t.Errorf("the origin got %q", got)
	}
	onlyGateway(l, d)
	wantPassed(t, s.Fetch("POST", "https://crm.example.com/", "a"))
	refusedFor(t, s.Fetch("POST", "https://crm.example.com/", upload), api.ReasonLargeTransfer)
	l.Eventually("a record for each old gateway", func() bool { return len(l.Flows(api.Event{Action: "gateway.drain"})) == 2 })
	l.NoLeak(heldKey, minted)
}

func TestEachKindOfChangeReachesADrainingGateway(t *testing.T) {
	l, d, untouched := liveLab(t, "")
	l.Origin("api.example.com", http.HandlerFunc(ticking))
	rules := func(hosts string) {
		l.Rules(liveRules(`deny "watched" { when = contains(sandbox.labels, "watched") }`) + "\npolicy \"q\" {\n allow \"web\" { hosts = [" + hosts + "] }\n}")
	}
	rules(`"api.example.com"`)
	l.Weir("rules", "reload").OK()
	control, ctx := gatewayClient(l), t.Context()
	changes := []struct {
		policy string
		make   func(id string) error
	}{
		{"p", func(id string) error { return control.CutOff(ctx, id) }},
		{"p", func(id string) error { return control.AddLabel(ctx, id, "watched") }},
		{"p", func(id string) error { return control.SetPolicy(ctx, id, "none") }},
		{"p", func(id string) error { return control.Remove(ctx, id) }},
		{"q", func(string) error { rules(`"other.example.com"`); _, err := control.Reload(ctx); return err }},
	}
	var ids []string
	var streams []*stream
	for _, c := range changes {
		s := d.Create("--policy", c.policy, "--syscalls", "off")
		ids, streams = append(ids, s.ID), append(streams, openStream(t, s.Transport(), "https://api.example.com/", ""))
	}
	last := openStream(t, untouched.Transport(), "https://api.example.com/", untouched.Env("CORP_KEY"))
	upgradeNow(l)
	control.Close()
	for i, c := range changes {
		streams[i].runsOn(l)
		if err := c.make(ids[i]); err != nil {
			t.Fatal(err)
		}
		l.WaitFlow(api.Event{Sandbox: ids[i], Kind: api.KindHTTP}) // a guest that is unplugged hears nothing
	}
	last.runsOn(l)
	if err := control.RevokeAll(ctx, "corp"); err != nil {
		t.Fatal(err)
	}
	last.ends(t)
	onlyGateway(l, d)
}
