package lab

import (
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func TestMain(m *testing.M) { Main(m) }

// The guards' tests prove nothing unless the Host really reaches every kind of origin.
func TestTheHostReachesTheInternet(t *testing.T) {
	t.Parallel()
	l := New(t)
	client := http.Client{Transport: &http.Transport{DialContext: l.Host.Dial, TLSClientConfig: &tls.Config{RootCAs: l.CA.Pool}, ForceAttemptHTTP2: true}}
	for o, proto := range map[*Origin]string{
		l.Origin("a.example.com", nil):                 "HTTP/2.0",
		l.Origin("b.example.com", nil, Private, HTTP1): "HTTP/1.1",
		l.Origin("c.example.com", nil, IPv6):           "HTTP/2.0",
	} {
		host := o.Address.String()
		if o.Address.Is6() {
			host = "[" + host + "]"
		}
		resp, err := client.Post("https://"+host+"/x?y", "", strings.NewReader("hello"))
		l.check(err)
		_ = resp.Body.Close()
		if got := o.Last(); got.URI != "/x?y" || got.Proto != proto || string(got.Body) != "hello" || got.Err != io.EOF || o.Connections() != 1 {
			t.Errorf("%s got %+v", o.Name, got)
		}
	}
}

func TestNamesAreServedAndRecorded(t *testing.T) {
	t.Parallel()
	l := New(t)
	raw := l.UDP("*.example.com", 7)
	l.DNS.Add("alias.example.org. 5 CNAME deep.down.example.com.")
	s := &Sandbox{lab: l, network: l.Host, server: DNSAddress.String() + ":53"}
	s.once.Do(func() {})
	c, err := s.Dial(t.Context(), "udp", "Alias.example.org:7")
	l.check(err)
	_, _ = c.Write([]byte("hello"))
	l.Eventually("the datagram", func() bool { return raw.Got.String() == "hello" })
	if reply, err := s.Query(t.Context(), "example.net", dns.TypeA); err != nil || reply.Rcode != dns.RcodeNameError || !l.DNS.Asked("alias") || l.DNS.Asked("deep") {
		t.Errorf("%v, %v, after %v", reply, err, l.DNS.Queries())
	}
}

func TestProgramsRunInTheirNamespace(t *testing.T) {
	t.Parallel()
	l := New(t)
	where := func(n *Network) string { return l.Do(n.Command("readlink", "/proc/self/ns/net")).OK() }
	if where(l.Host) == where(l.Internet) {
		t.Error("the two namespaces are one")
	}
	if r := l.Start(l.Host.Command("sleep", "600")).Stop(); r.Code != 143 {
		t.Error(r)
	}
}
