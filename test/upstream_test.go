package test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestAnAllowedNameCannotLeadInside(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	inner := l.Origin("inner.example.com", nil, lab.Private)
	l.DNS.Set("opened.example.com", inner.Address)
	l.DNS.Set("own.example.com", lab.HostAddress)
	l.DNS.Set("loopback.example.com", netip.MustParseAddr("127.0.0.1"))
	l.DNS.Add("mapped.example.com. 60 AAAA ::ffff:127.0.0.1")
	l.DNS.Add("alias.example.com. 60 CNAME inner.example.com.")
	var onHost atomic.Int32
	go func() {
		_ = http.Serve(l.Host.Listen(":80"), http.HandlerFunc(func(http.ResponseWriter, *http.Request) { onHost.Add(1) }))
	}()
	l.Rules(`
upstream "opened" {
  hosts    = ["opened.example.com"]
  networks = ["` + lab.PrivateNetwork + `"]
}
policy "p" {
  allow "all" { hosts = ["*.example.com", "` + inner.Address.String() + `"] }
}`)
	s := l.Serve().Create()
	for _, host := range []string{"inner.example.com", "own.example.com", "loopback.example.com", "mapped.example.com", "alias.example.com", inner.Address.String()} {
		s.Exec(`curl -sSi "http://$1/"`, host).Has("403", "private_address")
		l.WaitFlow(api.Event{DstHost: host, Verdict: api.VerdictDeny, Reason: api.ReasonPrivateAddress})
	}
	if inner.Connections() > 0 || onHost.Load() > 0 {
		t.Errorf("%d connections reached the private network, and %d requests the host", inner.Connections(), onHost.Load())
	}
	s.Exec("curl -fsS http://opened.example.com/").OK()
}

// The lab's own upstream block is all that opens its origins.
func TestADocumentationRangeIsShutUntilItIsOpened(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	origin := l.Origin("api.example.com", nil)
	l.Write("rules.hcl", apiOnly)
	s := l.Serve().Create()
	refusedFor(t, s.Fetch("GET", "https://api.example.com/", ""), api.ReasonPrivateAddress)
	if origin.Connections() > 0 {
		t.Error("the origin was dialled")
	}
	l.Rules(apiOnly)
	l.Weir("rules", "reload").OK()
	wantPassed(t, s.Fetch("GET", "https://api.example.com/", ""))
}

func TestAnOriginWithOnlyIPv6(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Origin("api.example.com", nil, lab.IPv6)
	l.Rules(apiOnly)
	l.Run("curl -fsS https://api.example.com/").OK()
}

// connectProxy answers each CONNECT with a tunnel to one origin.
func connectProxy(l *lab.Lab, origin *lab.Origin) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, port, _ := net.SplitHostPort(r.Host)
		far, err := l.Internet.Dial(r.Context(), "tcp", net.JoinHostPort(origin.Address.String(), port))
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
		_, _ = io.Copy(near, far)
	}
}

func TestACorporateProxy(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	origin := l.Origin("api.example.com", nil)
	l.DNS.Set("api.example.com") // only the proxy knows where it is
	var asked lab.Buffer
	proxy := l.Origin("proxy.corp.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(&asked, r.Method, r.Host)
		if r.Header.Get("Proxy-Authorization") != "Basic d2VpcjpjMHJwLXBhc3N3MHJk" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		connectProxy(l, origin)(w, r)
	}), lab.Private, lab.Ports(3128, 3129))

	for _, url := range []string{"http://" + proxy.Name + ":3128", "https://" + proxy.Name + ":3129"} {
		l.Rules(`
upstream "corp" {
  hosts      = ["**.example.com"]
  proxy      = "` + url + `"
  proxy_auth = env("PROXY_LOGIN")
}
` + apiOnly)
		l.Setenv("PROXY_LOGIN", "weir:c0rp-passw0rd")
		l.Run("curl -fsS https://api.example.com/a http://api.example.com/b && ! curl -fs https://other.example.com/").OK()
	}
	if got := asked.String(); got != strings.Repeat("CONNECT api.example.com:443\nCONNECT api.example.com:80\n", 2) || l.DNS.Asked("example.com") {
		t.Errorf("the proxy was asked for %q, and the DNS for %v", got, l.DNS.Queries())
	}
	l.Setenv("PROXY_LOGIN", "weir:wr0ng-passw0rd")
	l.Run("curl -sSi https://api.example.com/").Has("502", "407")
	l.NoLeak("c0rp-passw0rd", "wr0ng-passw0rd")
}

func TestMutualTLSWithAKeyThatWeirHolds(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	clients := l.NewCA("clients.pem")
	demand := lab.TLS(func(c *tls.Config) { c.ClientAuth, c.ClientCAs = tls.RequireAndVerifyClientCert, clients.Pool })
	held, other := l.Origin("held.example.com", nil, demand), l.Origin("other.example.com", nil, demand)
	cert, key := clients.IssueFiles("agent-7")
	l.Rules(fmt.Sprintf(`
upstream "held" {
  hosts       = ["held.example.com"]
  networks    = ["`+lab.OriginNetwork+`"]
  client_cert = file(%q)
  client_key  = file(%q)
}
policy "p" {
  allow "both" { hosts = ["*.example.com"] }
}`, cert, key))
	l.Run("curl -fsS https://held.example.com/").OK()
	if name := held.Last().TLS.PeerCertificates[0].Subject.CommonName; name != "agent-7" {
		t.Errorf("the origin saw %q", name)
	}
	l.Run("curl -sSi https://other.example.com/").Has("502")
	if len(other.Requests()) > 0 {
		t.Error("the certificate went to a host that it is not for")
	}
	pem, err := os.ReadFile(key)
	if err != nil {
		t.Fatal(err)
	}
	l.NoLeak(strings.Split(string(pem), "\n")[2])
}
