package dial

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/dev/isolate"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

func TestMain(m *testing.M) { isolate.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var loopback = &policy.Upstream{Networks: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}}

// zone is a name server that follows one alias, and notes what it is asked.
type zone struct {
	address string
	mu      sync.Mutex
	asked   []string
}

func newZone(t *testing.T, lines ...string) *zone {
	z := &zone{}
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		q, reply := query.Question[0], new(dns.Msg).SetRcode(query, dns.RcodeNameError)
		z.mu.Lock()
		z.asked = append(z.asked, q.Name+dns.Type(q.Qtype).String())
		z.mu.Unlock()
		name := q.Name
		for _, line := range lines {
			record := must(dns.NewRR(line))
			if record.Header().Name == "stranger.test." {
				reply.Answer = append(reply.Answer, record)
			}
			if record.Header().Name != name {
				continue
			}
			reply.Rcode = dns.RcodeSuccess
			if cname, ok := record.(*dns.CNAME); ok {
				name = cname.Target
			} else if record.Header().Rrtype != q.Qtype {
				continue
			}
			reply.Answer = append(reply.Answer, record)
		}
		if w.LocalAddr().Network() == "udp" {
			reply.Truncate(udpPayload)
		}
		_ = w.WriteMsg(reply)
	})
	tcp := must(net.Listen("tcp", "127.0.0.53:0"))
	z.address = tcp.Addr().String()
	udp := must(net.ListenPacket("udp", z.address))
	go func() { _ = dns.ActivateAndServe(tcp, nil, handler) }()
	go func() { _ = dns.ActivateAndServe(nil, udp, handler) }()
	t.Cleanup(func() { _, _ = tcp.Close(), udp.Close() })
	return z
}

func (z *zone) times(question string) (n int) {
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, asked := range z.asked {
		if asked == question {
			n++
		}
	}
	return n
}

func dialer(servers ...string) *Dialer {
	return must(New(servers, System{Hosts: "127.0.0.1 localhost Pinned.test. # 127.0.0.9 x\n"}))
}

func listen(t *testing.T, address string, serve func(net.Conn)) uint16 {
	l := must(net.Listen("tcp", address))
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			go func() { defer c.Close(); serve(c) }()
		}
	}()
	return uint16(l.Addr().(*net.TCPAddr).Port)
}

// The public addresses here are only classified: nothing is sent to them.
func TestPublic(t *testing.T) {
	lo := must(netlink.LinkByName("lo"))
	must(0, netlink.AddrAdd(lo, must(netlink.ParseAddr("11.0.0.2/32"))))
	for _, address := range strings.Fields(`
		0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.255.254 168.63.129.16 169.254.169.254
		172.16.0.1 172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 198.18.0.1 198.19.0.1 198.51.100.1 203.0.113.1
		224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::7f00:1 ::ffff:10.0.0.1 ::ffff:0:a00:1 64:ff9b::a9fe:a9fe 64:ff9b:1::1
		100::1 2001::1 2001:db8::1 2002:7f00:1::1 2002:a00:1::1 3fff::1 5f00::1 fc00::1 fd00:ec2::254 fe80::1 fe80::1%lo
		fec0::1 ff02::1 11.0.0.2 ::ffff:11.0.0.2 64:ff9b::b00:2 2002:b00:2::1`) {
		if Public(netip.MustParseAddr(address)) {
			t.Errorf("%s passes for public", address)
		}
	}
	for _, address := range strings.Fields(`11.0.0.3 9.255.255.255 11.0.0.0 100.128.0.0 172.32.0.0 198.20.0.0 223.255.255.255
		2400::1 ::ffff:11.0.0.3 64:ff9b::b00:3 2002:b00:3::1`) {
		if why := objection(netip.MustParseAddr(address), nil); why != "" {
			t.Errorf("%s passes for %s", address, why)
		}
	}
	if Public(netip.Addr{}) {
		t.Error("no address passes for public")
	}
}

func TestDialKeepsOffPrivateAddresses(t *testing.T) {
	port := listen(t, "127.0.0.1:0", func(net.Conn) {})
	d := dialer(newZone(t, "inner.test. A 127.0.0.1", "mapped.test. AAAA ::ffff:127.0.0.1").address)
	elsewhere := &policy.Upstream{Networks: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}
	for _, host := range []string{"inner.test", "mapped.test", "pinned.test", "127.0.0.1"} {
		for _, via := range []*policy.Upstream{nil, elsewhere} {
			_, err := d.Dial(t.Context(), "tcp", host, port, via)
			if r := refusal.As(err); r == nil || r.Reason != api.ReasonPrivateAddress || strings.Count(r.Detail, "127.") != strings.Count(host, "127.") {
				t.Errorf("%s: %v", host, err)
			}
		}
		must(d.Dial(t.Context(), "tcp", host, port, loopback)).Close()
	}
}

func TestDialFallsBack(t *testing.T) {
	port := listen(t, "127.0.0.3:0", func(c net.Conn) { _, _ = io.WriteString(c, "hello") })
	// Packets for 127.0.0.2 vanish: a filter on its listener drops them.
	var plain net.ListenConfig
	plain.SetMultipathTCP(false)
	silent := must(plain.Listen(t.Context(), "tcp", fmt.Sprint("127.0.0.2:", port)))
	defer silent.Close()
	must(0, must(silent.(*net.TCPListener).SyscallConn()).Control(func(fd uintptr) {
		dropAll := []unix.SockFilter{{Code: unix.BPF_RET | unix.BPF_K}}
		must(0, unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &dropAll[0]}))
	}))
	d := dialer(newZone(t, "a.test. AAAA ::1", "a.test. A 127.0.0.2", "a.test. A 127.0.0.3", "shut.test. A 127.0.0.4").address)
	c := must(d.Dial(t.Context(), "tcp", "a.test", port, loopback))
	defer c.Close()
	if got, _ := io.ReadAll(c); string(got) != "hello" {
		t.Errorf("got %q", got)
	}
	for host, want := range map[string]string{"shut.test": "connection refused", "missing.test": "no such host"} {
		_, err := d.Dial(t.Context(), "tcp", host, port, loopback)
		if r := refusal.As(err); r == nil || r.Reason != api.ReasonUpstream || !strings.HasSuffix(r.Detail, want) || strings.Contains(r.Detail, "127.") {
			t.Errorf("%s: %v", host, err)
		}
	}
}

func TestLookup(t *testing.T) {
	lines := []string{"www.test. CNAME edge.test.", "edge.test. A 203.0.113.7", "stranger.test. A 10.0.0.1", "six.test. AAAA 2001:db8::7", "text.test. TXT hi"}
	for i := range 100 {
		lines = append(lines, fmt.Sprint("big.test. A 198.51.100.", i))
	}
	z := newZone(t, lines...)
	d := dialer("127.0.0.54:1", z.address) // the first is down

	var all sync.WaitGroup
	for range 20 {
		all.Go(func() {
			if addrs, _, err := d.Lookup(t.Context(), "www.test", nil); fmt.Sprint(addrs) != "[203.0.113.7]" {
				t.Errorf("got %v, %v", addrs, err)
			}
		})
	}
	all.Wait()
	if n := z.times("www.test.A"); n != 1 {
		t.Errorf("asked %d times", n)
	}
	for host, want := range map[string]int{"big.test": 100, "six.test": 1, "pinned.test": 1} {
		if addrs, _, err := d.Lookup(t.Context(), host, nil); len(addrs) != want {
			t.Errorf("%s: %v, %v", host, addrs, err)
		}
	}
	for host, want := range map[string]error{"missing.test": ErrNoSuchHost, "text.test": ErrNoAddress} {
		if _, _, err := d.Lookup(t.Context(), host, nil); err != want {
			t.Errorf("%s: %v", host, err)
		}
	}
	if _, _, err := dialer("127.0.0.54:1").Lookup(t.Context(), "www.test", nil); err == nil || !strings.Contains(err.Error(), "no name server answered") {
		t.Errorf("with no server: %v", err)
	}
	if _, err := New([]string{"dns.example"}, System{}); err == nil {
		t.Error("a name was accepted as a resolver")
	}
}

func TestConnect(t *testing.T) {
	port := listen(t, "127.0.0.1:0", func(c net.Conn) {
		request := must(http.ReadRequest(bufio.NewReader(c)))
		switch login := request.Header.Get("Proxy-Authorization"); {
		case request.Host == "echo.test:22":
			fmt.Fprintln(c, login)
		case login != "Basic bWU6b3Blbg==":
			fmt.Fprint(c, "HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
		default: // the origin speaks first, in the same segment
			fmt.Fprint(c, "HTTP/1.1 200 OK\r\n\r\n", request.Method, " ", request.Host)
		}
	})
	z := newZone(t)
	d := dialer(z.address)
	via := &policy.Upstream{Proxies: []policy.Proxy{{URL: must(url.Parse(fmt.Sprint("http://localhost:", port)))}}, ProxyAuth: source.Fixed("me:open")}
	c := must(d.Dial(t.Context(), "tcp", "far.test", 22, via))
	defer c.Close()
	if got, _ := io.ReadAll(c); string(got) != "CONNECT far.test:22" || z.times("far.test.A") > 0 {
		t.Errorf("got %q; looked up %v", got, z.asked)
	}

	for _, c := range []struct {
		network, host, want string
		via                 *policy.Upstream
	}{
		{"tcp", "far.test", "407", &policy.Upstream{Proxies: via.Proxies}},
		{"tcp", "echo.test", "did not answer in HTTP", via},
		{"tcp", "10.0.0.1", "private_address", via},
		{"udp", "far.test", "only TCP", via},
	} {
		if _, err := d.Dial(t.Context(), c.network, c.host, 22, c.via); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "bWU6") {
			t.Errorf("%s: %v", c.want, err)
		}
	}
}

func TestTLSConfig(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, len(r.TLS.PeerCertificates))
	}))
	server.TLS, server.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequestClientCert}, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	roots := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	cert := source.Fixed(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	key := source.Fixed(string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey))})))

	for _, c := range []struct {
		host, want string
		via        *policy.Upstream
	}{
		{"example.com", "unknown authority", nil},
		{"other.test", "not other.test", &policy.Upstream{CA: roots}},
		{"example.com", "got 0", &policy.Upstream{CA: roots}},
		{"example.com", "got 1", &policy.Upstream{CA: roots, ClientCert: cert, ClientKey: key}},
		{"example.com", "not a pair", &policy.Upstream{CA: roots, ClientCert: cert, ClientKey: cert}},
	} {
		client := http.Client{Transport: &http.Transport{TLSClientConfig: TLSConfig(c.host, c.via), DisableKeepAlives: true}}
		reply, err := client.Get(server.URL)
		got := fmt.Sprint(err)
		if err == nil {
			got = "got " + string(must(io.ReadAll(reply.Body)))
			reply.Body.Close()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s, want %s", got, c.want)
		}
	}
}

func FuzzSystemFiles(f *testing.F) {
	f.Add("nameserver 192.0.2.53 # x\nnameserver fe80::1%eth0\nsearch corp\n::1 localhost\n")
	f.Fuzz(func(t *testing.T, text string) {
		if servers := parseResolvConf(text); len(servers) == 0 || slices.Contains(servers, netip.AddrPort{}) {
			t.Errorf("servers %v", servers)
		}
		for name, addrs := range parseHosts(text) {
			if len(addrs) == 0 || strings.Contains(name, "#") {
				t.Errorf("%q: %v", name, addrs)
			}
		}
	})
}
