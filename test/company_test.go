package test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// TestTheCompanyExample runs rules/examples/company, and the commands of docs/changing-rules.md.
func TestTheCompanyExample(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	rules := l.Path("company")
	mustDo(l, os.CopyFS(rules, os.DirFS("../rules/examples/company")))
	l.Weir("rules", "check", "--strict", rules).Has("3 policies", "6 entries in 1 list").OK()
	l.Weir("rules", "test", rules).OK()
	l.Weir("rules", "fmt", "--check", rules).OK()
	mustDo(l, os.Rename(l.Rules(""), rules+"/lab.hcl"))
	edit := func(name, old, text string) {
		t.Helper()
		was, err := os.ReadFile(rules + "/" + name)
		if err != nil || !strings.Contains(string(was), old) {
			t.Fatal(name, err)
		}
		l.Write("company/"+name, strings.Replace(string(was), old, text, 1))
	}

	// The first of the company's name servers is down.
	inside := l.NewDNS(netip.MustParseAddr("10.20.0.54"))
	l.Internet.Add(netip.MustParseAddr("10.20.0.53"))
	inside.Set("wiki.corp.example", l.Origin("wiki.corp.example", nil, lab.Private).Address)
	l.DNS.Set("wiki.corp.example")
	malware := l.Origin("cdn.malware.example.com", nil)
	l.Origin("news.example.com", http.HandlerFunc(ticking))
	l.Origin("gateway.vendor.example.com", http.HandlerFunc(ticking))
	hosted := l.Origin("hosted.example.com", http.HandlerFunc(ticking))
	d := l.Serve("--rules", rules)
	research, payments := d.Create("--policy", "research"), d.Create("--policy", "payments")

	// The baseline holds against a policy that allows the whole web, and against a grant.
	l.Weir("grant", "add", payments.ID, "--host", malware.Name).OK()
	for _, s := range []*lab.Sandbox{research, payments} {
		s.Exec("curl -sS https://cdn.malware.example.com/").Has("threat feed")
	}
	payments.Exec("getent hosts x.beacon.example.net")
	l.WaitFlow(api.Event{Kind: api.KindDNS, DstHost: "x.beacon.example.net", Reason: api.ReasonRule, Rule: "feed", RuleOwner: "security"})
	refused := l.WaitFlow(api.Event{Kind: api.KindHTTP, Sandbox: research.ID, Rule: "feed"})
	for _, args := range [][]string{{refused.ID[:10]}, {rules, refused.ID}} {
		l.Weir(append([]string{"rules", "explain"}, args...)...).Has(`deny "feed"`, "in the baseline company", "owner: security").OK()
	}

	payments.Exec("curl -fsS https://wiki.corp.example/").OK()
	if malware.Connections() > 0 || l.DNS.Asked("corp.example") || inside.Asked("example.com") || !inside.Asked("wiki") {
		t.Errorf("%d connections; asked outside %v, and inside %v", malware.Connections(), l.DNS.Queries(), inside.Queries())
	}
	l.Weir("rules", "explain", rules, "https://wiki.corp.example/", "--policy", "payments").Has("resolver 10.20.0.53, then 10.20.0.54; no proxy; the system's CAs").OK()
	l.Weir("rules", "explain", rules, "POST", "https://deploy.corp.example/", "--policy", "platform", "--time", "2027-03-05 10:00").Has("no_rule", "holds only at mon-thu").OK()

	// The feed changes by itself, and ends what it newly lists: a name, and one at an address.
	byName, byAddress := openStream(t, research.Transport(), "https://news.example.com/", ""), openStream(t, research.Transport(), "https://hosted.example.com/", "")
	byName.runsOn(l)
	edit("feeds/malware.txt", "192.0.2.66", "news.example.com\nnot a name\n"+hosted.Address.String())
	if ev := l.WaitFlow(api.Event{Action: "list.update", Verdict: api.VerdictAllow}); !strings.Contains(ev.Detail, "1 of its lines") {
		t.Error(ev.Detail)
	}
	byName.ends(t)
	byAddress.ends(t)
	research.Exec("curl -sS https://hosted.example.com/").Has("resolves to an address on its list")
	l.WaitFlow(api.Event{Kind: api.KindDNS, DstHost: hosted.Name, Rule: "feed"})

	// An empty one is not taken, also across a restart.
	l.Write("company/feeds/malware.txt", "")
	l.WaitFlow(api.Event{Action: "list.update", Verdict: api.VerdictError})
	l.Weir("rules", "reload").Has("keeps its last good entries").OK()
	d.Stop()
	d.Start()
	refusedFor(t, research.Fetch("GET", "https://cdn.malware.example.com/", ""), api.ReasonRule)
	l.Weir("rules", "reload", "--force").OK()
	wantPassed(t, research.Fetch("GET", "https://cdn.malware.example.com/", ""))

	// An exception is shortened, and its stream ends with it.
	old := l.Path("old")
	mustDo(l, os.CopyFS(old, os.DirFS(rules)))
	exception := openStream(t, payments.Transport(), "https://gateway.vendor.example.com/v1/feed", "")
	edit("teams/payments.hcl", "2030-01-31", time.Now().Add(4*time.Second).UTC().Format(time.RFC3339))
	l.Weir("rules", "compare", "--check", old, rules).Has(`narrower: no longer allowed by allow "old-gateway"`).OK()
	l.Weir("rules", "compare", "--check", rules, old).Fails(`wider: newly allowed by allow "old-gateway"`, "GET https://gateway.vendor.example.com/v1 --time ")
	l.Weir("rules", "check", "--strict", rules).Fails("its owner is payments [expires]")
	l.Weir("rules", "reload").OK()
	ended := l.WaitFlow(api.Event{Kind: api.KindHTTP, DstHost: "gateway.vendor.example.com", Reason: api.ReasonNoRule})
	if exception.ends(t); !strings.Contains(ended.Detail, `"old-gateway" expired on`) {
		t.Error(ended.Detail)
	}

	// The daemon's counts have outlasted its restart, and agree with the log's.
	for _, args := range [][]string{nil, {rules, l.LogPath()}} {
		hits := map[string]api.RuleUse{}
		for _, r := range weirJSON[[]api.RuleUse](l, append([]string{"rules", "hits"}, args...)...) {
			hits[r.Rule] = r
		}
		if wiki := hits["wiki"]; wiki.Hits != 1 || wiki.Last.IsZero() || hits["feed"].Hits < 6 || hits["upload"].Hits == 0 || hits["deploy"].Hits != 0 || hits["deploy"].Owner != "platform" {
			t.Error(l.Weir(append([]string{"rules", "hits"}, args...)...))
		}
	}

	// A team's file goes missing.
	mustDo(l, os.Remove(rules+"/teams/payments.hcl"))
	l.Weir("rules", "reload").Fails(payments.ID, "--force")
	payments.Exec("curl -fsS https://wiki.corp.example/").OK()
	l.Weir("rules", "reload", "--force").Has("is gone").OK()
	l.Weir("grant", "add", payments.ID, "--host", "paste.example.net").OK()
	refusedFor(t, payments.Fetch("GET", "https://paste.example.net/", ""), api.ReasonRule)
}

func TestAListFromAURL(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	names := func(n int) (text string) {
		for i := range n {
			text += fmt.Sprintf("bad%d.example.com\n", i)
		}
		return text
	}
	var served atomic.Pointer[string]
	var unchanged atomic.Int32
	served.Store(new(names(20)))
	l.Origin("feeds.example.net", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text := *served.Load()
		tag := fmt.Sprintf(`"%d"`, len(text))
		switch w.Header().Set("Etag", tag); {
		case r.Header.Get("Authorization") != "Bearer made-up-feed-key" || text == "down":
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.Header.Get("If-None-Match") == tag:
			unchanged.Add(1)
			w.WriteHeader(http.StatusNotModified)
		default:
			_, _ = io.WriteString(w, text)
		}
	}), lab.Private)
	l.Origin("bad20.example.com", nil)
	l.Setenv("FEED_KEY", "Bearer made-up-feed-key")
	l.Rules(`list "feed" {
	  url           = "https://feeds.example.net/list?key=made-up-url-key"
	  authorization = env("FEED_KEY")
	  every         = "1s"
	}
	policy "p" {
	  allow "web" {
	    hosts = ["*.example.com"]
	    days  = "mon-sun"
	    zone  = "America/New_York"
	  }
	  deny "feed" { hosts = list.feed }
	}`)
	d := l.Serve()
	s := d.Create()
	refusedFor(t, s.Fetch("GET", "https://bad19.example.com/", ""), api.ReasonRule)
	wantPassed(t, s.Fetch("GET", "https://bad20.example.com/", ""))
	l.Eventually("a fetch that finds no change", func() bool { return unchanged.Load() > 0 })
	served.Store(new(names(21)))
	l.WaitFlow(api.Event{Action: "list.update", Detail: "feed: 21 entries, after 20"})

	for text, want := range map[string]string{"down": "answered 503", "<html>Sign in</html>": "no entry", names(5): "shrunk from 21 entries to 5"} {
		served.Store(&text)
		l.Eventually(want, func() bool {
			return strings.Contains(fmt.Sprint(l.Flows(api.Event{Action: "list.update", Verdict: api.VerdictError})), want)
		})
		refusedFor(t, s.Fetch("GET", "https://bad20.example.com/", ""), api.ReasonRule)
	}
	control := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", l.Socket())
	}}}
	resp, err := control.Get("http://weir/metrics")
	mustDo(l, err)
	defer resp.Body.Close()
	if metrics, _ := io.ReadAll(resp.Body); !strings.Contains(string(metrics), "weir_lists_stale 1\n") || strings.Contains(string(metrics), "weir_list_update_failures_total 0\n") {
		t.Errorf("%s", metrics)
	}

	served.Store(new("down"))
	d.Kill()
	d.Start()
	refusedFor(t, s.Fetch("GET", "https://bad20.example.com/", ""), api.ReasonRule)
	l.NoLeak("made-up-feed-key", "made-up-url-key")
}

func TestProxiesFailOver(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	origin, inside := l.Origin("api.example.com", nil), l.NewDNS(netip.MustParseAddr("10.20.0.53"))
	proxy := l.Origin("proxy.corp.example", connectProxy(l, origin), lab.Private, lab.Ports(3128, 3129))
	strict := l.Origin("strict.corp.example", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }), lab.Private)
	broken := l.TCP("broken.corp.example", 3128, func(net.Conn) {}, lab.Private)
	for name, address := range map[string]netip.Addr{proxy.Name: proxy.Address, strict.Name: strict.Address, "broken.corp.example": broken.Address} {
		inside.Set(name, address)
		l.DNS.Set(name)
	}
	use := func(proxies string) {
		l.Rules(`upstream "corp" {
		  hosts     = [".corp.example"]
		  resolvers = "10.20.0.53"
		}
		upstream "out" {
		  hosts = ["**.example.com"]
		  proxy = [` + proxies + `]
		}` + "\n" + apiOnly)
	}
	const good = `"http://proxy.corp.example:3128"`
	use(`"http://broken.corp.example:3128"`)
	s := l.Serve().Create()
	s.Exec("curl -sSi https://api.example.com/").Has("502")
	use(`"http://proxy.corp.example:1", "http://broken.corp.example:3128", ` + good)
	l.Weir("rules", "reload").OK()
	s.Exec("curl -fsS https://api.example.com/").OK()
	use(`"http://strict.corp.example", ` + good)
	l.Weir("rules", "reload").OK()
	s.Exec("curl -sSi https://api.example.com/").Has("502", "403 Forbidden")
	if _, err := s.Query(t.Context(), "api.example.com", dns.TypeA); err != nil || len(l.DNS.Queries()) > 0 {
		t.Errorf("%v; asked outside: %v", err, l.DNS.Queries())
	}
}

func TestDiffLeavesOutWhatAGrantAllowed(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Origin("other.example.com", nil)
	l.Rules(apiOnly)
	s := l.Serve().Create()
	grant := l.Weir("grant", "add", s.ID, "--host", "other.example.com").OK()
	wantPassed(t, s.Fetch("GET", "https://other.example.com/", ""))
	l.WaitFlow(api.Event{Kind: api.KindHTTP, Rule: grant})
	l.Weir("rules", "diff", "--check", l.Write("next.hcl", `policy "p" {}`), l.LogPath()).OK()
	l.Weir("rules", "diff", "--check", l.Write("next.hcl", "policy \"p\" {\ndeny \"all\" {}\n}"), l.LogPath()).Fails("other.example.com")
}
