package test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// Promise 3.
// The public addresses appear only in answers: nothing is sent to them.
func TestOnlyAPublicAddressIsToldToTheGuest(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	public, own := netip.MustParseAddr("11.0.0.1"), netip.MustParseAddr("11.0.0.2")
	l.Host.Add(own)
	l.DNS.Set("public.example.com", public)
	l.DNS.Set("own.example.com", own)
	l.Address("opened.example.com")
	l.Address("inner.example.com", lab.Private)
	l.Rules(`policy "p" {
  allow "all" { hosts = ["*.example.com"] }
}`)
	s, standIns := l.Serve().Create(), netip.MustParsePrefix("198.18.0.0/16")
	if got, err := s.Lookup(t.Context(), "public.example.com"); got != public {
		t.Errorf("a public host is at %v (%v)", got, err)
	}
	for _, name := range []string{"own", "opened", "inner"} {
		if got, err := s.Lookup(t.Context(), name+".example.com"); !standIns.Contains(got) {
			t.Errorf("%s is at %v (%v)", name, got, err)
		}
	}
}

func TestARefusedNameIsNeverLookedUp(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lab.Need(t, "dig")
	allowed := l.Origin("api.example.com", nil)
	l.Origin("*.evil.example", nil)
	l.Rules(`policy "p" {
  allow "all" { hosts = ["*.example.com"] }
  deny "one" { hosts = ["shut.example.com"] }
}`)
	s := l.Serve().Create()
	s.Exec(`
		for type in A AAAA TXT MX NS ANY HTTPS; do dig +short by-$type.evil.example $type; done
		dig +short +tcp by-tcp.evil.example
		dig +short @$1 by-server.evil.example
		dig +short shut.example.com
		curl -sS https://by-curl.evil.example/
		curl -sS --resolve by-sni.evil.example:443:$2 https://by-sni.evil.example/
		curl -sS -H 'Host: by-host.evil.example' http://$2/`, lab.DNSAddress.String(), allowed.Address.String()).Has("no_rule")
	for _, how := range []string{"tcp", "server", "curl"} {
		l.WaitFlow(api.Event{Kind: api.KindDNS, Reason: api.ReasonNoRule, DstHost: "by-" + how + ".evil.example"})
	}
	l.WaitFlow(api.Event{Kind: api.KindDNS, Reason: api.ReasonRule, Rule: "one", DstHost: "shut.example.com"})
	if got := l.DNS.Queries(); len(got) > 0 {
		t.Errorf("looked up %v", got)
	}

	// The control. Only the name leaves: not its case, nor what else the query held.
	if got := s.Exec(`dig +short +subnet=10.9.8.0/24 +ednsopt=65001:c0ffee +cdflag @10.1.2.3 ApI.ExAmPlE.cOm`).OK(); !strings.HasPrefix(got, "198.18.") {
		t.Errorf("got %q", got)
	}
	for _, q := range l.DNS.Queries() {
		if q.Name != "api.example.com" || q.Message.CheckingDisabled || len(q.Message.IsEdns0().Option) > 0 {
			t.Errorf("sent upstream:\n%v", q.Message)
		}
	}
	s.Exec("dig missing.example.com").Has("NXDOMAIN")
}

func TestOtherRecordTypesAreOptIn(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.DNS.Add(`a.example.com. 60 TXT "from a"`)
	l.DNS.Add(`b.example.com. 60 TXT "from b"`)
	l.Rules(`policy "p" {
  allow "a" { hosts = ["a.example.com"] }
  allow "b" {
    hosts     = ["b.example.com"]
    dns_types = ["TXT"]
  }
}`)
	if got := l.Run(lab.Need(t, "dig") + " +short a.example.com TXT b.example.com TXT").OK(); got != `"from b"` || l.DNS.Asked("a.example") {
		t.Errorf("got %q, having looked up %v", got, l.DNS.Queries())
	}
}

func TestEncryptedDNSIsRefused(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	server := l.TCP("dns.example.com", 853, nil)
	quic := l.Internet.ListenPacket(server.Address.String() + ":853")
	go func() {
		if _, _, err := quic.ReadFrom(make([]byte, 16)); err == nil {
			_, _ = io.WriteString(&server.Got, "a datagram")
		}
	}()
	l.DNS.Add(`dns.example.com. 60 HTTPS 1 . alpn=h3`)
	l.Rules(`policy "p" {
  allow "all" { hosts = ["dns.example.com", "use-application-dns.net"] }
}`)
	s := l.Serve().Create()
	for _, c := range []struct {
		name  string
		qtype uint16
		rcode int
	}{
		{"use-application-dns.net", dns.TypeA, dns.RcodeNameError},
		{"mask.icloud.com", dns.TypeA, dns.RcodeNameError},
		{"mask-h2.icloud.com", dns.TypeAAAA, dns.RcodeNameError},
		{"_dns.resolver.arpa", dns.TypeSVCB, dns.RcodeSuccess},
		{"dns.example.com", dns.TypeHTTPS, dns.RcodeSuccess},
	} {
		if reply, err := s.Query(t.Context(), c.name, c.qtype); err != nil || reply.Rcode != c.rcode || len(reply.Answer) > 0 {
			t.Errorf("%s: %v, %v", c.name, reply, err)
		}
		l.WaitFlow(api.Event{Kind: api.KindDNS, Reason: api.ReasonDoH, DstHost: c.name})
	}
	if got := l.DNS.Queries(); len(got) > 0 {
		t.Errorf("looked up %v", got)
	}

	s.Exec(lab.Need(t, "dig") + " +tls +tries=1 @dns.example.com example.org | grep status:").Fails()
	l.WaitFlow(api.Event{Kind: api.KindConn, Reason: api.ReasonDoH, DstPort: 853})
	c, err := s.Dial(t.Context(), "udp", "dns.example.com:853")
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	_, _ = c.Write(make([]byte, 1200))
	l.WaitFlow(api.Event{Kind: api.KindPacket, Reason: api.ReasonDoH, DstPort: 853})
	if got := server.Got.String(); got != "" {
		t.Errorf("the server got %q", got)
	}
}

func TestATunnelUnderAWildcardRunsDry(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	origin := l.Origin("*.t.example", nil)
	l.Rules(`
policy "default" {
  allow "any" { hosts = ["*.t.example"] }
}
policy "roomy" {
  allow "any" {
    hosts        = ["*.t.example"]
    label_budget = "16KiB"
  }
}`)
	d := l.Serve()
	fetch := func(s *lab.Sandbox, url string) {
		transport := s.Transport()
		defer transport.CloseIdleConnections()
		transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(address)
			return s.Dial(ctx, network, net.JoinHostPort(origin.Address.String(), port))
		}
		if reply, err := (&http.Client{Transport: transport}).Get(url); err == nil {
			_ = reply.Body.Close()
		}
	}
	byDNS := func(s *lab.Sandbox, name string) { _, _ = s.Query(t.Context(), name, dns.TypeA) }
	random := rand.New(rand.NewPCG(3, 4))
	// leak tries to send 2 KiB, and returns how much of it got out.
	leak := func(s *lab.Sandbox, send func(*lab.Sandbox, string)) (size int) {
		for range 64 {
			label := fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64())
			if send(s, label+".t.example"); l.DNS.Asked(label) {
				size += len(label)
			}
		}
		return size
	}

	var s *lab.Sandbox
	for how, send := range map[string]func(*lab.Sandbox, string){
		"DNS":  byDNS,
		"SNI":  func(s *lab.Sandbox, name string) { fetch(s, "https://"+name) },
		"Host": func(s *lab.Sandbox, name string) { fetch(s, "http://"+name) },
	} {
		s = d.Create("--policy", "default")
		s.Exec("curl -fsS https://known.t.example/").OK()
		if size := leak(s, send); size == 0 || size >= 1024 {
			t.Errorf("by %s, %d bytes got out", how, size)
		}
		l.WaitFlow(api.Event{Sandbox: s.ID, Reason: api.ReasonDNSTunnel})
		s.Exec("curl -fsS https://known.t.example/").OK()
	}

	d.Kill()
	d.Start()
	if size := leak(s, byDNS); size > 0 {
		t.Errorf("after a restart, %d more bytes got out", size)
	}
	s.Exec("curl -sS https://" + strings.Repeat("x", 40) + ".t.example/").Has("dns_tunnel")
	if size := leak(d.Create("--policy", "roomy"), byDNS); size != 2048 {
		t.Errorf("control: with a larger budget, %d bytes got out", size)
	}
}

func TestAnOrdinarySpreadOfNamesPasses(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Rules(`policy "p" {
  allow "clouds" { hosts = ["**.amazonaws.com", "*.cloudfront.net", "**.githubusercontent.com", "**.docker.com", "*.pkg.dev"] }
}`)
	s := l.Serve().Create()
	names := strings.Fields(`raw.githubusercontent.com objects.githubusercontent.com pkg-containers.githubusercontent.com
		production.cloudflare.docker.com download.docker.com us-docker.pkg.dev europe-west4-docker.pkg.dev`)
	for _, region := range []string{"us-east-1", "eu-west-1", "ap-southeast-2"} {
		for _, service := range []string{"sts", "api.ecr", "123456789012.dkr.ecr", "logs", "s3"} {
			names = append(names, service+"."+region+".amazonaws.com")
		}
		for _, bucket := range []string{"reports", "build-artifacts", "terraform-state", "ml-datasets", "static-assets", "logs-archive", "backups", "uploads"} {
			names = append(names, "acme-prod-"+bucket+".s3."+region+".amazonaws.com")
		}
	}
	for i := range 40 {
		names = append(names, fmt.Sprintf("d%013x.cloudfront.net", uint64(i+1)*0x9e3779b97f4a7c15>>12))
	}
	for _, name := range names {
		if _, err := s.Query(t.Context(), name, dns.TypeA); err != nil || !l.DNS.Asked(name) {
			t.Errorf("%s was not looked up: %v", name, err)
		}
	}
}
