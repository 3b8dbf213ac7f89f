package lab

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

// Sandbox is one of the daemon's sandboxes.
type Sandbox struct {
	ID string

	lab     *Lab
	once    sync.Once
	network *Network
	server  string // the name server
	roots   *x509.CertPool
	env     map[string]string
}

// Create makes a sandbox.
func (d *Daemon) Create(flags ...string) *Sandbox {
	d.lab.T.Helper()
	return d.lab.Sandbox(d.lab.Weir(slices.Concat([]string{"create"}, sandboxFlags(), flags)...).OK())
}

// Sandbox returns a sandbox that came about in another way, such as a fork.
func (l *Lab) Sandbox(id string) *Sandbox { return &Sandbox{ID: id, lab: l} }

// Command returns `weir exec` of a program.
func (s *Sandbox) Command(args ...string) *exec.Cmd {
	return s.lab.Command(append([]string{"exec", s.ID, "--"}, args...)...)
}

// Exec runs a shell script in the sandbox. Args become $1 and so on.
func (s *Sandbox) Exec(script string, args ...string) Result {
	s.lab.T.Helper()
	return s.lab.Do(s.Command(append([]string{"sh", "-c", script, "sh"}, args...)...))
}

// look asks the guest, once, for all that a client in its place has to know.
func (s *Sandbox) look() {
	s.lab.T.Helper()
	s.once.Do(func() {
		const script = `env; echo @@; cat /etc/resolv.conf; echo @@; readlink /proc/self/ns/net; echo @@
			cat "${NODE_EXTRA_CA_CERTS:-/etc/ssl/certs/ca-certificates.crt}"`
		parts := strings.Split(s.Exec(script).OK(), "@@\n")
		s.env = map[string]string{}
		for line := range strings.SplitSeq(parts[0], "\n") {
			name, value, _ := strings.Cut(line, "=")
			s.env[name] = value
		}
		_, server, _ := strings.Cut(parts[1], "nameserver ")
		s.server = strings.Fields(server)[0] + ":53"
		s.roots = x509.NewCertPool()
		s.roots.AppendCertsFromPEM([]byte(parts[3]))
		if Driver == "namespace" {
			s.network = s.lab.findNetwork(strings.TrimSpace(parts[2]))
		}
	})
}

func (l *Lab) findNetwork(id string) *Network {
	paths, _ := filepath.Glob("/proc/[0-9]*/ns/net")
	for _, path := range paths {
		if link, _ := os.Readlink(path); link != id {
			continue
		}
		if f, err := os.Open(path); err == nil {
			l.T.Cleanup(func() { _ = f.Close() })
			return &Network{lab: l, file: f}
		}
	}
	l.T.Fatal("no process is in the sandbox's network namespace, " + id)
	return nil
}

// Env returns a variable that the guest started with, such as a placeholder.
func (s *Sandbox) Env(name string) string {
	s.lab.T.Helper()
	s.look()
	value, ok := s.env[name]
	if !ok {
		s.lab.T.Fatalf("the guest has no variable %s", name)
	}
	return value
}

// Roots holds Weir's CA, as the guest was given it.
func (s *Sandbox) Roots() *x509.CertPool {
	s.lab.T.Helper()
	s.look()
	return s.roots
}

// Network returns the guest's network namespace. With a VM there is none, and
// this skips the test, as do the methods below.
func (s *Sandbox) Network() *Network {
	s.lab.T.Helper()
	if s.look(); s.network == nil {
		s.lab.T.Skip("missing: the namespace driver, to dial from within a guest")
	}
	return s.network
}

// Query asks the guest's name server a question.
func (s *Sandbox) Query(ctx context.Context, name string, qtype uint16) (*dns.Msg, error) {
	c, err := s.Network().Dial(ctx, "udp", s.server)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	client := dns.Client{Timeout: Patience}
	reply, _, err := client.ExchangeWithConnContext(ctx, new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype), &dns.Conn{Conn: c})
	return reply, err
}

// Lookup resolves a name as the guest would.
func (s *Sandbox) Lookup(ctx context.Context, name string) (netip.Addr, error) {
	if a, err := netip.ParseAddr(name); err == nil {
		return a, nil
	}
	reply, err := s.Query(ctx, name, dns.TypeA)
	if err != nil {
		return netip.Addr{}, err
	}
	for _, rr := range reply.Answer {
		if a, ok := rr.(*dns.A); ok {
			return netip.AddrFrom4([4]byte(a.A.To4())), nil
		}
	}
	return netip.Addr{}, fmt.Errorf("no address for %s: %s", name, dns.RcodeToString[reply.Rcode])
}

// Dial connects as the guest would, to a name or an address, and a port.
func (s *Sandbox) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	a, err := s.Lookup(ctx, name)
	if err != nil {
		return nil, err
	}
	return s.Network().Dial(ctx, network, net.JoinHostPort(a.String(), port))
}

// Transport returns a new pool of the guest's connections. It speaks HTTP/2
// unless its Protocols are changed, and asks for no compression by itself.
func (s *Sandbox) Transport() *http.Transport {
	s.lab.T.Helper()
	s.Network()
	t := &http.Transport{
		DialContext: s.Dial, TLSClientConfig: &tls.Config{RootCAs: s.roots},
		ForceAttemptHTTP2: true, DisableCompression: true, ExpectContinueTimeout: 10 * time.Second,
	}
	s.lab.T.Cleanup(t.CloseIdleConnections)
	return t
}

// Client returns a client on a new Transport.
func (s *Sandbox) Client() *http.Client {
	s.lab.T.Helper()
	return &http.Client{Transport: s.Transport(), Timeout: Patience}
}

// Reply is a response with its body read.
type Reply struct {
	*http.Response
	Text string
}

// Fetch makes one request from the guest, on a new connection. Headers are "Name: value".
func (s *Sandbox) Fetch(method, url, body string, headers ...string) Reply {
	s.lab.T.Helper()
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	s.lab.check(err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if req.Header.Add(name, value); name == "Host" {
			req.Host = value
		}
	}
	client := s.Client()
	defer client.CloseIdleConnections()
	resp, err := client.Do(req)
	s.lab.check(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	s.lab.check(err)
	return Reply{resp, string(text)}
}
