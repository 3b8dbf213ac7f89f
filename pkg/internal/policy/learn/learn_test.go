package learn

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// flow is an allowed request, written "METHOD host/path".
func flow(request string) *api.Event {
	method, target, _ := strings.Cut(request, " ")
	host, path, _ := strings.Cut(target, "/")
	return &api.Event{ID: request, Kind: api.KindHTTP, Verdict: api.VerdictAllow, Policy: "p", Method: method, DstHost: host, DstPort: 443, Path: "/" + path}
}

func refused(request string, reason api.Reason) *api.Event {
	ev := flow(request)
	ev.Verdict, ev.Reason = api.VerdictDeny, reason
	return ev
}

func compile(t testing.TB, src []byte) (*policy.Rules, *policy.Policy) {
	t.Helper()
	rules, err := policy.Parse("t.hcl", src)
	if err != nil {
		t.Fatalf("%v\n%s", err, src)
	}
	p, err := rules.Policy("p")
	if err != nil {
		t.Fatal(err)
	}
	return rules, p
}

func TestProposalIsTight(t *testing.T) {
	events := []*api.Event{
		flow("GET a.example/v1/charges/ch_3MtwBw2eZv"), flow("GET a.example/users/17"), refused("POST a.example/v1/charges", api.ReasonNoRule),
		refused("POST a.example/refunds", api.ReasonRule), refused("POST paste.example/", api.ReasonSecret),
		refused("POST a.example/big", api.ReasonApprovalDenied), flow("GET a.example/x/../admin"), flow("GET a.example/**"),
		{Kind: api.KindSQL, Verdict: api.VerdictAllow, DstHost: "db.example", DstPort: 5432, Database: "crm"},
		{Kind: api.KindConn, Verdict: api.VerdictDeny, Reason: api.ReasonNoRule, Protocol: "tcp", DstIP: "192.0.2.1", DstPort: 6379},
		{Kind: api.KindDNS, Verdict: api.VerdictAllow, DstHost: "looked-up.example", DstPort: 53},
	}
	for i := range maxBranches + 1 {
		events = append(events, flow(fmt.Sprintf("GET r.example/simple/p%c/", 'a'+i)), flow(fmt.Sprintf("PUT r.example/up/p%c", 'a'+i)))
	}
	var proposal Proposal
	for _, ev := range events {
		proposal.Add(ev)
	}
	src := proposal.HCL("p")
	_, p := compile(t, src)
	for request, want := range map[string]string{
		"GET https://a.example/v1/charges/ch_9ZZZZZZZZZ": "allow", "GET https://a.example/users/18": "allow",
		"POST https://a.example/v1/charges": "allow", "postgres://db.example/crm": "allow", "tcp://192.0.2.1:6379": "allow",
		"GET https://r.example/simple/other/": "allow", "PUT https://r.example/up/pa": "allow",

		"POST https://a.example/users/17": "deny", "GET https://a.example/v1/charges": "deny", "GET http://a.example/users/17": "deny",
		"GET https://a.example/users/17/keys": "deny", "POST https://a.example/refunds": "deny", "POST https://paste.example/": "deny",
		"POST https://a.example/big": "deny", "GET https://a.example/admin": "deny", "PUT https://r.example/up/other": "deny",
		"postgres://db.example/hr": "deny", "tcp://192.0.2.1:22": "deny", "GET https://looked-up.example/": "deny",
	} {
		q, err := policy.Sample{Request: request}.Query()
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := p.Try(&policy.Sandbox{}, q).Outcome(); got != want {
			t.Errorf("%s: got %s, want %s under\n%s", request, got, want, src)
		}
	}
}

func TestDiff(t *testing.T) {
	rules, _ := compile(t, []byte(`
		policy "other" {}
		policy "p" {
		  allow "a" { hosts = ["a.example"] }
		  deny "no-deletes" { methods = ["DELETE"] }
		  ask "puts" { methods = ["PUT"] }
		  deny "large" {
		    paths = ["/pay"]
		    when  = request.json.amount > 5
		  }
		}`))
	open, held, granted, stranger, folded := flow("DELETE a.example/slow"), flow("PUT a.example/held"), flow("GET granted.example/"), flow("GET a.example/"), refused("GET a.example/new", api.ReasonNoRule)
	open.Open, held.Verdict, granted.RulesHash, stranger.Policy, folded.Count = true, api.VerdictHold, rules.Hash, "gone", 7
	d := Diff{Rules: rules}
	for _, ev := range []*api.Event{
		flow("GET a.example/same"), refused("POST a.example/leak", api.ReasonSecret), flow("POST a.example/pay"), flow("PUT a.example/x"),
		open, flow("DELETE a.example/slow"), held, flow("PUT a.example/held"), granted, stranger, folded,
	} {
		d.Add(ev)
	}
	var got []string
	for _, c := range d.Changes() {
		got = append(got, fmt.Sprint(c.Was, ">", c.Now, " ", c.Count, " ", c.Request, " ", c.Rule))
	}
	want := []string{
		"allow>deny 1 DELETE https://a.example/slow no-deletes", "allow>ask 1 PUT https://a.example/x puts",
		"deny>allow 7 GET https://a.example/new a", "allow>depends 1 POST https://a.example/pay large",
	}
	if !slices.Equal(got, want) || d.Flows != 14 || d.Unknown["gone"] != 1 {
		t.Errorf("%d flows, %v left out, and\n%s", d.Flows, d.Unknown, strings.Join(got, "\n"))
	}
}

func TestRead(t *testing.T) {
	const line = `{"schema":1,"kind":"http"}`
	for log, want := range map[string]string{
		"\xff\xfe" + strings.Join(strings.Split(line+"\n", ""), "\x00") + "\x00": "1 <nil>",
		"\ufeff" + line + "\r\n\r\n" + line:                                      "2 <nil>",
		line + "\n" + line[:9]:                                                   "1 <nil>",
		line[:9] + "\n" + line:                                                   "0 line 1 is not an event",
		`{"class_uid":4002}` + "\n":                                              "0 line 1 is not an event",
		`{"schema":2,"kind":"http"}`:                                             "0 line 1 has schema 2",
		line + "\n" + strings.Repeat("x", 2e6):                                   "1 line 2 is longer",
	} {
		n := 0
		err := Read(strings.NewReader(log), func(*api.Event) { n++ })
		if got := fmt.Sprint(n, " ", err); !strings.HasPrefix(got, want) {
			t.Errorf("%.60q: got %s, want %s", log, got, want)
		}
	}
}

// FuzzPropose holds that whatever a guest gets into the log, the proposal
// compiles, has one policy, and allows what it says that it took in.
func FuzzPropose(f *testing.F) {
	f.Add("GET", "a.example", "/v1/x/17", "crm", "key")
	f.Add("POST", "10.0.0.1", `/${env("X")}/%{if}"`, "\"]\n}\npolicy \"q\" {", "a\nb")
	f.Add("GET", "a.example", "/@types%2fnode/", "$${a}", "")
	f.Fuzz(func(t *testing.T, method, host, path, database, credential string) {
		for _, ev := range []api.Event{
			{Kind: api.KindHTTP, Method: method, DstHost: host, DstPort: 443, Path: path, Credentials: []string{credential}},
			{Kind: api.KindSQL, DstHost: host, DstPort: 5432, Database: database},
		} {
			line, _ := json.Marshal(ev)
			var proposal Proposal
			if err := Read(strings.NewReader(string(line)), func(read *api.Event) { ev = *read; proposal.Add(read) }); err != nil || proposal.Empty() {
				continue
			}
			rules, p := compile(t, proposal.HCL("p"))
			s, q, _ := policy.Logged(&ev)
			if d := p.Try(s, q); d.Refusal != nil || len(rules.Names()) != 1 {
				t.Fatalf("%s: %v under\n%s", line, d.Refusal, proposal.HCL("p"))
			}
		}
	})
}
